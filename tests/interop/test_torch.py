import numpy as np
import pytest
import torch

import gradloom as mx
import gradloom.numpy as xp
from gradloom import autograd, gluon, nd
from gradloom.interop import from_torch, to_torch
from gradloom.ops.core.nesting import leaves_of
from gradloom.testing import check_gradients
from tests.helpers import leaf

from .functions import REAL, soft_dtw, spinning, vectors


def tensors(*args, **kwargs):
    return [torch.tensor(x, requires_grad=True) for x in vectors(*args, **kwargs)]


def loss_of(f):
    return lambda *xs: sum((y * y).sum() for y in leaves_of(f(*xs)) if y.is_floating_point())


@pytest.mark.parametrize(("f", "dtype"), [*((f, "float64") for f in REAL.values()), (spinning, "complex128")])
def test_pytorchs_own_checks_pass(f, dtype):
    assert torch.autograd.gradcheck(to_torch(f), tensors(dtype), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(to_torch(f), tensors(dtype))


@pytest.mark.parametrize("name", REAL)
def test_under_pytorchs_transforms(name):
    loss = loss_of(to_torch(REAL[name]))
    a, b = (x.detach() for x in tensors(leading=(5,)))
    looped = torch.stack([torch.func.grad(loss)(row, b[0]) for row in a])
    torch.testing.assert_close(torch.func.vmap(torch.func.grad(loss), (1, None))(a.T, b[0]), looped)
    expected = torch.autograd.functional.hessian(lambda x: loss(x, b[0]), a[0])
    torch.testing.assert_close(torch.func.hessian(loss)(a[0], b[0]), expected)


@pytest.mark.parametrize(("backend", "name"), [("inductor", "numba"), *(("aot_eager", name) for name in REAL)])
def test_under_torch_compile_with_no_graph_break(backend, name):
    f = to_torch(REAL[name])

    def loss(a, b):
        ys = f(a * 2, b)
        return (ys[0] if isinstance(ys, tuple) else ys).sin().sum()

    torch.compiler.reset()
    compiled = torch.compile(loss, backend=backend, fullgraph=True)
    for size in (4, 6, 7):
        inputs = tensors()[0], torch.randn(size, dtype=torch.float64, requires_grad=True)
        found, expected = compiled(*inputs), loss(*inputs)
        torch.testing.assert_close(
            [found, *torch.autograd.grad(found, inputs)], [expected, *torch.autograd.grad(expected, inputs)]
        )


def test_nests_keywords_and_other_arguments():
    f = to_torch(lambda params, scale, *, mode: {mode: params["w"] * params["b"][0] * scale, "none": None})
    w = torch.ones(2, 3, requires_grad=True)
    for scale in (2.0, 3.0):
        result = f({"w": w.T, "b": [torch.arange(2)]}, scale, mode="y")
        assert result["none"] is None and torch.autograd.grad(result["y"].sum(), w)[0][:, 0].tolist() == [0, scale]
    assert to_torch(soft_dtw)(*tensors("float32"), gamma=0.5).shape == ()


def test_memory_is_shared_but_inputs_are_never_written():
    x, seen = torch.ones(1000), []

    def doubled(y):
        y *= 2
        return y

    y = to_torch(doubled)(x)
    assert x.eq(1).all() and y.eq(2).all() and not y.untyped_storage().resizable()
    same = to_torch(lambda y: seen.append(None) or y)(x)
    same += 1
    assert x.eq(1).all()
    w = torch.ones(2, requires_grad=True) * 2
    loss = to_torch(xp.square)(w).sum()
    w += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_gluon_block_and_a_function_that_reads_values():
    net = gluon.nn.Dense(1, use_bias=False, in_units=2)
    net.initialize(mx.init.Constant(3))
    x = torch.ones(1, 2, requires_grad=True)
    assert torch.autograd.grad(to_torch(net)(x), x)[0].tolist() == [[3, 3]]
    positives, x = to_torch(lambda x: x[x > 0] ** 2), torch.tensor([-1.0, 2, 3], requires_grad=True)
    with pytest.warns(mx.NotCompiled):
        assert torch.autograd.grad(positives(x).sum(), x)[0].tolist() == [0, 4, 6]
        with pytest.raises(mx.MXNetError, match="shapes of its results depend on the values"):
            torch.compile(positives, backend="aot_eager")(x)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: to_torch(xp.exp)(torch.ones(2, dtype=torch.bfloat16)), "to_torch: dtype bfloat16"),
        (lambda: to_torch(lambda x: x + xp.random.rand())(torch.ones(2)), "to_torch: the function draws"),
        (lambda: to_torch(lambda x: "text")(torch.ones(2)), "to_torch: the function must return arrays"),
        (lambda: to_torch(lambda x: x @ xp.ones(3))(torch.ones(2)), "matmul"),
        (lambda: from_torch(lambda x: x.numpy())(xp.ones(2)), "from_torch: the function must return tensors"),
        (lambda: from_torch(3), "from_torch: it takes a function"),
    ],
)
def test_misuse(call, complaint):
    with pytest.raises(mx.MXNetError, match=complaint):
        call()


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_borrowed_function_has_every_order_under_every_transform(dtype):
    f = from_torch(lambda a, b, power: {"y": torch.outer(a, b.conj()).sin() ** power, "where": b.abs().argmax()})
    check_gradients(lambda a, b: f(a * 2, b, 2)["y"], *map(xp.asarray, vectors(dtype)), order=3)


def test_it_gives_the_kind_of_array_that_it_is_given():
    f = from_torch(torch.tanh)
    for x in (nd.ones(2), xp.ones((2, 3)).T, np.ones(2), xp.ones(()), xp.ones(0)):
        assert type(f(x)) is type(x) and type(mx.jit(f)(x)) is type(x) and f(x).shape == x.shape
    assert mx.scan(lambda c, _: (f(c), None), xp.ones(()), length=2)[0] == pytest.approx(np.tanh(np.tanh(1)))


@pytest.mark.parametrize("run", [lambda f: f, mx.jit])
@pytest.mark.filterwarnings("ignore::gradloom.NotCompiled")
def test_dropout_has_the_gradient_of_the_mask_that_it_drew(run):
    f = from_torch(torch.nn.Dropout(0.5))
    (_, y), slope = run(mx.value_and_grad(lambda x: ((y := f(x)).sum(), y), has_aux=True))(xp.ones(100))
    assert (y == slope).all() and 0 < (y == 0).sum() < 100


def test_a_module_runs_once_and_may_be_overwritten_after():
    norm, x = torch.nn.BatchNorm1d(1, affine=False), leaf([[1], [3], [8]])
    with autograd.record():
        y = from_torch(lambda x: norm(x).exp())(x)
    expected = mx.grad(lambda x: xp.exp((x - x.mean()) / xp.sqrt(x.var() + 1e-5)).sum())(x.asnumpy())
    x[:], y[:] = 0, 0
    y.backward()
    assert norm.num_batches_tracked == 1
    np.testing.assert_allclose(x.grad.asnumpy(), expected, atol=1e-5)


def test_a_backward_that_is_differentiable_once_refuses_a_second_order():
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x**3

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(context, g):
            return 3 * g * context.saved_tensors[0] ** 2

    slope = mx.grad(lambda x: from_torch(Cube.apply)(x) + x * x)
    assert slope(2.0) == 16
    with pytest.raises(NotImplementedError, match="once_differentiable"):
        mx.grad(slope)(2.0)
