"""The bridge to PyTorch and JAX, with everyone's arrays on a real GPU."""

import numpy as np
import pytest

import gradloom as mx
import gradloom.numpy as xp
from gradloom.interop import from_jax, from_numpy, from_torch, to_jax, to_torch

from .comparing import GPU, needs_gpu, on_hardware

pytestmark = [needs_gpu, on_hardware]

VALUES = np.linspace(0.1, 2, 6).reshape(2, 3)


def waves(x):
    return xp.sin(x) * xp.cumsum(x, 1)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    return jax if jax.default_backend() == "gpu" else pytest.skip("JAX has no GPU")


def test_lending_to_torch(torch):
    devices = set()
    lent = to_torch(lambda x, scale: devices.add(x.device) or waves(x) * scale)
    x, scale = torch.tensor(VALUES, device="cuda").T.requires_grad_(), torch.tensor(2.0, dtype=torch.float64)
    assert lent(x, scale).is_cuda and devices == {GPU}
    assert torch.autograd.gradcheck(lent, (x, scale)) and torch.autograd.gradgradcheck(lent, (x, scale))
    torch.testing.assert_close(torch.compile(lent, backend="aot_eager", fullgraph=True)(x, scale), lent(x, scale))


def test_lending_to_jax(jax):
    x, expected = jax.numpy.asarray(VALUES), mx.grad(lambda x: waves(x).sum())(VALUES)
    slopes = jax.grad(lambda x: to_jax(waves)(x).sum())
    for found in (slopes(x), jax.jit(slopes)(x)):
        assert found.devices() == x.devices()
        np.testing.assert_allclose(found, expected, 1e-5, 1e-6)


def check_borrowed(cube):
    x = xp.asarray(VALUES, device=GPU)
    slopes = mx.grad(lambda x: cube(x).sum())
    for function, expected in ((slopes, 3 * VALUES**2), (mx.grad(lambda x: slopes(x).sum()), 6 * VALUES)):
        compiled = mx.jit(function)
        for found in (function(x), compiled(x), compiled(x)):
            assert found.device is GPU
            np.testing.assert_allclose(found.asnumpy(), expected)


def test_borrowing_from_torch(torch):
    ones = torch.ones(3, device="cuda")  # which no tensor on the CPU could meet
    check_borrowed(from_torch(lambda x: x**3 * ones))


def test_borrowing_from_jax(jax):
    check_borrowed(from_jax(lambda x: x**3))


def test_borrowing_from_numpy():
    check_borrowed(from_numpy(lambda x: x**3, lambda g, x: 3 * g * x**2))
