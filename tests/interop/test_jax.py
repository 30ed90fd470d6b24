import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import gradloom as mx
import gradloom.numpy as xp
from gradloom import nd
from gradloom.interop import from_jax, to_jax
from gradloom.testing import check_gradients

from .functions import REAL, soft_dtw, spinning, vectors


@pytest.fixture
def wide():
    with jax.enable_x64(True):
        yield


def floats_of(f):
    return lambda *xs: [y for y in jax.tree.leaves(f(*xs)) if jnp.issubdtype(y.dtype, jnp.inexact)]


@pytest.mark.parametrize(("f", "dtype"), [*((f, "float64") for f in REAL.values()), (spinning, "complex128")])
@pytest.mark.parametrize("run", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_jaxs_own_checks_pass(f, dtype, run, wide):
    check_grads(run(floats_of(to_jax(f))), tuple(map(jnp.asarray, vectors(dtype))), order=2, eps=1e-6)


@pytest.mark.parametrize("name", REAL)
def test_under_vmap_in_either_order_with_grad(name, wide):
    f = floats_of(to_jax(REAL[name]))

    def loss(a, b):
        return sum((y * y).sum() for y in f(a, b))

    a, (b, *_) = vectors(leading=(5,))
    pairs = [jax.grad(loss, (0, 1))(row, b) for row in a]
    each = [np.stack(column) for column in zip(*pairs, strict=True)]
    inside = jax.jit(jax.vmap(jax.grad(loss, (0, 1)), (1, None)))(a.T, b)
    outside = jax.jit(jax.grad(lambda a, b: jax.vmap(loss, (0, None))(a, b).sum(), (0, 1)))(a, b)
    for found, expected in zip((*inside, *outside), (*each, each[0], each[1].sum(0)), strict=True):
        np.testing.assert_allclose(found, expected, 1e-10, 1e-12)
    np.testing.assert_allclose(jax.hessian(loss)(a[0], b), jax.jacrev(jax.grad(loss))(a[0], b), 1e-9, 1e-12)


def test_in_jaxs_default_precision_and_in_its_loops():
    f, (a, b) = to_jax(soft_dtw), vectors("float32")
    value, slope = jax.jit(
        jax.value_and_grad(lambda a: jax.lax.scan(lambda c, _: (c, f(c, b, 0.5)), a, length=2)[1].sum())
    )(a)
    expected = mx.value_and_grad(soft_dtw)(a, b, 0.5)
    assert (value.dtype, slope.dtype) == (np.float32, np.float32)
    np.testing.assert_allclose([value, *slope], 2 * np.array([expected[0], *expected[1]]), 1e-5)
    flags = jax.jit(to_jax(lambda x, keep: {"big": x > 0, "kept": x * keep, "none": x[:0]}))(a, jnp.asarray(a) < 0)
    assert flags["big"].tolist() == (a > 0).tolist() and flags["kept"].max() == 0 and flags["none"].shape == (0,)


def test_a_first_order_rule_is_enough_for_a_gradient():
    @mx.custom_vjp
    def clipped(x):
        return x * 3

    clipped.defvjp(lambda x: (x * 3, None), lambda _, g: (xp.clip(g * 3, -1, 1),))
    assert jax.jit(jax.grad(to_jax(clipped)))(2.0) == 1


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_borrowed_function_has_every_order_in_full_precision(dtype):
    f = from_jax(lambda a, b, power: (jnp.sin(jnp.outer(a, b.conj())) ** power, jnp.argmax(abs(b))))
    check_gradients(lambda a, b: f(a * 2, b, 2)[0], *map(xp.asarray, vectors(dtype)), order=3, explore=False)
    assert not jax.config.jax_enable_x64


def test_it_gives_the_kind_of_array_that_it_is_given():
    f = from_jax(jax.jit(lambda x, i: jnp.tanh(x[i])))
    for x in (nd.ones(2), xp.ones(2, "float32"), np.ones(2)):
        y = f(x, np.array([0, 0, 1]))
        assert type(y) is type(x) and y.dtype == x.dtype
        y += 1
    assert mx.grad(lambda x: f(x, np.array([0, 0, 1])).sum())(np.zeros(2)).tolist() == [2, 1]
    assert from_jax(lambda n: n + 1)(xp.asarray([1 << 40]))[0] == (1 << 40) + 1
