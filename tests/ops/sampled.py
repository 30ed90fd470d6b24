"""All that one of an operator's sampled calls gives, for comparing two ways of making it."""

import numpy as np

from gradloom import autograd
from gradloom.ops.random import keys as random_keys
from gradloom.testing.calls import listed, substituted, to_array


def on_arrays(op, call):
    """A call as a function of all its arrays."""

    def function(*arrays):
        given = iter(arrays)
        actual = substituted(call, lambda values, smooth: next(given))
        return listed(op(*actual.args, **actual.kwargs))

    return function


def outcome(op, call, records=True, wrap=lambda function: function, make=to_array):
    """The outputs, the inputs afterwards, and their gradients. It trains if it records."""
    inputs, variables = [], []

    def add(values, smooth):
        inputs.append(make(values))
        if smooth and records:
            inputs[-1].attach_grad()
            variables.append(inputs[-1])

    substituted(call, add)
    random_keys.seed(0)
    with autograd.record() if records else autograd.pause():
        outputs = wrap(on_arrays(op, call))(*inputs)
    if heads := [y for y in outputs if y._node and y.spec.dtype.kind == "f"]:
        rng = np.random.default_rng(0)
        autograd.backward(heads, [to_array(rng.uniform(-1, 1, y.shape).astype(y.dtype)) for y in heads])
    return [x.asnumpy() for x in (*outputs, *inputs, *(x.grad for x in variables))]
