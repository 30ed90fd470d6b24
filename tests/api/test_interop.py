"""What of the bridge needs neither PyTorch nor JAX. ``tests/interop`` has the rest."""

import numpy as np
import pytest
import scipy.special

import gradloom as mx
import gradloom.numpy as xp
from gradloom import nd
from gradloom.interop import from_numpy
from gradloom.testing import check_gradients
from tests.helpers import run_python


def test_a_vjp_in_plain_numpy_gives_every_order():
    def vjp(g, x, weights, power):
        return power * (g[0] + g[1] * weights["w"]) * x ** (power - 1), {"w": g[1] * x**power}, None

    f = from_numpy(lambda x, weights, power: (x**power, x**power @ weights["w"]), vjp)
    check_gradients(f, [1.5, 2], {"w": [3.0, 4]}, 3, order=3)
    assert type(f(nd.ones(2), {"w": nd.ones(2)}, 2)[0]) is nd.NDArray


def test_a_vjp_that_leaves_numpy_has_one_order_and_says_so():
    f = from_numpy(scipy.special.j0, lambda g, x: -g * scipy.special.j1(x))
    check_gradients(f, [0.5, 2], order=1)
    with pytest.raises(NotImplementedError, match="from_numpy: it has no second derivative"):
        mx.grad(mx.grad(f))(0.5)


def test_neither_function_can_spoil_an_array():
    def scaled(x):
        x *= 3
        return x

    def vjp(g, x):
        g *= 3 + 0 * x
        return g

    x, head = xp.ones(2), xp.ones(2)
    y, pull = mx.vjp(from_numpy(scaled, vjp), x)
    assert [z.tolist() for z in (y, *pull(head), *pull(head), x, head)] == [[3, 3]] * 3 + [[1, 1]] * 2


def test_shapes_that_depend_on_values_and_values_that_must_be_real():
    positives = from_numpy(lambda x: x[x > 0], lambda g, x: np.where(x > 0, g[np.cumsum(x > 0) - 1], 0))
    assert mx.grad(lambda x: positives(x).sum())(np.array([1.0, -1, 2])).tolist() == [1, 0, 1]
    with pytest.raises(ValueError, match="in a graph its results must keep their shapes"):
        mx.jit(positives)(xp.asarray([1.0, -1]))
    factor = mx.jit(from_numpy(np.linalg.cholesky, lambda g, a: None))
    with pytest.warns(mx.NotCompiled, match="needs real values"):
        assert (factor(xp.eye(9) * 4) == xp.eye(9) * 2).all()


@pytest.mark.parametrize(
    ("vjp", "complaint"), [(lambda g, x, y: g, "a tuple of 2 gradients"), (lambda g, x, y: (g[:1], g), r"shape \(1,\)")]
)
def test_a_wrong_vjp(vjp, complaint):
    with pytest.raises(ValueError, match=f"from_numpy: vjp .*{complaint}"):
        mx.grad(lambda x: from_numpy(np.add, vjp)(x, x).sum())(np.ones(3))


def test_the_other_libraries_are_imported_only_when_they_are_used():
    code = """
        import sys
        import gradloom.interop, gradloom.testing
        gradloom.testing.check_gradients(nd.exp, [1.0])
        print({"torch", "jax"} & sys.modules.keys())
    """
    assert run_python(code) == "set()"
