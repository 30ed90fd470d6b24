"""The cost of planning and replaying graphs, and a derived operator beside its peers."""

import math
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
from timing import let_other_pools_sleep, median_seconds

import gradloom
from gradloom import autograd, gluon, nd
from gradloom.graph import CachedFunction


def planning():
    """A chain of products and softmaxes of one element: nothing fuses, and the kernels take next to no time."""
    print(
        "| Nodes | Planning, forward and backward (µs a node) | Replay, kernels included (µs a node) |\n|---|---|---|"
    )
    for count in (10, 1000, 10_000):

        def chain(x, count=count):
            for _ in range(count // 2):
                x = nd.softmax(x) * x
            return [x]

        graph, x = CachedFunction(chain), nd.ones(1)
        x.attach_grad()
        start = time.perf_counter()
        with autograd.record():
            graph(x)[0].backward()
        planned = time.perf_counter() - start
        replay = median_seconds(lambda graph=graph, x=x: graph(x), nd.waitall)
        if count > 10:  # the first one loads the kernels
            print(f"| {count:,} | {planned / count * 1e6:.0f} | {replay / count * 1e6:.2f} |")


def branching(x):
    if x > 1.0:
        return math.log(x) + 0.5
    if x < -1.0:
        return -x - 0.5
    return 0.5 * x * x


def with_masks(library, x):
    logarithm = library.log(library.where(x > 1, x, 1.0))
    return library.where(x > 1, logarithm + 0.5, library.where(x < -1, -x - 0.5, 0.5 * x * x)).sum()


def derived():
    """The summed value and the gradient of a function with three branches, on 4M elements."""
    import jax
    import torch

    values, op = np.random.default_rng(0).normal(0, 2, 1 << 22).astype("float32"), gradloom.elementwise(branching)
    x, t, j = nd.array(values), torch.tensor(values, requires_grad=True), jax.numpy.asarray(values)
    x.attach_grad()
    block = gluon.nn.HybridLambda(lambda F, x: op(x).sum())
    block.hybridize()
    compiled, jitted = (
        torch.compile(lambda t: with_masks(torch, t)),
        jax.jit(jax.value_and_grad(lambda x: with_masks(jax.numpy, x))),
    )

    def ours(function):
        with autograd.record():
            y = function(x)
        y.backward()
        nd.waitall()

    steps = {
        "gradloom, eager": lambda: ours(lambda x: op(x).sum()),
        "gradloom, hybridized": lambda: ours(block),
        "PyTorch, eager": lambda: torch.autograd.grad(with_masks(torch, t), t),
        "torch.compile": lambda: torch.autograd.grad(compiled(t), t),
        "jax.jit": lambda: jax.block_until_ready(jitted(j)),
    }
    print("\n| Value and gradient | ms |\n|---|---|")
    for name, step in steps.items():
        print(f"| {name} | {median_seconds(step, seconds=0.5) * 1e3:.3g} |", flush=True)
        let_other_pools_sleep()
    np.testing.assert_allclose(x.grad.asnumpy(), jitted(j)[1], 1e-5)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, __file__, "first_result"], env=os.environ | {"GRADLOOM_CACHE_DIR": folder}, check=True
        )


def first_result():
    x = nd.array(np.zeros(1 << 22))
    x.attach_grad()
    start = time.perf_counter()
    with autograd.record():
        y = gradloom.elementwise(branching)(x)
    y.backward()
    nd.waitall()
    print(f"\nWith an empty cache, the first of those comes {time.perf_counter() - start:.2f} s after decoration.")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["planning", "derived"]:
        {section.__name__: section for section in (planning, derived, first_result)}[name]()
