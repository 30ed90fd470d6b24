"""Trains one classifier on several processes, each of which takes its share of every batch.

    GRADLOOM_NUM_THREADS=1 mpiexec -n 2 python examples/data_parallel.py

Any number of ranks gives the same parameters, but for rounding.
"""

import argparse

import numpy as np
from tqdm import trange

import gradloom as mx
from gradloom import autograd, gluon, nd

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--steps", type=int, default=500)
parser.add_argument("--batch-size", type=int, default=256, help="of all ranks together")
parser.add_argument("--save", help="a file for the trained parameters")
options = parser.parse_args()

store = mx.kv.create("mpi")
mx.random.seed(store.rank)  # dropout should differ between ranks; the trainer gives all of them rank 0's weights
rng = np.random.default_rng(0)  # all ranks draw the same batches
centres = rng.normal(size=(10, 32))


def samples(count):
    labels = rng.integers(len(centres), size=count)
    return nd.array(centres[labels] + 2 * rng.normal(size=(count, 32))), nd.array(labels)


net = gluon.nn.HybridSequential()
net.add(gluon.nn.Dense(128, activation="relu"), gluon.nn.Dense(len(centres)))
net.initialize(mx.init.Xavier())
net.hybridize()
loss = gluon.loss.SoftmaxCrossEntropyLoss()
trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.05, "momentum": 0.9}, kvstore=store)

for _ in trange(options.steps, disable=store.rank != 0):
    x, y = (array[store.rank :: store.num_workers] for array in samples(options.batch_size))
    with autograd.record():
        losses = loss(net(x), y)
    losses.backward()
    trainer.step(options.batch_size)

if store.rank == 0:
    x, y = samples(1000)
    accuracy = mx.metric.Accuracy()
    accuracy.update(y, net(x))
    print(f"accuracy {accuracy.get()[1]:.1%} with {store.num_workers} rank(s)")
    if options.save:
        net.save_parameters(options.save)
