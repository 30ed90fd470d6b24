"""Gives Numba's random generators the state that a key and a block decide, as ``compiler.generators`` does."""

import numpy as np

from gradloom.engine.compiler.random_bits import bits_at
from gradloom.engine.procedures.building import builder, cast, for_each, store, whole
from gradloom.engine.procedures.syntax import I64, Atom

from .reading.calls import read_natively

_WORDS = 624  # of the Mersenne Twister. They follow its index, and are followed by whether a normal number is waiting
_WORD = np.dtype(np.uint32)


def seed_generators(key: Atom, block: Atom) -> None:
    """Add the statements that do it."""
    for which, name in enumerate(("np", "py")):
        state, first = builder().compute(f"numba_get_{name}_random_state", (), I64), (2 * block + which) * _WORDS

        def fill(index: tuple[Atom, ...]) -> None:
            store(state, 1 + index[0], cast(read_natively(bits_at, [key, first + index[0]], {}, ()), _WORD))  # noqa: B023

        for_each([whole(_WORDS)], fill)
        store(state, 0, cast(_WORDS, _WORD))
        store(state, 1 + _WORDS, cast(0, _WORD))
