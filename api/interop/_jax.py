"""The bridge to JAX, both ways.

The gradient of a complex array is in JAX the conjugate of what it is here.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

import gradloom.numpy as xp
from gradloom.engine.cuda.discovery import num_gpus
from gradloom.ops.core.nesting import Nesting, flatten, regroup

from ._borrowing import Library, Linearised
from ._flat import Arguments, Flags, Function, Outline, Values, is_inexact, replaced, woven
from ._lending import Job, Lent, LentCall, Mapped, Pulled, Pushed

Arrays = Sequence[jax.Array]
OfArrays = Callable[[Arrays], list[jax.Array]]

_job = Primitive("gradloom")
_job.multiple_results = True


def _values_of(x: Any) -> Values:
    is_on_one_gpu = isinstance(x, jax.Array) and [device.platform for device in x.devices()] == ["gpu"]
    return xp.from_dlpack(x) if is_on_one_gpu and x.size and num_gpus() else np.asarray(x)


def _as_jaxs(values: Values) -> jax.Array:
    return jnp.from_dlpack(values) if isinstance(values, xp.ndarray) else jnp.asarray(values)


def _run(*inputs: Any, job: Job) -> list[jax.Array]:
    return list(map(_as_jaxs, job(list(map(_values_of, inputs)))))


def _outlined(*inputs: Any, job: Job) -> list[Any]:
    outlines = job.outlines([Outline(x.shape, np.dtype(x.dtype)) for x in inputs])
    return [jax.core.ShapedArray(shape, jax.dtypes.canonicalize_dtype(dtype)) for shape, dtype in outlines]


def _called_back(*inputs: jax.Array, job: Job) -> list[jax.Array]:
    """Arrays pass as bytes, since JAX would narrow them on a thread that is not set to 64 bits."""
    outlines, results = [Outline(x.shape, np.dtype(x.dtype)) for x in inputs], _outlined(*inputs, job=job)

    def compute(*given: Any) -> list[Values]:
        pairs = zip(given, outlines, strict=True)
        outputs = job([np.asarray(x).reshape(-1).view(of.dtype).reshape(of.shape) for x, of in pairs])
        job.check(outputs, [of.shape for of in results])
        return [np.asarray(y, of.dtype).reshape(-1).view(np.uint8) for y, of in zip(outputs, results, strict=True)]

    sizes = [jax.ShapeDtypeStruct((of.size * of.dtype.itemsize,), np.uint8) for of in results]
    found = jax.pure_callback(compute, sizes, *[x.reshape(-1).view(np.uint8) for x in inputs])
    return [y.view(of.dtype).reshape(of.shape) for y, of in zip(found, results, strict=True)]


def _with_tangents(inputs: Arrays, tangents: Sequence[Any], *, job: Job) -> tuple[Arrays, list[Any]]:
    outputs = _job.bind(*inputs, job=job)
    moving = tuple(
        [type(tangent) is not ad.Zero and is_inexact(x) for x, tangent in zip(inputs, tangents, strict=True)]
    )
    varies = [any(moving) and is_inexact(y) for y in outputs]
    zeros = (ad.Zero(jax.typeof(y).to_tangent_aval()) for y, flag in zip(outputs, varies, strict=True) if not flag)
    if not any(varies):
        return outputs, list(zeros)
    pushed = job.then(Pushed(moving, tuple(varies)))
    return outputs, woven(varies, _job.bind(*inputs, *compress(tangents, moving), job=pushed), zeros)


def _transposed(heads: Sequence[Any], *inputs: Any, job: Job) -> list[jax.Array | None]:
    """JAX takes a gradient by transposing a forward derivative, perhaps after batching that. Here that is a vjp."""
    last = job.transforms[-1]
    if isinstance(last, Mapped):
        return _transposed_for_each(list(map(ad.instantiate_zeros, heads)), inputs, job.inner, last.mapped)
    assert isinstance(last, Pushed)
    count = len(last.moving)
    is_present = [type(g) is not ad.Zero for g in heads]
    present = tuple(woven(last.varies, is_present, [False] * len(last.varies)))
    wanted = tuple(woven(last.moving, map(ad.is_undefined_primal, inputs[count:]), [False] * count))
    if not any(present):
        return [None] * len(inputs)
    seeds = map(jnp.conj, compress(heads, is_present))
    found = _job.bind(*inputs[:count], *seeds, job=job.inner.then(Pulled(wanted, present)))
    return woven(map(ad.is_undefined_primal, inputs), map(jnp.conj, found), [None] * len(inputs))


def _transposed_for_each(heads: Arrays, inputs: Sequence[Any], job: Job, mapped: Flags) -> list[jax.Array | None]:
    is_known = [not ad.is_undefined_primal(x) for x in inputs]

    def for_one(own_heads: Arrays, known: Arrays) -> list[jax.Array | None]:
        return _transposed(own_heads, *replaced(inputs, is_known, known), job=job)

    axes = [0 if flag else None for flag in compress(mapped, is_known)]
    found = jax.vmap(for_one, (0, axes))(heads, list(compress(inputs, is_known)))
    return [g if g is None or flag else g.sum(0) for g, flag in zip(found, mapped, strict=True)]


def _for_each(inputs: Arrays, axes: Sequence[int | None], *, job: Job) -> tuple[Arrays, list[int]]:
    moved = [x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(inputs, axes, strict=True)]
    outputs = _job.bind(*moved, job=job.then(Mapped(tuple([axis is not None for axis in axes]))))
    return outputs, [0] * len(outputs)


_job.def_impl(_run)
_job.def_abstract_eval(_outlined)
mlir.register_lowering(_job, mlir.lower_fun(_called_back, multiple_results=True))
ad.primitive_jvps[_job] = _with_tangents
ad.primitive_transposes[_job] = _transposed
batching.primitive_batchers[_job] = _for_each


def lent(f: Function) -> Function:
    """See ``to_jax``."""
    ours = Lent(f, "to_jax")

    @functools.wraps(f, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        arguments, arrays = Arguments.of(args, kwargs, lambda x: isinstance(x, jax.Array | np.ndarray))
        job = Job(LentCall(ours, arguments))
        outputs = _job.bind(*map(jnp.asarray, arrays), job=job)
        return regroup(job.call.nesting, iter(outputs))

    return function


def keeping_precision(values: Sequence[Values]) -> contextlib.AbstractContextManager[Any]:
    """A scope in which JAX takes some arrays as they are. By default it would round float64."""
    is_wide = any(
        x.dtype in (np.float64, np.complex128)
        or (x.dtype.kind in "iu" and x.astype(np.int32).astype(x.dtype).tobytes() != x.tobytes())
        for x in values
    )
    return jax.enable_x64(True) if is_wide else contextlib.nullcontext()


def pulled_back(
    function: OfArrays, inputs: Arrays, varies: Flags
) -> tuple[list[jax.Array], Callable[[Sequence[Any]], list[jax.Array]]]:
    """A function's outputs, and a function from their gradients, some ``None``, to those of the inputs that vary."""

    def of_varying(*chosen: jax.Array) -> tuple[list[jax.Array], list[jax.Array]]:
        outputs = function(replaced(inputs, varies, chosen))
        return list(filter(is_inexact, outputs)), outputs

    _, pull, outputs = jax.vjp(of_varying, *compress(inputs, varies), has_aux=True)

    def gradients(heads: Sequence[Any]) -> list[jax.Array]:
        pairs = [(y, g) for y, g in zip(outputs, heads, strict=True) if is_inexact(y)]
        return list(map(jnp.conj, pull([jnp.zeros_like(y) if g is None else jnp.conj(g) for y, g in pairs])))

    return outputs, gradients


class _Call:
    """A call with JAX's pullback. A further order runs the function again."""

    def __init__(self, function: OfArrays, values: Sequence[Values], varies: Flags) -> None:
        self.function, self.values, self.varies = function, values, varies
        self.pull: Callable[[Sequence[Any]], list[jax.Array]] | None
        with keeping_precision(values):
            inputs = list(map(_as_jaxs, values))
            outputs, self.pull = pulled_back(function, inputs, varies) if any(varies) else (function(inputs), None)
        self.outputs = list(map(_values_of, outputs))

    def pulled(self, wanted: Flags, heads: Sequence[Values | None], nests: bool) -> Linearised:
        present, count = [g is not None for g in heads], len(wanted)
        values = [*self.values, *(g for g in heads if g is not None)]

        def gradients(given: Arrays) -> list[jax.Array]:
            seeds = woven(present, given[count:], [None] * len(heads))
            if not nests and self.pull:  # nothing will differentiate it
                return list(compress(self.pull(seeds), compress(wanted, self.varies)))
            return pulled_back(self.function, given[:count], wanted)[1](seeds)

        return _Call(gradients, values, tuple([nests and flag for flag in (*self.varies, *[True] * sum(present))]))


def _call(
    function: Function, arguments: Arguments, values: Sequence[Values], varies: Flags
) -> tuple[Nesting, Linearised]:
    nestings: list[Nesting] = []

    def flat(inputs: Arrays) -> list[jax.Array]:
        results: list[Any] = []
        nestings.append(flatten(arguments.call(function, inputs), results))
        return list(map(jnp.asarray, results))

    call = _Call(flat, values, varies)
    return nestings[0], call


JAX = Library("jax", _call, bytes, takes_gpu=True)
