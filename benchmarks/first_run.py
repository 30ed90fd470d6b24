"""The time of a whole process, from its start to its first gradient or the end of its first training step."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from timing import print_header, print_row

OUR_GRADIENT = """
import gradloom as mx
x = mx.nd.ones(3)
x.attach_grad()
with mx.autograd.record():
    y = (x * x).sum()
y.backward()
x.grad.asnumpy()
"""
THEIR_GRADIENT = """
import torch
x = torch.ones(3, requires_grad=True)
(x * x).sum().backward()
x.grad.numpy()
"""
OUR_STEP = """
import gradloom as mx
net = mx.gluon.model_zoo.vision.resnet18_v1()
net.initialize()
net.hybridize({})
trainer = mx.gluon.Trainer(net.collect_params(), "sgd", dict(momentum=0.9))
with mx.autograd.record():
    loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()(net(mx.nd.random.normal(shape=(4, 3, 224, 224))), mx.nd.zeros(4))
loss.backward()
trainer.step(4)
mx.nd.waitall()
"""
THEIR_STEP = """
import torch
from torch import nn

def conv(a, b, taps, stride):
    return nn.Sequential(nn.Conv2d(a, b, taps, stride, taps // 2, bias=False), nn.BatchNorm2d(b))

class Block(nn.Module):
    def __init__(self, a, b):
        super().__init__()
        self.body = nn.Sequential(conv(a, b, 3, b // a), nn.ReLU(), conv(b, b, 3, 1))
        self.skip = conv(a, b, 1, 2) if a != b else nn.Identity()

    def forward(self, x):
        return torch.relu(self.body(x) + self.skip(x))

widths = 64, 64, 64, 128, 128, 256, 256, 512, 512
stem, head = (conv(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)), (nn.AdaptiveAvgPool2d(1), nn.Flatten())
net = nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head, nn.Linear(512, 1000))
trainer = torch.optim.SGD(net.parameters(), 0.01, 0.9)
nn.functional.cross_entropy(net(torch.randn(4, 3, 224, 224)), torch.zeros(4, dtype=int)).backward()
trainer.step()
"""
PROGRAMS = {
    "A gradient": (OUR_GRADIENT, THEIR_GRADIENT),
    "A ResNet-18 step, eager": (OUR_STEP.format(False), THEIR_STEP),
    "A ResNet-18 step, hybridized": (OUR_STEP.format(True), THEIR_STEP),
}


def seconds(program, **environment):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | environment)
    return time.perf_counter() - began


if __name__ == "__main__":
    print_header("Seconds", "PyTorch", "gradloom, empty cache", "Times PyTorch's", "Warm cache", "Times PyTorch's")
    for name, (ours, theirs) in PROGRAMS.items():
        peer = statistics.median(seconds(theirs) for _ in range(3))
        with tempfile.TemporaryDirectory() as folder:
            cold, *warm = (seconds(ours, GRADLOOM_CACHE_DIR=folder) for _ in range(4))
        print_row(name, peer, cold, cold / peer, statistics.median(warm), statistics.median(warm) / peer)
