"""``checkpoint``: trade time for memory by running a function again in the backward pass."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from gradloom.engine.errors import MXNetError
from gradloom.engine.runtime import native
from gradloom.ops.core import Array, NDArray, Spec, state
from gradloom.ops.core.state import Observer

from .function import rebuilt
from .modes import pause, record
from .tape import Entry, Node
from .walk import entries_from_before, walk


class _Watch(Observer):
    """Notes what a function takes from outside: the arrays that it reads and writes, and its random keys."""

    def __init__(self, keys: Sequence[int] = ()) -> None:
        self.start, self.replayed = native.tick(), iter(keys)
        self.keys: list[int] = []
        self.read: dict[int, tuple[Any, Spec]] = {}
        self.written: list[tuple[NDArray, NDArray]] = []  # each with its earlier value

    def is_older(self, buffer: Any, spec: Spec) -> bool:
        return bool(spec.context.backend.version(buffer) < self.start)

    def called(self, inputs: Sequence[Any], outputs: Sequence[Array], name: str) -> None:
        super().called(inputs, outputs, name)
        older = (x for x in inputs if isinstance(x, NDArray) and self.is_older(x._data, x.spec))
        self.read.update((id(x._data), (x._data, x.spec)) for x in older)

    def will_write(self, target: Array) -> None:
        super().will_write(target)
        if isinstance(target, NDArray) and self.is_older(target._data, target.spec):
            with pause():
                self.written.append((target, target.copy()))

    def random_key(self, draw: Callable[[], int]) -> int:
        key = next(self.replayed, None)
        self.keys.append(super().random_key(draw) if key is None else key)
        return self.keys[-1]


def _overwrite(pairs: Sequence[tuple[NDArray, NDArray]]) -> None:
    with pause():
        for target, value in pairs:
            target[...] = value


class _Checkpoint(Node):
    __slots__ = ("call", "keys", "read", "training", "written")

    call: Any
    keys: list[int]
    read: list[tuple[Any, Spec]]
    training: bool
    written: list[tuple[NDArray, NDArray]]

    def saved_arrays(self) -> Sequence[tuple[Any, Spec]]:
        return self.read

    def free(self, clock: int) -> None:
        super().free(clock)
        self.call, self.read, self.written = None, [], []

    def gradients(self, heads: list[Any], wanted: tuple[bool, ...], create_graph: bool) -> Sequence[Any]:
        with pause():
            present = [(target, target.copy()) for target, _ in self.written]
        _overwrite(self.written)  # it must see its states as it first did, and they must not move again
        operator, state.operator = state.operator, None
        try:
            with _Watch(self.keys) as watch, record(self.training):
                outputs = _outputs(self.call())
            pairs = [(y._node, g) for y, g in zip(outputs, heads, strict=False) if g is not None and y._node]
            entries = [entry for entry, _ in pairs]
            if [y.spec for y in outputs] != self.outputs or not set(entries_from_before(entries, watch.start)) <= set(
                self.parents
            ):
                raise MXNetError("the function did not do the same when it was run again", "checkpoint")
            chosen = {entry for entry, is_wanted in zip(self.parents, wanted, strict=True) if entry and is_wanted}
            found = walk(entries, [g for _, g in pairs], chosen, create_graph, create_graph, since=watch.start)
        finally:
            state.operator = operator
            _overwrite(present)
        return [entry and found.get(entry) for entry in self.parents]


def _outputs(result: Any) -> list[Array]:
    return [y for y in (result if isinstance(result, list | tuple) else [result]) if isinstance(y, Array)]


def checkpoint(f: Callable[..., Any], *args: Any) -> Any:
    """``f``, keeping none of its activations: backward runs it again, with the same random numbers.

    Statistics that it updates move once. Arrays that it captures, such as a block's parameters, get their gradients.
    With further arguments, this is the result for them.
    """

    @functools.wraps(f, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        if state.recorder is None or state.tracer is not None:
            return f(*args, **kwargs)
        with _Watch() as watch:
            result = f(*args, **kwargs)
        outputs = _outputs(result)
        parents: tuple[Entry, ...] = tuple(entries_from_before([y._node for y in outputs if y._node], watch.start))
        if not parents:
            return result
        node = _Checkpoint("checkpoint", parents, [y.spec for y in outputs])
        node.call, node.keys, node.training = functools.partial(f, *args, **kwargs), watch.keys, state.training
        node.read, node.written = [each for each in watch.read.values() if watch.is_older(*each)], watch.written
        fresh = iter([type(y).wrap(y._data, y.spec, y._node and (node, i)) for i, y in enumerate(outputs)])
        if isinstance(result, Array):
            return next(fresh)
        return rebuilt(result, [next(fresh) if isinstance(y, Array) else y for y in result])

    return function(*args) if args else function
