import numpy as np
import pytest

from gradloom import MXNetError, autograd, nd
from gradloom.ops import ops
from gradloom.ops.core.caching import Cache
from gradloom.ops.nn.conv import choice, winograd
from gradloom.ops.nn.conv.sliding import slide
from tests.helpers import assert_close, leaf
from tests.ops.references.nn.conv import convolution as reference
from tests.ops.references.nn.conv.sliding import padded, windows_of

# The data's shape, filters, kernel, stride, dilation, padding, groups.
DIRECT = {
    "lenet": ((19, 20, 12, 12), 50, 5, 1, 1, 0, 1),
    "stem": ((2, 3, 67, 93), 13, 7, 2, 1, 3, 1),
    "pointwise": ((3, 170, 23, 29), 35, 1, 1, 1, 0, 1),
    "pointwise on small images": ((11, 37, 3, 3), 301, 1, 1, 1, 0, 1),
    "shortcut": ((5, 9, 14, 15), 11, 1, 2, 1, 0, 1),
    "wide": ((1, 5, 11, 701), 40, 3, 1, 1, 1, 1),
    "wide and strided": ((1, 7, 19, 1301), 9, 3, 2, 1, 0, 1),
    "patches": ((2, 3, 37, 81), 10, 4, 4, 1, 0, 1),
    "dilated": ((2, 6, 30, 130), 7, 3, 1, 12, 12, 1),
    "more padding than kernel": ((2, 4, 5, 6), 4, 2, 1, 1, 5, 1),
    "grouped": ((3, 12, 17, 18), 20, 3, 2, 2, 1, 4),
    "depthwise": ((3, 7, 21, 37), 7, 3, 1, 1, 1, 7),
    "depthwise and strided": ((3, 5, 20, 71), 5, 5, 2, 1, 2, 5),
    "depthwise, in several boxes": ((2, 19, 9, 601), 19, 3, 1, 2, 2, 19),
    "sound": ((2, 5, 5003), 9, 9, 3, 2, 4, 1),
    "volume": ((3, 10, 6, 9, 19), 8, 3, 1, 1, 1, 1),
}
WINOGRAD = {
    "whole tiles": ((2, 64, 32, 32), 64, 3, 1, 1, 1, 1),
    "ragged": ((3, 43, 19, 27), 77, 3, 1, 1, 0, 1),
    "small images, many channels": ((23, 260, 7, 7), 140, 3, 1, 1, 1, 1),
    "wide and padded": ((1, 48, 10, 270), 32, 3, 1, 1, 7, 1),
}
each_layer = pytest.mark.parametrize("layer", [*DIRECT.values(), *WINOGRAD.values()], ids=[*DIRECT, *WINOGRAD])


def random(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32").astype("float64")


def options_of(layer):
    shape, filters, *window, groups = layer
    options = dict(zip(("kernel", "stride", "dilate", "pad"), ((x,) * (len(shape) - 2) for x in window), strict=True))
    return options, {"num_filter": filters, "num_group": groups, "no_bias": False}


def check_three_forms(layer):
    (shape, filters, *_, groups), (window, rest) = layer, options_of(layer)
    x, w, b = random(*shape), random(filters, shape[1] // groups, *window["kernel"]), random(filters)
    expected = reference.Convolution(x, w, b, **window, **rest)
    g, arrays, inner = random(*expected.shape), [leaf(values) for values in (x, w, b)], tuple(range(2, len(shape)))
    with autograd.record():
        y = nd.Convolution(*arrays, **window, **rest)
    y.backward(nd.array(g))
    assert_close(y, expected)
    axes = slide(shape[2:], **window)
    adj = [(axis.size + 2 * axis.pad - axis.reach) % axis.stride for axis in axes]
    assert_close(arrays[0].grad, reference.Deconvolution(g, w, **window, **rest, adj=np.array(adj)))
    windows = windows_of(padded(x, window.pop("pad")), **window)
    pairs = zip(np.split(g, groups, 1), np.split(windows, groups, 1), strict=True)
    assert_close(arrays[1].grad, np.concatenate([np.tensordot(*pair, [(0, *inner)] * 2) for pair in pairs]))
    assert_close(arrays[2].grad, g.sum((0, *inner)))
    rectified = ops._convolve(*arrays, axes=axes, groups=groups, rectify=True)
    np.testing.assert_array_equal(rectified.asnumpy(), np.maximum(y.asnumpy(), 0))


@each_layer
def test_three_forms_at_ragged_sizes(layer, monkeypatch):
    grid, asked = winograd.grid_of, []
    monkeypatch.setattr(winograd, "grid_of", lambda *args: asked.append(args) or grid(*args))
    check_three_forms(layer)
    assert bool(asked) == (layer in WINOGRAD.values())


@pytest.mark.parametrize("layer", [((2, 6, 7, 9), 4, 3, 2, 2, 1, 2), ((2, 2, 4, 5, 23), 3, 2, 1, 1, 1, 1)])
def test_the_portable_kernels(layer, monkeypatch):
    monkeypatch.setattr(choice, "suits_vectors", lambda *args: False)
    for op in (ops._convolve, ops._deconvolve, ops._convolution_weights):
        monkeypatch.setattr(op, "plans", Cache(op.plans.size))
    for op in (ops.Convolution, ops.Deconvolution):
        monkeypatch.setattr(op, "expansions", Cache(op.expansions.size))
    check_three_forms(layer)


@pytest.mark.parametrize("layer", [DIRECT["stem"], DIRECT["depthwise"], WINOGRAD["whole tiles"]])
def test_nan_passes_the_rectifier_and_stays_in_its_windows(layer):
    (shape, filters, *_, groups), (window, _) = layer, options_of(layer)
    x, w = random(*shape), random(filters, shape[1] // groups, *window["kernel"])
    x[1, 0, 0, 0] = np.nan
    y = ops._convolve(nd.array(x), nd.array(w), axes=slide(shape[2:], **window), groups=groups, rectify=True).asnumpy()
    assert np.isnan(y[1, 0, 0, 0])
    y[1, :, : layer[5] + 1, : layer[5] + 1] = 0
    assert np.isfinite(y).all()


def three_forms_in_numpy(x, w, g):
    """Of a 3x3 convolution with a padding of 1."""
    pixels, heads = (np.lib.stride_tricks.sliding_window_view(padded(a, (1, 1)), (3, 3), (2, 3)) for a in (x, g))
    return [
        np.tensordot(pixels, w, [(1, 4, 5), (1, 2, 3)]).transpose(0, 3, 1, 2),
        np.tensordot(heads, w[:, :, ::-1, ::-1], [(1, 4, 5), (0, 2, 3)]).transpose(0, 3, 1, 2),
        np.tensordot(g, pixels, [(0, 2, 3), (0, 2, 3)]),
    ]


def check_each_result_against_its_own_terms(x, w, g):
    """A result's error is small beside its own terms, so one with no terms is exactly 0."""
    axes, arrays = slide(x.shape[2:], (3, 3), None, None, (1, 1)), [nd.array(a) for a in (x, w, g)]
    assert choice.suits_winograd(len(x), w, choice.merged(axes), 1)
    forms = (ops._convolve, 0, 1), (ops._deconvolve, 2, 1), (ops._convolution_weights, 0, 2)
    x, w, g = (a.asnumpy().astype("float64") for a in arrays)
    with np.errstate(all="ignore"):
        exact, sizes = three_forms_in_numpy(x, w, g), three_forms_in_numpy(abs(x), abs(w), abs(g))
        for (op, first, second), expected, size in zip(forms, exact, sizes, strict=True):
            found = op(arrays[first], arrays[second], axes=axes, groups=1).asnumpy()
            fits = np.isfinite(expected.astype("float32"))
            np.testing.assert_array_equal(found[~fits], expected.astype("float32")[~fits])
            assert (abs(found - expected) <= 1e-3 * size)[fits].all()


IMAGES, FILTERS, HEADS = (3, 40, 21, 30), (70, 40, 3, 3), (3, 70, 21, 30)


@pytest.mark.parametrize("outlier", [1e3, 1e4, 1e6, -3.4e38, np.inf, np.nan])
def test_an_outlier_stays_in_its_windows(outlier):
    x, w, g = np.maximum(random(*IMAGES), 0), random(*FILTERS) / 19, np.maximum(random(*HEADS), 0)
    x[0, 0, 8, 8] = x[2, 39, 20, 29] = g[1, 69, 3, 1] = outlier
    check_each_result_against_its_own_terms(x, w, g)


@pytest.mark.parametrize("outlier", [1e3, 1e6, -1e30])
def test_an_outlying_weight_counts_only_where_it_meets_data(outlier):
    w = random(*FILTERS) / 19
    w[67, 5, 0, 1] = outlier
    check_each_result_against_its_own_terms(np.maximum(random(*IMAGES), 0), w, np.maximum(random(*HEADS), 0))


@pytest.mark.parametrize("scale", [1, 1e-30, 1e25])
@pytest.mark.parametrize("channels", ["alike", "apart", "one"])
@pytest.mark.parametrize("filters", ["ones", "centre", "diagonal", "cancelling"])
def test_a_convolved_mask_is_zero_away_from_the_mask(filters, channels, scale):
    def mask(shape, level):
        drawn = random(*shape) > level
        alike = np.broadcast_to(drawn[:, :1], shape)
        return {"alike": alike, "apart": drawn, "one": drawn * (np.arange(shape[1]) == 17)[:, None, None]}[channels]

    pattern = {
        "ones": 1,
        "centre": np.outer([0, 1, 0], [0, 1, 0]),
        "diagonal": np.eye(*FILTERS[:2])[:, :, None, None],
        "cancelling": (-1) ** np.arange(FILTERS[1])[:, None, None],
    }[filters]
    check_each_result_against_its_own_terms(scale * mask(IMAGES, 1), np.full(FILTERS, 0.1) * pattern, mask(HEADS, 2.5))


def test_a_pixel_that_no_window_covers_has_no_effect():
    x, w = leaf([[[1, 2, 3, 4, np.inf]]]), leaf([[[1, 1]], [[1, -1]]])
    with autograd.record():
        y = nd.Convolution(x, w, kernel=2, stride=2, num_filter=2, no_bias=True)
    y.backward()
    assert_close(y, [[[3, 7], [-1, -1]]])
    assert_close(x.grad, [[[2, 0, 2, 0, 0]]])
    assert_close(w.grad, [[[4, 6]], [[4, 6]]])


def test_a_kernel_as_large_as_the_image():
    (window, rest), arrays = (
        options_of(((3, 5, 4, 4), 7, 4, 2, 1, 0, 1)),
        [random(3, 5, 4, 4), random(7, 5, 4, 4), random(7)],
    )
    expected = reference.Convolution(*arrays, **window, **rest)
    assert_close(nd.Convolution(*map(nd.array, arrays), **window, **rest), expected)


def test_an_enormous_stride_and_padding():
    x, w = nd.array([[[5, 7]]]), nd.array([[[2]]])
    y = nd.Convolution(x, w, kernel=1, stride=2**31 - 1, pad=2**31 - 1, num_filter=1, no_bias=True)
    assert_close(y, [[[0, 10, 0]]])


def test_target_shape_replaces_pad_and_adj():
    x, w = nd.array([[[1, 2, 3, 4]]]), nd.array([[[1, 2, 3]]])
    y = nd.Deconvolution(x, w, kernel=3, num_filter=1, stride=2, target_shape=6, pad=5, adj=1)
    assert_close(y, [[[5, 4, 9, 6, 13, 8]]])


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Convolution", {"kernel": (3, 2)}, "weight must have shape"),
        ("Convolution", {"kernel": (3,)}, "kernel must be 2 integers"),
        ("Convolution", {"dilate": (3, 3)}, "exceeds an image"),
        ("Convolution", {"stride": (0, 1)}, "stride must be"),
        ("Convolution", {"pad": (-1, 0)}, "pad must be"),
        ("Convolution", {"num_group": 3}, "must divide"),
        ("Convolution", {"no_bias": False}, "bias is missing"),
        ("Convolution", {"layout": "NCW"}, "layout"),
        ("Deconvolution", {"bias": 4}, "no_bias=False"),
        ("Deconvolution", {"adj": (1, 1)}, "less than stride"),
        ("Deconvolution", {"target_shape": (8, 8)}, "too large"),
        ("Deconvolution", {"pad": (4, 4)}, "leaves no result"),
    ],
)
def test_bad_options(name, options, message):
    options = {"kernel": (3, 3), "num_filter": 4, "no_bias": True, **options}
    bias = nd.ones(options.pop("bias")) if "bias" in options else None
    with pytest.raises(MXNetError, match=f"{name}.*{message}"):
        getattr(nd, name)(nd.ones((1, 4, 5, 5)), nd.ones((4, 4, 3, 3)), bias, **options)
