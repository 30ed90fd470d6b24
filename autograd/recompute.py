"""``checkpoint``: trade time for memory by running a function again in the backward pass."""

from __future__ import annotations

import contextlib
import functools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gradloom.engine.backend import Buffer
from gradloom.engine.errors import MXNetError
from gradloom.engine.runtime import native
from gradloom.ops.core import Array, NDArray, Spec, modes, state
from gradloom.ops.core.gradient import Gradient
from gradloom.ops.core.ndarray import is_shared
from gradloom.ops.core.primitive import as_list
from gradloom.ops.core.thread_state import Observer
from gradloom.ops.core.wrapper import Wrapper, rewrapper, unwrapped

from .function import rebuilt
from .modes import pause
from .tape import TAPE, TapeNode
from .walk import entries_from_before, walk


class _Watch(Observer):
    """Notes what a function takes from outside: the arrays that it reads and writes, and its random numbers."""

    def __init__(self, keys: Sequence[int] = ()) -> None:
        self.start, self.replayed = native.tick(), iter(keys)
        self.keys: list[int] = []
        self.generators = _generator_states()
        self.read: dict[int, tuple[Buffer, Spec]] = {}
        self.shared: dict[int, tuple[NDArray, bytes]] = {}  # what it read of other libraries' memory
        self.written: list[tuple[NDArray, NDArray]] = []  # each with its earlier value

    def is_older(self, buffer: Buffer, spec: Spec) -> bool:
        return bool(spec.context.backend.version(buffer) < self.start)

    def called(self, inputs: Sequence[Any], outputs: Sequence[Array], name: str) -> None:
        super().called(inputs, outputs, name)
        for x in inputs:
            if isinstance(x, NDArray) and is_shared(x._data, x.spec) and id(x._data) not in self.shared:
                self.shared[id(x._data)] = x, x.asnumpy().tobytes()
            if isinstance(x, NDArray) and self.is_older(x._data, x.spec):
                self.read[id(x._data)] = x._data, x.spec

    def will_write(self, target: Array) -> None:
        super().will_write(target)
        if isinstance(target, NDArray) and self.is_older(target._data, target.spec):
            with pause():
                self.written.append((target, target.copy()))

    def random_key(self, draw: Callable[[], int]) -> int:
        key = next(self.replayed, None)
        self.keys.append(super().random_key(draw) if key is None else key)
        return self.keys[-1]

    def finish(self) -> None:
        """Forget what the function has written itself, which is put back and not checked."""
        self.read = {key: array for key, array in self.read.items() if self.is_older(*array)}
        self.shared = {key: pair for key, pair in self.shared.items() if pair[0].asnumpy().tobytes() == pair[1]}


def _generator_states() -> tuple[Any, Any]:
    """Those of NumPy's and Python's own generators, which a function or a ``CustomOp`` in it may draw from."""
    return np.random.get_state(legacy=False), random.getstate()


def _restore(generators: tuple[Any, Any], arrays: Sequence[tuple[NDArray, NDArray]]) -> None:
    np.random.set_state(generators[0])
    random.setstate(generators[1])
    with pause():
        for target, value in arrays:
            target[...] = value


@contextlib.contextmanager
def _rewound(first: _Watch) -> Iterator[None]:
    """A scope in which a function finds its states as it first did. Afterwards they have not moved again."""
    with pause():
        present = _generator_states(), [(target, target.copy()) for target, _ in first.written]
    _restore(first.generators, first.written)
    try:
        yield
    finally:
        _restore(*present)


class _Checkpoint(TapeNode):
    __slots__ = ("call", "first", "training")

    call: Callable[[], Any]
    first: _Watch  # of the forward pass
    training: bool

    def saved_arrays(self) -> Sequence[tuple[Buffer, Spec]]:
        return list(self.first.read.values())

    def check_saved(self) -> None:
        super().check_saved()
        for array, contents in self.first.shared.values():
            if array.asnumpy().tobytes() != contents:
                raise self.overwritten(array.spec)

    def free(self, clock: int) -> None:
        super().free(clock)
        del self.call, self.first

    def gradients(self, heads: list[Gradient], wanted: tuple[bool, ...], create_graph: bool) -> Sequence[Gradient]:
        with _rewound(self.first):
            with _Watch(self.first.keys) as again, modes(recorder=TAPE, training=self.training, operator=None):
                outputs = _outputs(self.call())
            pairs = [(y._node, g) for y, g in zip(outputs, heads, strict=False) if g is not None and y._node]
            entries, seeds = [entry for entry, _ in pairs], [g for _, g in pairs]
            has_new_parents = not set(entries_from_before(entries, again.start)) <= set(self.parents)
            if has_new_parents or [y.spec for y in outputs] != self.outputs:
                raise MXNetError("the function did not do the same when it was run again", "checkpoint")
            chosen = {entry for entry, is_wanted in zip(self.parents, wanted, strict=True) if entry and is_wanted}
            found = walk(entries, seeds, chosen, create_graph, create_graph, since=again.start)
        return [found.get(entry) if entry else None for entry in self.parents]


def _outputs(result: Any) -> list[Array]:
    return [unwrapped(y) for y in as_list(result) if isinstance(y, Array | Wrapper)]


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
        parents = entries_from_before([y._node for y in outputs if y._node], watch.start)
        if not parents:
            return result
        watch.finish()
        node = _Checkpoint("checkpoint", tuple(parents), [y.spec for y in outputs])
        node.call, node.first, node.training = functools.partial(f, *args, **kwargs), watch, state.training
        fresh = iter([type(y).wrap(y._data, y.spec, y._node and (node, i)) for i, y in enumerate(outputs)])
        items = [rewrapper(y)(next(fresh)) if isinstance(y, Array | Wrapper) else y for y in as_list(result)]
        return items[0] if isinstance(result, Array | Wrapper) else rebuilt(result, items)

    return function(*args) if args else function
