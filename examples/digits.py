"""Train a hybridized convolutional network on scikit-learn's 8x8 digits, and plot its learning curve."""

import argparse

from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import gradloom as mx
from gradloom import autograd, gluon, nd
from gradloom.gluon import nn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=12)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--plot", default="learning_curve.png", help="where to save the plot")
options = parser.parse_args()
if options.epochs < 1:
    parser.error("--epochs must be at least 1")
mx.random.seed(options.seed)

images, labels = load_digits(return_X_y=True)
parts = train_test_split(images.reshape(-1, 1, 8, 8) / 16, labels, test_size=0.2, random_state=options.seed)
train_x, test_x, train_y, test_y = map(nd.array, parts)
batches = gluon.data.DataLoader(gluon.data.ArrayDataset(train_x, train_y), 32, shuffle=True, last_batch="discard")

net = nn.HybridSequential()
for channels in (32, 32, 64):
    net.add(nn.Conv2D(channels, 3, padding=1, use_bias=False), nn.BatchNorm(), nn.Activation("relu"))
net.add(nn.GlobalAvgPool2D(), nn.Dense(10))
net.initialize(mx.init.Xavier())
net.hybridize()

cross_entropy = gluon.loss.SoftmaxCrossEntropyLoss()
cross_entropy.hybridize()
schedule = mx.lr_scheduler.CosineScheduler(options.epochs * len(batches), base_lr=0.04)
trainer = gluon.Trainer(net.collect_params(), "sgd", {"lr_scheduler": schedule, "momentum": 0.9, "wd": 1e-3})

losses, accuracies = [], []
for _ in (progress := trange(options.epochs, unit="epoch")):
    total = 0
    for x, y in batches:
        with autograd.record():
            loss = cross_entropy(net(x), y)
        loss.backward()
        trainer.step(len(x))
        total += loss.asnumpy().mean()
    losses.append(total / len(batches))
    accuracies.append((net(test_x).asnumpy().argmax(axis=1) == test_y.asnumpy()).mean())
    progress.set_postfix(loss=losses[-1], accuracy=accuracies[-1])

figure, epochs = Figure(figsize=(9, 3.5), layout="constrained"), range(1, options.epochs + 1)
left, right = figure.subplots(1, 2)
left.semilogy(epochs, losses, marker=".")
left.set(xlabel="epoch", title="Training loss")
right.plot(epochs, accuracies, marker=".")
right.set(xlabel="epoch", title="Held-out accuracy")
figure.savefig(options.plot)
print(f"Held-out accuracy: {accuracies[-1]:.1%} of {len(test_y)} digits. The learning curve is in {options.plot}")
