"""Finds out which library's arrays a function takes, and which of its inputs are to be differentiated."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

import gradloom.numpy as xp
from gradloom._support.transforms.adopting import OURS, as_operator, is_numbas, numbas_as_operators
from gradloom._support.transforms.gradients import on_copies
from gradloom.engine.errors import BadType
from gradloom.ops.core import Fixed, NDArray, dtypes
from gradloom.ops.core.nesting import flatten, leaves_of, regroup

from .agreement import attempted
from .calls import Function
from .cases import Case, as_pairs
from .dialects import Arrays, Dialect, NumPyDialect
from .subject import Subject

_NAME = "check_gradients"
_PEERS = {"torch": "TorchDialect", "jax": "JaxDialect"}
_NUMBERS = (*dtypes.REAL, complex, np.generic)


class Adapted(NamedTuple):
    """A user's function, with the kind of array that it takes."""

    function: Function
    dialect: Dialect
    seed: int

    def subject(self, case: Case, results: list[Any] | None = None) -> Subject:
        """``results`` gets what the function itself returns."""
        dialect = self.dialect

        def argument(array: Any, values: Any) -> Any:
            given = dialect.argument(array, values.dtype.kind == "c")
            return dialect.strided(given) if case.is_strided else given

        def flat(arrays: Arrays) -> list[Any]:
            leaves, is_narrow = list(case.leaves), "32" in str(arrays[0].dtype)
            for i, x in enumerate(leaves):
                if isinstance(x, Fixed):
                    values = as_pairs(x.values)
                    values = values.astype(np.float32) if is_narrow and values.dtype == np.float64 else values
                    leaves[i] = argument(dialect.constant(values), x.values)
            for i, array in zip(case.places, arrays, strict=True):
                leaves[i] = argument(array, leaves[i])
            if case.aliases:
                leaves[case.aliases[1]] = leaves[case.aliases[0]]
            returned = self._results(regroup(case.nesting, iter(leaves)))
            if results is not None:
                results.extend(returned)
            return [y for y in map(dialect.as_real, returned) if y is not None]

        return Subject(dialect, flat, self.seed, case.is_strided)

    def _results(self, args: Sequence[Any]) -> list[Any]:
        function = self.function
        if any(isinstance(x, OURS) for x in leaves_of(args)):
            with numbas_as_operators(operator := as_operator(function)) as calls_numba:
                results = (on_copies(operator) if calls_numba or is_numbas(function) else operator)(*args)
        else:
            results = function(*args)
        arrays = [y for y in leaves_of(results) if not isinstance(y, int)]
        for y in arrays:
            if not self.dialect.owns(y):
                cause = f"the function must return {self.dialect.name}, not {type(y).__name__}"
                raise BadType(f"{cause}; gradloom.interop.from_numpy takes one with a gradient of its own", _NAME)
        return arrays


def _is_one_array(nest: object) -> bool:
    return isinstance(nest, list | tuple) and all(isinstance(x, _NUMBERS) or _is_one_array(x) for x in nest)


def _dialects(function: Function, leaves: Sequence[Any], training: bool) -> list[Dialect]:
    """Those to try, the likeliest first. A library that is not imported yet is not the function's."""
    ours = [Dialect(training), NumPyDialect(training)]
    peers = [
        getattr(importlib.import_module(f"{__package__}.{library}_dialect"), name)(training)
        for library, name in _PEERS.items()
        if sys.modules.get(library)
    ]
    if theirs := [peer for peer in peers if any(map(peer.owns, leaves))]:
        return theirs
    if any(isinstance(x, xp.ndarray) for x in leaves) or is_numbas(function):
        return [ours[1], *peers]
    return [*ours[: 1 if any(isinstance(x, NDArray) for x in leaves) else 2], *peers]


def _readings(leaves: Sequence[Any], dialects: Sequence[Dialect]) -> Iterator[list[Any]]:
    """An integer is an index or a setting if the function takes it as one, and so in the last resort is a float."""

    def read(x: Any, keeps: tuple[type, ...]) -> Any:
        if isinstance(x, Fixed):
            return Fixed(np.asarray(read_array(x.values)))
        values = read_array(x)
        if values is None or (isinstance(x, (bool, np.bool_, *keeps)) and not isinstance(x, np.ndarray)):
            return x
        is_plain = isinstance(x, (list, tuple, *_NUMBERS)) or (isinstance(x, np.ndarray) and not keeps)
        if values.dtype.kind == "b" or (values.dtype.kind in "iu" and not is_plain):
            return Fixed(values)
        return np.array(values, np.complex128 if values.dtype.kind == "c" else np.float64)

    def read_array(x: Any) -> Any:
        if isinstance(x, (np.ndarray, list, tuple, *_NUMBERS)):
            return np.asarray(x)
        if isinstance(x, OURS):
            return x.asnumpy()
        return next((dialect.values_of(x) for dialect in dialects if dialect.owns(x)), None)

    seen = []
    for keeps in ((int, np.integer), (), (int, np.integer, float)):
        reading = [read(x, keeps) for x in leaves]
        if (kinds := list(map(type, reading))) not in seen and np.ndarray in kinds:
            seen.append(kinds)
            yield reading


@contextlib.contextmanager
def _refusing_peers() -> Iterator[None]:
    """A ``torch.autograd.Function`` would run its forward method on our arrays, and never its backward method."""
    met, earlier = set[str](), sys.getprofile()

    def notice(frame: FrameType, event: str, _: object) -> None:
        library = frame.f_globals.get("__name__", "").partition(".")[0]
        if event == "call" and library in _PEERS and frame.f_code.co_name in ("apply", "__call__"):
            given = [x for value in frame.f_locals.values() for x in (value if type(value) is tuple else [value])]
            met.update([library] if any(isinstance(x, OURS) for x in given) else [])

    sys.setprofile(notice if _PEERS.keys() & sys.modules.keys() else earlier)
    try:
        yield
    finally:
        sys.setprofile(earlier)
        for library in met:
            cause = f"the function hands gradloom's arrays to {library}; use gradloom.interop.from_{library}"
            raise BadType(cause, _NAME)


def _tried(adapted: Adapted, case: Case) -> list[Any]:
    """What the function returns. Raises if that has no gradient."""
    results: list[Any] = []
    subject = adapted.subject(case, results)
    with subject.scope():
        with _refusing_peers():
            outputs = adapted.dialect.call(subject.function, subject.variables(case.points))
        subject.values_of(outputs)
    if not any(map(adapted.dialect.is_connected, outputs)):
        raise BadType("no result of the function has a gradient with respect to its inputs", _NAME)
    return results


def adapt(function: Function, inputs: Sequence[Any], training: bool, seed: int) -> tuple[Adapted, Case]:
    """Raises what the likeliest way to call it raised, if none works."""
    leaves: list[Any] = []
    nesting = flatten(
        inputs, leaves, lambda nest: nest is not inputs and (isinstance(nest, Fixed) or _is_one_array(nest))
    )
    dialects, errors = _dialects(function, leaves, training), list[tuple[Dialect, Exception]]()
    for reading in _readings(leaves, dialects):
        case = Case(nesting, reading)
        is_complex = any(x.dtype.kind == "c" for x in case.arrays().values())
        for dialect in (each for each in dialects if each.has_complex or not is_complex):
            adapted = Adapted(dialect.in_float64(function), dialect, seed)
            try:
                results = _tried(adapted, case)
            except Exception as error:
                errors.append((dialect, error))
                continue
            if type(dialect) is Dialect and any(isinstance(y, xp.ndarray) for y in results):  # it is NumPy's code
                numpys = adapted._replace(dialect=NumPyDialect(training))
                adapted = numpys if attempted(functools.partial(_tried, numpys, case)) else adapted
            return adapted, case
    if not errors:
        raise BadType("there is no input to differentiate", _NAME)
    first = errors[0][1]
    for dialect, other in errors[1 : len(dialects)]:
        first.add_note(f"With {dialect.name} it raises {type(other).__name__}: {other}")
    raise first
