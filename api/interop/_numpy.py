"""Functions of NumPy's arrays with gradients that are written by hand."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom._support.transforms.adopting import on_our_arrays
from gradloom.engine.errors import BadType, BadValue, MXNetError, Unsupported
from gradloom.ops.core import dtypes
from gradloom.ops.core.nesting import Nesting, flatten, leaves_of, regroup

from ._borrowing import Library, Linearised
from ._flat import Arguments, Flags, Function, Values, woven
from ._lending import OfArrays, Pulled

_NAME = "from_numpy"


def _copies(arrays: Sequence[Any]) -> list[Any]:
    return [x.copy() for x in arrays]


class _Call:
    """A call of the function itself."""

    def __init__(self, vjp: Function, function: Function, arguments: Arguments, inputs: Sequence[Values]) -> None:
        self.vjp, self.arguments, self.inputs = vjp, arguments, inputs
        results: list[Any] = []
        self.nesting = flatten(arguments.call(function, _copies(inputs)), results)
        for y in results:
            if not isinstance(y, (np.ndarray, *dtypes.REAL, complex)):
                raise BadType(f"the function must return NumPy's arrays, not {type(y).__name__}", _NAME)
        self.outputs = list(map(np.asarray, results))

    def _gradients(self, vjp: Function, wanted: Flags, present: Flags, arrays: Sequence[Any]) -> list[Any]:
        """On NumPy's arrays or on ours."""
        inputs, heads = _copies(arrays[: len(wanted)]), _copies(arrays[len(wanted) :])
        zeros = (np.zeros_like(y) for y, flag in zip(self.outputs, present, strict=True) if not flag)
        args, kwargs = self.arguments.filled(inputs)
        found = vjp(regroup(self.nesting, iter(woven(present, heads, zeros))), *args, **kwargs)
        is_listed = isinstance(found, tuple | list) if len(args) > 1 else isinstance(found, tuple) and len(found) == 1
        found = found if is_listed else (found,)
        if len(found) != len(args):
            raise BadValue(f"vjp must give a tuple of {len(args)} gradients, not {len(found)}", _NAME)
        by_input: dict[int, Any] = {}
        for argument, gradient in zip(args, found, strict=True):
            if gradient is not None:
                by_input.update(zip(map(id, leaves_of(argument)), leaves_of(gradient), strict=False))
        if any(flag and id(x) in map(id, leaves_of(kwargs)) for x, flag in zip(inputs, wanted, strict=True)):
            raise BadType("an array that needs a gradient must be a positional argument", _NAME)
        return [_like(by_input.get(id(x)), x) for x in compress(inputs, wanted)]

    def pulled(self, wanted: Flags, heads: Sequence[Values | None], nests: bool) -> Linearised:
        present = tuple([g is not None for g in heads])
        inputs = [*self.inputs, *(g for g in heads if g is not None)]
        on_ours = functools.partial(self._gradients, on_our_arrays(self.vjp, _NAME), wanted, present)
        return _Gradient(on_ours, inputs, self._gradients(self.vjp, wanted, present, inputs))


def _like(gradient: Any, x: Any) -> Any:
    library: Any = xp if isinstance(x, xp.ndarray) else np
    if gradient is None:
        return library.zeros_like(x)
    if np.shape(gradient) != x.shape:
        raise BadValue(f"vjp gave a gradient of shape {np.shape(gradient)} for an argument of shape {x.shape}", _NAME)
    return library.asarray(gradient if x.dtype.kind == "c" else np.real(gradient), x.dtype)


class _Gradient:
    """A gradient of any order. Those beyond the first come from running ``vjp`` on our arrays."""

    def __init__(self, function: OfArrays, inputs: Sequence[Values], outputs: list[Values]) -> None:
        self.function, self.inputs, self.outputs = function, inputs, outputs

    def pulled(self, wanted: Flags, heads: Sequence[Values | None], nests: bool) -> Linearised:
        function = functools.partial(Pulled(wanted, tuple([g is not None for g in heads])), self.function)
        inputs = [*self.inputs, *(g for g in heads if g is not None)]
        try:
            return _Gradient(function, inputs, [y.asnumpy() for y in function(list(map(xp.asarray, inputs)))])
        except (MXNetError, TypeError, ValueError) as error:
            raise Unsupported(
                f"it has no second derivative, since its vjp cannot be differentiated: {error}", _NAME
            ) from error


def numpy_library(vjp: Callable[..., Any]) -> Library:
    def call(
        function: Function, arguments: Arguments, inputs: Sequence[Values], varies: Flags
    ) -> tuple[Nesting, Linearised]:
        made = _Call(vjp, function, arguments, inputs)
        return made.nesting, made

    if not callable(vjp):
        raise BadType(f"vjp must be a function, not {type(vjp).__name__}", _NAME)
    return Library("numpy", call, lambda: pickle.dumps(np.random.get_state()))
