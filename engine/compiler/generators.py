"""Gives Numba's random generators a state that follows from a key, for as long as a user's kernel runs."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from .internals import TWISTER_WORDS, emit_generator_pointers
from .random_bits import bits_at

_HAS_NORMAL = 1 + TWISTER_WORDS
_WORDS = _HAS_NORMAL + 1 + 2


@intrinsic
def _state_addresses(typing: Any) -> Any:
    """Those of this thread's generators behind ``numpy.random`` and ``random``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        states = emit_generator_pointers(context, builder)
        word = context.get_value_type(types.CPointer(types.uint32))
        return context.make_tuple(builder, signature.return_type, [builder.bitcast(x, word) for x in states])

    return types.UniTuple(types.CPointer(types.uint32), 2)(), generate


def seeded(body: Callable[..., None], has_range: bool, jit: Callable[..., Any]) -> Callable[..., None]:
    """A function that runs a compiled body on blocks of ``size`` items, each with numbers of its own."""
    bits = jit(bits_at)
    run = body if has_range else jit(lambda start, stop, *arguments: body(*arguments))

    def in_blocks(start: int, stop: int, key: int, size: int, count: int, arguments: tuple[Any, ...]) -> None:
        numpys, pythons = _state_addresses()
        states = numba.carray(numpys, _WORDS), numba.carray(pythons, _WORDS)
        earlier = states[0].copy(), states[1].copy()  # the thread may be one that runs the user's own Numba code
        for block in range(start, stop):
            for which in range(2):
                states[which][0], states[which][_HAS_NORMAL] = TWISTER_WORDS, 0
                for i in range(TWISTER_WORDS):
                    states[which][1 + i] = np.uint32(bits(key, (2 * block + which) * TWISTER_WORDS + i))
            run(block * size, min(block * size + size, count), *arguments)
        for which in range(2):
            for i in range(_WORDS):
                states[which][i] = earlier[which][i]

    return in_blocks
