"""A training step on an embedding table, which should cost the rows that it reads and not those that there are."""

import itertools

import numpy as np
import torch
from timing import let_other_pools_sleep, median_seconds

from gradloom import autograd, gluon, nd

WIDTH, BATCH, SIZES = 32, 1024, (50_000, 5_000_000)


def batches(rows):
    """Enough of them that the rows of the large table are not in a cache."""
    return list(np.random.default_rng(0).integers(0, rows, (500, BATCH)))


def ours(rows, optimizer):
    net, ids = gluon.nn.Embedding(rows, WIDTH, sparse_grad=True), itertools.cycle(batches(rows))
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": 0.01})

    def step():
        with autograd.record():
            loss = nd.square(net(nd.array(next(ids), dtype="int64")) - 1).sum()
        loss.backward()
        trainer.step(1)

    return median_seconds(step, nd.waitall, seconds=2)


def pytorch(rows, optimizer):
    net, ids = torch.nn.Embedding(rows, WIDTH, sparse=True), itertools.cycle(batches(rows))
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.SparseAdam, "adagrad": torch.optim.Adagrad}[optimizer]
    trainer = kind(net.parameters(), 0.01)

    def step():
        trainer.zero_grad()
        torch.square(net(torch.tensor(next(ids))) - 1).sum().backward()
        trainer.step()

    return median_seconds(step, seconds=2)


if __name__ == "__main__":
    print("| Optimizer | 50,000 rows (µs) | 5 million (µs) | Ratio | PyTorch's time over ours, 5 million |")
    print("|---|---|---|---|---|")
    for name in ("sgd", "adam", "adagrad"):
        small, large = (ours(rows, name) for rows in SIZES)
        let_other_pools_sleep()
        lead = pytorch(SIZES[1], name) / large
        print(f"| {name} | {small * 1e6:.0f} | {large * 1e6:.0f} | {large / small:.2f} | {lead:.2f} |")
