"""Forward and backward of the 25 operators that MXNet programs use most, and a few more, beside PyTorch."""

import statistics
import sys

import numpy as np
import torch
import torch.nn.functional as F
from timing import let_other_pools_sleep, median_seconds

from gradloom import autograd, nd

MAPS, ROWS = (32, 64, 32, 32), (1024, 1024)
MASK = np.random.default_rng(0).random(ROWS) < 0.5
mask, torch_mask = nd.array(MASK), torch.tensor(MASK)
labels, torch_labels = nd.arange(1024), torch.arange(1024)
statistics_, torch_statistics = (nd.zeros(64), nd.ones(64)), (torch.zeros(64), torch.ones(64))

# The inputs' shapes, and the call here and in PyTorch. Where MXNet's operator gives a copy, PyTorch is asked for one.
CASES = {
    "concat": ([MAPS] * 2, nd.concat, lambda a, b: torch.cat([a, b], 1)),
    "Activation": ([MAPS], lambda x: nd.Activation(x, "relu"), F.relu),
    "BatchNorm": (
        [MAPS, (64,), (64,)],
        lambda x, gamma, beta: nd.BatchNorm(x, gamma, beta, *statistics_, fix_gamma=False),
        lambda x, gamma, beta: F.batch_norm(x, *torch_statistics, gamma, beta, training=True),
    ),
    "Convolution": (
        [MAPS, (64, 64, 3, 3), (64,)],
        lambda x, w, b: nd.Convolution(x, w, b, kernel=(3, 3), pad=(1, 1), num_filter=64),
        lambda x, w, b: F.conv2d(x, w, b, padding=1),
    ),
    "sum": ([ROWS], lambda x: x.sum(1), lambda x: x.sum(1)),
    "FullyConnected": ([(256, 1024), ROWS, (1024,)], nd.FullyConnected, F.linear),
    "reshape": ([MAPS], lambda x: nd.reshape(x, (0, -1)), lambda x: x.reshape(32, -1).clone()),
    "Pooling": ([MAPS], lambda x: nd.Pooling(x, kernel=(2, 2), stride=(2, 2)), lambda x: F.max_pool2d(x, 2)),
    "broadcast_mul": ([MAPS, (1, 64, 1, 1)], nd.broadcast_mul, torch.mul),
    "slice_axis": ([MAPS], lambda x: x.slice_axis(1, 16, 48), lambda x: x[:, 16:48].contiguous()),
    "where": ([ROWS] * 2, lambda a, b: nd.where(mask, a, b), lambda a, b: torch.where(torch_mask, a, b)),
    "log": ([ROWS], nd.log, torch.log),
    "mean": ([MAPS], lambda x: x.mean((2, 3)), lambda x: x.mean((2, 3))),
    "expand_dims": ([ROWS], lambda x: nd.expand_dims(x, 1), lambda x: x.unsqueeze(1).clone()),
    "transpose": ([MAPS], lambda x: x.transpose((0, 2, 3, 1)), lambda x: x.permute(0, 2, 3, 1).contiguous()),
    "dot": ([(512, 1024), (1024, 512)], nd.dot, torch.mm),
    "split": ([ROWS], lambda x: nd.split(x, 4), lambda x: [part.contiguous() for part in x.chunk(4, 1)]),
    "Dropout": ([ROWS], nd.Dropout, F.dropout),
    "linalg.gemm2": ([(32, 128, 64), (32, 64, 128)], nd.linalg.gemm2, torch.matmul),
    "SoftmaxOutput": (
        [ROWS],
        lambda x: nd.SoftmaxOutput(x, labels),
        lambda x: F.cross_entropy(x, torch_labels, reduction="sum"),
    ),
    "stack": ([ROWS] * 4, nd.stack, lambda *parts: torch.stack(parts)),
    "broadcast_add": ([ROWS, (1, 1024)], nd.broadcast_add, torch.add),
    "softmax": ([ROWS], nd.softmax, lambda x: F.softmax(x, -1)),
    "exp": ([ROWS], nd.exp, torch.exp),
    "broadcast_div": ([ROWS, (1024, 1)], nd.broadcast_div, torch.div),
    "GroupNorm": (
        [MAPS, (64,), (64,)],
        lambda *arrays: nd.GroupNorm(*arrays, 8),
        lambda x, *affine: F.group_norm(x, 8, *affine),
    ),
    "prod": ([(65536, 16)], lambda x: x.prod(1), lambda x: x.prod(1)),
    "prod, long": ([ROWS], lambda x: (x * 0.1 + 0.945).prod(1), lambda x: (x * 0.1 + 0.945).prod(1)),
}


def listed(result):
    return result if isinstance(result, list) else [result]


def our_step(shapes, call):
    inputs = [nd.random.uniform(0.1, 1, shape) for shape in shapes]
    heads = [nd.ones_like(y) for y in listed(call(*inputs))]
    for x in inputs:
        x.attach_grad()

    def step():
        with autograd.record():
            outputs = listed(call(*inputs))
        autograd.backward(outputs, heads)

    return step


def their_step(shapes, call):
    inputs = [(0.9 * torch.rand(shape) + 0.1).requires_grad_() for shape in shapes]
    heads = [torch.ones_like(y) for y in listed(call(*inputs))]

    def step():
        for x in inputs:
            x.grad = None
        torch.autograd.backward(listed(call(*inputs)), heads)

    return step


if __name__ == "__main__":
    print("| Operator | gradloom (ms) | PyTorch (ms) | Speed ratio |\n|---|---|---|---|")
    ratios = []
    for name in sys.argv[1:] or CASES:
        shapes, ours, theirs = CASES[name]
        times = median_seconds(our_step(shapes, ours), nd.waitall), median_seconds(their_step(shapes, theirs))
        let_other_pools_sleep()
        ratios.append(times[1] / times[0])
        print(f"| `{name}` | {times[0] * 1e3:.3g} | {times[1] * 1e3:.3g} | {ratios[-1]:.2f} |", flush=True)
    print(f"| Geometric mean | | | {statistics.geometric_mean(ratios):.2f} |")
