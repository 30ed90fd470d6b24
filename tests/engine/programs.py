"""Random programs of array tasks, which give the same digest on every engine and in NumPy."""

import hashlib
import random

import numpy as np

from gradloom import nd

ARRAYS, ROWS = 6, 4
KINDS = ("new", "update", "row", "shift", "copy", "fail", "read")


def random_program(seed, length):
    rng = random.Random(seed)
    kinds = rng.choices(KINDS, (30, 20, 20, 10, 10, 1, 3), k=length)
    return [(kind, *(rng.randrange(ARRAYS) for _ in range(3)), rng.randrange(ROWS)) for kind in kinds]


def start(width):
    return [(np.arange(ROWS * width).reshape(ROWS, width) * (i + 3)).astype("int32") for i in range(ARRAYS)]


def play(program, width):
    """What each read sees. Integers make it exact."""
    arrays, seen = [nd.array(x, dtype="int32") for x in start(width)], hashlib.sha256()

    def read(x):
        for _ in range(2):  # the first wait may report a skipped update
            try:
                return seen.update(x.asnumpy().tobytes())
            except IndexError:
                seen.update(b"raised")

    for kind, a, b, c, row in program:
        if kind == "new":
            arrays[a] = arrays[b] * 3 + arrays[c]
        elif kind == "update":
            arrays[a] -= arrays[b]
        elif kind == "row":
            view = arrays[a][row]
            view += arrays[b][c % ROWS]
        elif kind == "shift":
            arrays[a][1:] = arrays[b][:-1]
        elif kind == "copy":
            arrays[b].copyto(arrays[a])
        elif kind == "fail":
            arrays[a] = nd.take(arrays[b], nd.full(ROWS, ROWS), mode="raise")
        else:
            read(arrays[a])
    for x in arrays:
        read(x)
    return seen.hexdigest()


def model(program, width):
    """``play`` in NumPy, with the rules for failures written out."""
    arrays, failed, skipped, seen = start(width), set(), set(), hashlib.sha256()
    for kind, a, b, c, row in [*program, *(("read", a, 0, 0, 0) for a in range(ARRAYS))]:
        if kind == "read":
            seen.update(b"raised" * (2 if a in failed else a in skipped) + arrays[a].tobytes() * (a not in failed))
            skipped.discard(a)
        elif kind in ("new", "fail"):
            has_failed = kind == "fail" or {b, c} & failed
            arrays[a] = arrays[b] * 3 + arrays[c]
            failed = failed | {a} if has_failed else failed - {a}
            skipped.discard(a)
        elif b in failed:
            skipped |= {a} - failed
        elif kind == "copy":
            arrays[a] = arrays[b].copy()
            failed.discard(a)
        elif kind == "update":
            arrays[a] -= arrays[b]
        elif kind == "row":
            arrays[a][row] += arrays[b][c % ROWS]
        else:
            arrays[a][1:] = arrays[b][:-1]
    return seen.hexdigest()
