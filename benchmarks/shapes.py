"""What compiling costs when shapes keep changing: its time over that of the same code without it."""

import itertools
import time

import numpy as np

import gradloom
import gradloom.numpy as xp
from gradloom import autograd, gluon, nd
from gradloom.gluon import nn

LENGTHS, CALLS, ROUNDS = range(5, 81), 1000, 5
ORDERS = {
    "76 lengths in turn": list(itertools.islice(itertools.cycle(LENGTHS), CALLS)),
    "each twice, in turn": list(itertools.islice(itertools.cycle(np.repeat(LENGTHS, 2).tolist()), CALLS)),
    "never the same": list(range(5, 5 + CALLS // 4)),
    "5 buckets at random": np.random.default_rng(0).choice(LENGTHS[::16], CALLS).tolist(),
}


def gate(F, x):
    return x * F.sigmoid(1.7 * x) + (1 - x) * 0.1


def tagger(is_compiled):
    net = nn.HybridSequential()
    net.add(nn.Embedding(100, 32))
    for _ in range(3):
        net.add(nn.Dense(32, "relu", flatten=False), nn.LayerNorm(), nn.HybridLambda(gate))
    net.add(gluon.rnn.GRU(32, layout="NTC"), nn.Dense(10, flatten=False))
    net.initialize()
    net.hybridize(is_compiled)

    def step(length):
        with autograd.record():
            loss = net(nd.ones((4, length))).square().mean()
        loss.backward()

    return step


def smoother(is_compiled):
    def smooth(x):
        for _ in range(8):
            x = xp.tanh(x - x.mean()) * 0.9 + xp.roll(x, 1) * 0.1
        return x

    function = gradloom.jit(smooth) if is_compiled else smooth
    return lambda length: function(xp.ones(100 * length))


def seconds(step, lengths):
    """From a new network, so that all its planning counts."""
    start = time.perf_counter()
    for length in lengths:
        step(length)
        nd.waitall()
    return time.perf_counter() - start


if __name__ == "__main__":
    print("| Shapes | Hybridized over eager | `jit` over eager |\n|---|---|---|")
    for name, lengths in ORDERS.items():
        ratios = []
        for make in (tagger, smoother):
            times = [[seconds(make(flag), lengths) for flag in (True, False)] for _ in range(ROUNDS)]
            ratios.append(np.median([compiled / eager for compiled, eager in times[1:]]))  # the first loads kernels
        print(f"| {name} | {ratios[0]:.2f} | {ratios[1]:.2f} |")
