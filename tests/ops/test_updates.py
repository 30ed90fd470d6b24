import numpy as np
import pytest

from gradloom import autograd, nd
from tests.helpers import assert_close, leaf


@pytest.mark.parametrize("in_place", [False, True])
def test_states_change_in_place_and_the_weight_only_through_out(in_place):
    weight, grad, mean, var = (nd.array([x]) for x in (1, 2, 4, 12))
    new = nd.adam_update(weight, grad, mean, var, 0.5, 0.5, 0.375, 0, 0, out=weight if in_place else None)
    assert_close(nd.concat(mean, var, new, dim=0), [3, 7, 1 - 1.5 / 7**0.5])
    assert weight.asscalar() == (new.asscalar() if in_place else 1)


def test_a_step_can_be_differentiated_through():
    weight, mom = leaf([1, 2]), nd.ones(2)
    with autograd.record():
        new = nd.sgd_mom_update(weight, weight * weight, mom, lr=0.25, momentum=0.5)
    new.backward()
    assert_close(weight.grad, [0.5, 0])
    assert_close(mom, [0.25, -0.5])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_failed_gradient_leaves_weight_and_state_as_they_were(dtype):
    weight, mom = nd.ones(2, dtype=dtype), nd.full(2, 3, dtype=dtype)
    failed = nd.take(weight, nd.array([0, 5]), mode="raise")
    nd.sgd_mom_update(weight, failed, mom, lr=1, momentum=0.5, out=weight)
    for array, value in ((weight, 1), (mom, 3)):
        with pytest.raises(IndexError, match="take"):
            array.wait_to_read()
        assert array.asnumpy().tolist() == [value] * 2


def test_clipping_keeps_nan_and_bounds_infinity():
    grad = nd.array([np.nan, np.inf, -np.inf, 0.5])
    assert_close(nd.sgd_update(nd.zeros(4), grad, 1, clip_gradient=2), [np.nan, -2, 2, -0.5])
    assert np.isnan(nd.ftrl_update(nd.zeros(4), grad, nd.zeros(4), nd.zeros(4), 1).asnumpy()[0])


def test_arrays_must_agree():
    with pytest.raises(ValueError, match=r"sgd_mom_update: mom has shape \(1,\)"):
        nd.sgd_mom_update(nd.ones(2), nd.ones(2), nd.ones(1), 1)
    with pytest.raises(TypeError, match="different dtypes"):
        nd.sgd_update(nd.ones(2), nd.ones(2, dtype="float64"), 1)


@pytest.mark.parametrize(
    ("update", "count", "options"),
    [
        (nd.adam_update, 2, {}),
        (nd.rmsprop_update, 1, {}),
        (nd.ftrl_update, 2, {"lamda1": 0}),
        (nd.signum_update, 1, {"momentum": 0.9}),
        (nd.contrib.adamw_update, 2, {"rescale_grad": 1e-8, "eta": 1, "epsilon": 1e-20}),
    ],
)
def test_a_float16_weight_needs_float32_states(update, count, options):
    def stepped(dtype, state_dtype):
        weight, states = nd.ones(1, dtype=dtype), [nd.zeros(1, dtype=state_dtype) for _ in range(count)]
        for grad in (2**-10, 0):
            update(weight, nd.full(1, grad, dtype=dtype), *states, lr=0.01, out=weight, **options)
        return weight

    assert_close(stepped("float16", "float32"), stepped("float32", "float32").asnumpy())
    with pytest.raises(TypeError, match=r"_update: .*make the states float32"):
        stepped("float16", "float16")


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_momentum_may_be_float16(dtype, in_place):
    weight, grad, mom = nd.ones(1, dtype="float16"), nd.full(1, 2**15, dtype="float16"), nd.ones(1, dtype=dtype)
    new = nd.sgd_mom_update(weight, grad, mom, 2**10, 0.5, rescale_grad=2**-28, out=weight if in_place else None)
    assert (new.dtype, new.asscalar(), mom.asscalar()) == (np.float16, 1.375, 0.375)
