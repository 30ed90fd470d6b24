"""Functions that are lent to the other libraries."""

import numba
import numpy as np

import gradloom.numpy as xp
from gradloom import nd


@numba.njit
def soft_dtw(a, b, gamma):
    totals = np.full((len(a) + 1, len(b) + 1), np.inf)
    totals[0, 0] = 0.0
    for i in range(len(a)):
        for j in range(len(b)):
            least = min(totals[i, j], totals[i, j + 1], totals[i + 1, j])
            spread = 0.0
            for before in (totals[i, j], totals[i, j + 1], totals[i + 1, j]):
                if before < np.inf:
                    spread += np.exp((least - before) / gamma)
            totals[i + 1, j + 1] = (a[i] - b[j]) ** 2 + least - gamma * np.log(spread)
    return totals[-1, -1]


def writing(a, b):
    a[1:] *= b[:2]
    return xp.sin(a), (b * b).sum(), xp.argmax(b)


# Each takes vectors of 3 and of 4 elements.
REAL = {
    "numba": lambda a, b: soft_dtw(a, b, 0.7),
    "numpy": lambda a, b: np.tanh(np.outer(a, b)).cumsum(1),
    "writing": writing,
    "ndarrays": lambda a, b: nd.concat(a.sigmoid(), b.softmax(), dim=0),
}


def spinning(a, b):
    return xp.exp(a * b[0]) * b[1:].conj(), abs(b).sum()


def vectors(dtype="float64", leading=()):
    rng = np.random.default_rng(0)
    drawn = [rng.normal(size=(2, *leading, n)) for n in (3, 4)]
    return [(x + 1j * y if np.dtype(dtype).kind == "c" else x).astype(dtype) for x, y in drawn]
