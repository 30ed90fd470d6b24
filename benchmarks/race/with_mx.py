"""Training steps in MXNet's API; MX_MODULE names the library that runs them."""

import importlib
import os

from common import main

mx = importlib.import_module(os.environ.get("MX_MODULE", "gradloom"))
nd, gluon, nn = mx.nd, mx.gluon, mx.gluon.nn


def normal(*shape):
    return nd.random.normal(shape=shape)


def train(net, compiled, x, classes=None):
    net.initialize(mx.init.Xavier())
    if classes:
        loss, y = gluon.loss.SoftmaxCrossEntropyLoss(), nd.arange(x.shape[0]) % classes
    else:
        loss, y = gluon.loss.L2Loss(), normal(*x.shape)
    if compiled:
        net.hybridize(static_alloc=True, static_shape=True)
        loss.hybridize(static_alloc=True, static_shape=True)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-3, "momentum": 0.9})

    def step():
        with mx.autograd.record():
            value = loss(net(x), y)
        value.backward()
        trainer.step(x.shape[0])

    step.net, step.x = net, x
    return step


def differentiate(block, compiled, x):
    x.attach_grad()
    if compiled:
        block.hybridize(static_alloc=True, static_shape=True)

    def step():
        with mx.autograd.record():
            y = block(x).sum()
        y.backward()

    step.net, step.x = block, x
    return step


def chain(compiled, n, ops):
    def body(F, x):
        y = x
        for _ in range(ops // 2):
            y = y * x + x
        return y

    return differentiate(nn.HybridLambda(body), compiled, normal(n) * 0.1)


def pointwise(compiled, n):
    def body(F, x):
        return 0.5 * x * (1 + F.tanh(0.79788456 * (x + 0.044715 * x * x * x))) * F.sigmoid(x)

    return differentiate(nn.HybridLambda(body), compiled, normal(n))


def mlp(compiled, batch, widths):
    net = nn.HybridSequential()
    net.add(*[nn.Dense(w, activation="relu") for w in widths[1:-1]], nn.Dense(widths[-1]))
    return train(net, compiled, normal(batch, widths[0]), widths[-1])


def lenet(compiled, batch, side, channels, hidden):
    net = nn.HybridSequential()
    for c in channels:
        net.add(nn.Conv2D(c, 5, activation="relu"), nn.MaxPool2D(2))
    net.add(nn.Dense(hidden, activation="relu"), nn.Dense(10))
    return train(net, compiled, normal(batch, 1, side, side), 10)


class Residual(gluon.HybridBlock):
    def __init__(self, c):
        super().__init__()
        self.body = nn.HybridSequential()
        self.body.add(nn.Conv2D(c, 3, padding=1, use_bias=False), nn.BatchNorm(), nn.Activation("relu"))
        self.body.add(nn.Conv2D(c, 3, padding=1, use_bias=False), nn.BatchNorm())

    def hybrid_forward(self, F, x):
        return F.relu(x + self.body(x))


def resblock(compiled, batch, side, channels):
    return train(Residual(channels), compiled, normal(batch, channels, side, side))


def lstm(compiled, batch, steps, hidden):
    return train(gluon.rnn.LSTM(hidden, 2, input_size=hidden), compiled, normal(steps, batch, hidden))


class Encoder(gluon.HybridBlock):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.scale = heads, (width // heads) ** -0.5
        self.q, self.k, self.v, self.o, self.down = [nn.Dense(width, flatten=False) for _ in range(5)]
        self.up = nn.Dense(4 * width, flatten=False, activation="relu")
        self.norm1, self.norm2 = nn.LayerNorm(), nn.LayerNorm()

    def hybrid_forward(self, F, x):
        h = self.norm1(x)
        q, k, v = [
            f(h).reshape((0, 0, self.heads, -1)).transpose((0, 2, 1, 3)).reshape((-3, 0, 0))
            for f in (self.q, self.k, self.v)
        ]
        h = F.batch_dot(F.softmax(F.batch_dot(q, k, transpose_b=True) * self.scale), v)
        x = x + self.o(h.reshape((-4, -1, self.heads, 0, 0)).transpose((0, 2, 1, 3)).reshape((0, 0, -1)))
        return x + self.down(self.up(self.norm2(x)))


def attention(compiled, batch, steps, width, heads):
    return train(Encoder(width, heads), compiled, normal(batch, steps, width))


WORKLOADS = {f.__name__: f for f in (chain, mlp, pointwise, lenet, resblock, lstm, attention)} | {"tiny_mlp": mlp}

if __name__ == "__main__":
    main(WORKLOADS, lambda _: nd.waitall())
