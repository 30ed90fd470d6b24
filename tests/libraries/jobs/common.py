"""What the jobs share. They import ``mxnet``, and run unchanged under the real one and under the alias."""

import contextlib
import pathlib
import zlib

import mxnet as mx
import numpy as np

JOBS = {}
IS_GRADLOOM = hasattr(mx, "alias_mxnet")  # what MXNet fails to hybridize is compared with its eager result


def job(function):
    """Declare a function that gives a dict of arrays or nests of them."""
    JOBS[function.__name__] = function
    return function


def family(cases):
    """Declare a job for each case."""

    def declare(function):
        JOBS.update({name: lambda case=case: function(case) for name, case in cases.items()})
        return function

    return declare


def sample(*shape, seed=0):
    return np.random.RandomState(seed).uniform(-1, 1, shape).astype("float32")


def ids(count, *shape, seed=0):
    return np.random.RandomState(seed).randint(0, count, shape).astype("float32")


def share_initial_weights():
    """The two libraries draw other random numbers, so the random initializers take theirs from a parameter's name."""

    def fill(self, name, array):
        values = sample(*array.shape, seed=zlib.crc32(name.encode())) / np.sqrt(np.prod(array.shape[1:]))
        array[:] = (1 + values / 2 if name.endswith("var") else values).astype("float32")

    for kind in (mx.init.Uniform, mx.init.Normal, mx.init.Xavier, mx.init.Orthogonal):
        kind._init_weight = fill


def leaves(value):
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [] if value is None else [value.asnumpy() if hasattr(value, "asnumpy") else np.asarray(value)]


def mean_square(outputs):
    if isinstance(outputs, list | tuple):
        return sum(mean_square(x) for x in outputs if x is not None)
    return (outputs * outputs).mean()


def train(net, loss, steps=2, rate=0.01):
    """The losses before and after each of some steps of SGD."""
    trainer, losses = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": rate, "momentum": 0.9}), []
    for step in range(steps + 1):
        with mx.autograd.record():
            losses.append(loss())
        losses[-1].backward()  # the last one too, since MXNet's BatchNorm moves its statistics there
        if step < steps:
            trainer.step(1, ignore_stale_grad=True)
    return losses


def gradient_norms(net, loss):
    """For each parameter, hybridized and then on arrays. The net is left as it is, but for BatchNorm's statistics."""
    found = []
    for hybridized in (True, False):
        net.hybridize(hybridized)
        train(net, loss, 0)
        named = sorted(net.collect_params().items())
        found.append(np.array([np.linalg.norm(p.grad().asnumpy()) for _, p in named if p.grad_req != "null"]))
    return found


def reloaded(net, *inputs):
    """What a hybridized block gives after it was exported and imported."""
    net(*inputs)
    net.export("net")
    names = ["data"] if len(inputs) == 1 else [f"data{i}" for i in range(len(inputs))]
    return mx.gluon.SymbolBlock.imports("net-symbol.json", names, "net-0000.params")(*inputs)


def life_of(net, inputs, loss=None, rate=0.01):
    """Predict, train, hybridize, train again, export and reload.

    In a deep net, rounding puts some value on the other side of a ReLU's kink. Its steps must be short, or that grows.
    """
    loss = loss or (lambda: mean_square(net(*inputs)))
    results = {"first": net(*inputs), "gradient norms": gradient_norms(net, loss), "eager": train(net, loss, 1, rate)}
    net.hybridize()
    results["hybridized"] = train(net, loss, 1, rate)
    return results | {"last": net(*inputs), "reloaded": reloaded(net, *inputs)}


@contextlib.contextmanager
def folder(name):
    path = pathlib.Path(name)
    path.mkdir()
    yield path
