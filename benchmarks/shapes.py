"""What compiling costs when shapes keep changing: its time over that of the same code without it."""

import itertools
import time

import numpy as np

import gradloom
import gradloom.numpy as xp
from gradloom import autograd, gluon, nd
from gradloom.gluon import nn

LENGTHS, CALLS, ROUNDS, TURN = range(5, 81), 1000, 5, 25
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


def ratio(make, lengths):
    """From new networks, so that all their planning counts. They take turns, since the machine's speed drifts."""
    steps, totals = (make(True), make(False)), [0.0, 0.0]
    for first in range(0, len(lengths), TURN):
        for side in (0, 1)[:: -1 if first // TURN % 2 else 1]:
            start = time.perf_counter()
            for length in lengths[first : first + TURN]:
                steps[side](length)
                nd.waitall()
            totals[side] += time.perf_counter() - start
    return totals[0] / totals[1]


if __name__ == "__main__":
    print("| Shapes | Hybridized over eager | `jit` over eager |\n|---|---|---|")
    for name, lengths in ORDERS.items():
        ratios = []
        for make in (tagger, smoother):
            ratios.append(np.median([ratio(make, lengths) for _ in range(ROUNDS)][1:]))  # the first loads kernels
        print(f"| {name} | {ratios[0]:.2f} | {ratios[1]:.2f} |")
