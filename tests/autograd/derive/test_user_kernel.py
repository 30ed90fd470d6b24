import copy
import pickle
from random import gauss

import numba
import numpy as np
import pytest

import gradloom
from gradloom import autograd, nd, sym
from gradloom.graph import CachedFunction
from gradloom.testing import check_gradients
from tests.helpers import assert_close, leaf, run_python


@numba.njit
def weighted(total, x, decay):
    return decay * total + x


def smooth_backward(start, stop, g, dx, *, decay):
    for row in range(start, stop):
        total = 0.0
        for i in range(g.shape[1] - 1, -1, -1):
            dx[row, i] = total = weighted(total, g[row, i], decay)


@gradloom.kernel(over=lambda x: x.shape[0], backward=smooth_backward)
def smooth(start, stop, x, out, *, decay=0.5):
    """A running sum that forgets."""
    for row in range(start, stop):
        total = 0.0
        for i in range(x.shape[1]):
            out[row, i] = total = weighted(total, x[row, i], decay)


@gradloom.kernel(
    shape=lambda a, b: (a.shape[0], b.shape[0]), grad=(lambda g, b: nd.dot(g, b), lambda g, a: nd.dot(a, g))
)
def outer(a, b, out):
    out[:] = a.reshape(-1, 1) * b  # this allocates


def tally_backward(g, dx):
    dx[:] = g


@gradloom.kernel(backward=tally_backward, states=["calls", "total"])
def tally(x, calls, total, out):
    calls[0] += 1
    total += x
    if x[0] < 0:
        raise ValueError("a negative entry", x[0])
    out[:] = x


def test_a_range_is_split_over_threads_and_has_a_backward_kernel():
    x = np.random.default_rng(0).uniform(size=(3000, 40))
    weights = np.triu(0.9 ** (np.arange(40) - np.arange(40)[:, None]))
    assert_close(smooth(nd.array(x), decay=0.9), x @ weights)
    assert_close(smooth(nd.ones((1, 2), dtype="float16")), [[1, 1.5]])
    check_gradients(smooth, x[:2, :5], order=1)
    assert smooth.__doc__ == "A running sum that forgets."


def test_a_backward_kernel_refuses_a_second_order_and_a_rule_gives_it():
    with pytest.raises(NotImplementedError, match=r"smooth.*grad="):
        check_gradients(smooth, [[1, 2]], order=2)
    check_gradients(outer, [1, 2], [3, 4, 5], order=3)


def test_it_runs_in_symbols_and_cached_graphs():
    x = leaf([[1, 2]])
    executor = (smooth(sym.var("x") * 2, decay=1.0) + 1).bind(gradloom.cpu(), {"x": x}, {"x": x.grad})
    assert_close(executor.forward(is_train=True)[0], [[3, 7]])
    executor.backward(nd.ones((1, 2)))
    assert_close(x.grad, [[4, 2]])


@pytest.mark.parametrize("run", [tally, lambda *arrays: CachedFunction(lambda *a: [tally(*a)])(*arrays)[0]])
def test_states_change_once_a_call_and_survive_an_exception(run):
    x, calls, total = leaf([1, 2]), nd.zeros(1, dtype="int64"), nd.zeros(2)
    for _ in range(2):
        with autograd.record():
            y = run(x, calls, total) * 3
        y.backward()
    failed = run(-x, calls, total)
    for read in (failed, failed, calls, total):
        with pytest.raises(ValueError, match="a negative entry") as caught:
            read.asnumpy()
        assert caught.value.args[1] == -1 and "tally" in caught.value.__notes__[0]
    assert_close(nd.concat(x.grad, calls.astype("float32"), total, dim=0), [3, 3, 2, 2, 4])


@pytest.mark.parametrize("grad", [lambda g, out: (g * out, None), (lambda g, out: g * out, None)])
def test_a_rule_does_not_see_the_states_among_the_outputs(grad):
    @gradloom.kernel(grad=grad, states=["calls"])
    def counted_exp(x, calls, out):
        calls += 1
        out[:] = np.exp(x)

    check_gradients(lambda x: counted_exp(x, nd.zeros(1)), [0.5, -1])


@pytest.mark.parametrize(
    "grad", [lambda g: g.sum(), lambda g: g.T, lambda g: g.astype("float64"), lambda g: g.asnumpy(), lambda g: (g, g)]
)
def test_a_rule_that_gives_no_fitting_gradient_is_named(grad):
    @gradloom.kernel(grad=grad)
    def same(x, out):
        out[:] = x

    with pytest.raises(ValueError, match=r"same: its rule gave .* the gradient of x"):
        autograd.value_and_grad(lambda x: same(x).sum())(nd.ones((2, 3)))


def test_several_outputs_and_bounds_checks():
    @gradloom.kernel(outputs=2, shape=lambda: [1, ()], dtype=[None, "int32"], grad=gradloom.NO_GRADIENT)
    def look_up(x, index, value, length):
        value[0], length[()] = x[index[0]], len(x)

    value, length = look_up(nd.arange(5), nd.array([3], dtype="int32"))
    assert (value.asscalar(), length.asscalar(), length.dtype) == (3, 5, np.int32)
    with pytest.raises(IndexError):
        look_up(nd.arange(5), nd.array([10**9], dtype="int32"))[0].asnumpy()


def test_redefining_what_it_calls_is_noticed_and_a_later_process_loads_it():
    code = """
        SCALE = 2
        def inner(x): return x * SCALE
        def middle(x): return inner(x)

        @mx.kernel(grad=mx.NO_GRADIENT)
        def scaled(x, out):
            out[:] = middle(x)

        x = nd.ones(1)
        seen = [scaled(x)]
        SCALE = 3
        seen.append(scaled(x))
        def inner(x): return x + 9
        print(*[y.asscalar() for y in (*seen, scaled(x))])
    """
    assert run_python(code) == run_python(code) == "2.0 3.0 10.0"


def test_a_kernel_cannot_write_its_inputs():
    @gradloom.kernel(grad=gradloom.NO_GRADIENT)
    def vandal(x, out):
        x[0] = 1

    with pytest.raises(TypeError, match=r"(?s)vandal.*read-only"):
        vandal(nd.zeros(1))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"grad": lambda g, z: g}, "asks for 'z'"),
        ({"backward": lambda g, y, dx: None}, "backward takes"),
        ({"grad": lambda g: g, "over": len}, "start and stop"),
        ({"grad": lambda g: g, "states": ["y"]}, "states"),
        ({"grad": lambda g: g, "outputs": 2}, "at least one input"),
    ],
)
def test_a_bad_declaration_is_refused(options, words):
    with pytest.raises(TypeError, match=words):
        gradloom.kernel(**options)(lambda x, out: None)


def test_a_kernel_that_returns_its_result_is_refused():
    with pytest.raises(TypeError, match="returns nothing"):
        gradloom.kernel(lambda x, out: 2 * x, grad=gradloom.NO_GRADIENT)(nd.ones(1))


def test_it_is_copied_and_pickled_as_a_function_is():
    assert copy.deepcopy(smooth) is pickle.loads(pickle.dumps(smooth)) is smooth


def test_a_wanted_gradient_that_backward_omits_raises():
    def backward(g, w, dx):
        dx[:] = g * w

    @gradloom.kernel(backward=backward)
    def product(x, w, out):
        out[:] = x * w

    x, w = leaf([3]), leaf([2])
    with autograd.record():
        whole, part = product(x, w), product(x, w.detach())
    with pytest.raises(ValueError, match="no parameter dw"):
        whole.backward()
    part.backward()
    assert_close(x.grad, [2])


def rebinds(x, out):
    out = x * 2  # noqa: F841


def rebinds_from_itself(x, out):
    out = out + x


def rebinds_in_a_helper(x, out):
    rebinds(x, out)


@pytest.mark.parametrize("function", [rebinds, rebinds_from_itself, rebinds_in_a_helper])
def test_a_kernel_that_rebinds_its_output_is_refused(function):
    with pytest.raises(TypeError, match=r"out\[:\] = "):
        gradloom.kernel(function, grad=gradloom.NO_GRADIENT)(nd.ones(2))


def test_an_output_may_be_updated_in_place_or_through_a_view_of_its_name():
    @gradloom.kernel(grad=gradloom.NO_GRADIENT)
    def twice(x, out):
        out += x
        out = out[1:]
        out = out.reshape(out.size)
        out *= 2

    assert_close(twice(nd.ones(2)), [1, 2])


def test_an_attribute_keeps_its_type():
    @gradloom.kernel(grad=gradloom.NO_GRADIENT)
    def inverse(x, out, *, n):
        out[0] = n**-1

    assert [inverse(nd.ones(1), n=n).asscalar() for n in (2, 2.0)] == [0, 0.5]


def test_a_rule_is_called_at_every_pass():
    factors = [1, 2, 3, 4, 5]

    @gradloom.kernel(grad=lambda g: g * factors.pop())
    def same(x, out):
        out[:] = x

    assert [float(autograd.value_and_grad(same)([1.0])[1]) for _ in range(5)] == [5, 4, 3, 2, 1]


def noise_from_numpy(start, stop, x, out):
    for i in range(start, stop):
        out[i] = x[i] * np.random.normal()


def noise_from_python(start, stop, x, out):
    for i in range(start, stop):
        out[i] = x[i] * gauss(0.0, 1.0)


@numba.vectorize
def jittered(x):
    return x * np.random.normal()


def noise_from_a_ufunc(start, stop, x, out):
    for i in range(start, stop):
        out[i] = jittered(x[i])


@pytest.mark.parametrize("body", [noise_from_numpy, noise_from_python, noise_from_a_ufunc])
def test_a_kernels_random_numbers_follow_the_seed_in_every_way_of_running(body):
    noisy = gradloom.kernel(body, over=lambda x: x.size, grad=lambda g, x, out: g * out / x)

    def twice(x):
        return noisy(x) - noisy(x)

    block = gradloom.gluon.nn.HybridLambda(lambda F, x: twice(x))
    block.hybridize()
    results = []
    for run in (twice, block, autograd.checkpoint(twice)):
        gradloom.random.seed(3)
        x = nd.ones(4000)
        x.attach_grad()
        with autograd.record():
            first, second = run(x), run(x)
        first.backward()
        assert_close(x.grad, first)
        results.append(np.stack([first.asnumpy(), second.asnumpy()]))
    assert np.array_equal(results[0], results[1])
    assert np.array_equal(results[0], results[2])
    assert abs(results[0].var() - 2) < 0.15
    assert len(np.unique(results[0])) > 7950


def test_a_backward_kernel_draws_the_forward_numbers_and_numbas_own_stream_is_left_alone():
    def dropped(x, out):
        out[:] = x * (np.random.random(x.shape) < 0.5)

    def dropped_backward(g, dx):
        dx[:] = g * (np.random.random(g.shape) < 0.5)

    seed, draw = numba.njit(lambda: np.random.seed(1)), numba.njit(lambda: np.random.random())
    op, x = gradloom.kernel(dropped, backward=dropped_backward), nd.ones(40)
    x.attach_grad()
    seed()
    with autograd.record():
        y = op(x)
    y.backward()
    assert_close(x.grad, y)
    assert 0 < y.sum().asscalar() < 40
    assert draw() == np.random.RandomState(1).random()
