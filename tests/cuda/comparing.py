"""The GPU beside the CPU."""

import numpy as np
import pytest

import gradloom as mx
from gradloom import autograd, nd
from gradloom.engine.cuda.discovery import is_simulated
from tests.helpers import assert_close, leaf

CPU, GPU = mx.cpu(), mx.gpu()

needs_gpu = pytest.mark.skipif(not mx.context.num_gpus(), reason="needs a GPU or NUMBA_ENABLE_CUDASIM=1")
on_hardware = pytest.mark.skipif(is_simulated(), reason="too large for the simulator")


def value_and_gradients(function, values, context, dtype):
    with context:
        arrays = [leaf(x, dtype=dtype) if "float" in dtype else nd.array(x, dtype=dtype) for x in values]
        with autograd.record():
            result = function(*arrays)
        assert result.context is context
        if "float" not in dtype or not result._node:
            return [result]
        result.backward(nd.array(np.random.default_rng(1).uniform(1, 2, result.shape), dtype=result.dtype))
        return [result, *(x.grad for x in arrays)]


def compare(function, *shapes, dtype="float32"):
    """A function's value and gradients are the same on both devices, and on the GPU they repeat to the bit.

    An array in the place of a shape is used as it is.
    """
    rng, scale = np.random.default_rng(0), 30 if "int" in dtype else 1
    values = [x if isinstance(x, np.ndarray) else rng.uniform(0.5, 3, x) * scale for x in shapes]
    contexts = (CPU, GPU) if is_simulated() else (CPU, GPU, GPU)
    runs = [value_and_gradients(function, values, context, dtype) for context in contexts]
    for expected, actual, *repeats in zip(*runs, strict=True):
        assert_close(actual, expected.asnumpy())
        assert all(again.asnumpy().tobytes() == actual.asnumpy().tobytes() for again in repeats)
