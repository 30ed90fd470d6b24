"""Small Gluon training runs, for the tests that start processes."""

import hashlib
from pathlib import Path

import gradloom as mx
from gradloom import autograd, gluon, nd
from gradloom.gluon import nn

ROOT = Path(__file__).parents[2]  # a child needs it on its path to import this


def reader():
    """Convolutions whose channels an LSTM reads in turn."""
    net = nn.HybridSequential()
    net.add(nn.Conv2D(16, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), nn.Dropout(0.3))
    net.add(nn.Conv2D(16, 3, padding=1), nn.HybridLambda(lambda F, x: F.reshape(x, (0, 0, -1))))
    net.add(gluon.rnn.LSTM(48, 2, layout="NTC", dropout=0.2), nn.Dense(10))
    return net


def perceptron():
    net = nn.HybridSequential()
    net.add(nn.Dense(16), nn.BatchNorm(), nn.Activation("relu"), nn.Dropout(0.3), nn.Dense(10))
    return net


def stepper(net, hybridize):
    """A function that trains a new network on one batch, and returns the loss."""
    mx.random.seed(3)
    net.initialize(mx.init.Xavier())
    net.hybridize(hybridize)
    trainer, loss_of = gluon.Trainer(net.collect_params(), "adam"), gluon.loss.SoftmaxCrossEntropyLoss()

    def step(*shape):
        with autograd.record():
            loss = loss_of(net(nd.random.normal(shape=shape)), nd.random.randint(0, 10, shape[:1]))
        loss.backward()
        trainer.step(shape[0])
        return loss

    return step


def digest(net):
    return hashlib.sha256(b"".join(p.data().asnumpy().tobytes() for p in net.collect_params().values())).hexdigest()


def trained(hybridize, steps=4):
    """The digest of the parameters after some steps, on batches large enough to be shared between threads."""
    net = reader()
    step = stepper(net, hybridize)
    for _ in range(steps):
        step(48, 8, 20, 20)
    return digest(net)
