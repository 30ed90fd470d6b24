"""Samples a second of a residual block's training, on one single-threaded rank and on several.

    python benchmarks/race/ranks.py [--ranks 2]

Each rank has a batch of the same size.
"""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import time

from with_mx import Residual

import gradloom as mx
from gradloom import autograd, gluon, nd


def train(options):
    store, net, loss = mx.kv.create("mpi"), Residual(options.channels), gluon.loss.L2Loss()
    x, y = (nd.random.normal(shape=(options.batch, options.channels, options.side, options.side)) for _ in "xy")
    net.initialize(mx.init.Xavier())
    for block in (net, loss):
        block.hybridize(static_alloc=True, static_shape=True)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-3, "momentum": 0.9}, kvstore=store)
    total = options.batch * store.num_workers

    def seconds_for(steps):
        start = time.perf_counter()
        for _ in range(steps):
            with autograd.record():
                losses = loss(net(x), y)
            losses.backward()
            trainer.step(total)
        nd.waitall()
        return time.perf_counter() - start

    seconds_for(3)
    rate = total * options.steps / seconds_for(options.steps)
    if store.rank == 0:
        print(rate)


def samples_a_second(ranks):
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
    command = [mpiexec, "-n", str(ranks), sys.executable, *sys.argv, "--as-rank"]
    return float(subprocess.check_output(command, env=os.environ | {"GRADLOOM_NUM_THREADS": "1"}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"ranks": 2, "batch": 32, "side": 32, "channels": 64, "steps": 30}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        train(options)
    else:
        alone, together = samples_a_second(1), samples_a_second(options.ranks)
        print(
            f"1 rank: {alone:.0f} samples/s; {options.ranks} ranks: {together:.0f} samples/s; {together / alone:.2f}x"
        )
