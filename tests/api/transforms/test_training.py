"""A Gluon step that is compiled as it is written gives the numbers of the eager loop."""

import numpy as np
import pytest

import gradloom as mx
from gradloom import autograd, gluon, nd
from gradloom.gluon import nn

from .helpers import assert_alike, counted


def network(hybrid=False):
    mx.random.seed(0)
    net = nn.HybridSequential()
    net.add(nn.Dense(6, use_bias=False), nn.BatchNorm(), nn.Activation("relu"), nn.Dropout(0.3), nn.Dense(3))
    net.initialize()
    net.hybridize(hybrid)
    return net


def batch(seed, size=8):
    rng = np.random.default_rng(seed)
    return nd.array(rng.normal(size=(size, 4))), nd.array(rng.integers(0, 3, size))


def step_of(net, trainer):
    def step(x, y):
        with autograd.record():
            loss = gluon.loss.SoftmaxCrossEntropyLoss()(net(x), y)
        loss.backward()
        trainer.step(x.shape[0])
        return loss.mean()

    return step


def everything(net):
    params = net.collect_params().values()
    return [p.data() for p in params] + [p.grad() for p in params if p.grad_req != "null"]


def assert_trains_alike(train):
    assert_alike(train(mx.jit), train(lambda f: f), 2e-5)


@pytest.mark.parametrize("hybrid", [False, True])
@pytest.mark.parametrize("optimizer", ["sgd", "nag", "adam", "rmsprop", "adagrad"])
def test_a_step_with_a_schedule(optimizer, hybrid):
    def train(transform):
        net, schedule = network(hybrid), mx.lr_scheduler.FactorScheduler(2, 0.5, base_lr=0.1)
        trainer = gluon.Trainer(
            net.collect_params(), optimizer, {"learning_rate": 0.1, "lr_scheduler": schedule, "wd": 0.01}
        )
        function, calls = counted(step_of(net, trainer))
        step = transform(function)
        losses = [step(*batch(i, 8 if i % 3 else 5)) for i in range(7)]
        assert len(calls) == (3 if transform is mx.jit else 7)  # the second shape gets its plan at its second call
        return losses, everything(net), trainer.learning_rate

    assert_trains_alike(train)


def test_accumulating_clipping_and_a_rate_that_is_an_argument():
    def train(transform):
        net = network()
        net(batch(0)[0])
        params = [p for p in net.collect_params().values() if p.grad_req != "null"]
        for p in params:
            p.grad_req = "add"
        trainer = gluon.Trainer(params, "sgd", {"momentum": 0.9})

        @transform
        def accumulate(x):
            with autograd.record():
                loss = net(x) ** 2
            loss.backward()

        @transform
        def update(rate, size):
            gluon.utils.clip_global_norm([p.grad() for p in params], 5.0, check_isfinite=False)
            trainer.set_learning_rate(rate)
            trainer.step(size)
            net.collect_params().zero_grad()

        for i in range(6):
            accumulate(batch(i)[0])
            if i % 2:
                update(0.1 / i, 16 + i)
        with pytest.raises(UserWarning, match="no backward pass has reached"):
            update(0.1, 16)
        return everything(net)

    assert_trains_alike(train)


def test_changes_between_steps_are_followed(tmp_path):
    def train(transform):
        net = network()
        trainer = gluon.Trainer(net.collect_params(), "adam")
        step, predict, results = transform(step_of(net, trainer)), transform(net), []
        changes = [
            lambda: (net.save_parameters(str(tmp_path / "p")), trainer.save_states(tmp_path / "s")),
            lambda: trainer.set_learning_rate(0.1),
            lambda: setattr(net[0].weight, "grad_req", "null"),
            lambda: setattr(net[3], "_rate", 0.6),
            lambda: (net.load_parameters(str(tmp_path / "p")), trainer.load_states(tmp_path / "s")),
            lambda: net.initialize(force_reinit=True),
            lambda: None,
        ]
        for i, change in enumerate(changes):
            results += step(*batch(i)), predict(batch(i)[0])
            change()
        return results, everything(net)

    assert_trains_alike(train)


def test_a_compiled_network_within_an_eager_step():
    def train(transform):
        net = network()
        step = step_of(transform(net), gluon.Trainer(net.collect_params(), "sgd"))
        return [step(*batch(i)) for i in range(3)], everything(net)

    assert_trains_alike(train)


def test_an_optimizer_that_computes_in_python_is_still_right():
    class Plain(mx.optimizer.Optimizer):
        def update(self, index, weight, grad, state):
            self._update_count(index)
            weight -= self._get_lr(index) / self.num_update * grad

    def train(transform):
        net = network()
        step = transform(step_of(net, gluon.Trainer(net.collect_params(), Plain())))
        return [step(*batch(i)) for i in range(3)], everything(net)

    with pytest.warns(mx.NotCompiled, match="Plain computes its step in Python"):
        assert_trains_alike(train)
