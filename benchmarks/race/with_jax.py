"""The same training steps in JAX, the whole step under one jit."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from common import main
from jax import lax, nn

rng = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return jnp.asarray(rng.normal(size=shape) * scale, jnp.float32)


def dense(a, b):
    return normal(a, b, scale=a**-0.5), jnp.zeros(b)


def affine(p, x):
    return x @ p[0] + p[1]


def train(net, params, x, classes=None):
    y = jnp.arange(len(x)) % classes if classes else normal(*x.shape)

    def loss(params, x, y):
        out = net(params, x)
        if classes:
            return -jnp.take_along_axis(nn.log_softmax(out), y[:, None], 1).mean()
        return ((out - y) ** 2).mean()

    def update(state, x, y):
        params, velocity = state
        velocity = jax.tree.map(lambda v, g: 0.9 * v + g, velocity, jax.grad(loss)(params, x, y))
        return jax.tree.map(lambda p, v: p - 1e-3 * v, params, velocity), velocity

    run = jax.jit(update, donate_argnums=0)
    state = [(params, jax.tree.map(jnp.zeros_like, params))]

    def step():
        state[0] = run(state[0], x, y)
        return state[0]

    return step


def differentiate(body, x):
    run = jax.jit(jax.value_and_grad(lambda x: body(x).sum()))
    return lambda: run(x)


def chain(_, n, ops):
    def body(x):
        y = x
        for _ in range(ops // 2):
            y = y * x + x
        return y

    return differentiate(body, normal(n, scale=0.1))


def pointwise(_, n):
    return differentiate(
        lambda x: 0.5 * x * (1 + jnp.tanh(0.79788456 * (x + 0.044715 * x * x * x))) * nn.sigmoid(x), normal(n)
    )


def mlp(_, batch, widths):
    def net(params, x):
        for p in params[:-1]:
            x = nn.relu(affine(p, x))
        return affine(params[-1], x)

    return train(net, [dense(a, b) for a, b in pairwise(widths)], normal(batch, widths[0]), widths[-1])


def conv(w, x, padding):
    return lax.conv_general_dilated(x, w, (1, 1), padding, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def lenet(_, batch, side, channels, hidden):
    def net(params, x):
        for w, b in params[:2]:
            x = nn.relu(conv(w, x, "VALID") + b)
            x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return affine(params[3], nn.relu(affine(params[2], x.reshape(batch, -1))))

    rest = ((side - 4) // 2 - 4) // 2
    params = [(normal(5, 5, a, b, scale=0.05), jnp.zeros(b)) for a, b in pairwise([1, *channels])]
    params += [dense(channels[-1] * rest**2, hidden), dense(hidden, 10)]
    return train(net, params, normal(batch, side, side, 1), 10)


def norm(p, x, axes):
    return (x - x.mean(axes, keepdims=True)) * lax.rsqrt(x.var(axes, keepdims=True) + 1e-5) * p[0] + p[1]


def resblock(_, batch, side, channels):
    def net(params, x):
        (w1, n1), (w2, n2) = params
        h = nn.relu(norm(n1, conv(w1, x, "SAME"), (0, 1, 2)))
        return nn.relu(x + norm(n2, conv(w2, h, "SAME"), (0, 1, 2)))

    c = channels
    params = [(normal(3, 3, c, c, scale=0.04), (jnp.ones(c), jnp.zeros(c))) for _ in range(2)]
    return train(net, params, normal(batch, side, side, c))


def lstm(_, batch, steps, hidden):
    def net(params, x):
        for inward, recurrent in params:

            def cell(state, gates, recurrent=recurrent):
                i, f, g, o = jnp.split(gates + affine(recurrent, state[0]), 4, 1)
                c = nn.sigmoid(f) * state[1] + nn.sigmoid(i) * jnp.tanh(g)
                h = nn.sigmoid(o) * jnp.tanh(c)
                return (h, c), h

            x = lax.scan(cell, (jnp.zeros((batch, hidden)),) * 2, affine(inward, x))[1]
        return x

    params = [(dense(hidden, 4 * hidden), dense(hidden, 4 * hidden)) for _ in range(2)]
    return train(net, params, normal(steps, batch, hidden))


def attention(_, batch, steps, width, heads):
    def net(p, x):
        h = norm(p["norm1"], x, -1)
        q, k, v = [affine(p[n], h).reshape(batch, steps, heads, -1) for n in "qkv"]
        x = x + affine(p["o"], nn.dot_product_attention(q, k, v).reshape(x.shape))
        return x + affine(p["down"], nn.relu(affine(p["up"], norm(p["norm2"], x, -1))))

    params = {n: dense(width, width) for n in "qkvo"}
    params |= {n: (jnp.ones(width), jnp.zeros(width)) for n in ("norm1", "norm2")}
    params |= {"up": dense(width, 4 * width), "down": dense(4 * width, width)}
    return train(net, params, normal(batch, steps, width))


WORKLOADS = {f.__name__: f for f in (chain, mlp, pointwise, lenet, resblock, lstm, attention)} | {"tiny_mlp": mlp}

if __name__ == "__main__":
    main(WORKLOADS, jax.block_until_ready)
