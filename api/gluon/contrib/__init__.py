"""Further layers, cells and samplers, where MXNet keeps them."""

from gradloom._support.lazy import lazy_attributes

from . import cnn, data, nn, rnn

__all__ = ["cnn", "data", "nn", "rnn"]
__getattr__ = lazy_attributes(__name__, {}, {"estimator": "Estimator"})
