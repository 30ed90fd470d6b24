"""Compiles the scheduler and the kernels that most networks use, by running small ones."""

from gradloom import autograd, gluon, nd
from gradloom.gluon import nn


def _networks() -> list[tuple[list[gluon.HybridBlock], tuple[int, ...]]]:
    """Layers, with the shape of an input that is large enough for their usual kernels."""
    convolutions = [nn.Conv2D(32, 3, 2, 1), nn.Conv2D(32, 3, padding=1, use_bias=False), nn.Conv2D(32, 1)]
    convolutions += [nn.Conv2D(32, 3, groups=32), nn.Conv2D(32, 3, groups=32)]
    images = [layer for each in convolutions for layer in (each, nn.BatchNorm(), nn.Activation("relu"))]
    dense = [nn.Dense(256, "relu"), nn.Dropout(0.5), nn.Dense(64), nn.LayerNorm(), nn.GELU()]
    return [
        ([nn.Conv2D(16, 3), nn.MaxPool2D(), *images, nn.MaxPool2D(), nn.GlobalAvgPool2D()], (8, 3, 66, 66)),
        (dense, (8, 64)),
        ([nn.Embedding(10, 16), gluon.rnn.LSTM(16, layout="NTC")], (8, 4)),
    ]


def warm() -> None:
    """Train and predict in float32, on arrays and hybridized, with SGD and with Adam."""
    for layers, shape in _networks():
        net, loss = nn.HybridSequential(), gluon.loss.SoftmaxCrossEntropyLoss()
        net.add(*layers, nn.Dense(10))
        net.initialize()
        data, label = nd.random.uniform(shape=shape).floor(), nd.zeros(shape[0])
        for optimizer, options in (("sgd", {"momentum": 0.9}), ("adam", {})):
            trainer = gluon.Trainer(net.collect_params(), optimizer, options)
            with autograd.record():
                losses = loss(net(data), label)
            losses.backward()
            trainer.step(shape[0])
            net(data).argmax(1).wait_to_read()
            net.hybridize()
    nd.waitall()
