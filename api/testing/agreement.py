"""Properties that need no finite differences: each compares two ways to the same numbers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from gradloom import nd

from .calls import Values
from .derivatives import Fault
from .dialects import Arrays
from .subject import Points, Subject, joined, largest, split

T = TypeVar("T")
_TOLERANCE, _FLOOR = 1e-7, 1e-11
_NARROW_TOLERANCE = 2e-4
_CONDITIONING = 100  # times what rounding the inputs to float32 does to a gradient


def attempted(action: Callable[[], T]) -> T | None:
    """``None`` if the function or its library does not take some input or transform."""
    try:
        return action()
    except Exception:
        with contextlib.suppress(Exception):  # or the user's next wait would raise what has failed in the engine
            nd.waitall()
        return None


def _difference(headline: str, expected: Points, found: Points | None, tolerance: float = _TOLERANCE) -> Fault | None:
    floor = _FLOOR * (1 + largest(joined(expected)))
    for wanted, actual in () if found is None else zip(expected, found, strict=True):
        relative = max(tolerance, 1e3 * float(np.finfo(actual.dtype).eps))
        allowed = relative * largest(wanted) + floor
        if wanted.shape != actual.shape or not np.allclose(actual, wanted, 0, allowed, equal_nan=True):
            return Fault(headline, [f"expected: {wanted}", f"found:    {actual}"].copy)
    return None


def of_backward_passes(
    subject: Subject, points: Points, heads: Points, level: int, nests: bool
) -> Iterator[Fault | None]:
    """A backward pass gives 0 for 0, and if it ``nests`` it is the same when it is recorded."""
    plain, name = subject.gradients(points, heads), f"the derivative of order {level}"
    if nests:
        yield _difference(f"create_graph changes {name}", plain, subject.gradients(points, heads, nests=True), 1e-9)
    if np.isfinite(joined(plain)).all():
        idle = subject.gradients(points, [0 * g for g in heads])
        if joined(idle).any():
            yield Fault(f"{name} is not 0 for a zero head gradient", [f"found:    {idle}"].copy)


def of_memory(subject: Subject, points: Points, heads: Points) -> Iterator[Fault | None]:
    """Nothing is overwritten, and a gradient belongs to its own call."""
    with subject.scope():
        arrays, seeds = subject.variables(points), subject.heads(heads)
        outputs, pull = subject.dialect.pullback(subject.function, arrays, False, True)
        inputs, values = subject.values_of(arrays), subject.values_of(outputs)
        faults = [_difference("the function changes its input", points, inputs)]
        if not faults[0]:
            first = subject.values_of(pull(seeds))
            faults += [
                _difference("the backward pass changes an input", points, subject.values_of(arrays)),
                _difference("the backward pass changes an output", values, subject.values_of(outputs)),
                _difference("the backward pass changes its head gradient", heads, subject.values_of(seeds)),
                _difference("a second backward pass differs", first, attempted(lambda: subject.values_of(pull(seeds)))),
            ]
    yield from faults

    def after_another_call() -> list[Values]:
        with subject.scope():
            _, pull = subject.dialect.pullback(subject.function, subject.variables(points), False, False)
            subject.dialect.pullback(subject.function, subject.variables([0.9 * x for x in points]), False, False)
            return subject.values_of(pull(subject.heads(heads)))

    yield _difference("a later call changes the gradient of an earlier one", first, attempted(after_another_call))


def of_transforms(subject: Subject, points: Points, heads: Points, rng: np.random.Generator) -> Iterator[Fault | None]:
    """Forward mode, ``vmap`` and ``jit``, as far as the function supports them."""
    dialect, count = subject.dialect, len(points)

    def run(function: Callable[[Arrays], Arrays], given: Points) -> list[Values] | None:
        with subject.scope():
            return attempted(lambda: subject.values_of(function([dialect.constant(np.asarray(x)) for x in given])))

    tangents = [np.asarray(rng.standard_normal(x.shape)) for x in points]
    pushed = run(lambda given: dialect.jvp(subject.function, given[:count], given[count:]), [*points, *tangents])
    if pushed is not None:
        terms = joined(subject.gradients(points, heads)) * joined(tangents)
        forward, reverse = joined(pushed) @ joined(heads), terms.sum()
        precision = max(float(np.finfo(y.dtype).eps) for y in pushed)
        if abs(forward - reverse) > max(_TOLERANCE, 1e3 * precision) * np.abs(terms).sum() + _FLOOR:
            yield Fault("forward mode differs from reverse mode", [f"reverse: {reverse}", f"forward: {forward}"].copy)

    def values_and_gradients(given: Arrays) -> list[Any]:
        return dialect.vjp(subject.function, given[:count], given[count:])

    items = [[*points, *heads], [x * rng.uniform(0.9, 1, x.shape).astype(x.dtype) for x in (*points, *heads)]]
    eager = [(item, found) for item in items if (found := run(values_and_gradients, item)) is not None]
    if compiled := attempted(lambda: dialect.jit(values_and_gradients)):
        yield from (_difference("jit differs from an eager call", found, run(compiled, item)) for item, found in eager)
    draws = _difference("", subject.evaluate(points), replace(subject, seed=subject.seed + 1).evaluate(points))
    if eager and not draws and len({tuple(y.shape for y in found) for _, found in eager}) == 1:
        stacks, looped = ([np.stack(column) for column in zip(*rows, strict=True)] for rows in zip(*eager, strict=True))
        yield _difference("vmap differs from a loop", looped, run(dialect.vmap(values_and_gradients), stacks))


def of_precisions(subject: Subject, points: Points, rng: np.random.Generator, is_extreme: bool = False) -> Fault | None:
    """Where the values in float32 are right, the gradients must be too; or at least finite, if it ``is_extreme``."""
    narrow = [np.asarray(x, np.float32) for x in points]
    wide = [x.astype(np.float64) for x in narrow]
    outputs, rough = (attempted(lambda given=given: subject.evaluate(given)) for given in (wide, narrow))  # type: ignore[misc]
    if outputs is None or rough is None or _difference("", outputs, rough, _NARROW_TOLERANCE / 10):
        return None
    heads = split(rng.standard_normal(joined(outputs).size), rough)
    nudged = [x * (1 + np.finfo(np.float32).eps * rng.choice([-1, 1], x.shape)) for x in wide]
    wide_heads = split(joined(heads), outputs)
    pair = attempted(lambda: [subject.gradients(given, wide_heads) for given in (wide, nudged)])
    if pair is None or not (np.abs(joined([*outputs, *pair[0], *pair[1]])) < np.finfo(np.float32).max / 1e6).all():
        return None
    try:
        gradients = subject.gradients(narrow, heads)
    except Exception as error:
        return Fault(f"the gradient raises {type(error).__name__} in float32", [str(error)].copy)
    lost = largest(joined(rough) - joined(outputs)) / (largest(joined(outputs)) or 1)
    natural = largest(joined(heads)) * max(largest(joined(outputs)), 1) / max(largest(joined(wide)), 1)
    for expected, near, found in zip(*pair, gradients, strict=True):
        allowed = _NARROW_TOLERANCE * max(largest(expected), natural / 10) + _CONDITIONING * largest(near - expected)
        allowed += _CONDITIONING * lost * largest(expected)
        if not np.isfinite(found).all() or not (is_extreme or np.allclose(found, expected, 0, allowed)):
            lines = [f"expected: {expected}", f"found:    {found}"]
            return Fault("the gradient in float32 differs from that in float64", lines.copy)
    return None
