"""``gradloom.testing`` must catch an error of 0.1% wherever it is planted, and pass what is right."""

import contextlib
import math
import random
import re

import numba
import numpy as np
import pytest

import gradloom as mx
import gradloom.numpy as xp
from gradloom import nd, testing
from gradloom.engine import scalar
from gradloom.interop import from_numpy
from gradloom.ops.families import elementwise
from gradloom.testing import Call, Fixed, Real, check_gradients, check_op
from tests.helpers import run_python


def exponential(wrong_order):
    """``exp``, whose derivative of one order is 0.1% too large."""
    inner = nd.exp if wrong_order == 1 else exponential(wrong_order - 1)
    factor = 1.001 if wrong_order == 1 else 1
    return elementwise(grad=lambda g, x: g * inner(x) * factor, register=False)(lambda x: scalar.exp(x))


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("seed", range(5))
def test_a_planted_error_is_found_at_its_order_and_not_before(order, seed):
    point = [[0.3, -1.2, 2.0], [0.1, 0.7, -0.4]]
    check_gradients(exponential(order), point, order=order - 1, seed=seed)
    with pytest.raises(AssertionError, match=rf"(?s)order {order}.*expected.*found"):
        check_gradients(exponential(order), point, order=order, seed=seed)


def test_an_error_in_one_element_of_many_is_found():
    def function(x):
        return nd.concat(exponential(1)(x[:1]), x[1:].exp(), dim=0)

    with pytest.raises(AssertionError, match="order 1"):
        check_gradients(function, [0.5] * 50, order=1)


def numbers_after(label, error):
    text = re.search(rf"{label}: +\[(.*?)\](?:\n[a-zA-Z]|$)", str(error), re.DOTALL)[1]
    return np.array(re.findall(r"[-+.\de]+", text), float)


@mx.elementwise(grad=lambda g, x: g * 2 * x * (1 + 0.001 * (x > 1)))
def faulty_square(x):
    return x * x


@pytest.mark.parametrize(
    "check",
    [
        lambda: check_gradients(faulty_square, np.linspace(-3, 1.2, 2000).reshape(40, 50)),
        lambda: check_gradients(faulty_square, nd.arange(-30.5, 3)),
        lambda: check_gradients(faulty_square, testing.arrays()),
        lambda: check_op(faulty_square),
    ],
)
def test_a_failure_is_shrunk_and_shows_both_gradients(check):
    with pytest.raises(AssertionError, match="order 1 with respect to input 0") as caught:
        check()
    point, expected, found = (numbers_after(label, caught.value) for label in ("input 0", "expected", "found"))
    assert point.size <= 2 and point.max() > 1
    np.testing.assert_allclose(found / expected, np.where(point > 1, 1.001, 1), 1e-5)


def test_a_large_input_that_cannot_shrink_shows_the_part_that_is_wrong():
    with pytest.raises(AssertionError, match=r"elements \d+ to 4999") as caught:
        check_gradients(lambda x: faulty_square(x.reshape(5000)), np.r_[np.full(4999, 1e-3), 50], order=1)
    assert numbers_after("found", caught.value)[-1] / numbers_after("expected", caught.value)[-1] > 1.0005


def test_inputs_may_be_strategies_constants_or_random_and_no_stream_moves():
    def draws(check):
        mx.random.seed(1), np.random.seed(1), random.seed(1)
        check()
        return nd.random.uniform().asscalar(), np.random.rand(), random.random()

    def checks():
        check_gradients(nd.maximum, testing.arrays(), testing.arrays(), examples=5)
        check_gradients(lambda a, b, c: a * b * c, testing.broadcastable(2), [2], examples=5)
        check_gradients(lambda x, i, j: x.take(i) * x.take(j), [1, 2], nd.array([1], dtype="int32"), Fixed([0]))
        check_gradients(lambda x: nd.Dropout(x * x), np.arange(9))
        check_op(nd.Dropout, examples=3)

    assert draws(checks) == draws(lambda: None)


@pytest.mark.parametrize(
    ("check", "words"),
    [
        (lambda: check_gradients(nd.exp), "no input"),
        (lambda: check_gradients(lambda x: x.asnumpy(), [1]), "NDArrays, not ndarray"),
        (lambda: check_op(lambda x: x), "not an operator"),
    ],
)
def test_what_cannot_be_checked_does_not_pass(check, words):
    with pytest.raises(TypeError, match=words):
        check()


def test_without_hypothesis_plain_arrays_work_and_the_rest_names_the_extra():
    code = """
        import sys
        sys.modules["hypothesis"] = None
        mx.testing.check_gradients(nd.exp, [1, 2])
        try:
            from gradloom.testing import check_op
        except ImportError as error:
            print(error)
    """
    assert "gradloom[testing]" in run_python(code)


def test_built_in_operators_against_a_reference():
    check_op(nd.tanh, np.tanh, examples=5)
    with pytest.raises(AssertionError, match="tanh differs from its reference"):
        check_op(nd.tanh, lambda x: 1.001 * np.tanh(x))


def test_an_elementwise_operator_gets_a_domain_in_which_it_is_finite():
    def entropy(p):
        return -p * math.log(p) - (1 - p) * math.log(1 - p)

    check_op(mx.elementwise(entropy), dtypes=["float64"], order=1, examples=5)
    with pytest.raises(AssertionError, match="not finite there"):
        check_op(mx.elementwise(entropy, domain=Real(-2, -1)), dtypes=["float64"])


def sinc(x):
    return 1.0 if x == 0 else math.sin(x) / x


@pytest.mark.parametrize(
    ("function", "grad", "special", "order"),
    [
        (sinc, lambda g, x: g * (x * x.cos() - x.sin()) / (x * x), 0, 1),
        (sinc, None, 0, 2),  # the branch is constant, but the function is curved there
        (lambda x: abs(x), lambda g, x: g * x / abs(x), 0, 1),
        (lambda x: x * x, lambda g, x: g * 2 * x * (x != 2), 2, 1),
        (lambda x: 1 / (1 + math.exp(x)), lambda g, x: -g * x.exp() / (1 + x.exp()) ** 2, math.inf, 1),
    ],
)
def test_a_wrong_derivative_at_a_special_value_is_found(function, grad, special, order):
    op = mx.elementwise(function, grad=grad, domain=Real(0.5, 3, (1, special)))
    with pytest.raises(AssertionError, match=f"order {order} .* special value {special}"):
        check_op(op, dtypes=["float64"], examples=3)


def test_kinks_jumps_and_poles_at_special_values_pass():
    def rough(x):
        return abs(x - 1) + math.floor(x / 2) + math.sqrt(x) + 1 / (x - 4)

    check_op(mx.elementwise(rough, domain=Real(0.5, 3, (0, 1, 2, 4, math.nan))), dtypes=["float64"], examples=3)


@pytest.mark.parametrize("exponent", [0.999, 0.99999, 1.999])
def test_a_slope_that_creeps_to_infinity_passes(exponent):
    check_op(mx.elementwise(lambda x: x**exponent, domain=Real(0.5, 3, (0,))), dtypes=["float64"], examples=3)


@pytest.mark.parametrize(("exponent", "pole"), [(1.001, 1), (1.0, 1), (0.999, -1)])
def test_an_infinite_derivative_that_the_slope_is_not_heading_for_is_found(exponent, pole):
    def grad(g, x):
        return g * mx.nd.where(x == 0, pole / x, exponent * x ** (exponent - 1))

    op = mx.elementwise(lambda x: x**exponent, grad=grad, domain=Real(0.5, 3, (0,)))
    with pytest.raises(AssertionError, match=r"order 1 .* special value 0"):
        check_op(op, dtypes=["float64"], order=1, examples=3)


def test_a_reference_gets_arguments_as_the_function_does():
    op = mx.elementwise(lambda a, b, *, k: (a * b, a + k))
    check_op(op, lambda p, q, *, k: np.broadcast_arrays(p * q, p + k), dtypes=["float64"], order=0, examples=5)


def row_squares(backward_factor):
    def backward(g, x, dx, *, scale):
        for i, j in np.ndindex(x.shape):
            dx[i, j] = backward_factor * scale * x[i, j] * g[i]

    @mx.kernel(shape=lambda x: x.shape[:1], backward=backward)
    def squares(x, out, *, scale=1.0):
        for i, j in np.ndindex(x.shape):
            out[i] += scale * x[i, j] ** 2

    return squares


@pytest.mark.parametrize(
    "sample",
    [
        None,
        [[[1, 2], [3, 4]]],
        Call(np.ones((2, 3)), scale=0.5),
        lambda draw: Call(draw.array(draw.shape(2, 2)), scale=draw.number()),
    ],
    ids=["default", "inputs", "call", "sampler"],
)
def test_a_kernel_with_each_kind_of_sample(sample):
    check_op(row_squares(2.0), lambda x, scale=1: scale * (x * x).sum(1), sample=sample, examples=5)


def test_a_wrong_backward_kernel_is_found():
    with pytest.raises(AssertionError, match=r"(?s)order 1.*expected.*found"):
        check_op(row_squares(2.002), examples=5)


POINT = np.random.default_rng(0).normal(size=(3, 4))


@numba.njit
def rectified_powers(x, power, weight):
    total = 0.0
    for i in range(len(x)):
        x[i] *= 2
        total += weight * max(x[i], 0.0) ** power
    return total


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (xp.sort, [POINT]),
        (lambda x: xp.median(x, 0), [POINT]),
        (xp.std, [POINT]),
        (xp.linalg.norm, [POINT]),
        (xp.floor, [POINT]),
        (xp.sqrt, [abs(POINT)]),
        (lambda x, w: xp.maximum(xp.maximum(x @ w.T, 0) @ w, 0), [POINT, POINT[::-1]]),
        (lambda x: xp.linalg.cholesky(x @ x.T + xp.eye(len(x))), [POINT]),
        (lambda z: (abs(z), xp.exp(z) * z.conj()), [POINT + 1j * POINT[::-1]]),
        (lambda p, mode: {mode: p["w"] * p["rest"][0]}, [{"w": POINT, "rest": [POINT[0]]}, "y"]),
        (rectified_powers, [POINT[0], 2, 0.5]),
    ],
)
def test_kinks_jumps_edges_and_all_kinds_of_function_pass(function, inputs):
    check_gradients(function, *inputs)


@pytest.mark.parametrize("x", [1.995, 1.9999, 2.00001])
def test_a_float32_step_is_level_up_to_its_jump(x):
    def steps(x):
        return np.floor(x).astype("float32")

    check_gradients(from_numpy(steps, lambda g, x: 0 * x), np.array([x]), order=1, explore=False)
    with pytest.raises(AssertionError, match="derivative of order 1"):
        check_gradients(from_numpy(steps, lambda g, x: 0 * x + g), np.array([x]), order=1, explore=False)


@pytest.mark.parametrize(("at_zero", "is_right"), [(-1, True), (0.3, True), (1, True), (1.1, False), (np.nan, False)])
def test_at_a_kink_any_value_between_the_slopes_passes(at_zero, is_right):
    f = from_numpy(np.abs, lambda g, x: g * np.where(x == 0, at_zero, np.sign(x)))
    with contextlib.nullcontext() if is_right else pytest.raises(AssertionError, match=r"not between|not finite"):
        check_gradients(f, POINT, order=1)
    check_gradients(f, POINT, order=1, explore=False)


def test_a_rule_that_forgets_that_its_inputs_may_be_one_array():
    def backward(saved, g):
        a, b, is_same = saved
        return g * b, g * a * (not is_same)

    product = mx.custom_vjp(lambda a, b: a * b)
    product.defvjp(lambda a, b: (a * b, (a, b, a is b)), backward)
    with pytest.raises(AssertionError, match="one array as inputs 0 and 1"):
        check_gradients(lambda a, b: product(a, b) if a.shape == b.shape else None, POINT, POINT + 1)


def test_a_function_that_differs_when_it_is_traced():
    def f(x):
        return x * (3 if "traced" in repr(x) else 2)

    with pytest.raises(AssertionError, match="jit differs"):
        check_gradients(f, POINT)


def test_a_small_scale_hides_no_fault():
    with pytest.raises(AssertionError, match="order 1"):
        check_gradients(lambda x: exponential(1)(x) * 1e-12, POINT)


def test_a_large_input_costs_no_more_calls_than_a_small_one():
    def count(size):
        calls = []
        check_gradients(lambda x: calls.append(1) or xp.sum(x * xp.tanh(x)), np.random.default_rng(0).normal(size=size))
        return len(calls)

    assert count(100_000) < count(10) + 20


def test_a_function_that_has_lost_its_gradient_or_never_repeats_is_refused():
    with pytest.raises(TypeError, match="no result of the function has a gradient"):
        check_gradients(lambda x: nd.array(x.asnumpy()), POINT)
    generator = np.random.default_rng(0)
    with pytest.raises(ValueError, match="other results when it is called again"):
        check_gradients(lambda x: x * generator.normal(), POINT)
