"""The third Inception network, for images of 299 by 299."""

from collections.abc import Iterator
from typing import Any

from gradloom.gluon import nn
from gradloom.gluon.block import HybridBlock
from gradloom.gluon.contrib.nn import HybridConcurrent

from ._parts import Classifier, sequence, side_by_side
from ._weights import with_weights

Branches = Iterator[HybridBlock]  # which are made one by one, within the scope that names their layers


def _unit(channels: int, size: Any, stride: int = 1, padding: Any = 0) -> HybridBlock:
    convolution = nn.Conv2D(channels, size, stride, padding, use_bias=False)
    return sequence(convolution, nn.BatchNorm(epsilon=0.001), nn.Activation("relu"))


def _same(channels: int, height: int = 1, width: int = 1) -> HybridBlock:
    """A unit that keeps the image's size."""
    return _unit(channels, (height, width), 1, (height // 2, width // 2))


def _pooled(channels: int) -> HybridBlock:
    return sequence(nn.AvgPool2D(3, 1, 1), _same(channels))


def _squares(pooled: int) -> Branches:
    yield sequence(_same(64))
    yield sequence(_same(48), _same(64, 5, 5))
    yield sequence(_same(64), _same(96, 3, 3), _same(96, 3, 3))
    yield _pooled(pooled)


def _first_halving() -> Branches:
    yield sequence(_unit(384, 3, 2))
    yield sequence(_same(64), _same(96, 3, 3), _unit(96, 3, 2))
    yield sequence(nn.MaxPool2D(3, 2))


def _lines(inner: int) -> Branches:
    yield sequence(_same(192))
    yield sequence(_same(inner), _same(inner, 1, 7), _same(192, 7, 1))
    yield sequence(_same(inner), _same(inner, 7, 1), _same(inner, 1, 7), _same(inner, 7, 1), _same(192, 1, 7))
    yield _pooled(192)


def _second_halving() -> Branches:
    yield sequence(_same(192), _unit(320, 3, 2))
    yield sequence(_same(192), _same(192, 1, 7), _same(192, 7, 1), _unit(192, 3, 2))
    yield sequence(nn.MaxPool2D(3, 2))


def _forked(*units: HybridBlock) -> HybridBlock:
    return sequence(sequence(*units), side_by_side(sequence(_same(384, 1, 3)), sequence(_same(384, 3, 1))))


def _forks() -> Branches:
    yield sequence(_same(320))
    yield _forked(_same(384))
    yield _forked(_same(448), _same(384, 3, 3))
    yield _pooled(192)


class Inception3(Classifier):
    """Eleven modules of branches, after a stem."""

    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        modules = {"A1": _squares(32), "A2": _squares(64), "A3": _squares(64), "B": _first_halving()}
        modules |= {f"C{number}": _lines(inner) for number, inner in enumerate((128, 160, 160, 192), 1)}
        modules |= {"D": _second_halving(), "E1": _forks(), "E2": _forks()}
        with self.name_scope():
            self.features = sequence(_unit(32, 3, 2), _unit(32, 3), _same(64, 3, 3), nn.MaxPool2D(3, 2))
            self.features.add(_same(80), _unit(192, 3), nn.MaxPool2D(3, 2))
            for name, branches in modules.items():
                module = HybridConcurrent(1, prefix=f"{name}_")
                with module.name_scope():
                    module.add(*branches)
                self.features.add(module)
            self.features.add(nn.AvgPool2D(8), nn.Dropout(0.5))
            self.output = nn.Dense(classes)


def inception_v3(pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any) -> Inception3:
    """An ``Inception3``."""
    return with_weights(Inception3(**kwargs), "inceptionv3", pretrained, ctx, root)
