"""A GPU's kernels beside PyTorch's, in float32 without TF32. Each result is checked against PyTorch's first."""

import math
from typing import NamedTuple

import torch
from timing import median_seconds, print_header, print_row
from torch.nn import functional

import gradloom as mx
from gradloom import autograd, nd

SQUARE, WIDE, TALL = (8192, 8192), (256, 1 << 18), (1 << 18, 256)
LINE, SCORES, IMAGES = (1 << 22,), (64, 50_000), (32, 64, 56, 56)


class Case(NamedTuple):
    name: str
    shapes: list
    ours: object
    theirs: object
    has_backward: bool = False
    indices: tuple = ()  # the shape of one more argument, which chooses along the first axis of the first


def convolution(name, images, filters, taps, stride=1, groups=1):
    options = {"kernel": (taps,) * 2, "stride": (stride,) * 2, "pad": (taps // 2,) * 2, "num_group": groups}
    return Case(
        name,
        [images, (filters, images[1] // groups, taps, taps)],
        lambda x, w: nd.Convolution(x, w, num_filter=filters, no_bias=True, **options),
        lambda x, w: functional.conv2d(x, w, None, stride, taps // 2, 1, groups),
        True,
    )


def batch_norm(x, gamma, beta):
    return nd.BatchNorm(x, gamma, beta, nd.zeros(64), nd.ones(64), eps=1e-5, fix_gamma=False)


CASES = [
    Case("`x + y`", [SQUARE] * 2, lambda x, y: x + y, lambda x, y: x + y),
    Case("`x + row`", [SQUARE, SQUARE[1:]], lambda x, y: x + y, lambda x, y: x + y),
    Case("`x + y`", [(16,)] * 2, lambda x, y: x + y, lambda x, y: x + y),
    Case("`tanh`", [SQUARE], nd.tanh, torch.tanh),
    Case("`sum`", [SQUARE], nd.sum, torch.sum),
    Case("`sum` of rows", [SQUARE], lambda x: x.sum(1), lambda x: x.sum(1)),
    Case("`sum` of columns", [SQUARE], lambda x: x.sum(0), lambda x: x.sum(0)),
    *(Case("`softmax`", [shape], nd.softmax, lambda x: x.softmax(-1)) for shape in (SQUARE, TALL, WIDE)),
    Case("`transpose`", [SQUARE], nd.transpose, lambda x: x.T.contiguous()),
    Case("`dot`", [SQUARE] * 2, nd.dot, torch.mm),
    Case("`sort`", [LINE], nd.sort, lambda x: x.sort(stable=True)[0]),
    Case("`cumsum`", [LINE], nd.cumsum, lambda x: x.cumsum(0)),
    Case("`argmax`", [SCORES], lambda x: nd.argmax(x, 1, dtype="int64"), lambda x: x.argmax(1)),
    Case("`topk`, 5", [SCORES], lambda x: nd.topk(x, k=5, ret_typ="value"), lambda x: x.topk(5)[0]),
    Case("`take`", [LINE], nd.take, lambda x, i: x[i], True, LINE),
    Case(
        "`Embedding`",
        [(30_000, 768)],
        lambda w, i: nd.Embedding(i, w),
        lambda w, i: functional.embedding(i, w),
        True,
        (32, 512),
    ),
    Case(
        "`BatchNorm`",
        [IMAGES, (64,), (64,)],
        batch_norm,
        lambda x, *affine: functional.batch_norm(x, None, None, *affine, True),
        True,
    ),
    Case(
        "`LayerNorm`",
        [(16_384, 768), (768,), (768,)],
        nd.LayerNorm,
        lambda x, *affine: functional.layer_norm(x, (768,), *affine),
        True,
    ),
    Case(
        "max pooling",
        [IMAGES],
        lambda x: nd.Pooling(x, (3, 3), "max", stride=(2, 2), pad=(1, 1)),
        lambda x: functional.max_pool2d(x, 3, 2, 1),
        True,
    ),
    Case(
        "average pooling",
        [IMAGES],
        lambda x: nd.Pooling(x, (2, 2), "avg", stride=(2, 2)),
        lambda x: functional.avg_pool2d(x, 2),
        True,
    ),
    convolution("3x3 convolution", IMAGES, 64, 3),
    convolution("3x3 convolution", (32, 512, 7, 7), 512, 3),
    convolution("1x1 convolution", IMAGES, 256, 1),
    convolution("7x7 convolution, stride 2", (32, 3, 224, 224), 64, 7, 2),
    convolution("depthwise convolution", IMAGES, 64, 3, groups=64),
]


def as_tensor(x):
    return torch.from_numpy(x.asnumpy()).cuda()


def steps_of(case):
    """Ours and PyTorch's. Each gives the result, or the gradients."""
    arrays = [nd.random.normal(shape=shape) for shape in case.shapes]
    indices = [nd.random.randint(0, len(arrays[0]), case.indices, dtype="int64")] if case.indices else []
    tensors, places = [as_tensor(x).requires_grad_(case.has_backward) for x in arrays], list(map(as_tensor, indices))
    if not case.has_backward:
        return lambda: [case.ours(*arrays)], lambda: [case.theirs(*tensors)]
    head = nd.random.normal(shape=case.ours(*arrays, *indices).shape)
    their_head = as_tensor(head)
    for x in arrays:
        x.attach_grad()

    def ours():
        with autograd.record():
            y = case.ours(*arrays, *indices)
        return autograd.grad(y, arrays, head)

    return ours, lambda: torch.autograd.grad(case.theirs(*tensors, *places), tensors, their_head)


def compare(case):
    ours, theirs = steps_of(case)
    for found, expected in zip(ours(), theirs(), strict=True):
        atol = 1e-4 * expected.abs().max().item() * expected.is_floating_point()
        torch.testing.assert_close(as_tensor(found).reshape(expected.shape), expected, rtol=1e-3, atol=atol)
    repeat = 2 if case.ours is nd.dot else 20
    mine = median_seconds(ours, nd.waitall, 0.1, repeat)
    peer = median_seconds(theirs, torch.cuda.synchronize, 0.1, repeat)
    name, shape = case.name + ", with backward" * case.has_backward, " x ".join(map(str, case.shapes[0]))
    print_row(name, shape, f"{math.ceil(mine * 1e6):,}", f"{math.ceil(peer * 1e6):,}", f"{peer / mine:.2f}")


if __name__ == "__main__":
    torch.backends.cudnn.allow_tf32 = False
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}\n")
    print_header("Operation", "Shape", "gradloom, µs", "PyTorch, µs", "Speed against PyTorch")
    with mx.gpu():
        for case in CASES:
            compare(case)
