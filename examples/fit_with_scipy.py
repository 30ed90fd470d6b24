"""Recovers an orbit from noisy positions with scipy.optimize, through a solver of Kepler's equation.

The solver is a Numba loop that runs until it converges. Differentiating its turns would be wrong wherever the first
guess is already good, so it has a rule of its own: the implicit gradient of a root. All else is derived.
"""

import argparse
import math

import numpy as np
from numba import njit
from scipy import optimize
from tqdm import tqdm

import gradloom


@gradloom.custom_vjp
@njit
def eccentric_angle(mean, eccentricity):
    """Newton's method for ``angle - eccentricity * sin(angle) = mean``."""
    angle = math.pi
    while True:
        error = angle - eccentricity * math.sin(angle) - mean
        if not abs(error) > 1e-12:
            return angle
        angle -= error / (1 - eccentricity * math.cos(angle))


def angle_and_residuals(mean, eccentricity):
    angle = eccentric_angle(mean, eccentricity)
    return angle, (angle, eccentricity)


def implicit_gradient(residuals, g):
    angle, eccentricity = residuals
    share = g / (1 - eccentricity * math.cos(angle))
    return share, share * math.sin(angle)


eccentric_angle.defvjp(angle_and_residuals, implicit_gradient)


@njit
def positions(parameters, times):
    """Where a body is on its ellipse."""
    size, eccentricity, period = parameters
    found = np.empty((len(times), 2))
    for i, time in enumerate(times):
        angle = eccentric_angle(2 * math.pi * (time / period % 1), eccentricity)
        found[i] = size * (math.cos(angle) - eccentricity), size * math.sqrt(1 - eccentricity**2) * math.sin(angle)
    return found


@njit
def misfit(parameters, times, seen):
    return np.mean((positions(parameters, times) - seen) ** 2)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--points", type=int, default=100_000)
options = parser.parse_args()

rng = np.random.default_rng(0)
truth = {"size": 2.0, "eccentricity": 0.6, "period": 5.0}
times = rng.uniform(0, 8, options.points)
seen = positions(np.array(list(truth.values())), times) + rng.normal(0, 0.05, (options.points, 2))

with tqdm(unit=" steps") as progress:
    fit = optimize.minimize(
        gradloom.value_and_grad(misfit),
        np.array([1.0, 0.1, 4.5]),
        args=(times, seen),
        jac=True,
        bounds=[(0.1, 10), (0, 0.9), (4, 6)],
        callback=lambda _: progress.update(),
    )
    progress.total = progress.n

for (name, true), found in zip(truth.items(), fit.x, strict=True):
    print(f"{name}: {found:.4f} (true: {true})")
