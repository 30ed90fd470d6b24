"""Every kernel compiles to an H100's machine code. This needs numba-cuda, but no GPU.

The kernels are those that the registry's sample calls launch, forward and backward, so an operator joins by being
declared. A generated kernel is left out if each of its scalar functions has been compiled in another.
"""

import random

import numpy as np
import pytest

import gradloom as mx
import gradloom.numpy as xp
from gradloom import nd
from gradloom.engine import devices
from gradloom.engine.cuda.backend import CudaBackend
from gradloom.engine.cuda.checksums import Checksums
from gradloom.engine.cuda.device import DeviceKernel
from gradloom.engine.cuda.simulator import Simulator
from gradloom.numpy._declaring import DECLARED
from gradloom.ops.core import Draw, dtypes
from gradloom.testing.calls import arrays_of, gradients_of, invoke
from tests.api.numpy.test_declared import Example, compare, each_function
from tests.ops.test_registry import each_operator

from .compiling import check, check_new
from .test_own_operators import running_sum, running_sum_on_gpu, soft_root

SAMPLES = 12


class Recorder(Simulator):
    """Notes the kernels that are loaded. It runs them too, since some shapes depend on values."""

    def __init__(self):
        self.kernels = []

    def load(self, kernel):
        self.kernels.append(kernel)
        return super().load(kernel)


@pytest.fixture(scope="module")
def recorder():
    """A GPU with a number of its own, so that no other test has made plans for it."""
    devices._gpus[99] = CudaBackend(Recorder())
    yield devices._gpus[99].device
    del devices._gpus[99]


@pytest.fixture
def launched(recorder):
    recorder.kernels.clear()
    with mx.gpu(99):
        yield recorder.kernels


@each_operator
def test_operator(op, launched):
    dtype, choices = dtypes.FLOAT32 if dtypes.FLOAT32 in op.dtypes else op.dtypes[0], random.Random(0)
    for sample in range(SAMPLES):
        call, training = op.declared["sample"](Draw(choices.randint, dtype, "gradients")), sample % 2 == 0
        invoke(op, call, training=training)
        if points := arrays_of(call, differentiable_only=True):
            gradients_of(op, call, points, training)
    check_new(launched)


@each_function
def test_numpy_function(name, launched):
    """Its values are checked here too, since the simulator has run."""
    is_for_integers = name.startswith("bitwise") or name in (
        "invert",
        "left_shift",
        "right_shift",
        "gcd",
        "lcm",
        "ldexp",
    )
    for call in DECLARED[name].examples:
        for dtype in (
            ["int32"] if is_for_integers else ["float32", *["complex64", "int32"] * (name in ("multiply", "matmul"))]
        ):
            compare(name, Example(name, call, dtype), dtype, xp.asarray, DECLARED[name].function)
    check_new(launched)


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_templates_in_every_dtype(dtype, launched):
    x = nd.ones((2, 16, 17), dtype=dtype)
    nd.maximum(x, nd.ones((2, 1, 17), dtype=dtype)).max(axis=1)
    x.transpose((0, 2, 1)).astype("float32")
    nd.take(x, nd.array([1], dtype="int64"))
    assert launched
    for kernel in set(launched):
        check(kernel)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_softmax_of_short_and_long_rows(dtype, launched):
    for length in (3, 13_000):
        nd.softmax(nd.ones((1, length), dtype=dtype))
        nd.log_softmax(nd.ones((1, length), dtype=dtype))
    codes = {kernel: check(kernel) for kernel in set(launched)}
    rows = [code.ptx for kernel, code in codes.items() if kernel.body.__name__ == "_rows"]
    assert len(rows) == 2 and all("shfl.sync.bfly" in ptx and ".local" not in ptx for ptx in rows)


def test_users_operators(launched):
    x = nd.ones((2, 3))
    mx.autograd.value_and_grad(lambda x: soft_root(x, 0.5).sum())(x)
    running_sum(running_sum_on_gpu)(x.astype("float64"))
    assert "running_sum_on_gpu" in {kernel.body.__name__ for kernel in launched}
    for kernel in set(launched):
        check(kernel)


def test_the_checksum_of_lent_memory(recorder, launched):
    Checksums(recorder)
    (kernel,) = launched
    check(kernel)


def test_float64_arithmetic_is_noticed():
    def body(start, stop, x):
        x[start] = x[start] * np.float64(0.1) + start

    with pytest.raises(AssertionError, match="float64 arithmetic"):
        check(DeviceKernel(body, (("array", "f4", 1),), dtypes.FLOAT32))
