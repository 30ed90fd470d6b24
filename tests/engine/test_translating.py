"""The scheduler's compiler gives what Python gives, or refuses."""

import ctypes
import itertools

import pytest

from gradloom.engine.compiler import loader
from gradloom.engine.scheduler.language import CFunction, inline, record_of
from gradloom.engine.scheduler.system import first_byte, high_half, leading_zeros, two_words, words
from gradloom.engine.scheduler.translating import c_function

LIMIT = 7
Pair, PAIR_BYTES = record_of("first", ("gap", 2), "second")
Other, _ = record_of("second")
absolute = CFunction("abs", "i->i")


def compiled(function):
    address = loader.address_of(f"<local>{function.__name__}", lambda: c_function(function))
    return ctypes.CFUNCTYPE(*[ctypes.c_int64] * (1 + function.__code__.co_argcount))(address)


def arithmetic(a, b):
    return (a + b) * 3 - (a // LIMIT) * 100 + a % LIMIT * 1000 + (a >> 1 ^ b << 2 | ~a & -b) + min(a, b) - max(a, -2)


def logic(a, b):
    return (a and b) + 10 * (a or b) + 100 * (not a) + 1000 * (0 <= a < b != 3) + (5 if a in (1, LIMIT) else b)


@inline
def is_odd(a):
    return a & 1 != 0


def loops(a, b):
    total = steps = 0
    for i in range(b, a, -2):
        if is_odd(i):
            continue
        for j in range(i):
            if j > 2:
                break
            total += j * i
    while True:
        a, b, steps = b, a + 1, steps + 1
        if a > LIMIT:
            return total + steps
        elif steps > 9:
            break
    return -total


@pytest.mark.parametrize("function", [arithmetic, logic, loops])
def test_it_agrees_with_python(function):
    pairs = list(itertools.product(range(-9, 10), repeat=2))
    assert list(itertools.starmap(compiled(function), pairs)) == list(itertools.starmap(function, pairs))


def memory(address, guard):
    pair, room = Pair(address), two_words()
    words(room)[1] = guard and words(guard)[0]  # which is not read if the guard is 0
    pair.first, pair.second = pair.second, pair.first + words(room)[1]
    words(address)[1] |= 8
    return first_byte(address) + absolute(-10) + leading_zeros(high_half(-1))


def test_records_instructions_and_c():
    cells = (ctypes.c_int64 * (PAIR_BYTES // 8))(1, 2, 3, 0x1FF)
    assert compiled(memory)(ctypes.addressof(cells), 0) == 0xFF + 10 + 32
    assert list(cells) == [0x1FF, 10, 3, 1]


def with_a_float(a):
    return a * 0.5


def with_a_list(a):
    return [a][0]


def with_two_records(a):
    pair = Pair(a)
    pair = Other(a)
    return pair.second


@pytest.mark.parametrize("function", [with_a_float, with_a_list, with_two_records])
def test_what_it_does_not_know_is_refused(function):
    with pytest.raises(SyntaxError, match=function.__name__):
        c_function(function)
