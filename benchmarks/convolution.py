"""Forward and backward of convolution, pooling and resizing layers beside PyTorch. Arguments choose rows by prefix."""

import sys

import numpy as np
import torch
import torch.nn.functional as F
from timing import let_other_pools_sleep, median_seconds

from gradloom import autograd, nd


def convolution(shape, filters, kernel, stride=1, pad=0, groups=1):
    options = {"kernel": kernel, "stride": stride, "pad": pad, "num_filter": filters, "num_group": groups}
    return (
        [shape, (filters, shape[1] // groups, kernel, kernel), (filters,)],
        lambda *arrays: nd.Convolution(*arrays, **options),
        lambda *arrays: F.conv2d(*arrays, stride, pad, 1, groups),
    )


def pooling(shape, kind, kernel, stride, pad=0):
    theirs = F.max_pool2d if kind == "max" else F.avg_pool2d
    return (
        [shape],
        lambda x: nd.Pooling(x, kernel, kind, stride=stride, pad=pad),
        lambda x: theirs(x, kernel, stride, pad),
    )


LAYERS = {
    "3x3, 32x64x32x32": convolution((32, 64, 32, 32), 64, 3, pad=1),
    "3x3, 16x256x14x14": convolution((16, 256, 14, 14), 256, 3, pad=1),
    "3x3, 1x512x7x7": convolution((1, 512, 7, 7), 512, 3, pad=1),
    "3x3 stride 2, 8x64x56x56 to 128": convolution((8, 64, 56, 56), 128, 3, 2, 1),
    "4x4 stride 2, 32x64x16x16 to 128": convolution((32, 64, 16, 16), 128, 4, 2, 1),
    "5x5, 64x20x12x12 to 50": convolution((64, 20, 12, 12), 50, 5),
    "7x7 stride 2, 4x3x224x224 to 64": convolution((4, 3, 224, 224), 64, 7, 2, 3),
    "1x1, 16x1024x14x14 to 256": convolution((16, 1024, 14, 14), 256, 1),
    "depthwise 3x3, 8x144x56x56": convolution((8, 144, 56, 56), 144, 3, 1, 1, 144),
    "depthwise 3x3, 16x960x7x7": convolution((16, 960, 7, 7), 960, 3, 1, 1, 960),
    "max 2x2, 64x20x24x24": pooling((64, 20, 24, 24), "max", 2, 2),
    "max 3x3 stride 2, 4x64x112x112": pooling((4, 64, 112, 112), "max", 3, 2, 1),
    "average 3x3, 8x192x35x35": pooling((8, 192, 35, 35), "avg", 3, 1, 1),
    "global max, 32x512x7x7": pooling((32, 512, 7, 7), "max", 7, 1),
    "global average, 32x512x7x7": pooling((32, 512, 7, 7), "avg", 7, 1),
    "nearest 2x, 8x64x32x32": (
        [(8, 64, 32, 32)],
        lambda x: nd.UpSampling(x, scale=2, sample_type="nearest"),
        lambda x: F.interpolate(x, scale_factor=2),
    ),
    "bilinear 2x, 8x64x32x32": (
        [(8, 64, 32, 32)],
        lambda x: nd.contrib.BilinearResize2D(x, height=64, width=64),
        lambda x: F.interpolate(x, (64, 64), mode="bilinear", align_corners=True),
    ),
    "sampler, 8x16x64x64": (
        [(8, 16, 64, 64), (8, 2, 64, 64)],
        nd.BilinearSampler,
        lambda x, grid: F.grid_sample(x, grid.permute(0, 2, 3, 1), align_corners=True),
    ),
}


def race(shapes, ours, theirs):
    """The seconds of each, once their gradients agree."""
    rng = np.random.default_rng(0)
    values = [rng.uniform(-1, 1, shape).astype("float32") for shape in shapes]
    arrays, tensors = [nd.array(x) for x in values], [torch.tensor(x, requires_grad=True) for x in values]
    for array in arrays:
        array.attach_grad()
    head = torch.rand_like(theirs(*tensors)) - 0.5
    our_head = nd.array(head.numpy())

    def our_step():
        with autograd.record():
            y = ours(*arrays)
        y.backward(our_head)

    def their_step():
        return torch.autograd.grad(theirs(*tensors), tensors, head)

    our_step()
    for array, expected in zip(arrays, their_step(), strict=True):
        np.testing.assert_allclose(array.grad.asnumpy(), expected.numpy(), atol=1e-4 * float(expected.abs().max()))
    their_time = median_seconds(their_step)
    let_other_pools_sleep()
    return median_seconds(our_step, nd.waitall), their_time


if __name__ == "__main__":
    print("| Layer | gradloom, ms | PyTorch, ms | Ratio |\n|---|---|---|---|")
    for name, layer in LAYERS.items():
        if name.startswith(tuple(sys.argv[1:]) or ""):
            ours, theirs = race(*layer)
            print(f"| {name} | {ours * 1e3:.2f} | {theirs * 1e3:.2f} | {theirs / ours:.1f} |", flush=True)
