"""Statements, containers and memory. Each function takes a vector of 6 and a matrix of 4 by 6, and gives one number."""

import collections
import heapq
import math

import numba
import numpy as np
import pytest
from numba import njit, prange

from .checking import check_derivatives, check_second_derivatives, numbers

CASES = []
Point = collections.namedtuple("Point", "x y")
WEIGHTS = np.array([0.5, -1.5, 2.0])
COEFFICIENTS = (1.0, -0.5, 0.25)


def case(function):
    CASES.append(njit(function))
    return function


@case
def heap_that_decides_the_order(x, m):
    waiting = [(x[0], 0)]
    for i in range(1, len(x)):
        heapq.heappush(waiting, (x[i], i))
    total = 0.0
    while waiting:
        _, i = heapq.heappop(waiting)
        total = 0.5 * total + x[i] * m[0, i] * len(waiting)
    return total


@njit
def _divisors_into(found, n, k):
    if k <= n:
        if n % k == 0:
            found.append(k)
        _divisors_into(found, n, k + 1)


@case
def lists_that_numbas_code_changes(x, m):
    found = [0]
    same = found
    _divisors_into(found, 4, 1)
    heaps = [[3, 1, 2], [5, 4]]
    heapq.heapify(heaps[1])
    total = x[heaps[1][0]]
    for k in same:
        total += x[k] * m[1, k]
    return total


@case
def nditer_over_constants(x, m):
    total, counts = 0.0, np.arange(6).reshape(2, 3)
    for each in np.nditer(counts.T):
        total = total * x[0] + x[each.item()]
    for a, b in np.nditer((WEIGHTS, counts)):
        total += a.item() * m[2, b.item()]
    return total


@case
def jumps_out_of_numbas_code(x, m):
    total = 0.0
    for i in range(6):
        try:
            k = 6 // (i - 1)
            if k == 2:
                return total * x[k]
            if k < 0:
                continue
        except Exception:
            k = 0
        total += x[i] * m[0, k % 6]
    return total


@njit
def scaled(x, factor=2.0, shift=0.5):
    return x * factor + shift


@njit
def add_square_into(target, source):
    for i in range(len(target)):
        target[i] += source[i - 1] ** 2


@njit
def first_above(x, level):
    for i, value in enumerate(x):
        if value > level:
            return i, value * value
    return -1, 0.0


@njit
def apply_twice(function, x):
    return function(function(x))


@numba.vectorize
def soft(x, y):
    return math.log1p(math.exp(x)) * y


@case
def product_of_run_time_length(x, m):
    total = 1.0
    for i in range(len(x)):
        total *= x[i] + m[i % 4, i]
    return total


@case
def ranges_with_steps(x, m):
    total = 0.0
    for i in range(len(x) - 1, 0, -2):
        for j in prange(1, i):
            total = math.sin(total) + x[i] * m[j % 4, j]
    return total


@case
def zip_and_enumerate(x, m):
    total = 0.0
    for i, (row, value) in enumerate(zip(m, x[::-1]), 1):  # noqa: B905
        for element in row:
            total = total * 0.5 + element * value * i
    return total


@case
def break_and_continue(x, m):
    total, i = 0.1, -1
    while True:
        i += 1
        if i >= m.size:
            break
        if m[i // 6, i % 6] < 0:
            continue
        total += total * m[i // 6, i % 6] * x[i % 6]
        if total > 50:
            break
    return total


@case
def returns_from_inner_loops(x, m):
    total = 0.0
    for i in range(4):
        for j in range(6):
            total += m[i, j] ** 2 * x[j] ** 2
            if total > 1.5:
                return total * m[i, j]
    return total


@case
def loop_with_else(x, m):
    for value in x:
        if value > 5:
            total = value
            break
    else:
        total = x[0] * m[0, 0]
    return total * value


@case
def converging_iteration(x, m):
    target, root = 2 + x[0] * m[1, 1], 1.0
    while abs(root * root - target) > 1e-15 * target and root < 100:
        root = (root + target / root) / 2
        if abs(root * root - target) < 1e-14:
            break
    return root


@case
def calls_with_keywords(x, m):
    position, square = first_above(x, level=0.3)
    return np.sum(scaled(x, shift=m[0, 0]) * scaled(m[position], square)) + apply_twice(scaled, x[1]) ** 2


@case
def inner_functions(x, m):
    def weigh(value, by=2.0):
        return value * by * x[0]

    return weigh(m[0, 1]) * (lambda y: y * y)(weigh(x[2], m[1, 1]))


@case
def tuples(x, m):
    p = Point(x[0], y=m[1] * x)
    pair = (p.x, x[1], x[2])
    a, b = 1.0, 2.0
    for i in range(len(x)):
        a, b = b * pair[i % 3], a + p.y[i]
    return a * b


@case
def globals_and_constants(x, m):
    total = 0.0
    for c in COEFFICIENTS:
        total = total * x[0] + c
    return total * np.sum(WEIGHTS * m[0, :3] ** 2) * math.pi


@case
def lists_of_numbers(x, m):
    found = [1.0]
    for value in x:
        found.append(found[-1] * value + m[0, len(found) - 1])
    found[2] *= found.pop()
    squares = [y * y for y in found if y != 1]
    return sum(squares) * max(found) + np.array(found).prod()


@case
def rearranged_lists(x, m):
    found = sorted([abs(value) for value in x])
    found.insert(-2, m[0, 0])
    found.reverse()
    order = [3, 0, 2]
    order.sort()
    if len(found) > 9:
        raise ValueError(f"there are {len(found)}")
    return found[0] * found[2] ** 2 + found[order[1]] * found[-1]


@case
def lists_of_arrays(x, m):
    states = [x.copy()]
    for row in m:
        states.append(np.tanh(states[-1] * row))
    states[1][2] *= x[0]
    total = 0.0
    for state in states:
        total += np.sum(state * states[1])
    return total


@case
def integers_stay_integers(x, m):
    state, total = 12345678901234567, 0.0
    for _ in range(10):
        state = (state * 3 + 1) % 98765432109876543
        total += x[state % 6] * m[(state >> 3) & 3, -(state % 5)] * (state // 10**16)
    return total


@case
def overwritten_elements(x, m):
    y = x.copy()
    for _ in range(3):
        for i in range(6):
            y[i] = y[i] * y[i - 1] + m[1, i]
    return y[0] * y[5]


@case
def written_arguments(x, m):
    m[1:] *= x
    x[::2] = np.sin(m[1, ::2] * x[::2])
    return np.sum(m * x)


@case
def overlapping_slices(x, m):
    y = x * 1
    y[1:] = y[:-1] * y[1:]
    y[::-1] = y + m[0]
    y[1:5:2] -= m[:2, 0] ** 2
    return np.sum(y**2 * x)


@case
def masks(x, m):
    y = x * m[0]
    y[y < 0] = 0.5
    y[x > 0] *= m[1][x > 0]
    return np.sum(y**2) * x[x > 0].sum()


@case
def index_arrays(x, m):
    order = np.array([4, 0, 0, -1, 2])
    y = np.zeros(6)
    y[order] = x[:5] ** 2
    return np.sum(y[order] * m[1][order]) + np.sum(m[:, order] ** 3) + np.sum(x[np.argsort(m[0])] * y)


@case
def views(x, m):
    a = m * x
    column, flat, turned = a[:, 1], a.reshape(-1), a.T
    column *= flat[2:6]
    turned[2] += column**2
    a.reshape(2, 3, 4)[1, :, 0] = x[:3] * turned[:3, 0]
    return np.sum(flat**2 * np.arange(24))


@case
def swapped_buffers(x, m):
    old, now, new = x.copy(), x * x, np.empty(6)
    for row in m:
        for i in range(6):
            new[i] = now[i - 1] * row[i] - old[i] * now[i]
        old, now, new = now, new, old
    return np.sum(now * old)


@case
def one_buffer_as_two_arguments(x, m):
    y = x * m[0]
    add_square_into(y, y)
    add_square_into(y[1:], y[:-1])
    return np.sum(np.sin(y))


@case
def buffer_chosen_at_run_time(x, m):
    a, b = x.copy(), m[0].copy()
    for i in range(6):
        chosen = a if m[1, i] > 0 else b
        chosen[i] *= a[i - 1] + b[i - 1]
    return np.sum(a * b)


@case
def new_arrays_in_a_loop(x, m):
    state = x
    for row in m:
        state = np.tanh(state + row * state[::-1])
        if state[0] > 0:
            state = state[::-1]
    return np.sum(state * x)


@case
def growing_array(x, m):
    state = x[:1]
    for i in range(4):
        state = np.append(state * m[i, 0], x[i] * state.sum())
    return np.sum(state**2)


@case
def variable_set_in_the_loop(x, m):
    for i in range(6):
        if i == 0 or x[i] > 0:
            last = x[i] * m[0, i]
        m[0, i] = last * last
    return last * m[0].sum()


@case
def integer_that_becomes_a_float(x, m):
    total = 0
    for i in range(6):
        total += x[i] * m[0, i] * total + 1
    return total


@case
def optional_value(x, m):
    best = None
    for i in range(6):
        if best is None or x[i] * m[0, i] > best:
            best = x[i] * m[0, i]
    return best**2


@case
def conditions(x, m):
    total = 0.0
    for i in range(6):
        total += x[i] ** 2 if (-0.5 < x[i] <= 0.7 and not m[0, i] > 0) or i in (1, 4) else min(x[i], m[1, i], 0.1) ** 3
    return total


@case
def ufuncs_with_out(x, m):
    y = np.empty_like(m)
    np.multiply(m, x, y)
    np.exp(y, y)
    np.add(y[0], y[1], y[2])
    return np.sum(y * soft(m, x))


@case
def helpers_that_only_numba_knows(x, m):
    counts = {}
    for i in range(6):
        counts[i % 2] = i
    name = "step" + str(counts[1])
    return x[len(name)] * x[counts[0]] * m[int(np.unique(np.array([2, 2, 1]))[1]), len(set([1, 2, 2]))]  # noqa: C405


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_derivatives(function):
    check_derivatives(function, numbers(6), numbers(4, 6))
    check_second_derivatives(function, numbers(6), numbers(4, 6))


def test_a_loop_that_writes_through_nditer_is_left_to_numba():
    @njit
    def function(x):
        places = np.arange(6)
        for each in np.nditer(places):
            each[()] = 5 - each[()]
            if each[()] == 2:
                break
        return x[places[0]] * x[places[4]]

    check_derivatives(function, numbers(6), plain=function)  # NumPy's own nditer is read-only


def test_no_gradient_is_lost_in_a_heap():
    @njit
    def least(x):
        heap = [x[0], x[1]]
        heapq.heapify(heap)
        return heap[0]

    with pytest.raises(TypeError, match=r"(?s)a gradient would have to flow.*line \d+"):
        check_derivatives(least, numbers(2))
