"""Checks that gradloom and PyTorch compute the same outputs and gradients, from the same weights, on each workload."""

import itertools
import json
import sys

import numpy as np
import torch
import with_mx
import with_torch

from gradloom import autograd, nd

# The error of outputs and of gradients, relative to an array's norm. In float32, a few inputs of a relu round to the
# other side of 0, and each changes whole terms of a gradient; so it is float64 that checks the gradients closely.
ALLOWED = {"float32": (1e-5, 1e-2), "float64": (1e-12, 1e-10)}


def grouped(step):
    """The network's parameters, in lists that each make one of PyTorch's."""
    net = step.net
    if not isinstance(net, with_mx.Encoder):
        return [[p] for p in net.collect_params().values() if p.grad_req != "null"]
    rest = [p for block in (net.o, net.up, net.down, net.norm1, net.norm2) for p in block.collect_params().values()]
    return [[f.weight for f in (net.q, net.k, net.v)], [f.bias for f in (net.q, net.k, net.v)], *([p] for p in rest)]


def check(workload, compiled, sizes, dtype):
    ours, theirs = with_mx.WORKLOADS[workload](compiled, **sizes), with_torch.WORKLOADS[workload](False, **sizes)
    ours.net.cast(dtype)
    x = ours.x.astype(dtype)
    x.attach_grad()
    with autograd.record():
        y = ours.net(x)
    pairs = list(zip(grouped(ours), getattr(theirs.net, "parameters", list)(), strict=True))
    t, head = torch.tensor(x.asnumpy(), requires_grad=True), nd.random.normal(shape=y.shape, dtype=dtype)
    if pairs:
        theirs.net.to(t.dtype)
    for group, parameter in pairs:
        parameter.data = torch.tensor(np.concatenate([p.data().asnumpy() for p in group]))
    theirs.net(t)  # in a few processes of a hundred, PyTorch's first tanh is good to only five digits
    z = theirs.net(t)
    y.backward(head)
    z.backward(torch.tensor(head.asnumpy()))
    for found, expected in [([y], z), ([x.grad], t.grad), *(([p.grad() for p in g], q.grad) for g, q in pairs)]:
        allowed = ALLOWED[dtype][expected is not z]
        found, expected = np.concatenate([each.asnumpy() for each in found]), expected.detach().numpy()
        error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        if not error < allowed:
            sys.exit(f"{workload}: a {dtype} array of shape {found.shape} is off PyTorch's by {error:.2g} of its norm")


if __name__ == "__main__":
    for (workload, sizes), compiled, dtype in itertools.product(
        json.loads(sys.argv[1]).items(), (False, True), ALLOWED
    ):
        check(workload, compiled, sizes, dtype)
