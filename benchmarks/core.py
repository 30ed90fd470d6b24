"""The engine's figures, each beside its peer. Name sections on the command line to run only those."""

import os
import subprocess
import sys
import time

import numpy as np
from timing import AVX2_ALONE, let_other_pools_sleep, median_seconds

from gradloom import nd


def report(name, ours, theirs, peer, unit=1e-6, label="µs"):
    print(
        f"| {name} | {ours / unit:.3g} {label} | {theirs / unit:.3g} {label} ({peer}) | {theirs / ours:.2f} |",
        flush=True,
    )


def call():
    import torch

    x, y, a, b = nd.ones(64), nd.ones(64), torch.ones(64), torch.ones(64)
    ours, theirs = median_seconds(lambda: x + y, nd.waitall, repeat=2000), median_seconds(lambda: a + b, repeat=2000)
    report("`x + y`, 64 elements", ours, theirs, "PyTorch")


def background():
    """Kernels are queued, and the caller then sleeps or runs Python until they are over."""
    from gradloom import engine

    a = nd.random.normal(shape=(192, 192))

    def run(occupy):
        for _ in range(400):
            nd.dot(a, a)
        while engine.statistics().pending_tasks:
            occupy()

    busy, idle = (median_seconds(lambda f=f: run(f)) for f in (lambda: sum(range(2000)), lambda: time.sleep(1e-4)))
    report("400 queued products, caller running Python", busy, idle, "caller asleep", 1e-3, "ms")


def dot():
    shapes = [(n, n, n) for n in (256, 512, 1000, 2048)]
    shapes += [
        (2048, 256, 256),
        (256, 2048, 256),
        (256, 256, 2048),
        (32, 2048, 2048),
        (2048, 2048, 32),
        (2048, 32, 2048),
    ]
    for m, k, n in shapes:
        a, b = np.random.rand(m, k).astype("float32"), np.random.rand(k, n).astype("float32")
        x, y, out = nd.array(a), nd.array(b), np.empty((m, n), "float32")
        ours = median_seconds(lambda x=x, y=y: nd.dot(x, y), nd.waitall)
        theirs = median_seconds(lambda a=a, b=b, out=out: np.matmul(a, b, out=out))
        let_other_pools_sleep()
        report(f"`dot`, {m} x {k} x {n}", ours, theirs, "OpenBLAS", 1e-3, "ms")


def dot_avx2():
    """The products again, with both libraries held to AVX2."""
    print("| With AVX2 alone: | | | |", flush=True)
    print(*in_another_process("dot", **AVX2_ALONE), sep="\n")


def in_another_process(section, **environment):
    output = subprocess.check_output([sys.executable, __file__, section], env=os.environ | environment, text=True)
    return output.splitlines()[2:]


def mixed_tasks():
    arrays = [nd.random.uniform(shape=(size, size)) for size in (8, 128, 256, 512)]
    print(median_seconds(lambda: [nd.dot(x, x).tanh().sum(0) * x for x in arrays * 5], nd.waitall, seconds=1))


def oversubscribed():
    few, many = (float(*in_another_process("mixed_tasks", GRADLOOM_NUM_THREADS=count)) for count in ("2", "16"))
    report("80 mixed operators on 16 threads", many, few, "2 threads", 1e-3, "ms")


def functions():
    import torch

    values = np.random.uniform(0.01, 5, 1 << 20).astype("float32")
    x, t = nd.array(values), torch.from_numpy(values)
    for name in ("exp", "log", "tanh", "sigmoid"):
        ours, theirs = median_seconds(getattr(x, name), nd.waitall), median_seconds(getattr(t, name))
        let_other_pools_sleep()
        report(f"`{name}`, 1M elements", ours, theirs, "PyTorch")


def idle():
    nd.ones(1 << 22).exp().wait_to_read()
    time.sleep(0.5)
    before = time.process_time()
    time.sleep(1)
    print(f"| CPU time in an idle second | {(time.process_time() - before) * 1e3:.2f} ms | | |")


if __name__ == "__main__":
    print("| | gradloom | Peer | Speed ratio |\n|---|---|---|---|")
    usual = (call, background, oversubscribed, functions, idle, dot, dot_avx2)
    for name in sys.argv[1:] or [section.__name__ for section in usual]:
        {section.__name__: section for section in (*usual, mixed_tasks)}[name]()
