"""Recovers an orbit from noisy positions with scipy.optimize, through a solver of Kepler's equation.

The solver is plain Python with a loop that runs until it converges. Its gradients come from its source.
"""

import argparse
import math

import numpy as np
from scipy import optimize
from tqdm import tqdm

import gradloom as mx
from gradloom import autograd, nd


@mx.elementwise
def position(time, size, eccentricity, period):
    """Where a body is on its ellipse, by Newton's method for ``angle - eccentricity * sin(angle) = mean``."""
    mean = 2 * math.pi * (time / period % 1)
    angle, step = math.pi, 1.0
    while abs(step) > 1e-12:
        step = (angle - eccentricity * math.sin(angle) - mean) / (1 - eccentricity * math.cos(angle))
        angle -= step
    return size * (math.cos(angle) - eccentricity), size * math.sqrt(1 - eccentricity**2) * math.sin(angle)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--points", type=int, default=100_000)
options = parser.parse_args()

mx.random.seed(0)
truth = {"size": 2.0, "eccentricity": 0.6, "period": 5.0}
times = nd.random.uniform(0, 8, options.points, dtype="float64")
seen = [x + nd.random.normal(0, 0.05, x.shape, dtype="float64") for x in position(times, **truth)]


def misfit(parameters):
    x, y = position(times, *parameters)
    return ((x - seen[0]) ** 2 + (y - seen[1]) ** 2).mean()


def objective(parameters):
    value, gradient = autograd.value_and_grad(misfit)(parameters)
    return value.asscalar(), gradient.asnumpy()


with tqdm(unit=" steps") as progress:
    fit = optimize.minimize(
        objective,
        np.array([1.0, 0.1, 4.5]),
        jac=True,
        bounds=[(0.1, 10), (0, 0.9), (4, 6)],
        callback=lambda _: progress.update(),
    )
    progress.total = progress.n

for (name, true), found in zip(truth.items(), fit.x, strict=True):
    print(f"{name}: {found:.4f} (true: {true})")
