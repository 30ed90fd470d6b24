"""Counter-based random numbers: element ``i`` of a call is a hash of ``i`` and a key that is drawn at the call.

So a seed gives the same numbers on any thread count and any device.
"""

import contextlib
import hashlib
import itertools
import math
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gradloom.engine.compiler.builtin import Builtin, Target
from gradloom.engine.compiler.random_bits import bits_at
from gradloom.engine.scalar import cos, log, sqrt
from gradloom.ops.core import modes, state
from gradloom.ops.core.thread_state import Observer
from gradloom.ops.core.unknown import latest


class _Streams(NamedTuple):
    """Parameters have one of their own, since a hybridized block makes them at other moments than an eager one."""

    operators: Iterator[tuple[bytes, int]]
    parameters: Iterator[tuple[bytes, int]]
    is_seeded: bool

    @staticmethod
    def of(seed: bytes, is_seeded: bool) -> "_Streams":
        operators, parameters = (zip(itertools.repeat(x), itertools.count()) for x in (seed, b"parameters " + seed))
        return _Streams(operators, parameters, is_seeded)


_streams = _Streams.of(os.urandom(16), is_seeded=False)


def _part_from_parent() -> None:
    """A forked process that has no seed draws numbers of its own."""
    global _streams
    if not _streams.is_seeded:
        _streams = _Streams.of(os.urandom(16), is_seeded=False)


os.register_at_fork(after_in_child=_part_from_parent)


def seed(value: int) -> None:
    """Restart the streams of keys."""
    global _streams
    if state.tracer is not None:
        state.tracer.effect(lambda: seed(int(latest(value))))
        return
    _streams = _Streams.of(b"%d" % value, is_seeded=True)


@contextlib.contextmanager
def seeded(value: int) -> Iterator[None]:
    """A scope with streams of its own, after which the earlier ones go on where they were."""
    global _streams
    earlier, _streams = _streams, _Streams.of(b"%d" % value, is_seeded=True)
    try:
        yield
    finally:
        _streams = earlier


class _Initialising(Observer):
    def random_key(self, draw: Callable[[], int]) -> int:
        return _next_key(_streams.parameters)


def initialising() -> modes:
    """A scope for making a parameter's values, which is no part of the pass that it may happen in."""
    return modes(recorder=None, tracer=None, observer=_Initialising())


def random_key(draw: Callable[[], int] = lambda: _next_key(_streams.operators)) -> Any:
    """The key for one random operator's call: an int, or in a trace a stand-in for the one that each run draws."""
    if state.tracer is not None:
        return state.tracer.numbers(lambda: (random_key(draw),), [int])[0]
    return draw() if state.observer is None else state.observer.random_key(draw)


def _next_key(stream: Iterator[tuple[bytes, int]]) -> int:
    return key_at(*next(stream))


def key_at(seed: bytes, position: int) -> int:
    """One key of the stream that a seed gives."""
    digest = hashlib.blake2b(b"%b:%d" % (seed, position), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


@Builtin
def uniform_at(target: Target) -> Any:
    """``uniform_at(key, counter)`` is in [0, 1), with as many random bits as the compute type holds."""
    if target.real == np.float32:
        return lambda key, counter: np.float32(np.int32(bits_at(key, counter) >> np.uint64(40))) * 2.0**-24
    return lambda key, counter: np.float64(np.int64(bits_at(key, counter) >> np.uint64(11))) * 2.0**-53


_FULL_TURN = 2 * math.pi


def normal_at(key: int, counter: int) -> Any:
    """In a kernel: a standard normal number (Box-Muller), from the counters ``2 * counter`` and the next."""
    return sqrt(-2.0 * log(1.0 - uniform_at(key, 2 * counter))) * cos(_FULL_TURN * uniform_at(key, 2 * counter + 1))
