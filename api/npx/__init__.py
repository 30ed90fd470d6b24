"""``mx.npx``: the operators of networks for the arrays of ``mx.np``, and the switches that turn those on."""

import os
from collections.abc import Callable
from typing import Any

import gradloom.numpy as xp
from gradloom import nd, np
from gradloom._support.lazy import lazy_attributes
from gradloom._support.symbols.extension_names import EXTENSIONS
from gradloom.context import Context, cpu, cpu_pinned, current_context, gpu, gpu_memory_info, num_gpus
from gradloom.engine import wait_all as waitall
from gradloom.engine.errors import BAD_INPUT, BadValue, blame
from gradloom.np._array import adapted
from gradloom.ops import registry
from gradloom.ops.core import modes, state
from gradloom.ops.core.array import as_function
from gradloom.ops.core.nesting import mapped
from gradloom.ops.core.spec import as_ints
from gradloom.ops.indexing.selection import checked_indices
from gradloom.util import is_np_array, is_np_shape, reset_np, set_np

from . import random
from .random import seed

__all__ = [
    "Context",
    "constraint_check",
    "cpu",
    "cpu_pinned",
    "current_context",
    "gpu",
    "gpu_memory_info",
    "is_np_array",
    "is_np_shape",
    "load",
    "nonzero",
    "num_gpus",
    "random",
    "reset_np",
    "reshape",
    "save",
    "seed",
    "set_np",
    "waitall",
]
__all__ += EXTENSIONS
globals().update({name: as_function(registry[theirs], name) for name, theirs in EXTENSIONS.items()})

save: Callable[..., None] = nd.save


def load(file: str | os.PathLike[str]) -> Any:
    """``nd.load``, which gives the arrays of ``mx.np``."""
    return mapped(np.asarray, nd.load(file))


def _sizes_for(shape: tuple[int, ...], codes: tuple[int, ...]) -> list[int]:
    left, pending, sizes = list(shape), list(codes), []
    while pending:
        code = pending.pop(0)
        taken = len(left) if code == -4 else 2 if code == -5 else 1
        if (
            code < -6
            or (code < -1 and taken > len(left))
            or (code == -3 and left[0] != 1)
            or (code == -6 and len(pending) < 2)
        ):
            raise ValueError(f"the codes {codes} do not fit the shape {shape}")
        old, left = left[:taken], left[taken:]
        if code == -6:
            first, second = pending.pop(0), pending.pop(0)
            sizes += [
                old[0] // max(second, 1) if first < 0 else first,
                old[0] // max(first, 1) if second < 0 else second,
            ]
        else:
            sizes += [code] if code >= -1 else [] if code == -3 else [old[0] * old[1]] if code == -5 else old
    return sizes


@adapted
def reshape(a: Any, newshape: Any, reverse: bool = False, order: str = "C") -> Any:
    """An array in a new shape, whose codes go through its axes from the first, or with ``reverse`` from the last.

    -1 is the size that fits, -2 keeps an axis, -3 drops one of size 1, -4 keeps all the rest, -5 merges two, and -6
    splits one into the next two sizes.
    """
    try:
        step = -1 if reverse else 1
        return xp.reshape(a, _sizes_for(a.shape[::step], as_ints(newshape, "newshape")[::step])[::step], order)
    except BAD_INPUT as error:
        raise blame("npx.reshape", error) from None


@adapted
def nonzero(a: Any) -> Any:
    """A row with the indices of each nonzero element."""
    return xp.argwhere(xp.atleast_1d(a))


@adapted
def constraint_check(data: Any, msg: str = "a constraint is violated") -> Any:
    """True, if all of an array is. If not it raises, or in a graph its result fails."""
    holds = xp.all(data)
    if state.tracer is None and not holds:
        raise BadValue(msg, "constraint_check")
    with modes(operator=f"constraint_check ({msg})"):
        return xp.asarray(checked_indices((~holds).astype("int64").as_nd_ndarray(), 1)) == 0


__getattr__ = lazy_attributes(__name__, {}, {})
