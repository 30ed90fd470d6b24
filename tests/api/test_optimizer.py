import copy
import pickle

import numpy as np
import pytest

import gradloom as mx
from gradloom import nd, optimizer
from gradloom.optimizer import fused
from tests.helpers import assert_close

LR, WD = 0.1, 0.05


def adam(w, g, s, t):
    g = g + WD * w
    s[0], s[1] = 0.9 * s[0] + 0.1 * g, 0.999 * s[1] + 0.001 * g * g
    return w - LR * np.sqrt(1 - 0.999**t) / (1 - 0.9**t) * s[0] / (np.sqrt(s[1]) + 1e-8)


def adamw(w, g, s, t):
    s[0], s[1] = 0.9 * s[0] + 0.1 * g, 0.999 * s[1] + 0.001 * g * g
    return w * (1 - LR * WD) - LR * s[0] / (1 - 0.9**t) / (np.sqrt(s[1] / (1 - 0.999**t)) + 1e-8)


def adamax(w, g, s, t):
    g = g + WD * w
    s[0], s[1] = 0.9 * s[0] + 0.1 * g, np.maximum(0.999 * s[1], abs(g))
    return w - LR / (1 - 0.9**t) * s[0] / s[1]


def nadam(w, g, s, t):
    g, momenta = g + WD * w, 0.9 * (1 - 0.5 * 0.96 ** (0.004 * np.arange(1, t + 2)))
    s[0], s[1] = 0.9 * s[0] + 0.1 * g, 0.999 * s[1] + 0.001 * g * g
    mean = (1 - momenta[-2]) * g / (1 - momenta[:-1].prod()) + momenta[-1] * s[0] / (1 - momenta.prod())
    return w - LR * mean / (np.sqrt(s[1] / (1 - 0.999**t)) + 1e-8)


def adagrad(w, g, s, t):
    s[0] += g * g
    return w - LR * (g / np.sqrt(s[0] + 1e-7) + WD * w)


def adadelta(w, g, s, t):
    s[0] = 0.9 * s[0] + 0.1 * g * g
    step = np.sqrt(s[1] + 1e-5) / np.sqrt(s[0] + 1e-5) * g
    s[1] = 0.9 * s[1] + 0.1 * step * step
    return w - step - WD * w


def centered_rmsprop(w, g, s, t):
    g = g + WD * w
    s[0], s[1] = 0.9 * s[0] + 0.1 * g * g, 0.9 * s[1] + 0.1 * g
    s[2] = 0.9 * s[2] - LR * g / np.sqrt(s[0] - s[1] ** 2 + 1e-8)
    return w + s[2]


def ftml(w, g, s, t):
    g = g + WD * w
    s[1] = 0.999 * s[1] + 0.001 * g * g
    d = (1 - 0.6**t) / LR * (np.sqrt(s[1] / (1 - 0.999**t)) + 1e-8)
    s[2], s[0] = 0.6 * s[2] + 0.4 * g - (d - 0.6 * s[0]) * w, d
    return -s[2] / d


def lamb(w, g, s, t):
    s[0], s[1] = 0.9 * s[0] + 0.1 * g, 0.999 * s[1] + 0.001 * g * g
    direction = s[0] / (1 - 0.9**t) / (np.sqrt(s[1] / (1 - 0.999**t)) + 1e-6) + WD * w
    return w - LR * np.linalg.norm(w) / np.linalg.norm(direction) * direction


def through(operator, count, **options):
    def step(w, g, s, t):
        arrays = [nd.array(x, dtype="float64") for x in (w, g, *s[:count])]
        new = operator(*arrays, lr=LR, wd=WD, **options)
        s[:count] = np.reshape([array.asnumpy() for array in arrays[2:]], (count, w.size))
        return new.asnumpy()

    return step


CASES = [
    ("sgd", {}, through(nd.sgd_update, 0)),
    ("sgd", {"momentum": 0.9}, through(nd.sgd_mom_update, 1, momentum=0.9)),
    ("nag", {"momentum": 0.9}, through(nd.nag_mom_update, 1, momentum=0.9)),
    ("signum", {"wd_lh": 0.1}, through(nd.signum_update, 1, momentum=0.9, wd_lh=0.1)),
    ("ftrl", {}, through(nd.ftrl_update, 2)),
    ("rmsprop", {}, through(nd.rmsprop_update, 1, gamma1=0.9)),
    ("rmsprop", {"centered": True}, centered_rmsprop),
    *((step.__name__, {}, step) for step in (adam, adamw, adamax, nadam, adagrad, adadelta, ftml, lamb)),
]


@pytest.mark.parametrize(("name", "options", "step"), CASES, ids=[case[0] for case in CASES])
def test_steps_follow_the_formula_and_resume_exactly(name, options, step):
    def new_updater():
        return optimizer.get_updater(optimizer.create(name, learning_rate=LR, wd=WD, rescale_grad=0.5, **options))

    expected, *grads = np.random.default_rng(0).normal(size=(6, 37)).astype("float32")
    weight, twin, states, updater = nd.array(expected), nd.array(expected), np.zeros((3, 37)), new_updater()
    for t, grad in enumerate(grads, 1):
        resumed = new_updater()
        resumed.set_states(updater.get_states(dump_optimizer=True))
        resumed(0, nd.array(grad), twin)
        updater(0, nd.array(grad), weight)
        expected = step(expected.astype("float64"), 0.5 * grad.astype("float64"), states, t)
        assert_close(weight, expected)
        np.testing.assert_array_equal(twin, weight)


def test_adamax_leaves_a_weight_without_gradient_alone():
    weight = nd.ones(2)
    optimizer.get_updater(optimizer.Adamax())(0, nd.array([0, 1]), weight)
    assert_close(weight, [1, 0.998])


def test_centered_rmsprop_survives_a_steady_gradient():
    weight, grad = nd.zeros(50), nd.arange(50) * 1.37
    updater = optimizer.get_updater(optimizer.RMSProp(centered=True, gamma1=0.5))
    for _ in range(40):
        updater(0, grad, weight)
    assert np.isfinite(weight.asnumpy()).all()


@pytest.mark.parametrize("is_batched", [False, True])
@pytest.mark.parametrize(("name", "options", "master"), [("sgd", {"momentum": 1e-9}, 1), ("adam", {}, 0)])
def test_master_weights_collect_steps_that_float16_would_lose(name, options, master, is_batched):
    chosen = optimizer.create(name, learning_rate=1e-4, multi_precision=True, **options)
    weight, grad, updater = nd.ones(3, dtype="float16"), nd.ones(3, dtype="float16"), optimizer.Updater(chosen)
    state = updater.states[0] = chosen.create_state_multi_precision(0, weight)
    for _ in range(20):
        updater(0, grad, weight) if is_batched else chosen.update_multi_precision(0, weight, grad, state)
    assert_close(state[master], np.full(3, 0.998))
    np.testing.assert_array_equal(weight, np.full(3, 0.998, "float16"))


@optimizer.register
class OwnRMS(optimizer.Optimizer):
    def create_state(self, index, weight):
        return nd.zeros_like(weight)

    def update(self, index, weight, grad, state):
        state[:] = 0.99 * state + 0.01 * grad * grad
        weight -= self.lr * grad / (state.sqrt() + 1e-8)


STATEFUL = [
    *((name, {}) for name in ("adam", "adamw", "adamax", "nadam", "adagrad", "adadelta", "ftml", "lamb", "signum")),
    *((name, {"momentum": 0.9}) for name in ("sgd", "nag", "lars", "dcasgd")),
    ("ftrl", {"lamda1": 0, "beta": 0}),
    ("rmsprop", {}),
    ("rmsprop", {"centered": True}),
    ("ownrms", {}),
]


@pytest.mark.parametrize(("name", "options"), STATEFUL, ids=str)
def test_a_float16_step_is_the_float32_step_rounded(name, options):
    half, single = (optimizer.Updater(optimizer.create(name, learning_rate=0.01, **options)) for _ in range(2))
    weight = nd.array([1, 0.01, -0.5, 2], dtype="float16")
    for values in ([1e-3, 1e-5, 400, 1e-7], [0, 0, 1, 0], [1e-3, -1e-5, 0, 0]):
        grad, twin = nd.array(values, dtype="float16"), weight.astype("float32")
        half(0, grad, weight)
        single(0, grad.astype("float32"), twin)
        assert np.isfinite(weight.asnumpy()).all()
        np.testing.assert_array_equal(weight, twin.astype("float16"))


@pytest.mark.parametrize("name", ["adam", "lamb"])
def test_update_takes_a_float16_weight_with_its_own_state(name):
    chosen, weight = optimizer.create(name, learning_rate=0.125), nd.ones(1, dtype="float16")
    chosen.update(0, weight, weight * 1e-3, chosen.create_state(0, weight))
    assert_close(weight, [0.875])


@pytest.mark.parametrize("name", ["sgd", "lars"])
def test_a_master_weight_follows_each_element_that_is_written(name):
    chosen = optimizer.create(name, learning_rate=2**-13, multi_precision=True, param_idx2name={0: "bias"})
    weight, grad, updater = nd.ones(2, dtype="float16"), nd.ones(2, dtype="float16"), optimizer.Updater(chosen)
    for step in range(4):
        if step == 1:
            weight[0] = 0.125
        updater(0, grad, weight)
    assert weight.asnumpy().tolist() == [0.125 - 3 * 2**-13, 1 - 4 * 2**-13]


@pytest.mark.parametrize("multi_precision", [False, True])
@pytest.mark.parametrize("name", ["adam", "lars"])
def test_a_failed_gradient_leaves_a_float16_weight(name, multi_precision):
    weight = nd.ones(2, dtype="float16")
    failed = nd.take(weight, nd.array([0, 5]), mode="raise")
    optimizer.Updater(optimizer.create(name, multi_precision=multi_precision))(0, failed, weight)
    with pytest.raises(IndexError, match="take"):
        weight.wait_to_read()
    assert weight.asnumpy().tolist() == [1, 1]


def test_changing_the_numbers_compiles_nothing():
    sgd, weights = optimizer.SGD(learning_rate=1), [nd.zeros(2), nd.zeros((1, 3)), nd.zeros(0)]
    updater, grads = optimizer.Updater(sgd), [nd.ones_like(weight) for weight in weights]
    updater([0, 1, 2], grads, weights)
    compiled = fused._compile.cache_info().misses
    sgd.lr, sgd.wd, sgd.clip_gradient, sgd.lr_mult = 2, 0.5, 0.25, {1: 4}
    updater([0, 1, 2], grads, weights)
    assert [weight.asnumpy().tolist() for weight in weights] == [[-0.5] * 2, [[1] * 3], []]
    assert fused._compile.cache_info().misses == compiled


def test_lists_of_weights_and_a_clip_of_zero():
    weights = [nd.zeros(1), nd.ones(1)]
    optimizer.SGD(learning_rate=1, clip_gradient=0).update_multi_precision(
        [0, 1], weights, [nd.ones(1)] * 2, [None] * 2
    )
    assert [weight.asscalar() for weight in weights] == [-1, 0]


def test_multipliers_by_name():
    sgd = optimizer.SGD(learning_rate=1, wd=0.5, param_idx2name={0: "fc_weight", 1: "fc_bias"})
    sgd.set_lr_mult({"fc_bias": 3})
    assert (sgd._get_lrs([0, 1]), sgd._get_wds([0, 1])) == ([1, 3], [0.5, 0])


def test_a_users_optimizer_and_an_overridden_update_are_called():
    @optimizer.register
    class Halving(optimizer.Optimizer):
        def update(self, index, weight, grad, state):
            weight *= 0.5

    class Doubled(optimizer.SGD):
        def update(self, index, weight, grad, state):
            super().update(index, weight, 2 * grad, state)

    for chosen, expected in ((optimizer.create("halving"), 0.25), (Doubled(learning_rate=1), -3)):
        weight, grad, updater = nd.ones(1), nd.ones(1), optimizer.Updater(chosen)
        updater(0, grad, weight)
        updater(0, grad, weight)
        assert weight.asscalar() == expected


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda updater: pickle.loads(pickle.dumps(updater))])
def test_a_copied_updater_has_its_own_states(clone):
    weight, grad, updater = nd.zeros(1), nd.ones(1), optimizer.Updater(optimizer.SGD(0.5, learning_rate=1))
    updater(0, grad, weight)
    other = clone(updater)
    other(0, grad, weight)
    assert (updater.states[0].asscalar(), other.states[0].asscalar()) == (-1, -1.5)


def test_bad_input():
    sgd = optimizer.SGD(momentum=0.9)
    with pytest.raises(ValueError, match=r"SGD: for weight 0, the gradient is float32\[3\]"):
        sgd.update(0, nd.ones(2), nd.ones(3), None)
    with pytest.raises(ValueError, match="a state is float16"):
        sgd.update(0, nd.ones(2), nd.ones(2), nd.ones(2, dtype="float16"))
    with pytest.raises(TypeError, match="momentun"):
        optimizer.create("sgd", momentun=0.9)
    with pytest.raises(ValueError, match="beta1"):
        optimizer.Adam(beta1=1)
    with pytest.raises(UserWarning, match="lr_scheduler"):
        optimizer.SGD(lr_scheduler=mx.lr_scheduler.FactorScheduler(1)).set_learning_rate(1)
