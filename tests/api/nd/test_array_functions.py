"""The functions of ``nd`` that are made of operators, and are not in the registry."""

import numpy as np
import pytest

from gradloom import MXNetError, autograd, nd, optimizer, random, sym
from tests.helpers import assert_close


def test_foreach_stacks_nested_outputs_and_is_differentiable():
    x = nd.array([[1, 2], [3, 4], [5, 6]])
    x.attach_grad()
    with autograd.record():
        (sums, [rows]), total = nd.contrib.foreach(lambda row, sum: ([sum + row, [row]], sum + row), x, nd.zeros(2))
    sums.backward()
    assert_close(sums, x.asnumpy().cumsum(0))
    assert_close(rows, x.asnumpy())
    assert_close(total, [9, 12])
    assert_close(x.grad, [[3, 3], [2, 2], [1, 1]])
    with pytest.raises(ValueError, match="one length"):
        nd.contrib.foreach(None, [x, x.T], [])


def test_while_loop_and_cond():
    def count(limit):
        return nd.contrib.while_loop(lambda i: i < limit, lambda i: (2 * i, i + 1), nd.ones(1), max_iterations=3)

    for limit, outputs, last in ((3, [[2], [4], [0]], [3]), (9, [[2], [4], [6]], [4])):
        assert [x.asnumpy().tolist() for x in count(limit)] == [outputs, last]
    assert count(0)[0] == []
    assert [nd.contrib.cond(nd.array([flag]), lambda: "then", lambda: "else") for flag in (1, 0)] == ["then", "else"]


def test_special_cases_work_and_the_rest_raises():
    assert_close(sym.cast_storage(sym.var("x"), "default").eval(x=nd.ones(2))[0], [1, 1])
    assert_close(nd.onehot_encode(nd.array([1]), nd.ones((1, 3))), [[0, 1, 0]])
    assert sym.contrib.SyncBatchNorm(sym.var("x"), key="k", name="n").list_auxiliary_states()[0] == "n_moving_mean"
    with pytest.raises(ValueError, match="must be a matrix"):
        nd.cast_storage(nd.ones(2), "csr")
    with pytest.raises(NotImplementedError, match="between devices"):
        sym.contrib.SyncBatchNorm(sym.var("x"), ndev=2)


def test_images():
    pixels = np.arange(24, dtype="float32").reshape(2, 4, 3)
    x = nd.array(pixels)
    assert_close(nd.image.flip_left_right(x), pixels[:, ::-1])
    assert_close(nd.image.flip_top_bottom(x[None]), pixels[None, ::-1])
    assert_close(nd.image.crop(x, 1, 0, 2, 1), pixels[:1, 1:3])
    assert_close(nd.image.resize(x, 1, keep_ratio=True), pixels.reshape(1, 2, 2, 2, 3).mean((1, 3)))
    assert nd.image.resize(x, (3, 5)).shape == (5, 3, 3)
    random.seed(0)
    for flip, corner in ((nd.image.random_flip_left_right, 9), (nd.image.random_flip_top_bottom, 12)):
        assert {flip(x).asnumpy()[0, 0, 0] for _ in range(20)} == {0, corner}


def test_float16_weights_keep_small_steps_in_their_copies():
    weights, masters, moms = ([nd.full(1, x, dtype=t) for _ in range(2)] for x, t in ((1, "f2"), (1, "f4"), (0, "f4")))
    arrays = [x for w, mom, master in zip(weights, moms, masters, strict=True) for x in (w, w.copy(), mom, master)]
    rates = nd.array([2**-13, 0.25]), nd.zeros(2)
    for _ in range(2):
        nd.preloaded_multi_mp_sgd_mom_update(*arrays, *rates, momentum=0.5, num_weights=2, out=weights)
    assert [x.asscalar() for x in masters] == [1 - 2.5 * 2**-13, 0.375]
    assert [x.asscalar() for x in weights] == [np.float16(1 - 2.5 * 2**-13), 0.375]
    with pytest.raises(MXNetError, match="multi_sgd_update"):
        nd.multi_sgd_update(*masters, lrs=(1, 1), wds=(0, 0), num_weights=2)


@pytest.mark.parametrize(("scale", "expected"), [(0.5, [1.4, 0.5, 0.25]), (np.nan, [2, 0, 0]), (0, [2, 0, 0])])
def test_adamw_skips_a_step_whose_scale_is_unusable(scale, expected):
    weight, grad, mean, var = nd.array([[2], [2], [0], [0]])
    nd.contrib.adamw_update(weight, grad, mean, var, nd.array([scale]), 1, 0.5, 0.5, 0.75, wd=0.1, out=weight)
    assert_close(nd.concat(weight, mean, var, dim=0), expected)


def test_functions_of_many_arrays():
    good, bad = nd.array([3, 4]), nd.array([1, np.inf])
    assert_close(nd.multi_sum_sq(good, good[:1], num_arrays=2), [25, 9])
    assert nd.all_finite(good) and not nd.multi_all_finite(good, bad, num_arrays=2)
    assert not nd.all_finite(good, init_output=False, out=nd.zeros(1))
    nd.reset_arrays(good, bad, num_arrays=2)
    assert_close(good + bad, [0, 0])


def test_an_optimizer_updates_lists_of_weights():
    weights = [nd.ones(1), nd.ones(2)]
    optimizer.Optimizer.opt_registry["sgd"](learning_rate=0.5).update([0, 1], weights, weights[:], [None, None])
    assert_close(nd.concat(*weights, dim=0), [0.5] * 3)


def test_late_gradients_are_corrected():
    weight, update = nd.ones(1), optimizer.get_updater(optimizer.DCASGD(0.5, 1, learning_rate=0.25))
    for _ in range(2):
        update(0, nd.full(1, 2), weight)
    assert_close(weight, [0.5 - 0.25 - 0.25 * (2 + 4 * (0.5 - 1))])


def test_langevin_steps_have_their_mean_and_variance():
    random.seed(0)
    weight = nd.zeros(10_000)
    optimizer.SGLD(learning_rate=0.25).update(0, weight, nd.full(10_000, 8), None)
    np.testing.assert_allclose([weight.asnumpy().mean(), weight.asnumpy().std()], [-1, 0.5], atol=0.02)


def test_lars_scales_the_step_to_the_weight():
    weight, bias, lars = nd.array([3, 4]), nd.ones(2), optimizer.LARS(eta=0.1, param_idx2name={1: "fc_bias"})
    lars.set_learning_rate(1)
    for index, array in enumerate((weight, bias)):
        lars.update(index, array, nd.array([0, 2]), None)
    assert_close(nd.concat(weight, bias, dim=0), [3, 3.5, 1, -1])


def test_a_cells_state_info_makes_zeros():
    assert nd.zeros(**{"shape": (2, 3), "__layout__": "NC"}).shape == (2, 3)
