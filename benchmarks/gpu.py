"""A GPU's kernels beside PyTorch's, on 64M float32 elements."""

import torch
from timing import median_seconds

import gradloom as mx
from gradloom import nd

SIZE = 1 << 26
SQUARE, WIDE, TALL = (8192, 8192), (256, SIZE // 256), (SIZE // 256, 256)

# The name, the shape, the arrays read and written, ours, PyTorch's, and the goal as a share of its speed.
CASES = [
    ("`x + y`", SQUARE, 3, lambda x, y: x + y, lambda x, y: x + y, 0.8),
    ("`x + row`", SQUARE, 2, lambda x, y: x + y[0], lambda x, y: x + y[0], 0.8),
    ("`tanh`", SQUARE, 2, lambda x, y: nd.tanh(x), lambda x, y: x.tanh(), 0.8),
    ("`sum`", SQUARE, 1, lambda x, y: x.sum(), lambda x, y: x.sum(), 0.8),
    ("`sum` of rows", SQUARE, 1, lambda x, y: x.sum(1), lambda x, y: x.sum(1), 0.8),
    ("`sum` of columns", SQUARE, 1, lambda x, y: x.sum(0), lambda x, y: x.sum(0), 0.8),
    *(
        ("`softmax`", shape, 2, lambda x, y: x.softmax(), lambda x, y: x.softmax(-1), 0.8)
        for shape in (SQUARE, TALL, WIDE)
    ),
    ("`transpose`", SQUARE, 2, lambda x, y: x.T, lambda x, y: x.T.contiguous(), None),
    ("`dot`", SQUARE, None, nd.dot, torch.mm, 0.9),
]


def compare(name, shape, arrays, ours, theirs, goal):
    x, y = (nd.random.normal(shape=shape, ctx=mx.gpu()) for _ in range(2))
    a, b = (torch.from_numpy(z.asnumpy()).cuda() for z in (x, y))
    expected = theirs(a, b).cpu()
    found = torch.from_numpy(ours(x, y).asnumpy()).reshape(expected.shape)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4 * expected.abs().max().item())
    repeat = 20 if arrays else 2
    mine = median_seconds(lambda: ours(x, y), nd.waitall, repeat=repeat)
    peer = median_seconds(lambda: theirs(a, b), torch.cuda.synchronize, repeat=repeat)
    work, unit = (arrays * 4 * SIZE / 1e9, "GB/s") if arrays else (2 * shape[0] ** 3 / 1e12, "TFLOP/s")
    verdict = "" if goal is None else f"{goal} {'met' if peer / mine >= goal else 'MISSED'}"
    rates = f"{work / mine:.0f} {unit} | {work / peer:.0f} {unit}"
    print(f"| {name} | {shape} | {rates} | {peer / mine:.2f} | {verdict} |", flush=True)


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), end="\n\n")
    print("| Operation | Shape | gradloom | PyTorch | Ratio | Goal |\n|---|---|---|---|---|---|")
    for case in CASES:
        compare(*case)
