"""gradloom.numpy: small calls beside PyTorch's, and common functions of a million elements beside NumPy's."""

import statistics
import sys

import numpy
from timing import let_other_pools_sleep, median_seconds, print_header, print_row

import gradloom.numpy
from gradloom import nd

# Each takes the library, two vectors and a matrix.
SMALL = {
    "x + y": lambda np, x, y, m: x + y,
    "x * 2.0": lambda np, x, y, m: x * 2.0,
    "x < y": lambda np, x, y, m: x < y,
    "exp(x)": lambda np, x, y, m: np.exp(x),
    "maximum(x, y)": lambda np, x, y, m: np.maximum(x, y),
    "x.sum()": lambda np, x, y, m: x.sum(),
    "mean(m, 0)": lambda np, x, y, m: np.mean(m, 0),
    "x @ y": lambda np, x, y, m: x @ y,
    "m @ m": lambda np, x, y, m: m @ m,
    "m.T": lambda np, x, y, m: m.T,
    "x.reshape(8, 8)": lambda np, x, y, m: x.reshape(8, 8),
    "x[3]": lambda np, x, y, m: x[3],
    "x[1:] - x[:-1]": lambda np, x, y, m: x[1:] - x[:-1],
    "where(x > y, x, y)": lambda np, x, y, m: np.where(x > y, x, y),
    "concatenate([x, y])": lambda np, x, y, m: np.concatenate([x, y]),
    "zeros(64)": lambda np, x, y, m: np.zeros(64),
}
LARGE = {
    "x + y": lambda np, x, y, m: x + y,
    "x * 2.0": lambda np, x, y, m: x * 2.0,
    "x / y": lambda np, x, y, m: x / y,
    "x ** 3": lambda np, x, y, m: x**3,
    "x ** y": lambda np, x, y, m: x**y,
    "x < y": lambda np, x, y, m: x < y,
    "sqrt(x)": lambda np, x, y, m: np.sqrt(x),
    "exp(x)": lambda np, x, y, m: np.exp(x),
    "log(x)": lambda np, x, y, m: np.log(x),
    "sin(x)": lambda np, x, y, m: np.sin(x),
    "tanh(x)": lambda np, x, y, m: np.tanh(x),
    "maximum(x, y)": lambda np, x, y, m: np.maximum(x, y),
    "clip(x, 1, 2)": lambda np, x, y, m: np.clip(x, 1, 2),
    "where(x > y, x, y)": lambda np, x, y, m: np.where(x > y, x, y),
    "sum(x)": lambda np, x, y, m: np.sum(x),
    "mean(m, 0)": lambda np, x, y, m: np.mean(m, 0),
    "max(m, 1)": lambda np, x, y, m: np.max(m, 1),
    "std(x)": lambda np, x, y, m: np.std(x),
    "argmax(x)": lambda np, x, y, m: np.argmax(x),
    "cumsum(x)": lambda np, x, y, m: np.cumsum(x),
    "diff(x)": lambda np, x, y, m: np.diff(x),
    "sort(x)": lambda np, x, y, m: np.sort(x),
    "x[x > 2]": lambda np, x, y, m: x[x > 2],
    "concatenate([x, y])": lambda np, x, y, m: np.concatenate([x, y]),
    "m + m.T": lambda np, x, y, m: m + m.T,
    "m @ m[0]": lambda np, x, y, m: m @ m[0],
    "x @ y": lambda np, x, y, m: x @ y,
    "linalg.norm(x)": lambda np, x, y, m: np.linalg.norm(x),
}


TURNS = 3  # each side's best counts, since a shared machine changes its speed from second to second


def timed(call, arguments, finish, repeat):
    let_other_pools_sleep()
    return median_seconds(lambda: call(*arguments), finish, 0.1, repeat)


def race(calls, side, dtype, peer, repeat):
    values = numpy.random.default_rng(0).uniform(0.5, 3, (3, side * side)).astype(dtype)
    arrays = values[0], values[1], values[2].reshape(side, side)
    ours, theirs = ((np, *map(np.asarray, arrays)) for np in (gradloom.numpy, peer))
    ratios = {}
    for name, call in calls.items():
        turns = [
            (timed(call, ours, nd.waitall, repeat), timed(call, theirs, lambda: None, repeat)) for _ in range(TURNS)
        ]
        our_time, their_time = map(min, zip(*turns, strict=True))
        ratios[name] = their_time / our_time
        print(f"{name}: {our_time * 1e6:.4g} µs, and {their_time * 1e6:.4g} in {peer.__name__}", file=sys.stderr)
    losses = ", ".join(f"`{name}` {ratios[name]:.2f}" for name in sorted(ratios, key=ratios.get) if ratios[name] < 1)
    mean = statistics.geometric_mean(ratios.values())
    print_row(f"{len(calls)} on {side * side:,} {dtype}", peer.__name__, mean, losses)


if __name__ == "__main__":
    print_header("Calls", "Peer", "Ratio, by geometric mean", "Where gradloom loses")
    sections = sys.argv[1:] or ["float64", "float32", "small"]
    for dtype in ("float64", "float32"):
        if dtype in sections:
            race(LARGE, 1000, dtype, numpy, 1)
    if "small" in sections:
        import torch

        race(SMALL, 8, "float64", torch, 2000)
