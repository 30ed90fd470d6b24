"""A function of ours as **jobs** that another library can call: pure functions of ``Values``.

A job's gradient, its forward derivative and its batched form are jobs again, so the other library's transforms nest.
Each runs the function anew, under ``jit``.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NoReturn, cast

import numpy as np

import gradloom.numpy as xp
from gradloom import autograd
from gradloom._support.transforms.adopting import OURS, on_our_arrays
from gradloom._support.transforms.jit import jit
from gradloom._support.transforms.vmap import vmap
from gradloom.engine.devices import Context, cpu
from gradloom.engine.errors import BadType, Unsupported, final
from gradloom.numpy._conversion import SUPPORTED
from gradloom.ops.core import dtypes, modes
from gradloom.ops.core.nesting import Nesting, flatten, mapped, regroup
from gradloom.ops.core.thread_state import Observer
from gradloom.ops.core.trace import Trace
from gradloom.ops.core.unknown import NeedsValues

from ._flat import Arguments, Flags, Function, Outline, Values, replaced

OfArrays = Callable[[Sequence[xp.ndarray]], list[xp.ndarray]]


@dataclass(frozen=True)
class Pulled:
    """Takes a function's inputs and the gradients that are present of its outputs. Gives those that are wanted."""

    wanted: Flags
    present: Flags

    def __call__(self, function: OfArrays, arrays: Sequence[xp.ndarray]) -> list[xp.ndarray]:
        inputs, heads = arrays[: len(self.wanted)], arrays[len(self.wanted) :]

        def of_wanted(*chosen: xp.ndarray) -> list[xp.ndarray]:
            return list(compress(function(replaced(inputs, self.wanted, chosen)), self.present))

        return list(autograd.vjp(of_wanted, *compress(inputs, self.wanted))[1](list(heads)))


@dataclass(frozen=True)
class Pushed:
    """Takes a function's inputs and tangents of those that are moving. Gives one for each output that varies."""

    moving: Flags
    varies: Flags

    def __call__(self, function: OfArrays, arrays: Sequence[xp.ndarray]) -> list[xp.ndarray]:
        inputs, tangents = arrays[: len(self.moving)], arrays[len(self.moving) :]

        def of_moving(*chosen: xp.ndarray) -> list[xp.ndarray]:
            return list(compress(function(replaced(inputs, self.moving, chosen)), self.varies))

        return autograd.jvp(of_moving, list(compress(inputs, self.moving)), list(tangents))[1]


@dataclass(frozen=True)
class Mapped:
    """Takes a function's inputs, some with a new first axis. Gives all its outputs with that."""

    mapped: Flags

    def __call__(self, function: OfArrays, arrays: Sequence[xp.ndarray]) -> list[xp.ndarray]:
        return vmap(lambda *items: function(items), [0 if flag else None for flag in self.mapped])(*arrays)


Transform = Pulled | Pushed | Mapped


class _NoDraws(Observer):
    def __init__(self, caller: str) -> None:
        self.caller = caller

    def random_key(self, draw: Callable[[], int]) -> NoReturn:
        cause = "the function draws random numbers, which its gradient could not draw again; pass them as an argument"
        raise final(Unsupported(cause, self.caller))


class Lent:
    """A function that has been lent, with the plans of all its jobs."""

    def __init__(self, function: Function, caller: str) -> None:
        self.caller, ours = caller, on_our_arrays(function, caller)

        def compute(form: tuple[Any, ...], transforms: Sequence[Transform], others: Any, arrays: Any) -> Any:
            plain = functools.partial(_results, ours, Arguments(form[0], form[1], others), caller)
            nestings: list[Nesting] = []

            def flat(given: Sequence[xp.ndarray]) -> list[xp.ndarray]:
                outputs: list[xp.ndarray] = []
                nestings.append(flatten(plain(given), outputs))
                return outputs

            transformed: OfArrays = flat
            for transform in transforms:
                transformed = functools.partial(transform, transformed)
            return transformed(arrays), regroup(nestings[0], itertools.repeat("an array"))

        self.compute = jit(compute, static_argnums=(0, 1))


@dataclass
class LentCall:
    """One call of such a function. ``nesting`` is that of its result, once any of its jobs has been run or outlined."""

    lent: Lent
    arguments: Arguments
    nesting: Nesting = None


def _results(function: Function, arguments: Arguments, caller: str, arrays: Sequence[xp.ndarray]) -> Any:
    """It may write to its arguments, so it gets copies. One that is written for NDArrays gets those."""
    try:
        result = arguments.call(function, [x.copy() for x in arrays])
    except NeedsValues:
        raise
    except (AttributeError, TypeError, ValueError) as error:
        try:
            result = arguments.call(function, [x._stored().copy() for x in arrays if x.dtype.kind != "c"])
        except NeedsValues:
            raise
        except Exception:
            raise error from None

    def as_new_array(y: Any) -> xp.ndarray:
        if not isinstance(y, (*OURS, np.ndarray, *dtypes.REAL, complex)):
            raise BadType(f"the function must return arrays and numbers, not {type(y).__name__}", caller)
        return xp.array(cast(Any, y), order="C")

    return mapped(as_new_array, result)


class Job:
    """A call under some transforms."""

    def __init__(self, call: LentCall, transforms: tuple[Transform, ...] = ()) -> None:
        self.call, self.lent, self.transforms = call, call.lent, transforms

    def then(self, transform: Transform) -> Job:
        return Job(self.call, (*self.transforms, transform))

    @property
    def inner(self) -> Job:
        """The job that its last transform is applied to."""
        return Job(self.call, self.transforms[:-1])

    def _outputs(self, arrays: Sequence[xp.ndarray]) -> list[xp.ndarray]:
        *form, others = self.call.arguments
        outputs, nest = self.lent.compute(tuple(form), self.transforms, others, arrays)
        self.call.nesting = flatten(nest, [])
        return outputs

    def __call__(self, inputs: Sequence[Values]) -> list[Values]:
        """It reads contiguous inputs where they are, and nothing else holds the memory of its outputs."""
        device = next((x.device for x in inputs if isinstance(x, xp.ndarray)), cpu())
        with device, modes(recorder=None, tracer=None, operator=None, training=False), _NoDraws(self.lent.caller):
            outputs = self._outputs([self._adopted(x, device) for x in inputs])
            if device.is_gpu:
                return [xp.asarray(y, device=device) for y in outputs]
            return [np.from_dlpack(cast(Any, y.to_device(device))) for y in outputs]

    def _adopted(self, values: Values, device: Context) -> xp.ndarray:
        if values.dtype not in SUPPORTED:
            raise BadType(f"dtype {values.dtype} is not supported", self.lent.caller)
        if device.is_gpu:
            return xp.asarray(values, device=device)
        view = np.require(values, requirements=["C", "A"]).view()
        view.flags.writeable = False
        return xp.asarray(view, copy=False)

    def outlines(self, inputs: Sequence[Outline]) -> list[Outline]:
        """Those of its outputs. A function that cannot be traced is run on ones."""
        try:
            with cpu(), modes(tracer=Trace(is_for_shapes=True), recorder=None, operator=None, training=False):
                outputs: Sequence[Any] = self._outputs([xp.ones(*outline) for outline in inputs])
        except NeedsValues:
            outputs = self([np.ones(*outline) for outline in inputs])
        return [Outline(y.shape, y.dtype) for y in outputs]

    def check(self, outputs: Sequence[Values], shapes: Sequence[Sequence[int]]) -> None:
        """Raise unless its outputs have the shapes that a compiler has been told."""
        if [y.shape for y in outputs] != list(map(tuple, shapes)):
            cause = "the shapes of its results depend on the values of its arguments, so it cannot be compiled"
            raise Unsupported(cause, self.lent.caller)
