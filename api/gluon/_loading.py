"""Putting saved arrays into parameters: all of them, or on any fault none."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gradloom import nd
from gradloom.ops.core import NDArray

from ._errors import Refused, check_choice
from ._parameter import Contexts, Parameter, as_contexts

_MOST_NAMED = 8


def read_named(filename: Any) -> dict[str, NDArray]:
    """The arrays of a parameter file."""
    arrays = nd.load(filename)
    if isinstance(arrays, dict):
        return arrays
    if arrays:
        raise Refused(f"the arrays in {str(filename)!r} have no names, so they are not a block's parameters")
    return {}


def _are_equal(first: NDArray, second: NDArray) -> bool:
    return first is second or np.array_equal(first.asnumpy(), second.asnumpy(), equal_nan=True)


def _source(filename: object) -> str:
    return "the dictionary" if filename is None else repr(str(filename))


def without_kinds(arrays: Mapping[str, NDArray], filename: object) -> dict[str, NDArray]:
    """Arrays by their names without the "arg:" or "aux:" that checkpoints put before them."""
    found: dict[str, NDArray] = {}
    for key, array in arrays.items():
        name = key[4:] if key.startswith(("arg:", "aux:")) else key
        if not _are_equal(found.setdefault(name, array), array):
            raise Refused(f"{_source(filename)} has different values for {name!r}, one as {key!r}; remove one of them")
    return found


def listed(names: Iterable[str]) -> str:
    """The first few names, for a message."""
    shown = [repr(name) for name in names]
    more = f" and {len(shown) - _MOST_NAMED} more" if len(shown) > _MOST_NAMED else ""
    return ", ".join(shown[:_MOST_NAMED]) + more


def load_into(
    params: Mapping[str, Parameter],
    arrays: Mapping[str, NDArray],
    filename: Any,
    ctx: Contexts,
    allow_missing: bool,
    ignore_extra: bool,
    cast_dtype: bool,
    dtype_source: str,
) -> None:
    """Give each parameter the array of its name. One that is shared under several names needs only one of them."""
    check_choice("dtype_source", dtype_source, "current", "saved")
    found: dict[Parameter, str] = {}  # the first name under which each is saved
    faults = []
    for name, param in params.items():
        if name not in arrays:
            continue
        first = found.setdefault(param, name)
        if misfit := param._misfit(arrays[name], ctx, cast_dtype):
            faults.append(f"parameter {name!r} {misfit}")
        elif not _are_equal(arrays[first], arrays[name]):
            faults.append(
                f"{first!r} and {name!r} are one shared parameter, but their saved values differ;"
                " build the block without sharing it, or save only one of the two"
            )
    del faults[_MOST_NAMED:]
    if not allow_missing and (missing := [name for name, param in params.items() if param not in found]):
        faults.append(f"missing: {listed(missing)}; pass allow_missing=True to go without")
    if not ignore_extra and (extra := [name for name in arrays if name not in params]):
        faults.append(f"extra: {listed(extra)}; pass ignore_extra=True to pass over them")
    if faults:
        raise Refused(
            "\n  ".join([f"{_source(filename)} does not fit the parameters, so nothing was loaded:", *faults])
        )

    for context in as_contexts(ctx):
        nd.zeros(1, context)  # a device that is not there raises before anything has changed
    for param, name in found.items():
        param._take(arrays[name], ctx, dtype_source)
