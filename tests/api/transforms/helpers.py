import numpy as np

import gradloom.numpy as xp
from gradloom import nd
from gradloom.ops.core.nesting import leaves_of


def normal(*shape, seed=0, dtype="float64"):
    return xp.asarray(np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype))


def values(x):
    return x.asnumpy() if isinstance(x, nd.NDArray | xp.ndarray) else np.asarray(x)


def assert_alike(found, expected, tolerance=1e-11):
    """Two nests have the same shapes, dtypes and values."""
    for ours, theirs in zip(leaves_of(found), leaves_of(expected), strict=True):
        np.testing.assert_allclose(values(ours), values(theirs), tolerance, tolerance, strict=True)


def counted(function):
    """A function, and a list that has an item for each time that Python has run it."""
    calls = []

    def counting(*args, **kwargs):
        calls.append(None)
        return function(*args, **kwargs)

    return counting, calls


def python_scan(f, carry, xs, reverse=False):
    rows = {}
    for i in range(len(xs))[:: -1 if reverse else 1]:
        carry, rows[i] = f(carry, xs[i])
    return carry, xp.stack([rows[i] for i in range(len(xs))])


def python_while(goes_on, body, value):
    while goes_on(value):
        value = body(value)
    return value
