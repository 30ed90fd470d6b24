"""d2l, the library of the book "Dive into Deep Learning", which is written on ``mx.np``."""

import mxnet as mx
import numpy
from common import ids, job, life_of, mean_square, sample, train
from d2l import mxnet as d2l
from mxnet import gluon, np, npx
from mxnet.gluon import nn

npx.set_np()


class Batches(d2l.DataModule):
    def __init__(self, *arrays):
        super().__init__()
        self.arrays, self.batch_size = tuple(np.array(x, dtype="float32") for x in arrays), 4

    def get_dataloader(self, train):
        return self.get_tensorloader(self.arrays, False)


def fitted(model, data, **options):
    """The parameters after two epochs of the book's trainer."""
    model.plot = lambda *args, **kwargs: None
    d2l.Trainer(max_epochs=2, **options).fit(model, data)
    found = model.parameters()
    return [p.data() for p in found.values()] if hasattr(found, "values") else found


@job
def regression():
    data = Batches(sample(12, 2), sample(12, 1, seed=1))
    scratch = d2l.LinearRegressionScratch(2, lr=0.1, sigma=0)
    return {"scratch": fitted(scratch, data), "concise": fitted(d2l.LinearRegression(lr=0.1), data)}


@job
def classifiers():
    data = Batches(sample(8, 1, 28, 28), ids(10, 8))
    models = {"softmax": d2l.SoftmaxRegression(10, lr=0.1), "lenet": d2l.LeNet(lr=0.1)}
    models["resnet"] = d2l.ResNet([(1, 4), (1, 8)], lr=0.01) if hasattr(d2l, "ResNet") else models["lenet"]
    results = {name: fitted(model, data) for name, model in models.items()}
    return results | {"accuracy": models["lenet"].accuracy(models["lenet"](data.arrays[0]), data.arrays[1])}


@job
def hybridized():
    net = nn.HybridSequential()
    net.add(nn.Conv2D(4, 3), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D(), nn.Flatten(), nn.Dense(3))
    net.initialize()
    x, loss = np.array(sample(4, 2, 8, 8)), gluon.loss.SoftmaxCrossEntropyLoss()
    return life_of(net, [x], lambda: loss(net(x), np.array([0, 1, 2, 0])).mean())


@job
def language_model():
    data, vocab = Batches(ids(10, 8, 5), ids(10, 8, 5, seed=1)), d2l.Vocab(list("abcdefghi"))
    model = d2l.RNNLM(d2l.GRU(10, 6), 10, lr=0.5)
    weights = fitted(model, data, gradient_clip_val=0.1)
    return {"weights": weights, "text": numpy.array(vocab[list(model.predict("abc", 4, vocab).replace("<unk>", "?"))])}


@job
def transformer():
    encoder = d2l.TransformerEncoder(12, 8, 16, 2, 2, 0)
    encoder.initialize()
    words, lengths = np.array(ids(12, 2, 5)), np.array([5, 3])
    additive = d2l.AdditiveAttention(4, 0)
    additive.initialize()
    states = encoder(words, lengths)
    results = {"states": states, "attention": additive(states[:, :1], states, states, lengths)}
    return results | {"losses": train(encoder, lambda: mean_square(encoder(words, lengths) - states[::-1]))}


@job
def bert():
    net, loss = d2l.BERTModel(20, 8, 16, 2, 1, 0, max_len=6), gluon.loss.SoftmaxCELoss()
    net.initialize()
    batch = ids(20, 2, 6), ids(2, 2, 6), [6, 4], ids(4, 2, 2), [[1, 1], [1, 0]], ids(20, 2, 2), [0, 1]
    shards = [[np.array(x, dtype="float32")] for x in batch]
    return {"losses": train(net, lambda: d2l._get_batch_loss_bert(net, loss, 20, *shards)[2][0])}


@job
def detection():
    anchors = d2l.multibox_prior(np.zeros((1, 3, 3, 3)), [0.5, 0.3], [1, 2])
    truth = np.array([[[0, 0.1, 0.08, 0.52, 0.92], [1, 0.55, 0.2, 0.9, 0.88]]])
    chances = npx.softmax(np.array(3 * sample(1, 3, 27)), axis=1)
    detections = d2l.multibox_detection(chances, np.array(sample(1, 108)), anchors)
    return {"anchors": anchors, "targets": d2l.multibox_target(anchors, truth), "detections": detections}


@job
def recommender():
    users, items = nn.Embedding(9, 3), nn.Embedding(7, 3)
    net = nn.Sequential()
    net.add(users, items)
    net.initialize(mx.init.Normal())
    who, liked, other = (np.array(ids(count, 6, seed=seed)) for seed, count in enumerate((9, 7, 7)))

    def loss():
        scores = [np.sum(users(who) * items(x), axis=1) for x in (liked, other)]
        return d2l.BPRLoss()(*scores) + d2l.HingeLossbRec()(*scores)

    return {"losses": train(net, loss, rate=0.1)}
