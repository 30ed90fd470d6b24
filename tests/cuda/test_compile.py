"""Every kernel compiles to an H100's machine code. This needs numba-cuda, but no GPU.

The kernels are those that the registry's sample calls launch, forward and backward, so an operator joins by being
declared. A generated kernel is left out if each of its scalar functions has been compiled in another.
"""

import random
import re
import types

import numpy as np
import pytest

import gradloom as mx
import gradloom.numpy as xp
from gradloom import nd
from gradloom.engine import devices
from gradloom.engine.compiler.fingerprint import fingerprint
from gradloom.engine.cuda.backend import CudaBackend
from gradloom.engine.cuda.device import DeviceKernel
from gradloom.engine.cuda.discovery import is_simulated
from gradloom.engine.cuda.simulator import Simulator
from gradloom.numpy._declaring import DECLARED
from gradloom.ops.core import Draw, dtypes
from gradloom.testing.calls import arrays_of, gradients_of, invoke
from tests.api.numpy.test_declared import Example, compare, each_function
from tests.ops.test_registry import each_operator

from .test_own_operators import running_sum, running_sum_on_gpu, soft_root

if is_simulated():
    pytest.skip("NUMBA_ENABLE_CUDASIM turns the compiler off", allow_module_level=True)

from gradloom.engine.cuda.compiler import compile_kernel

SAMPLES = 12
DOUBLE_ARITHMETIC = re.compile(r"^\s*(?:add|sub|mul|fma|div|rcp|r?sqrt)[.\w]*\.f64\s.*", re.MULTILINE)
HALF_PI_BITS = "0d3BF921FB54442D19"  # CUDA's own sine reduces huge arguments with one float64 product

# The functions that mean to do float64 arithmetic in a float32 kernel.
USES_DOUBLES = {
    *("activations._drop", "distributions._fill", "distributions._fill_rows"),  # on their parameters
    *("creation._count", "ctc._align", "statistics._run_along"),  # for long sequences and sums
    *("special.erfinv", "special.gamma", "special.gammaln", "special._polygamma"),  # which would lose digits
}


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


def parts_of(kernel):
    """The functions that a generated body is made of, or else the body."""
    is_generated = kernel.body.__code__.co_filename == "<string>"
    named = [getattr(x, "function", x) for x in kernel.body.__globals__.values()] if is_generated else [kernel.body]
    return [x for x in named if isinstance(x, types.FunctionType)]


def name_of(function):
    return f"{function.__module__.rpartition('.')[2]}.{function.__name__}"


def check(kernel):
    code = compile_kernel(kernel, (9, 0))
    assert code.cubin.startswith(b"\x7fELF") and code.name.encode() in code.cubin and ".target sm_90" in code.ptx
    parameters = code.ptx.partition(".entry")[2].partition(")")[0]
    assert set(re.findall(r"\.param (\S+)", parameters)) == {".u64"}
    names = {name_of(part) for part in parts_of(kernel)}
    if kernel.real == np.float32 and not names & USES_DOUBLES:
        doubles = [line for line in DOUBLE_ARITHMETIC.findall(code.ptx) if HALF_PI_BITS not in line]
        assert not doubles, f"{sorted(names)} do float64 arithmetic"
    return code


compiled = set()


def check_new(kernels):
    for kernel in kernels:
        statics = [kind for kind in kernel.kinds if kind[0] == "static"]
        keys = {fingerprint((part, statics, kernel.real)) for part in parts_of(kernel)}
        if keys - compiled:
            compiled.update(keys)
            check(kernel)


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


def test_float64_arithmetic_is_noticed():
    def body(start, stop, x):
        x[start] = x[start] * np.float64(0.1) + start

    with pytest.raises(AssertionError, match="float64 arithmetic"):
        check(DeviceKernel(body, (("array", "f4", 1),), dtypes.FLOAT32))
