import numpy as np
import pytest

from gradloom import autograd, nd
from gradloom.gluon import nn
from gradloom.gluon.model_zoo import vision
from tests.helpers import assert_close, leaf

from .helpers import both_ways, ready, sample


@both_ways
def test_dense_is_an_affine_map_of_the_chosen_axes(hybridized):
    x = sample(2, 3, 4)
    for flatten, rows in ((True, x.asnumpy().reshape(2, 12)), (False, x.asnumpy())):
        layer = ready(nn.Dense(5, "tanh", flatten=flatten, bias_initializer="ones"), hybridized)
        assert_close(layer(x), np.tanh(rows @ layer.weight.data().asnumpy().T + 1))


@pytest.mark.parametrize(
    ("make", "shape", "weight", "result"),
    [
        (lambda: nn.Conv1D(6, 3, 2, 1, groups=2), (1, 4, 9), (6, 2, 3), (1, 6, 5)),
        (lambda: nn.Conv2D(6, (3, 1), dilation=2), (1, 4, 9, 9), (6, 4, 3, 1), (1, 6, 5, 9)),
        (lambda: nn.Conv2D(6, 3, layout="NHWC"), (1, 9, 8, 4), (6, 3, 3, 4), (1, 7, 6, 6)),
        (lambda: nn.Conv3D(2, 2), (1, 3, 4, 4, 4), (2, 3, 2, 2, 2), (1, 2, 3, 3, 3)),
        (lambda: nn.Conv1DTranspose(6, 3, 2, 1, 1, groups=2), (1, 4, 5), (4, 3, 3), (1, 6, 10)),
        (lambda: nn.Conv2DTranspose(2, 2, 2), (1, 3, 4, 5), (3, 2, 2, 2), (1, 2, 8, 10)),
        (lambda: nn.Conv3DTranspose(2, 2), (1, 3, 2, 2, 2), (3, 2, 2, 2, 2), (1, 2, 3, 3, 3)),
    ],
)
def test_convolutions_infer_their_weights(make, shape, weight, result):
    layer = ready(make())
    assert (layer(sample(*shape)).shape, layer.weight.shape) == (result, weight)


def test_poolings_stride_by_their_size_and_can_round_up():
    x = nd.array([[[1, 2, 3, 4, 9]]])
    assert_close(nn.MaxPool1D()(x), [[[2, 4]]])
    assert_close(nn.MaxPool1D(ceil_mode=True)(x), [[[2, 4, 9]]])
    assert_close(nn.AvgPool1D(padding=1, count_include_pad=False)(x), [[[1, 2.5, 6.5]]])
    assert_close(nn.GlobalAvgPool1D("NWC")(x.reshape(1, 5, 1)), [[[3.8]]])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Conv2D(4, (3, 3, 3)), "kernel_size must be a number or 2"),
        (lambda: nn.Conv2D(4, 3, groups=3), "must divide"),
        (lambda: nn.MaxPool2D(layout="NCW"), "layout must be one of"),
        (lambda: nn.HybridLambda("no_such_operator"), "neither a function"),
        (lambda: vision.get_model("resnet19_v1"), "resnet18_v1"),
    ],
)
def test_wrong_options_are_refused_at_once(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("make", "shape", "axes"),
    [
        (nn.BatchNorm, (2, 4, 3), (0, 2)),
        (nn.LayerNorm, (2, 4, 3), 2),
        (lambda: nn.InstanceNorm(axis=2), (2, 4, 3), 1),
        (lambda: nn.GroupNorm(2), (2, 2, 6), 2),
    ],
)
def test_norms_standardise_their_axes(make, shape, axes):
    x = sample(2, 4, 3)
    with autograd.train_mode():
        y = ready(make())(x)
    v = x.asnumpy().astype("float64").reshape(shape)
    assert_close(y, ((v - v.mean(axes, keepdims=True)) / np.sqrt(v.var(axes, keepdims=True) + 1e-5)).reshape(x.shape))


@both_ways
def test_batch_norm_learns_its_statistics_in_training_alone(hybridized):
    layer, x = ready(nn.BatchNorm(momentum=0.5, scale=False), hybridized), sample(8, 2) + 3
    layer(x)
    with autograd.record():
        layer(x)
    layer(x)
    assert_close(layer.running_mean.data(), 0.5 * x.asnumpy().mean(0))
    layer.collect_params().setattr("grad_req", "add")
    assert [param.grad_req for param in layer.params.values()] == ["null", "add", "null", "null"]


@both_ways
def test_dropout_follows_the_mode(hybridized):
    layer, x = ready(nn.Dropout(0.5, axes=(1,)), hybridized), nd.ones((64, 2))
    with autograd.record():
        assert {tuple(row) for row in layer(x).asnumpy()} == {(0, 0), (2, 2)}
    assert_close(layer(x), x)


@both_ways
def test_an_embedding_sums_the_gradients_of_repeated_ids(hybridized):
    layer = ready(nn.Embedding(3, 1), hybridized)
    with autograd.record():
        y = layer(nd.array([2, 0, 2], dtype="int32"))
    y.backward()
    assert_close(layer.weight.grad(), [[1], [0], [2]])


@pytest.mark.parametrize(
    ("make", "at_minus_one"),
    [
        (lambda: nn.LeakyReLU(0.1), -0.1),
        (nn.PReLU, -0.25),
        (nn.ELU, np.expm1(-1)),
        (nn.SELU, 1.7580993 * np.expm1(-1)),
        (nn.GELU, -0.15865525),
        (lambda: nn.Swish(2), -1 / (1 + np.exp(2))),
        (lambda: nn.Lambda("abs"), 1),
    ],
)
def test_activations(make, at_minus_one):
    assert_close(ready(make())(nd.array([[-1]])), [[at_minus_one]])


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("resnet18_v1", 11_699_112),
        ("resnet50_v2", 25_595_060),
        ("mobilenet1.0", 4_253_864),
        ("mobilenetv2_1.0", 3_539_136),
    ],
)
def test_the_zoos_networks_have_their_usual_sizes(name, size):
    net = vision.get_model(name)
    net.infer_shape(nd.zeros((1, 3, 224, 224)))
    assert sum(np.prod(param.shape) for param in net.collect_params().values()) == size


def test_the_zoo_takes_weights_from_a_folder_and_downloads_nothing(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"squeezenet1\.1-HASH\.params.*downloads nothing"):
        vision.squeezenet1_1(pretrained=True, root=tmp_path)
    net = vision.squeezenet1_1()
    net.initialize()
    net.infer_shape(nd.zeros((1, 3, 224, 224)))
    for param in net.collect_params().values():
        param._finish_deferred_init()
    net.save_parameters(tmp_path / "squeezenet1.1-0123abcd.params")
    loaded = vision.get_model("squeezenet1.1", pretrained=True, root=tmp_path)
    assert_close(loaded.features[0].weight.data(), net.features[0].weight.data().asnumpy())


def normal_values(*shape, seed=0):
    return nd.array(np.random.default_rng(seed).uniform(0, 2, shape))


@pytest.mark.parametrize("hybridize", [False, True])
@pytest.mark.parametrize(
    "make",
    [nn.BatchNorm, nn.LayerNorm, nn.PReLU, lambda: nn.Embedding(2, 3), lambda: nn.Conv1DTranspose(2, 2)],
)
def test_a_layer_adds_to_all_its_gradients(make, hybridize):
    layer, x = make(), leaf(normal_values(4, 2, 3), "add")
    layer.initialize()
    layer.hybridize(hybridize)
    layer.collect_params().setattr("grad_req", "add")
    seen = []
    for _ in range(2):
        with autograd.record():
            y = layer(x - 1 if make is nn.PReLU else x)
        y.backward(normal_values(*y.shape, seed=1))
        learned = [p for p in layer.collect_params().values() if p.grad_req != "null"]
        seen.append(nd.concat(*(g.reshape(-1) for g in (x.grad, *(p.grad() for p in learned))), dim=0).asnumpy())
    assert seen[0][x.size :].any()
    assert_close(seen[1], 2 * seen[0])
