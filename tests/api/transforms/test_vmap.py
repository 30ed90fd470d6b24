import numba
import numpy as np
import pytest

import gradloom as mx
import gradloom.numpy as xp
from gradloom import autograd, gluon, nd

from .helpers import assert_alike, counted, normal


def test_axes_may_be_nested_negative_or_absent():
    def f(params, x, scale, *, shift):
        return {"y": params["w"] @ x * scale + params["b"] + shift, "w": params["w"], "one": 1.0}

    params, x, shift = {"w": normal(2, 3), "b": normal(2, 5)}, normal(5, 3), normal(5)
    found = mx.vmap(f, ({"w": None, "b": -1}, 0, None), {"y": 1, "w": None, "one": 0})(params, x, 2.0, shift=shift)
    assert_alike(found, {"y": params["w"] @ x.T * 2 + params["b"] + shift, "w": params["w"], "one": xp.ones(5)})
    assert not xp.shares_memory(found["w"], params["w"])


def test_each_kind_of_array_and_no_items():
    for x in (nd.ones((2, 3)), np.ones((2, 3)), xp.ones((2, 3)) * 1j, xp.ones((0, 3))):
        assert type(mx.vmap(lambda row: row * 2)(x)) is type(x)
        assert_alike(mx.vmap(lambda row: row * 2)(x), x * 2)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: mx.vmap(xp.add)(xp.ones(2), xp.ones(3)), "different sizes"),
        (lambda: mx.vmap(xp.add)(xp.ones(2), 1.0), "give it None in in_axes"),
        (lambda: mx.vmap(xp.add, (0,))(xp.ones(2), xp.ones(2)), "in_axes has"),
        (lambda: mx.vmap(xp.exp, None)(xp.ones(2)), "no argument is mapped"),
        (lambda: mx.vmap(xp.exp, 1)(xp.ones(2)), "out of range"),
        (lambda: mx.vmap(xp.exp, 0, None)(xp.ones(2)), "out_axes has None"),
    ],
)
def test_bad_axes(call, complaint):
    with pytest.raises(ValueError, match=f"vmap: .*{complaint}"):
        call()


def test_each_item_draws_its_own_numbers_and_the_gradient_sees_the_same():
    def noisy(x):
        return nd.Dropout(x, 0.5, mode="always")

    draws = mx.vmap(lambda: (xp.random.rand(), xp.random.permutation(30), xp.random.randint(1 << 40)), axis_size=20)()
    assert all(len(np.unique(x.asnumpy(), axis=0)) == 20 for x in draws)
    x = nd.ones((4, 50))
    values, slopes = mx.vmap(mx.value_and_grad(lambda x: noisy(x).sum()))(x)
    assert_alike(slopes.sum(axis=1), values.reshape(-1))
    assert len(np.unique(slopes.asnumpy(), axis=0)) == 4
    mx.random.seed(0)
    mask = noisy(x[0])
    mx.random.seed(0)
    assert_alike(mx.jacobian(noisy)(x[0]), nd.diag(mask))


def test_writes_are_those_of_a_loop():
    x, total = xp.ones((2, 3)), xp.zeros(2)
    mx.vmap(lambda column, i: column.__setitem__(i, 5), (1, 0))(x, xp.asarray([0, 1, 0]))
    assert x.tolist() == [[5, 1, 5], [1, 5, 1]]
    with pytest.warns(mx.NotCompiled, match="writes to the same array"):
        running = mx.vmap(lambda column: total.__iadd__(column).copy(), 1)(x)
    assert running.tolist() == [[5, 1], [6, 6], [11, 7]] and total.tolist() == [11, 7]


def test_a_branch_on_values_is_right():
    with pytest.warns(mx.NotCompiled, match="cond"):
        slopes = mx.vmap(mx.grad(lambda x: x * x if x > 0 else -x))(xp.asarray([3.0, -2]))
    assert slopes.tolist() == [6, -1]


def test_users_operators():
    @numba.njit
    def running_product(x):
        y = x.copy()
        for i in range(1, len(y)):
            y[i] *= y[i - 1]
        return y

    @mx.elementwise
    def cube(x):
        return x * x * x

    @mx.custom_vjp
    def scaled(x, w):
        return x * w

    scaled.defvjp(lambda x, w: (x * w, (x, w)), lambda saved, g: (g * saved[1] * 10, g * saved[0] ** 2))

    def f(x, w):
        return scaled(cube(running_product(x)), w).sum()

    x, w = normal(4, 3), normal(3)
    looped = mx.grad(lambda x, w: sum(f(row, w) for row in x), (0, 1))(x, w)
    assert_alike(mx.grad(lambda x, w: mx.vmap(f, (0, None))(x, w).sum(), (0, 1))(x, w), looped)
    each = mx.jit(mx.vmap(mx.grad(f, (0, 1)), (0, None)))(x, w)
    assert_alike((each[0], each[1].sum(0)), looped)


def test_a_function_whose_backward_reads_values_has_a_jacobian():
    class Square(autograd.Function):
        def forward(self, x):
            self.save_for_backward(x)
            return x * x

        def backward(self, g):
            return nd.array(2 * g.asnumpy() * self.saved_tensors[0].asnumpy())

    assert autograd.jacobian(Square())(nd.array([1, 2])).asnumpy().tolist() == [[2, 0], [0, 4]]


def test_gradients_for_each_example_of_a_convolutional_network():
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.MaxPool2D(), gluon.nn.LayerNorm(), gluon.nn.Dense(2))
    net.initialize()

    def loss(w, image):
        return nd.log_softmax(net(nd.Convolution(image.expand_dims(0), w, kernel=(3, 3), num_filter=2, no_bias=True)))[
            0, 0
        ]

    w, images = (nd.array(normal(*shape).asnumpy()) for shape in ((2, 1, 3, 3), (4, 1, 6, 6)))
    found = mx.vmap(mx.grad(loss), (None, 0))(w, images)
    assert_alike(found, nd.stack(*[mx.grad(loss)(w, image) for image in images]), 1e-4)


def test_a_jacobian_takes_one_backward_pass():
    @mx.custom_vjp
    def sine(x):
        return xp.sin(x)

    backward, calls = counted(lambda x, g: (g * xp.cos(x),))
    sine.defvjp(lambda x: (xp.sin(x), x), backward)
    x = normal(40)
    assert_alike(mx.jacobian(sine)(x), xp.diag(xp.cos(x)))
    assert len(calls) == 1


def test_a_large_jacobian_is_made_in_parts():
    x = normal(2100)
    assert_alike(mx.jacobian(lambda x: x * x)(x), xp.diag(2 * x))
