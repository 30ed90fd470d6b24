"""Gluon programs run here and in the real MXNet, from the same weights.

Each program takes the library as ``mx``. Layers are written as expressions, since both processes must build them.
"""

import numpy as np
import pytest

import gradloom

from .programs import assert_agree, here, in_mxnet, sample

both_ways = pytest.mark.parametrize("hybridized", [False, True], ids=["eager", "hybridized"])


def make(mx, expression):
    gluon = mx.gluon
    nn = gluon.nn

    def stack(*layers, kind=nn.HybridSequential):
        net = kind()
        for layer in layers:
            net.add(layer)
        return net

    class Transformer(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            with self.name_scope():
                self.query, self.key, self.value = [nn.Dense(8, flatten=False, use_bias=False) for _ in range(3)]
                self.norm1, self.norm2 = nn.LayerNorm(), nn.LayerNorm()
                self.mlp = stack(nn.Dense(16, flatten=False), nn.GELU(), nn.Dense(8, flatten=False))

        def hybrid_forward(self, F, x):
            h = self.norm1(x)
            query, key, value = [
                layer(h).reshape((0, 0, 2, -1)).transpose((0, 2, 1, 3)).reshape((-3, 0, 0))
                for layer in (self.query, self.key, self.value)
            ]
            h = F.batch_dot(F.softmax(F.batch_dot(query, key, transpose_b=True) * 0.5), value)
            x = x + h.reshape((-4, -1, 2, 0, 0)).transpose((0, 2, 1, 3)).reshape((0, 0, -1))
            return x + self.mlp(self.norm2(x))

    names = vars(nn) | vars(gluon.rnn) | vars(gluon.loss) | vars(gluon.model_zoo.vision)
    return eval(expression, names | {"stack": stack, "Transformer": Transformer})


def set_weights(mx, net):
    for seed, (name, param) in enumerate(net._collect_params_with_prefix().items()):
        values = sample(param.shape, seed) / np.sqrt(np.prod(param.shape[1:]))
        param.set_data(mx.nd.array(values + 2 * name.endswith("var")))


def flat(mx, value):
    return [value] if isinstance(value, mx.nd.NDArray) else [x for item in value for x in flat(mx, item)]


NETS = {
    "dense": ("stack(Dense(8, 'tanh'), Dense(8, 'relu'), Dense(3))", (6, 5)),
    "convolutional": (
        "stack(Conv2D(4, 3, use_bias=False), BatchNorm(), Activation('relu'), MaxPool2D(), Dense(3))",
        (6, 2, 8, 8),
    ),
    "recurrent": ("stack(LSTM(4, 2, 'NTC', bidirectional=True), GRU(4, layout='NTC'), Dense(3))", (6, 5, 3)),
    "transformer": ("stack(Transformer(), Dense(3))", (6, 4, 8)),
}
OPTIMIZERS = {
    "sgd": {"momentum": 0.9},
    "nag": {"momentum": 0.9},
    "adam": {},
    "adamax": {},
    "nadam": {},
    "adagrad": {},
    "adadelta": {},
    "rmsprop": {},
    "ftrl": {},
    "signum": {},
}


def train(mx, expression, shape, optimizer, options, hybridized):
    net, loss = make(mx, expression), mx.gluon.loss.SoftmaxCrossEntropyLoss()
    net.initialize()
    net(mx.nd.zeros(shape))
    set_weights(mx, net)
    net.hybridize(hybridized), loss.hybridize(hybridized)
    trainer = mx.gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": 0.01, "wd": 0.01, **options})
    losses = []
    for step in range(4):
        with mx.autograd.record():
            losses.append(loss(net(mx.nd.array(sample(shape, step))), mx.nd.arange(shape[0]) % 3))
        losses[-1].backward()
        trainer.step(shape[0])
    return {"losses": losses} | {name: param.data() for name, param in net.collect_params().items()}


@both_ways
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("net", NETS)
def test_training_agrees(mxnet, net, optimizer, hybridized):
    arguments = *NETS[net], optimizer, OPTIMIZERS[optimizer], hybridized
    assert_agree(here(train, *arguments), in_mxnet(mxnet, train, *arguments))


def write(mx, expression, shape, path):
    net, x = make(mx, expression), mx.nd.array(sample(shape))
    net.initialize()
    net.hybridize()
    net(x)
    set_weights(mx, net)
    net.save_parameters(f"{path}.params")
    net.export(path)
    return net(x)


def read(mx, expression, shape, path):
    net, x = make(mx, expression), mx.nd.array(sample(shape))
    net.load_parameters(f"{path}.params")
    return [net(x), mx.gluon.SymbolBlock.imports(f"{path}-symbol.json", "data", f"{path}-0000.params")(x)]


SAVED = NETS | {
    "resnet v1": ("ResNetV1(BottleneckV1, [2, 1], [8, 16, 32], classes=3)", (2, 3, 16, 16)),
    "resnet v2": ("ResNetV2(BottleneckV2, [2, 1], [8, 16, 32], classes=3)", (2, 3, 16, 16)),
    "basic v1": ("ResNetV1(BasicBlockV1, [1, 1], [4, 4, 8], classes=3, thumbnail=True)", (2, 3, 8, 8)),
    "basic v2": ("ResNetV2(BasicBlockV2, [1, 1], [4, 4, 8], classes=3, thumbnail=True)", (2, 3, 8, 8)),
    "mobilenet": ("mobilenet0_25(classes=3)", (1, 3, 32, 32)),
    "mobilenet v2": ("mobilenet_v2_0_25(classes=3)", (1, 3, 32, 32)),
}


@pytest.mark.parametrize("net", SAVED)
def test_files_pass_both_ways(mxnet, net, tmp_path):
    ours, theirs = ((*SAVED[net], str(tmp_path / name)) for name in ("ours", "theirs"))
    written, expected = here(write, *ours), in_mxnet(mxnet, write, *theirs)
    assert_agree([written, *here(read, *theirs)], [expected] * 3)
    assert_agree(in_mxnet(mxnet, read, *ours), [expected] * 2)


def describe(mx, expression):
    net = make(mx, expression)
    return {path: (p.name, p.shape, p.grad_req) for path, p in net._collect_params_with_prefix().items()}


@pytest.mark.parametrize("name", gradloom.gluon.model_zoo.vision.MODELS)
def test_the_zoo_has_the_same_parameters(mxnet, name):
    assert here(describe, f"get_model({name!r})") == in_mxnet(mxnet, describe, f"get_model({name!r})")


def test_a_projection_has_the_same_parameters(mxnet):
    layer = "LSTM(4, 2, projection_size=3, bidirectional=True)"
    assert here(describe, layer) == in_mxnet(mxnet, describe, layer)


def differentiate(mx, expression, inputs, hybridized=False):
    block, arrays = make(mx, expression), [None if x is None else mx.nd.array(x) for x in inputs]
    block.initialize()
    block.hybridize(hybridized)
    block(*arrays)
    set_weights(mx, block)
    arrays[0].attach_grad()
    with mx.autograd.record():
        y = block(*arrays)
    y.backward(mx.nd.array(sample(y.shape, 9)))
    params = block.collect_params().items()
    return {"y": y, "x": arrays[0].grad} | {name: p.data() if p.grad_req == "null" else p.grad() for name, p in params}


LAYERS = {
    (2, 4, 7): [
        "Dense(3, 'softrelu', flatten=False, use_bias=False)",
        "Conv1D(6, 3, 2, 1, 2, 2, activation='tanh')",
        "Conv1DTranspose(2, 3, 2, 1, 1)",
        *("MaxPool1D(2, None, 0, 'NCW', True)", "AvgPool1D(3, 2, 1, count_include_pad=False)"),
        *("GlobalMaxPool1D()", "GlobalAvgPool1D()", "Flatten()", "Dropout(0)", "HybridLambda('tanh')"),
        *("LeakyReLU(0.2)", "PReLU()", "PReLU(in_channels=4)", "ELU(0.5)", "GELU()", "Swish(2)"),
        *("BatchNorm(axis=2, center=False)", "BatchNorm(use_global_stats=True)", "LayerNorm(axis=1, scale=False)"),
        *("InstanceNorm()", "InstanceNorm(axis=2, scale=True)", "GroupNorm(2)"),
        *("RNN(3, 2)", "RNN(3, activation='tanh', bidirectional=True)", "GRU(3, 2, 'NTC')", "LSTM(3)"),
    ],
    (2, 4, 6, 5): [
        *("Conv2D(4, (3, 2), (2, 1), (1, 0), groups=2)", "Conv2DTranspose(4, 3, 2, 1, (1, 0), use_bias=False)"),
        *("MaxPool2D(3, 2, 1)", "AvgPool2D(2, None, 0, True)", "GlobalMaxPool2D()", "GlobalAvgPool2D()"),
        *("ReflectionPad2D(2)", "BatchNormReLU()"),
    ],
    (1, 2, 4, 4, 5): [
        *("Conv3D(2, 2)", "MaxPool3D(2, None, 0, True)", "AvgPool3D()", "GlobalMaxPool3D()", "GlobalAvgPool3D()")
    ],
}
PRED, OTHER, WEIGHT = 3 * sample((4, 5), 1), sample((4, 5), 2), np.array([[1], [0], [2], [0.5]], "float32")
CLASSES, SIGNS, SHARES = np.array([0, 4, 2, 2], "float32"), np.sign(OTHER), abs(OTHER)
LOSSES = [
    *[(loss, [PRED, OTHER, WEIGHT]) for loss in ("L2Loss(3)", "L1Loss()", "HuberLoss(0.7, 2)", "L2Loss(batch_axis=1)")],
    *[(loss, [PRED, SIGNS]) for loss in ("HingeLoss(2)", "SquaredHingeLoss()", "LogisticLoss()")],
    ("L2Loss()", [PRED[:, :1], OTHER[:, 0]]),
    ("LogisticLoss(label_format='binary')", [PRED, SHARES]),
    ("SigmoidBCELoss()", [PRED, SHARES, WEIGHT]),
    ("SigmoidBCELoss()", [PRED, SHARES, None, SHARES[:1]]),
    ("SigmoidBCELoss(True)", [abs(PRED) / 3, SHARES, WEIGHT, SHARES[:1]]),
    ("SoftmaxCELoss()", [PRED, CLASSES, WEIGHT]),
    ("SoftmaxCELoss(1, from_logits=True)", [sample((4, 5, 2)), np.stack([CLASSES, CLASSES[::-1]], 1)]),
    ("SoftmaxCELoss(sparse_label=False)", [PRED, SHARES]),
    *[(loss, [PRED, SHARES]) for loss in ("KLDivLoss()", "KLDivLoss(False)", "PoissonNLLLoss(2)", "SDMLLoss()")],
    ("PoissonNLLLoss(from_logits=False)", [abs(PRED), 4 * SHARES]),
    ("TripletLoss()", [PRED, OTHER, SHARES]),
    ("CosineEmbeddingLoss(margin=-0.3)", [PRED, OTHER, np.array([1, -1, -1, 1], "float32")]),
    ("CTCLoss()", [sample((2, 6, 4)), np.array([[0, 1, -1], [2, 2, 1]], "float32")]),
    ("CTCLoss('TNC', 'TN')", [sample((6, 2, 4)), np.ones((3, 2), "float32"), CLASSES[1:3] + 2, CLASSES[2:]]),
]
CALLS = [(layer, [sample(shape, 50)]) for shape, layers in LAYERS.items() for layer in layers] + LOSSES


@pytest.mark.parametrize(("expression", "inputs"), CALLS, ids=[expression for expression, _ in CALLS])
def test_layers_and_losses_agree(mxnet, expression, inputs):
    expected = in_mxnet(mxnet, differentiate, expression, inputs)
    for hybridized in (False, True):
        assert_agree(here(differentiate, expression, inputs, hybridized), expected)


def evaluate(mx, expression, inputs):
    block = make(mx, expression)
    block.initialize()
    set_weights(mx, block)
    return block(*map(mx.nd.array, inputs))


@pytest.mark.parametrize(
    ("expression", "inputs"),
    [("SELU()", [PRED]), ("PoissonNLLLoss(compute_full=True)", [PRED, 4 * SHARES]), ("Embedding(5, 3)", [CLASSES])],
)
def test_values_agree_where_mxnets_gradient_is_wrong_or_missing(mxnet, expression, inputs):
    assert_agree(here(evaluate, expression, inputs), in_mxnet(mxnet, evaluate, expression, inputs))


def unroll(mx, expression, layout, merge, lengths):
    cell, x = make(mx, expression), mx.nd.array(sample((3, 3, 4), 50))
    cell.initialize()
    cell.unroll(3, x)
    set_weights(mx, cell)
    outputs, states = cell.unroll(3, x, None, layout, merge, lengths and mx.nd.array(lengths))
    return [flat(mx, outputs), states, list(cell.collect_params()), repr(cell.state_info(3))]


@pytest.mark.parametrize(
    ("layout", "merge", "lengths"), [("NTC", None, None), ("TNC", True, [3, 1, 2]), ("NTC", False, [1, 2, 3])]
)
@pytest.mark.parametrize(
    "cell",
    [
        *("RNNCell(2, 'relu')", "LSTMCell(2, activation='softsign')", "GRUCell(2)"),
        *(
            "ResidualCell(GRUCell(4))",
            "ZoneoutCell(LSTMCell(2), 0.5, 0.5)",
            "BidirectionalCell(LSTMCell(2), GRUCell(3))",
        ),
        "stack(GRUCell(2), DropoutCell(0.5), LSTMCell(2), kind=SequentialRNNCell)",
    ],
)
def test_unrolled_cells_agree(mxnet, cell, layout, merge, lengths):
    assert_agree(here(unroll, cell, layout, merge, lengths), in_mxnet(mxnet, unroll, cell, layout, merge, lengths))


def imported(mx, path, inputs):
    block = mx.gluon.SymbolBlock.imports(f"{path}-symbol.json", [f"data{i}" for i in range(len(inputs))])
    return block(*map(mx.nd.array, inputs))


@pytest.mark.parametrize(
    ("expression", "inputs"),
    [
        *((loss, [PRED, SHARES, WEIGHT]) for loss in ("HuberLoss(0.7)", "SigmoidBCELoss()", "KLDivLoss(False)")),
        *((loss, [PRED, SHARES]) for loss in ("SoftmaxCELoss(sparse_label=False)", "PoissonNLLLoss(from_logits=True)")),
        ("TripletLoss()", [PRED, OTHER, SHARES, WEIGHT]),
        ("CosineEmbeddingLoss()", [PRED, OTHER, SIGNS[:, 0]]),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_an_exported_loss_runs_in_mxnet(mxnet, tmp_path, expression, inputs):
    block, path = make(gradloom, expression), str(tmp_path / "loss")
    block.hybridize()
    expected = block(*map(gradloom.nd.array, inputs))
    block.export(path)
    assert_agree(expected, in_mxnet(mxnet, imported, path, inputs))
    assert_agree(imported(gradloom, path, inputs), expected.asnumpy())
