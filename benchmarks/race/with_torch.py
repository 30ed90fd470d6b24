"""The same training steps in PyTorch."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from common import main
from torch import nn


def train(net, compiled, x, classes=None):
    y = torch.arange(len(x)) % classes if classes else torch.randn_like(x)
    loss = F.cross_entropy if classes else F.mse_loss
    optimizer = torch.optim.SGD(net.parameters(), 1e-3, momentum=0.9, fused=True)

    def forward(x, y):
        return loss(net(x), y)

    run = torch.compile(forward) if compiled else forward

    def step():
        optimizer.zero_grad()
        run(x, y).backward()
        optimizer.step()

    step.net, step.x = net, x
    return step


def differentiate(body, compiled, x):
    x.requires_grad_()
    run = torch.compile(body) if compiled else body

    def step():
        x.grad = None
        run(x).sum().backward()

    step.net, step.x = body, x
    return step


def chain(compiled, n, ops):
    def body(x):
        y = x
        for _ in range(ops // 2):
            y = y * x + x
        return y

    return differentiate(body, compiled, torch.randn(n) * 0.1)


def pointwise(compiled, n):
    def body(x):
        return 0.5 * x * (1 + torch.tanh(0.79788456 * (x + 0.044715 * x * x * x))) * torch.sigmoid(x)

    return differentiate(body, compiled, torch.randn(n))


def mlp(compiled, batch, widths):
    layers = [m for a, b in pairwise(widths) for m in (nn.Linear(a, b), nn.ReLU())]
    return train(nn.Sequential(*layers[:-1]), compiled, torch.randn(batch, widths[0]), widths[-1])


def lenet(compiled, batch, side, channels, hidden):
    layers, rest = [], side
    for a, b in pairwise([1, *channels]):
        layers += [nn.Conv2d(a, b, 5), nn.ReLU(), nn.MaxPool2d(2)]
        rest = (rest - 4) // 2
    head = [nn.Flatten(), nn.Linear(channels[-1] * rest**2, hidden), nn.ReLU(), nn.Linear(hidden, 10)]
    return train(nn.Sequential(*layers, *head), compiled, torch.randn(batch, 1, side, side), 10)


class Residual(nn.Module):
    def __init__(self, c):
        super().__init__()
        first, second = [nn.Conv2d(c, c, 3, padding=1, bias=False) for _ in range(2)]
        self.body = nn.Sequential(first, nn.BatchNorm2d(c), nn.ReLU(), second, nn.BatchNorm2d(c))

    def forward(self, x):
        return F.relu(x + self.body(x))


def resblock(compiled, batch, side, channels):
    return train(Residual(channels), compiled, torch.randn(batch, channels, side, side))


class Recurrent(nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


def lstm(compiled, batch, steps, hidden):
    return train(Recurrent(hidden, hidden, 2), compiled, torch.randn(steps, batch, hidden))


def attention(compiled, batch, steps, width, heads):
    net = nn.TransformerEncoderLayer(width, heads, 4 * width, 0.0, batch_first=True, norm_first=True)
    return train(net, compiled, torch.randn(batch, steps, width))


WORKLOADS = {f.__name__: f for f in (chain, mlp, pointwise, lenet, resblock, lstm, attention)} | {"tiny_mlp": mlp}

if __name__ == "__main__":
    main(WORKLOADS, lambda _: None)
