"""The top-level transforms of Numba functions: what they take, give and refuse."""

import collections
import functools
import gc
import math
import re
import weakref

import numba
import numpy as np
import pytest
from numba import njit

import gradloom
from tests.helpers import run_python

from .checking import assert_close, check_derivatives, numbers
from .test_elementwise import defined

Model = collections.namedtuple("Model", "weights bias order")


@njit
def rosenbrock(x, stiffness=100.0):
    total = 0.0
    for i in range(len(x) - 1):
        total += stiffness * (x[i + 1] - x[i] ** 2) ** 2 + (1 - x[i]) ** 2
    return total


@njit
def spiral(x, turns):
    return np.sin(x * turns) * x[0], x.sum() * turns


def test_grad_hessian_and_hvp():
    x, hessian = np.array([0.5, 2.0]), [[-498, -200], [-200, 200]]
    value, gradient = gradloom.value_and_grad(rosenbrock)(x)
    assert value == rosenbrock.py_func(x) and isinstance(value, float)
    assert_close(gradient, [-351, 350])
    assert_close(gradloom.grad(rosenbrock)(x, stiffness=0.0), [-1, 0])
    assert gradloom.grad(rosenbrock, argnums=(1, 0))(x, 100.0)[0] == 1.75**2
    assert_close(gradloom.hessian(rosenbrock)(x), hessian)
    assert_close(gradloom.hvp(rosenbrock, x, np.array([1.0, -1.0])), hessian @ np.array([1, -1]))
    (xx, xs), (sx, ss) = gradloom.hessian(rosenbrock, (0, 1))(x, 100.0)
    assert_close(xx, hessian)
    assert_close([xs, sx], [[-3.5, 3.5]] * 2)
    assert ss == 0


@pytest.mark.parametrize("size", [1, 5])
def test_jacobians_by_rows_and_by_columns(size):
    x = numbers(size)
    (of_x, of_turns), (sum_of_x, sum_of_turns) = gradloom.jacobian(spiral, (0, 1))(x, 2.0)
    assert_close(of_x, np.diag(2 * np.cos(2 * x) * x[0]) + np.outer(np.sin(2 * x), np.eye(size)[0]))
    assert_close(sum_of_x, np.full(size, 2))
    assert_close(sum_of_turns, x.sum())
    for found in (of_turns, gradloom.jacobian(spiral, 1)(x, 2.0)[0]):
        assert_close(found, x * np.cos(2 * x) * x[0])


def test_arguments_keep_their_dtypes_and_any_layout():
    x = numbers(8)
    expected = gradloom.grad(rosenbrock)(x)
    found = gradloom.grad(rosenbrock)(x.astype(np.float32))
    assert found.dtype == np.float32
    assert_close(found, expected, 1e-6)
    frozen = np.repeat(x, 2)[::2]
    frozen.flags.writeable = False
    assert_close(gradloom.grad(rosenbrock)(frozen), expected)
    assert gradloom.grad(njit(lambda x: x**3))(1 + 1e-12) == pytest.approx(3 * (1 + 1e-12) ** 2, rel=1e-15)
    assert gradloom.grad(njit(lambda x: x[()] ** 2))(np.array(3.0)) == 6
    check_derivatives(njit(lambda m: m[0] * m[:, 1].sum() + m.ravel()[1]), np.asfortranarray(numbers(2, 3)))


def test_structured_arguments_get_gradients_of_their_structure():
    @njit
    def loss(model, layers, scales):
        return np.sum(model.weights**model.order) * model.bias + (layers[0] @ layers[1]) * scales[1]

    a, b = numbers(3), numbers(3, seed=1)
    model, layers, scales = gradloom.grad(loss, (0, 1, 2))(Model(a, 2.0, 3), numba.typed.List([a, b]), [1.0, 5.0])
    assert isinstance(model, Model) and model.order is None
    assert_close(model.weights, 6 * a**2)
    assert_close(layers, [5 * b, 5 * a])
    assert_close([model.bias, *scales], [np.sum(a**3), 0, a @ b])


def test_has_aux():
    gradient, (doubled, count) = gradloom.grad(njit(lambda x: (x @ x, (2 * x, len(x)))), has_aux=True)(np.ones(3))
    assert (gradient.tolist(), doubled.tolist(), count) == ([2] * 3, [2] * 3, 3)


def test_arguments_that_share_memory():
    @njit
    def accumulate(target, source):
        for i in range(len(target)):
            target[i] *= source[i]
        return target[-1]

    x = np.array([2.0, 3.0, 5.0])
    value, (of_target, of_source) = gradloom.value_and_grad(accumulate, (0, 1))(x[1:], x[:-1])
    assert (value, of_target.tolist(), of_source.tolist(), x.tolist()) == (30, [10, 6], [15, 10], [2, 3, 5])
    assert gradloom.grad(accumulate)(x, x).tolist() == [0, 0, 10]
    assert gradloom.grad(njit(lambda a, b: a @ b))(x, x).tolist() == x.tolist()


@pytest.mark.slow
def test_the_way_back_sees_the_same_draws():
    @njit
    def noisy(x):
        noise, total = np.random.normal(0, 1, len(x)), 0.0
        for i in range(len(x)):
            total += x[i] * (noise[i] + np.random.random())
        return total

    seed, x = njit(lambda: np.random.seed(3)), numbers(50)
    seed()
    expected = [noisy(x), noisy(x)]
    seed()
    for wanted in expected:
        value, gradient = gradloom.value_and_grad(noisy)(x)
        assert_close([value, gradient @ x], [wanted] * 2, 1e-13)
    value, pull_back = gradloom.vjp(noisy, x)
    assert_close(pull_back(1.0)[0] @ x, value, 1e-13)


def test_a_branch_that_is_not_taken_leaks_no_nan():
    @njit
    def guarded(x):
        total = np.sum(np.where(x > 0, np.sqrt(x), 0.0))
        for value in x:
            entropy = value * np.log(value)
            total += entropy if value > 0 else 0.0
        return total

    x = np.array([-1.0, 0.0, 1.0])
    assert gradloom.grad(guarded)(x).tolist() == [0, 0, 1.5]
    assert np.diag(gradloom.hessian(guarded)(x)).tolist() == [0, 0, 0.75]


def test_an_index_out_of_range_raises_and_spoils_nothing():
    @njit
    def gathered(x, places):
        y, total = x.copy(), 1.0
        for i in places:
            y[i] *= total
            total += y[i] * x[i]
        return total

    expected = gradloom.grad(gathered)(numbers(4), np.array([0, -1, 2]))
    for place in (4, -5, 1 << 60):
        with pytest.raises(IndexError, match=rf"(?s)gathered: index {place} .*size 4.*line \d+\n +y\[i\] \*= total"):
            gradloom.grad(gathered)(numbers(4), np.array([0, place]))
    assert (gradloom.grad(gathered)(numbers(4), np.array([0, -1, 2])) == expected).all()
    with pytest.raises(IndexError, match="index 300 "):
        gradloom.grad(njit(lambda x, n: sum([x[i] for i in range(n)])))(numbers(300), 301)


def test_the_functions_own_errors():
    @njit
    def picky(x):
        assert len(x) > 1, "too {short}"
        if x[0] < 0:
            raise ValueError("negative")
        return (x + x[:2]).sum()

    for x, error, words in (([1], AssertionError, "too {short}"), ([-1, 1], ValueError, "negative")):
        with pytest.raises(error, match=re.escape(words)):
            gradloom.grad(picky)(np.array(x, float))
    with pytest.raises(ValueError, match="sizes 3 and 2"):
        gradloom.grad(picky)(np.ones(3))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: gradloom.grad(rosenbrock)(np.arange(3)), TypeError, "argument 0 is int64"),
        (lambda: gradloom.grad(rosenbrock, 2)(np.ones(3)), ValueError, "argument 2"),
        (lambda: gradloom.grad(njit(lambda x: 2 * x))(np.ones(3)), ValueError, r"one number.*shape \(3,\)"),
        (lambda: gradloom.grad(spiral)(np.ones(3), 1.0), ValueError, "one number"),
        (lambda: gradloom.grad(rosenbrock)(np.ones(3), 1.0, 2.0), TypeError, "too many"),
        (lambda: gradloom.jvp(rosenbrock, np.ones(3), np.ones(2)), ValueError, r"shape \(2,\)"),
    ],
)
def test_bad_calls(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "y = np.linalg.eigvalsh(np.diag(x))[0]",
        "y = (x[0] * 1j).imag",
        "y = {0: x[0]}[0]",
        "y = x.view(np.int64).view(np.float64)[0]",
        "y = np.random.normal(x[0], 1.0) + np.percentile(x, 30)",
    ],
)
def test_what_has_no_gradient_is_refused_at_its_line(line):
    scope = {"np": np, "njit": njit}
    exec(defined(f"@njit\ndef f(x, z):\n    {line}\n    return y * z\n", "<refused>"), scope)
    with pytest.raises(TypeError, match=f'(?s)f: .*File "<refused>", line 3\n +{re.escape(line)}'):
        gradloom.grad(scope["f"])(np.ones(2), 1.0)
    assert math.isfinite(gradloom.grad(scope["f"], 1)(np.ones(2), 1.0))


def test_a_cell_that_is_run_again_is_read_again():
    scope = {"njit": njit}
    cells = ["@njit\ndef inner(x): return 2 * x\n@njit\ndef f(x): return inner(x) * x", "@njit\ndef f(x): return -x"]
    for i, (cell, expected) in enumerate(zip(cells, (12, -1), strict=True)):
        exec(defined(cell, f"<notebook {i}>"), scope)
        assert gradloom.grad(scope["f"])(3.0) == expected


def test_other_functions_are_differentiated_on_the_tape():
    value, gradient = gradloom.value_and_grad(lambda x: (x * x).sum())(np.array([1.0, 2.0]))
    assert (value, gradient.tolist(), gradient.dtype) == (5, [2, 4], np.float64)


@pytest.mark.slow
def test_ctrl_c_ends_an_endless_loop():
    code = """
        import numba, os, signal, threading
        @numba.njit
        def f(x, n):
            while n: n = n * 3 % 7
            return x * x + n
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
        mx.grad(f)(1.0, 0)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            mx.grad(f)(1.0, 1)
        except KeyboardInterrupt:
            print(mx.grad(f)(2.0, 0))
    """
    assert run_python(code).strip() == "4.0"


def test_a_result_that_is_still_held_is_not_reused():
    doubled = gradloom.grad(njit(lambda x: x @ x))
    held = [doubled(np.full(200_000, float(i)))[::7][1:] for i in range(8)]
    assert [set(view) for view in held] == [{2 * i} for i in range(8)]


def test_plain_python_may_call_numbas_functions():
    x = numbers(4)
    for f in (lambda y: 2 * rosenbrock(y, 3.0) - rosenbrock(y, 3.0), functools.partial(rosenbrock, stiffness=3.0)):
        assert_close(gradloom.grad(f)(x), gradloom.grad(rosenbrock)(x, 3.0), 1e-14)
    assert type(rosenbrock) is numba.core.registry.CPUDispatcher


def test_transforms_nest():
    assert gradloom.grad(gradloom.grad(njit(lambda x: x**3)))(2.0) == 12


@njit
def power(x, n):
    return 1.0 if n == 0 else x * power(x, n - 1)


@pytest.mark.slow
def test_recursion_runs_where_no_gradient_flows():
    f = njit(lambda x, y: x * power(y, 3))
    assert gradloom.grad(f)(1.0, 2.0) == 8
    with pytest.raises(TypeError, match="power calls itself"):
        gradloom.grad(f, 1)(1.0, 2.0)


@pytest.mark.slow
def test_objects_as_arguments():
    table = numba.typed.Dict()
    table["scale"] = 3.0
    assert gradloom.grad(njit(lambda x, table: x * x * table["scale"]))(2.0, table) == 12


def test_a_call_keeps_no_array_alive():
    function, x = gradloom.grad(rosenbrock), numbers(4)
    function(x)
    gc.disable()
    try:
        references = weakref.ref(x), weakref.ref(function(x))
        del x
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


@pytest.mark.slow
def test_a_long_loop_is_recomputed_and_not_stored():
    code = """
        import numba, numpy as np, resource
        @numba.njit
        def f(x, steps):
            y = x.copy()
            for _ in range(steps):
                y[:] = y * x
            return y.sum()
        mx.grad(f)(np.ones(9), 1)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        gradient = mx.grad(f)(np.ones(50_000), 5000)
        print(set(gradient.tolist()), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """
    gradient, kilobytes = run_python(code).split()
    assert gradient == "{5001.0}" and int(kilobytes) < 400_000  # its whole tape has 2 GB
