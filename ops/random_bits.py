"""Counter-based random numbers: element ``i`` of a call is a hash of ``i`` and a key that is drawn at the call.

So a seed gives the same numbers on any thread count and any device. The hash is SplitMix64's.
"""

import contextlib
import hashlib
import itertools
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from gradloom.engine.kernels.builtin import Builtin, Target
from gradloom.engine.scalar import cos, log, sqrt

from .core import state

_GAMMA, _FIRST, _SECOND = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


class _Keys:
    stream: Iterator[tuple[bytes, int]] = iter(())
    unseeded = stream

    @classmethod
    def start_unless_seeded(cls) -> None:
        """A process that has no seed, a forked one too, draws numbers of its own."""
        if cls.stream is cls.unseeded:
            cls.stream = cls.unseeded = zip(itertools.repeat(os.urandom(16)), itertools.count())


_Keys.start_unless_seeded()
os.register_at_fork(after_in_child=_Keys.start_unless_seeded)


def seed(value: int) -> None:
    """Restart the stream of keys."""
    _Keys.stream = zip(itertools.repeat(b"%d" % value), itertools.count())


@contextlib.contextmanager
def seeded(value: int) -> Iterator[None]:
    """A scope with a stream of its own, after which the earlier one goes on where it was."""
    earlier = _Keys.stream
    seed(value)
    try:
        yield
    finally:
        _Keys.stream = earlier


def random_key() -> Any:
    """The key for one random operator's call: an int, or in a trace a stand-in for the one that each run draws."""
    if state.tracer is not None:
        return state.tracer.numbers(lambda: (random_key(),), [int])[0]
    return _next_key() if state.observer is None else state.observer.random_key(_next_key)


def _next_key() -> int:
    digest = hashlib.blake2b(b"%b:%d" % next(_Keys.stream), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def bits_at(key: int, counter: int) -> Any:
    """In a kernel: 64 random bits."""
    z = np.uint64(key) + np.uint64(counter) * _GAMMA
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return z ^ (z >> np.uint64(31))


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
