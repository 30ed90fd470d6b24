"""Samples the posterior of a decay curve with Hamiltonian Monte Carlo, and plots it.

All chains run in one compiled call: ``vmap`` over the chains, ``scan`` over the draws, ``fori_loop`` over the leapfrog
steps, and ``grad`` at the heart of it.
"""

import argparse

from matplotlib.figure import Figure
from tqdm import trange

import gradloom as mx
import gradloom.numpy as np

NAMES = "amplitude", "rate", "noise"
TRUTH = 2.0, 0.7, 0.15
LEAPFROG_STEPS = 12
ROUNDS = 20  # the first half tune the step size, and are dropped

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--chains", type=int, default=8)
parser.add_argument("--draws", type=int, default=2000, help="that each chain keeps")
parser.add_argument("--plot", default="posterior.png")
options = parser.parse_args()

mx.random.seed(0)
times = np.linspace(0, 5, 60)
seen = TRUTH[0] * np.exp(-TRUTH[1] * times) + TRUTH[2] * np.random.randn(len(times))


def energy(logarithms):
    """Less the log of the posterior, with standard normal priors on the parameters' logarithms."""
    amplitude, rate, noise = np.exp(logarithms)
    errors = (seen - amplitude * np.exp(-rate * times)) / noise
    return np.sum(errors**2) / 2 + len(times) * np.log(noise) + np.sum(logarithms**2) / 2


def transition(position, step_size):
    """The next position, and whether the proposal was accepted."""
    step, momentum = step_size * np.random.uniform(0.5, 1.5), np.random.randn(len(position))

    def leapfrog(i, state):
        halfway = state[0] + step / 2 * state[1]
        pushed = state[1] - step * mx.grad(energy)(halfway)
        return halfway + step / 2 * pushed, pushed

    proposal, pushed = mx.fori_loop(0, LEAPFROG_STEPS, leapfrog, (position, momentum))
    gain = energy(position) - energy(proposal) + (momentum @ momentum - pushed @ pushed) / 2
    is_accepted = np.log(np.random.uniform()) < gain
    return np.where(is_accepted, proposal, position), is_accepted


@mx.jit
def sample(positions, step_size):
    """Some more draws of each chain, and the share that was accepted."""

    def draw(position, _):
        position, is_accepted = transition(position, step_size)
        return position, (position, is_accepted)

    draws, accepted = mx.vmap(lambda start: mx.scan(draw, start, length=options.draws * 2 // ROUNDS)[1])(positions)
    return draws, accepted.mean()


def plot(draws, path):
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    curves, pairs, chains = figure.subplots(1, 3)
    flat = draws.reshape(-1, len(NAMES))
    for amplitude, rate, _ in flat[:: max(len(flat) // 60, 1)]:
        curves.plot(times, amplitude * np.exp(-rate * times), color="C0", alpha=0.1)
    curves.plot(times, seen, "k.", markersize=4)
    curves.set(xlabel="time", title="Data, and curves from the posterior")
    pairs.plot(flat[:, 0], flat[:, 1], ".", markersize=2, alpha=0.1)
    pairs.plot(*TRUTH[:2], "r+", markersize=12)
    pairs.set(xlabel=NAMES[0], ylabel=NAMES[1], title="Draws, and the truth")
    chains.hist(list(draws[:, :, 2]), 40, histtype="step")
    chains.set(xlabel=NAMES[2], yticks=[], title="Each chain")
    figure.savefig(path, dpi=100)


positions, step_size, kept = 0.1 * np.random.randn(options.chains, len(NAMES)), 0.005, []
for turn in trange(ROUNDS):
    draws, share = sample(positions, step_size)
    positions = draws[:, -1]
    if turn < ROUNDS // 2:
        step_size *= float(np.exp(2 * (share - 0.8)))
    else:
        kept.append(np.exp(draws))

posterior = np.concatenate(kept, axis=1).asnumpy()
for name, truth, values in zip(NAMES, TRUTH, posterior.reshape(-1, len(NAMES)).T, strict=True):
    print(f"{name}: {values.mean():.3f} +- {values.std():.3f} (true {truth})")
plot(posterior, options.plot)
print(f"{share:.0%} of the last proposals were accepted. The plot is in {options.plot}")
