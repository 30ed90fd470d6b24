"""Counter-based random bits: a hash of a key and a counter, which is SplitMix64's."""

import numpy as np

_GAMMA, _FIRST, _SECOND = map(np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB))


def bits_at(key: int, counter: int) -> int:
    """In a kernel: 64 random bits."""
    z = np.uint64(key) + np.uint64(counter) * _GAMMA
    z = (z ^ (z >> np.uint64(30))) * _FIRST
    z = (z ^ (z >> np.uint64(27))) * _SECOND
    return z ^ (z >> np.uint64(31))  # type: ignore[return-value]
