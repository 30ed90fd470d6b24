"""Soft dynamic time warping as a kernel, used to average series whose peaks come at different times.

The plain mean smears the peaks. The series that is nearest to all of them under warping keeps their height.
"""

import argparse
import math

import numpy as np
from tqdm import trange

import gradloom as mx
from gradloom import autograd, nd


def before(totals, i, j):
    """The totals of the three cells from which a path can reach a cell. Paths start in the corner."""
    diagonal = totals[i - 1, j - 1] if i and j else math.inf if i or j else 0.0
    return diagonal, totals[i - 1, j] if i else math.inf, totals[i, j - 1] if j else math.inf


def soft_minimum(a, b, c, gamma):
    least = min(a, b, c)
    return least - gamma * math.log(
        math.exp((least - a) / gamma) + math.exp((least - b) / gamma) + math.exp((least - c) / gamma)
    )


def align_backward(start, stop, g, costs, totals, dcosts, *, gamma):
    """Each cell hands its gradient on to the three before it, by their shares in its soft minimum."""
    for pair in range(start, stop):
        flow = dcosts[pair]
        flow += g[pair]
        for i in range(costs.shape[1] - 1, -1, -1):
            for j in range(costs.shape[2] - 1, -1, -1):
                least = totals[pair, i, j] - costs[pair, i, j]
                for row, column in ((i - 1, j - 1), (i - 1, j), (i, j - 1)):
                    if row >= 0 and column >= 0:
                        flow[row, column] += flow[i, j] * math.exp((least - totals[pair, row, column]) / gamma)


@mx.kernel(over=lambda costs: costs.shape[0], backward=align_backward)
def align(start, stop, costs, totals, *, gamma=1.0):
    """For each matrix of costs, the soft minimum over the paths that lead to each cell."""
    for pair in range(start, stop):
        for i in range(costs.shape[1]):
            for j in range(costs.shape[2]):
                a, b, c = before(totals[pair], i, j)
                totals[pair, i, j] = costs[pair, i, j] + soft_minimum(a, b, c, gamma)


def soft_dtw(x, y, gamma=1.0):
    """The discrepancy between each row of ``x`` and that of ``y``, which broadcast and may differ in length."""
    return align((x.expand_dims(2) - y.expand_dims(1)) ** 2, gamma=gamma)[:, -1, -1]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--series", type=int, default=32)
parser.add_argument("--length", type=int, default=100)
parser.add_argument("--steps", type=int, default=200)
options = parser.parse_args()

rng = np.random.default_rng(0)
mx.testing.check_gradients(soft_dtw, rng.normal(size=(2, 5)), rng.normal(size=(2, 7)), order=1)

peaks = rng.uniform(0.25, 0.75, (options.series, 1))
series = nd.array(np.exp(-(((np.linspace(0, 1, options.length) - peaks) / 0.08) ** 2)))
mean = series.mean(axis=0, keepdims=True)
average = mean.copy()
average.attach_grad()
update = mx.optimizer.get_updater(mx.optimizer.Adam(learning_rate=0.03))
for _ in trange(options.steps):
    with autograd.record():
        loss = soft_dtw(average, series, gamma=0.1).mean()
    loss.backward()
    update(0, average.grad, average)

for name, each in (("plain mean", mean), ("soft-DTW average", average)):
    print(f"{name}: peak {each.max().asscalar():.2f}, discrepancy {soft_dtw(each, series, 0.1).mean().asscalar():.2f}")
