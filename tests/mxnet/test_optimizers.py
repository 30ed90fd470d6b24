"""Optimizers and their operators take the same steps as MXNet's."""

import numpy as np
import pytest

import gradloom as mx
from tests.helpers import assert_close

OPTIMIZERS = [
    ("sgd", {}),
    ("sgd", {"momentum": 0.9}),
    ("nag", {}),
    ("nag", {"momentum": 0.8, "wd": 0}),  # in place, MXNet decays the momentum by the weight it has just overwritten
    ("adam", {}),
    ("adam", {"beta1": 0.5, "beta2": 0.75, "epsilon": 0.1}),
    ("adamax", {}),
    ("nadam", {}),
    ("nadam", {"schedule_decay": 2.0, "epsilon": 0.1}),
    ("adagrad", {"eps": 0.1}),
    ("adadelta", {"rho": 0.5, "epsilon": 0.01}),
    ("rmsprop", {"epsilon": 0.1, "clip_weights": 1.0}),
    ("rmsprop", {"centered": True, "gamma1": 0.8, "gamma2": 0.5}),
    ("ftrl", {"lamda1": 0.3, "beta": 0.5}),
    ("signum", {"wd_lh": 0.1}),
    ("signum", {"momentum": 0.0}),
    ("dcasgd", {"lamda": 2.0}),
    ("lars", {"eta": 0.5, "eps": 0.1}),
    ("lars", {"eta": 0.5, "momentum": 0.5, "momentum_correction": False}),
    ("lars", {"eta": 0.5, "momentum": 0.5}),
    ("ftml", {"beta2": 0.75}),
    ("lamb", {"beta2": 0.75}),
    ("lamb", {"beta2": 0.75, "bias_correction": False, "lower_bound": 3.0, "upper_bound": 4.0}),
]


def train(mx, name, options, weights, grads):
    schedule = mx.lr_scheduler.FactorScheduler(2, 0.5, base_lr=0.1)
    params = [
        mx.gluon.Parameter(f"p{i}_weight", shape=w.shape, lr_mult=1 + i, wd_mult=2 - i) for i, w in enumerate(weights)
    ]
    for param, weight in zip(params, weights, strict=True):
        param.initialize(mx.init.Constant(mx.nd.array(weight)))
    trainer = mx.gluon.Trainer(params, name, {"learning_rate": 0.1, "lr_scheduler": schedule, **options})
    for step in grads:
        with mx.autograd.record():
            heads = [param.data() * mx.nd.array(grad) for param, grad in zip(params, step, strict=True)]
        mx.autograd.backward(heads)
        trainer.step(2)
    return [param.data().asnumpy() for param in params]


@pytest.mark.parametrize("common", [{}, {"wd": 0.1, "clip_gradient": 0.4, "rescale_grad": 1.5}], ids=["plain", "all"])
@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
def test_optimizer(mxnet, name, options, common):
    rng = np.random.default_rng(0)
    weights, *grads = [[rng.normal(size=shape).astype("float32") for shape in [(5, 7), (3,)]] for _ in range(7)]
    arguments = name, common | options, weights, grads
    for ours, theirs in zip(train(mx, *arguments), mxnet.apply(train, *arguments), strict=True):
        assert_close(ours, theirs)


def update(mx, name, arrays, options):
    arrays = [mx.nd.array(values) for values in arrays]
    new = getattr(mx.nd, name)(*arrays, lr=0.1, wd=0.2, rescale_grad=0.5, clip_gradient=0.4, **options)
    return [array.asnumpy() for array in (new, *arrays[2:])]


@pytest.mark.parametrize(
    ("name", "states", "options"),
    [
        ("sgd_update", 0, {}),
        ("sgd_mom_update", 1, {"momentum": 0.9}),
        ("nag_mom_update", 1, {"momentum": 0.9}),
        ("adam_update", 2, {}),
        ("rmsprop_update", 1, {"clip_weights": 1.0}),
        ("ftrl_update", 2, {}),
        ("signsgd_update", 0, {}),
        ("signum_update", 1, {"momentum": 0.3, "wd_lh": 0.1}),
    ],
)
def test_operator_and_its_states(mxnet, name, states, options):
    rng = np.random.default_rng(1)
    arrays = [*rng.normal(size=(2, 40)), *rng.uniform(0.1, 1, (states, 40))]
    for ours, theirs in zip(update(mx, name, arrays, options), mxnet.apply(update, name, arrays, options), strict=True):
        assert_close(ours, theirs)
