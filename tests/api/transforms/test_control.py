import numba
import numpy as np
import pytest

import gradloom as mx
import gradloom.numpy as xp
from gradloom import autograd, nd
from gradloom.ops.core.nesting import leaves_of
from tests.helpers import leaf, run_python

from .helpers import assert_alike, counted, normal, python_scan, python_while

eagerly_and_compiled = pytest.mark.parametrize("run", [lambda f: f, mx.jit], ids=["eager", "jit"])


def derivatives(f, x, orders=3):
    """A function's value, and its derivatives of some orders along one direction."""
    found = [f(x)]
    for _ in range(orders):
        f = lambda x, f=f: (mx.grad(f)(x) * normal(*x.shape, seed=5)).sum()  # noqa: E731
        found.append(f(x))
    return found


@eagerly_and_compiled
@pytest.mark.parametrize("reverse", [False, True])
def test_scan_and_its_derivatives_equal_a_loop(run, reverse):
    def loss(scan, w):
        def turn(carry, x):
            a, b = carry
            return (xp.tanh(a @ w + x), a), a * b

        (a, _), ys = scan(turn, (w[0], xp.ones(3)), normal(5, 3) * w[1], reverse=reverse)
        return a.sum() + (ys * normal(5, 3, seed=1)).sum()

    w = normal(3, 3)
    assert_alike(
        run(lambda w: derivatives(lambda w: loss(mx.scan, w), w))(w), derivatives(lambda w: loss(python_scan, w), w)
    )


@eagerly_and_compiled
@pytest.mark.parametrize("limit", [0.0, 3.0, 400.0])
def test_while_loop_and_its_derivatives_equal_a_loop(run, limit):
    def loss(loop, w):
        return loop(lambda s: s[0].sum() < limit, lambda s: (s[0] * 1.1 + w * w, s[1] + xp.sin(s[0] / 9)), (w * w, w))[
            1
        ].sum()

    w = normal(2)
    found = run(lambda w: derivatives(lambda w: loss(mx.while_loop, w), w))(w)
    assert_alike(found, derivatives(lambda w: loss(python_while, w), w), 1e-9)


@eagerly_and_compiled
def test_cond_runs_and_differentiates_only_the_chosen_branch(run):
    def f(x):
        return mx.cond(x.sum() > 0, lambda y: xp.log(y * x).sum(), lambda y: (y**3).sum(), x)

    compiled = run(lambda x: derivatives(f, x))
    assert_alike(compiled(xp.ones(2) * 3), derivatives(lambda x: xp.log(x * x).sum(), xp.ones(2) * 3))
    assert_alike(compiled(xp.asarray([0.0, -2])), derivatives(lambda x: (x**3).sum(), xp.asarray([0.0, -2])))
    choose = run(lambda i: mx.switch(i, [lambda: 1, lambda: xp.arange(3.0)[i], lambda: 0.5]))
    assert [choose(xp.asarray(i)) for i in (-4, 1, 9)] == [1, 1, 0.5]


def test_a_loop_is_traced_once_whatever_its_length():
    turn, calls = counted(lambda carry, _: (carry + 1, None))
    f = mx.jit(lambda x, n: mx.scan(turn, x, length=n)[0])
    assert f(xp.zeros(()), 1_000_000) == 1_000_000 and len(calls) == 1
    assert len(f.describe(xp.zeros(()), 5).splitlines()) == len(f.describe(xp.zeros(()), 1_000_000).splitlines())
    body, calls = counted(lambda i, total: total + i)
    add_up = mx.jit(lambda n: mx.fori_loop(2, n, body, 0))
    assert [add_up(n) for n in (0, 5, 1000)] == [0, 9, 499_499] and len(calls) == 1
    assert "Python" not in add_up.describe(3)


@eagerly_and_compiled
def test_numbers_take_the_form_of_the_arrays_that_they_meet(run):
    x = xp.ones((4, 2), "float32")
    (total, count), ys = run(lambda x: mx.scan(lambda c, row: ((c[0] + row * c[1], c[1] + 1), c[1] / 2), (0, 0), x))(x)
    assert_alike((total, count, ys), (np.float32([6, 6]), np.int64(4), np.arange(4) / 2))
    assert_alike(run(lambda x: mx.fori_loop(1, 4, lambda i, y: y * i, x))(nd.ones(2)), nd.ones(2) * 6)
    assert type(mx.scan(lambda c, x: (c + x, c), 0.0, np.ones(3))[1]) is np.ndarray


def test_no_turns_and_nothing_to_carry():
    carry, ys = mx.scan(lambda c, x: (c + 1, x * 2), xp.ones(2), xp.ones((0, 3)))
    assert carry.tolist() == [1, 1] and ys.shape == (0, 3)
    assert mx.scan(lambda c, x: (c, x * 1j), None, xp.ones(2))[1].tolist() == [1j, 1j]
    assert mx.scan(lambda c, x: (c, x), xp.ones(0), xp.ones((2, 0)))[1].shape == (2, 0)
    table, outside = xp.ones(2), xp.asarray([5])
    assert mx.while_loop(lambda x: x < 0, lambda x: x + table[outside][0], xp.ones(())) == 1


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: mx.scan(lambda c, x: c, 0, xp.ones(2)), "scan: the function must return a pair"),
        (lambda: mx.scan(lambda c, x: (c, x), 0, xp.ones(2), 3), r"scan: .* not \[2, 3\]"),
        (lambda: mx.scan(lambda c, x: (c, x), 0), "scan: xs and length"),
        (lambda: mx.scan(lambda c, x: (c[1:], x), xp.ones(2), xp.ones(2)), r"float64\[2\] has become float64\[1\]"),
        (lambda: mx.while_loop(lambda x: x < 3, lambda x: (x, x), 0), "while_loop: the values must keep one structure"),
        (lambda: mx.while_loop(lambda x: x < 3, lambda x: x, xp.ones(2)), "while_loop: the condition must be one"),
        (lambda: mx.cond(xp.ones(()), lambda: xp.ones(1), lambda: xp.ones(2)), "cond: the branches' results must keep"),
        (lambda: mx.cond(xp.ones(()), 1, 2), "cond: it takes a function"),
    ],
)
def test_misuse(call, complaint):
    with pytest.raises(mx.MXNetError, match=complaint):
        call()


@eagerly_and_compiled
def test_writes_to_carries_and_to_outer_arrays_have_gradients(run):
    def f(a, loop):
        outer, sums = xp.ones(5), xp.zeros(())

        def turn(i, own):
            own[i] = own[i - 1] * a + outer[i - 1]
            outer[i] = xp.sin(own[i])
            mx.cond(own[i] > 2, lambda: sums.__setitem__(..., sums + a * own[i]), lambda: None)
            return own

        return (loop(turn, xp.ones(5)) * outer).sum() + sums

    def python_loop(turn, value):
        for i in range(1, 5):
            value = turn(i, value)
        return value

    found = run(mx.value_and_grad(lambda a: f(a, lambda turn, value: mx.fori_loop(1, 5, turn, value))))(xp.asarray(0.9))
    assert_alike(found, mx.value_and_grad(lambda a: f(a, python_loop))(xp.asarray(0.9)))


def test_a_loop_is_recorded_like_any_operator():
    w = leaf([2, 3])
    with autograd.record():
        y, _ = mx.scan(lambda carry, _: (carry * w, None), nd.ones(2), length=3)
    y.backward()
    assert w.grad.asnumpy().tolist() == [12, 27]


@eagerly_and_compiled
def test_each_turn_draws_anew_and_its_gradient_sees_the_same(run):
    def walk(scale):
        last, path = mx.scan(lambda x, _: (x + scale * xp.random.randn(), x), 0.0, length=2000)
        stop = mx.while_loop(lambda s: s[0] < 9, lambda s: (s[0] + 1, s[1] + scale * xp.random.randn()), (0, 0.0))
        return last + stop[1], path

    f = run(mx.value_and_grad(walk, has_aux=True))
    ((total, path), slope), again = f(xp.ones(())), f(xp.ones(()))
    assert_alike(slope, total)
    steps = np.diff(path.asnumpy())
    assert abs(steps.std() - 1) < 0.1 and abs(np.corrcoef(steps[1:], steps[:-1])[0, 1]) < 0.1 and again[1] != slope


@eagerly_and_compiled
def test_under_vmap_each_item_stops_at_its_own_turn(run):
    def f(x, row, loop=mx.while_loop):
        """An item that went on would leave its row, and take the root of a negative number."""
        return loop(
            lambda s: (s[1] > 0) & (s[0] < 4),
            lambda s: (s[0] + 1, s[1] - row[s[0]], s[2] + xp.sqrt(s[1])),
            (0, x, 0 * x),
        )[2]

    xs, rows = xp.asarray([-1.0, 0.5, 2.5, 9.0]), 1 + normal(4, 4) / 9
    pairs = [mx.value_and_grad(f, (0, 1))(x, row, python_while) for x, row in zip(xs, rows, strict=True)]
    expected = xp.stack([y for y, _ in pairs]), [xp.stack([g[i] for _, g in pairs]) for i in range(2)]
    assert_alike(run(mx.vmap(mx.value_and_grad(f, (0, 1))))(xs, rows), expected)
    assert_alike(run(mx.grad(lambda *given: mx.vmap(f)(*given).sum(), (0, 1)))(xs, rows), expected[1])


def test_under_vmap_a_branch_that_is_not_taken_spoils_no_gradient():
    roots = mx.vmap(lambda x, w: mx.cond(x > 0, lambda: xp.sqrt(x * w), lambda: -x), (0, None))
    slopes = mx.grad(lambda x, w: roots(x, w).sum(), (0, 1))(xp.asarray([4.0, -1, 0]), xp.ones(()))
    assert_alike(slopes, (xp.asarray([0.25, -1, -1]), xp.ones(())))


def test_a_measure_of_convergence_spoils_no_gradient():
    def halve(x):
        return mx.while_loop(lambda s: s[1] > 0, lambda s: (s[0] / 2, xp.sqrt(xp.maximum(s[0] - 1, 0))), (x, x))[0]

    assert mx.grad(halve)(xp.asarray(4.0)) == 0.125


@eagerly_and_compiled
def test_python_drives_a_loop_that_needs_the_host(run):
    def f(scan, x):
        def turn(carry, row):
            spectrum = mx.cond(row[0] > 0, lambda: abs(xp.fft.fft(carry)), lambda: carry)
            return mx.while_loop(lambda y: y.max() > 1, lambda y: abs(xp.fft.ifft(y)) / 2, spectrum + row), spectrum

        return scan(turn, x, normal(4, 4))[1].sum()

    assert_alike(
        run(mx.value_and_grad(lambda x: f(mx.scan, x)))(normal(4)),
        mx.value_and_grad(lambda x: f(python_scan, x))(normal(4)),
    )


def test_large_kernels_in_a_loop_are_shared_and_give_the_same():
    x, w = normal(300, 300), normal(300, 300, seed=1) / 20
    expected = python_scan(lambda c, _: (xp.tanh(c @ w), c.sum()), x, range(4))
    assert_alike(mx.scan(lambda c, _: (xp.tanh(c @ w), c.sum()), x, length=4), expected, 0)


@pytest.mark.parametrize("size", [2, 300_000])
def test_an_error_in_a_turn_names_its_line(size):
    def turn(i, total):
        return total + mx.cond(i > 1, lambda: xp.ones(3)[xp.full(size, i)].sum(), lambda: 0.0)

    with pytest.raises(
        IndexError, match=rf"index 3 is out of range.*test_control.py:{turn.__code__.co_firstlineno + 1}"
    ):
        mx.fori_loop(0, 9, turn, 0.0).wait_to_read()


def test_numba_functions_in_a_loop():
    @numba.njit
    def damped(x):
        if x[0] > 100:
            raise ValueError("it has blown up")
        return np.cumsum(x) * 0.9

    def f(scan, x):
        return scan(lambda c, row: (damped(c + row), c), x, normal(5, 3))[1].sum()

    compiled = mx.jit(mx.value_and_grad(lambda x: f(mx.scan, x)))
    assert_alike(compiled(normal(3)), mx.value_and_grad(lambda x: f(python_scan, x))(normal(3)))
    with pytest.raises(ValueError, match="blown up"):
        compiled(xp.full(3, 200.0))[0].wait_to_read()


def test_a_body_that_reads_values_is_run_by_python():
    with pytest.warns(mx.NotCompiled, match="cond"):
        carry, ys = mx.scan(lambda c, x: (c + x if x > 0 else c, c), 0.0, xp.asarray([1.0, -5, 2]), reverse=True)
    assert carry == 3 and ys.tolist() == [2, 2, 0]
    with pytest.warns(mx.NotCompiled, match="cond"):
        assert mx.while_loop(lambda x: float(x) < 5, lambda x: x * 2, xp.ones(())) == 8


@pytest.mark.slow
def test_ctrl_c_ends_an_endless_loop():
    code = """
        import os, signal, threading
        import gradloom.numpy as xp
        signal.signal(signal.SIGINT, signal.default_int_handler)
        f = mx.jit(lambda x: mx.fori_loop(0, 3, lambda i, y: mx.while_loop(lambda z: z > 0, lambda z: z * 1, y), x))
        f(xp.zeros(())).wait_to_read()
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            f(xp.ones(())).wait_to_read()
        except KeyboardInterrupt:
            print(f(-xp.ones(())))
    """
    assert run_python(code) == "-1.0"


def _zero_if_positive(i, c):
    def cleared(c):
        c[i] = 0.0
        return c

    return mx.cond(c[i] > 0, cleared, lambda c: c, c)


def _fill_table(x, loop):
    def row(i, table):
        def cell(j, table):
            table[i, j] = table[i - 1, j] * table[i, j - 1] + x[j]
            return table

        return loop(1, 6, cell, table)

    return loop(1, 6, row, xp.outer(x, x))


def _old_and_new(x, loop):
    def turn(i, carry):
        old, total = carry
        new, same = mx.cond(old[i] > 0, lambda c: (_zero_if_positive(i, c.copy()), c), lambda c: (c, c), old)
        return new, total + (same * old).sum() + new[0]

    return loop(0, 6, turn, (x * 1, 0.0))


@pytest.mark.parametrize(
    "f",
    [
        lambda x, loop: loop(0, 6, lambda i, c: c * 0.9 + x[i] ** 2 * x[5 - i] + x[2] * c, 0.0),
        lambda x, loop: loop(0, 6, lambda i, c: xp.tanh(c + x[i * np.array([0, 1, 1])] + x[1:3].sum()), xp.zeros(3)),
        lambda x, loop: loop(0, 6, _zero_if_positive, x * 1) * x,
        _fill_table,
        _old_and_new,
    ],
)
def test_turns_that_touch_a_few_elements_of_a_large_array(f):
    def pythons(lower, upper, body, value):
        for i in range(lower, upper):
            value = body(i, value)
        return value

    def total(loop):
        return lambda x: sum(xp.sum(part**2) for part in leaves_of(f(x, loop)))

    x, before = normal(6) / 2, normal(6) / 2
    found = mx.jit(lambda x: derivatives(total(mx.fori_loop), x, 2))(x)
    assert_alike((found, x), (derivatives(total(pythons), x, 2), before))
