"""Recovers the map of a wave's speed from recordings at its edge, through a simulation that is plain Numba.

Sources around the edge send a pulse each. The misfit between simulated and real recordings is differentiated with
respect to the speed at every point, and SciPy follows that gradient.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure
from numba import njit
from scipy import optimize
from tqdm import tqdm

import gradloom


@njit
def record(speed, source, pulse, receivers):
    """What the receivers hear at each step. A speed is in cells a step."""
    old, now = np.zeros_like(speed), np.zeros_like(speed)
    heard = np.empty((len(pulse), len(receivers)))
    for t in range(len(pulse)):
        for i in range(1, speed.shape[0] - 1):
            for j in range(1, speed.shape[1] - 1):
                curve = now[i + 1, j] + now[i - 1, j] + now[i, j + 1] + now[i, j - 1] - 4 * now[i, j]
                old[i, j] = 2 * now[i, j] - old[i, j] + speed[i, j] ** 2 * curve
        old[source[0], source[1]] += pulse[t]
        old, now = now, old
        for k, (row, column) in enumerate(receivers):
            heard[t, k] = now[row, column]
    return heard


@njit
def misfit(speed, sources, pulse, receivers, recordings):
    total = 0.0
    for k, source in enumerate(sources):
        total += np.sum((record(speed, source, pulse, receivers) - recordings[k]) ** 2)
    roughness = np.sum(np.diff(speed) ** 2) + np.sum(np.diff(speed.T) ** 2)
    return total + 20 * roughness


def ring(count, side):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.rint(side * (0.5 + 0.42 * np.stack([np.cos(angles), np.sin(angles)], 1))).astype(int)


def draw(maps, path):
    figure = Figure(figsize=(8, 3.6), layout="constrained")
    for axes, (title, values) in zip(figure.subplots(1, 2), maps.items(), strict=True):
        image = axes.imshow(values, vmin=0.45, vmax=0.55, cmap="RdBu_r")
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, ax=figure.axes, label="cells a step")
    figure.savefig(path, dpi=100)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--side", type=int, default=96)
parser.add_argument("--steps", type=int, default=60, help="of the optimizer")
parser.add_argument("--picture", default="wave_speed.png")
options = parser.parse_args()

side = options.side
y, x = np.mgrid[:side, :side] / side
truth = np.full((side, side), 0.5)
truth[np.hypot(x - 0.38, y - 0.4) < 0.12] = 0.54
truth[(abs(x - 0.62) < 0.07) & (abs(y - 0.58) < 0.15)] = 0.46

phase = (np.arange(2.5 * side) / (side / 12) - 3) ** 2
pulse, sources, receivers = (1 - 2 * phase) * np.exp(-phase), ring(8, side), ring(48, side)
recordings = np.array([record(truth, source, pulse, receivers) for source in sources])
misfit_and_gradient = gradloom.value_and_grad(misfit)


def objective(speed):
    value, gradient = misfit_and_gradient(speed.reshape(side, side), sources, pulse, receivers, recordings)
    return value, gradient.ravel()


start = np.full(side * side, 0.5)
with tqdm(total=options.steps, unit=" steps") as progress:
    fit = optimize.minimize(
        objective,
        start,
        jac=True,
        bounds=optimize.Bounds(0.4, 0.6),
        options={"maxiter": options.steps},
        callback=lambda _: progress.update(),
    )
    progress.total = progress.n

explained = 1 - np.sum((fit.x - truth.ravel()) ** 2) / np.sum((start - truth.ravel()) ** 2)
draw({"true": truth, "recovered": fit.x.reshape(side, side)}, options.picture)
print(f"The recovered map explains {explained:.0%} of the true one's variation. See {options.picture}.")
