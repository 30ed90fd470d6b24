"""First values for parameters. Also ``mx.init``."""

import json
import logging
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from gradloom.engine.errors import BadType, BadValue
from gradloom.ops import NDArray

from . import nd, registry

# How a name ends, and the method that fills such a parameter.
_METHODS = {
    "weight": "_init_weight",
    "bias": "_init_bias",
    "gamma": "_init_gamma",
    "beta": "_init_beta",
    "min": "_init_zero",
    "max": "_init_one",
    "moving_mean": "_init_zero",
    "moving_var": "_init_one",
    "moving_inv_var": "_init_zero",
    "moving_avg": "_init_zero",
}


class InitDesc(str):
    """A parameter's name, with its attributes and the initializer that serves the whole model."""

    attrs: Mapping[str, Any]
    global_init: Any

    def __new__(cls, name: str, attrs: Mapping[str, Any] | None = None, global_init: Any = None) -> Self:
        desc = super().__new__(cls, name)
        desc.attrs, desc.global_init = attrs or {}, global_init
        return desc


class Initializer:
    """Fills an array according to its name. A subclass defines ``_init_weight(name, arr)``.

    Biases and ``beta`` become 0 and ``gamma`` 1. A parameter's own ``__init__`` attribute overrides all that.
    """

    _kwargs: Mapping[str, Any] = {}  # for subclasses that do not call this constructor
    _print_func: Callable[[NDArray], Any] | None = None

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def __call__(self, desc: str, arr: NDArray) -> None:
        if not isinstance(desc, str):
            raise BadType(f"expected a parameter's name, not {type(desc).__name__}", type(self).__name__)
        own = None
        if isinstance(desc, InitDesc):
            desc.global_init = desc.global_init or self
            own = desc.attrs.get("__init__")
        if own:
            create(own)._init_weight(desc, arr)
        else:
            getattr(self, _method_for(desc))(desc, arr)
        if self._print_func:
            logging.info("Initialized %s: %s", desc, self._print_func(arr))

    def set_verbosity(self, verbose: bool = False, print_func: Callable[[NDArray], Any] | None = None) -> Self:
        """Log ``print_func(array)`` for each array that is filled; by default its root mean square."""
        self._print_func = (print_func or _root_mean_square) if verbose else None
        return self

    def dumps(self) -> str:
        """JSON from which ``create`` makes an equal initializer."""
        return json.dumps([type(self).__name__.lower(), self._kwargs], default=lambda value: np.asarray(value).tolist())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Initializer) and type(other) is type(self) and other.dumps() == self.dumps()

    def __hash__(self) -> int:
        return hash(type(self))

    def _init_weight(self, name: str, arr: NDArray) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _init_weight(name, arr)")

    def _init_zero(self, name: str, arr: NDArray) -> None:
        _fill(arr, 0)

    def _init_one(self, name: str, arr: NDArray) -> None:
        _fill(arr, 1)

    _init_bias = _init_beta = _init_zero
    _init_gamma = _init_one

    def _init_bilinear(self, name: str, arr: NDArray) -> None:
        if arr.ndim != 4:
            raise BadValue(f"{name} has shape {arr.shape}, but a bilinear kernel has four axes", "Bilinear")
        factor = math.ceil(arr.shape[3] / 2)
        centre = (2 * factor - 1 - factor % 2) / (2 * factor)
        rows, columns = (1 - abs(np.arange(size) / factor - centre) for size in arr.shape[2:])
        _fill(arr, np.outer(rows, columns))

    def _init_loc_bias(self, name: str, arr: NDArray) -> None:
        _fill(arr, [1, 0, 0, 0, 1, 0])  # the identity, as an affine map

    def _init_default(self, name: str, arr: NDArray) -> None:
        raise BadValue(
            f"the name {str(name)!r} does not say how to initialise it; end it in weight, bias, gamma or beta, "
            "or give the parameter an init of its own",
            type(self).__name__,
        )


register = registry.get_register_func(Initializer, "initializer")
alias = registry.get_alias_func(Initializer, "initializer")
create = registry.get_create_func(Initializer, "initializer")


def _method_for(name: str) -> str:
    if not isinstance(name, InitDesc):  # older programs pass bare names, some of whose beginnings have a meaning
        if name.startswith("upsampling"):
            return "_init_bilinear"
        if name.startswith("stn_loc") and name.endswith(("weight", "bias")):
            return "_init_zero" if name.endswith("weight") else "_init_loc_bias"
    return next((method for ending, method in _METHODS.items() if name.endswith(ending)), "_init_default")


def _root_mean_square(arr: NDArray) -> float:
    return float(np.sqrt(np.mean(np.square(arr.asnumpy(), dtype=np.float64))))


def _fill(arr: NDArray, value: Any) -> None:
    nd.array(np.broadcast_to(np.asarray(value), arr.shape), arr.context, arr.dtype).copyto(arr.as_nd_ndarray())


def _choice(owner: str, name: str, value: str, *choices: str) -> str:
    if value not in choices:
        raise BadValue(f"{name} must be one of {', '.join(choices)}, not {value!r}", owner)
    return value


@register
@alias("zeros")
class Zero(Initializer):
    """All zeros."""

    _init_weight = Initializer._init_zero


@register
@alias("ones")
class One(Initializer):
    """All ones."""

    _init_weight = Initializer._init_one


@register
class Constant(Initializer):
    """A number, or an array that broadcasts to the parameter's shape."""

    def __init__(self, value: Any) -> None:
        super().__init__(value=value)
        self.value = value

    def _init_weight(self, name: str, arr: NDArray) -> None:
        try:
            _fill(arr, self.value)
        except ValueError:
            shapes = f"{np.shape(self.value)} does not fit {name}, of shape {arr.shape}"
            raise BadValue(f"a value of shape {shapes}", "Constant") from None


@register
class Uniform(Initializer):
    """Drawn evenly from ``[-scale, scale)``."""

    def __init__(self, scale: float = 0.07) -> None:
        super().__init__(scale=scale)
        self.scale = scale

    def _init_weight(self, name: str, arr: NDArray) -> None:
        nd.random.uniform(-self.scale, self.scale, out=arr.as_nd_ndarray())


@register
class Normal(Initializer):
    """Drawn from a normal distribution with mean 0 and standard deviation ``sigma``."""

    def __init__(self, sigma: float = 0.01) -> None:
        super().__init__(sigma=sigma)
        self.sigma = sigma

    def _init_weight(self, name: str, arr: NDArray) -> None:
        nd.random.normal(0, self.sigma, out=arr.as_nd_ndarray())


@register
class Orthogonal(Initializer):
    """``scale`` times a random matrix with orthonormal rows or columns. Axes after the first count as one."""

    def __init__(self, scale: float = 1.414, rand_type: str = "uniform") -> None:
        super().__init__(scale=scale, rand_type=rand_type)
        self.scale, self.rand_type = scale, _choice("Orthogonal", "rand_type", rand_type, "uniform", "normal")

    def _init_weight(self, name: str, arr: NDArray) -> None:
        shape = arr.shape[0], math.prod(arr.shape[1:])
        drawn = nd.random.uniform(-1, 1, shape) if self.rand_type == "uniform" else nd.random.normal(0, 1, shape)
        left, _, right = np.linalg.svd(drawn.asnumpy().astype(np.float64), full_matrices=False)
        _fill(arr, self.scale * (left @ right).reshape(arr.shape))


@register
class Xavier(Initializer):
    """Random values of scale ``sqrt(magnitude / fan)``, where the fan is that of the inputs, outputs or their mean.

    The scale is the bound of a ``uniform`` distribution or the standard deviation of a ``gaussian`` one.
    """

    def __init__(self, rnd_type: str = "uniform", factor_type: str = "avg", magnitude: float = 3) -> None:
        super().__init__(rnd_type=rnd_type, factor_type=factor_type, magnitude=magnitude)
        self.rnd_type = _choice("Xavier", "rnd_type", rnd_type, "uniform", "gaussian")
        self.factor_type = _choice("Xavier", "factor_type", factor_type, "avg", "in", "out")
        self.magnitude = float(magnitude)

    def _init_weight(self, name: str, arr: NDArray) -> None:
        if arr.ndim < 2:
            raise BadValue(f"{name} has shape {arr.shape}, but fans need two axes or more", type(self).__name__)
        fan_out, fan_in = (size * math.prod(arr.shape[2:]) for size in arr.shape[:2])
        fan = {"avg": (fan_in + fan_out) / 2, "in": fan_in, "out": fan_out}[self.factor_type]
        scale = math.sqrt(self.magnitude / fan) if fan else 0.0
        (Uniform if self.rnd_type == "uniform" else Normal)(scale)._init_weight(name, arr)


@register
class MSRAPrelu(Xavier):
    """He's initialisation, for layers that feed a rectifier with this ``slope`` below zero."""

    def __init__(self, factor_type: str = "avg", slope: float = 0.25) -> None:
        super().__init__("gaussian", factor_type, 2 / (1 + slope**2))
        self._kwargs = {"factor_type": factor_type, "slope": slope}


@register
class Bilinear(Initializer):
    """The kernel with which a transposed convolution interpolates linearly."""

    _init_weight = Initializer._init_bilinear


@register
class LSTMBias(Initializer):
    """Zeros, with ``forget_bias`` for an LSTM's forget gate."""

    def __init__(self, forget_bias: float = 1.0) -> None:
        super().__init__(forget_bias=forget_bias)
        self.forget_bias = forget_bias

    def _init_weight(self, name: str, arr: NDArray) -> None:
        bias, hidden = np.zeros(arr.shape), len(arr) // 4
        bias[hidden : 2 * hidden] = self.forget_bias
        _fill(arr, bias)


@register
class FusedRNN(Initializer):
    """Fills the ``RNN`` operator's flat parameters gate by gate, with ``init`` or else the model's initializer."""

    def __init__(
        self,
        init: Any,
        num_hidden: int,
        num_layers: int,
        mode: str,
        bidirectional: bool = False,
        forget_bias: float = 1.0,
    ) -> None:
        self._init = None if init is None else create(init)
        _choice("FusedRNN", "mode", mode, "rnn_relu", "rnn_tanh", "lstm", "gru")
        sizes = {"num_hidden": num_hidden, "num_layers": num_layers, "mode": mode, "bidirectional": bidirectional}
        super().__init__(init=self._init and self._init.dumps(), **sizes, forget_bias=forget_bias)

    def _sizes(self) -> tuple[int, int, list[str], str]:
        """The hidden size, the number of layers, the gates and the directions."""
        gates = {"lstm": ["_i", "_f", "_c", "_o"], "gru": ["_r", "_z", "_o"]}.get(self._kwargs["mode"], [""])
        return self._kwargs["num_hidden"], self._kwargs["num_layers"], gates, "lr"[: 1 + self._kwargs["bidirectional"]]

    def _pieces(self, name: str, size: int) -> list[tuple[str, tuple[int, ...]]]:
        """The name and shape of each gate's weights and biases, in their order among so many elements."""
        hidden, layers, gates, sides = self._sizes()
        columns, rest = divmod(size, len(sides) * len(gates) * hidden)
        inputs = columns - layers * (hidden + 2) - (layers - 1) * len(sides) * hidden
        if rest or inputs < 1:
            raise BadValue(f"the {size} elements of {name} are not the parameters of this network", "FusedRNN")
        return self._pieces_for(inputs)

    def _pieces_for(self, inputs: int) -> list[tuple[str, tuple[int, ...]]]:
        hidden, layers, gates, sides = self._sizes()
        blocks = [
            (f"{side}{layer}_{source}{gate}", width)
            for layer in range(layers)
            for side in sides
            for source, width in (("i2h", len(sides) * hidden if layer else inputs), ("h2h", hidden))
            for gate in gates
        ]
        weights = [(f"{block}_weight", (hidden, width)) for block, width in blocks]
        return [*weights, *((f"{block}_bias", (hidden,)) for block, _ in blocks)]

    def _init_weight(self, name: str, arr: NDArray) -> None:
        init = self._init or getattr(name, "global_init", None)
        if init is None or init is self:
            raise BadValue(f"there is no initializer for the gates of {name}; pass init", "FusedRNN")
        values = []
        for piece, shape in self._pieces(name, arr.size):
            part = nd.zeros(shape, arr.context, arr.dtype)
            if piece.endswith("_f_bias"):
                _fill(part, self._kwargs["forget_bias"])
            else:
                init(InitDesc(piece, global_init=init), part)
            values.append(part.asnumpy().ravel())
        _fill(arr, np.concatenate(values).reshape(arr.shape))


class Load:
    """Takes values by name from a dict of arrays or a parameter file, and the rest from ``default_init``."""

    def __init__(self, param: Any, default_init: Any = None, verbose: bool = False) -> None:
        arrays = nd.load(param) if isinstance(param, str | os.PathLike) else param
        if not isinstance(arrays, Mapping):
            raise BadType("the arrays must have names", "Load")
        self.param = {re.sub("^(arg|aux):", "", name): array for name, array in arrays.items()}
        self.default_init, self.verbose = default_init, verbose

    def __call__(self, name: str, arr: NDArray) -> None:
        if name in self.param:
            if (shape := self.param[name].shape) != arr.shape:
                raise BadValue(f"{name} has shape {arr.shape}, but the loaded array has {shape}", "Load")
            _fill(arr, self.param[name])
        elif self.default_init is None:
            raise BadValue(f"{name} is not among the loaded arrays, and there is no default_init", "Load")
        else:
            self.default_init(name, arr)
        if self.verbose:
            logging.info("Initialized %s by %s", name, "loading" if name in self.param else "default")


class Mixed:
    """Uses the first initializer whose regular expression matches the start of the parameter's name."""

    def __init__(self, patterns: Sequence[str], initializers: Sequence[Any]) -> None:
        if len(patterns) != len(initializers):
            raise BadValue(f"there are {len(patterns)} patterns for {len(initializers)} initializers", "Mixed")
        self.map = list(zip(map(re.compile, patterns), initializers, strict=True))

    def __call__(self, name: str, arr: NDArray) -> None:
        for pattern, init in self.map:
            if pattern.match(name):
                init(name, arr)
                return
        raise BadValue(f"no pattern matches {name}; end the list with '.*' and a default initializer", "Mixed")
