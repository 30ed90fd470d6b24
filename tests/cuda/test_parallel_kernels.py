"""The kernels that share one line, one window or one place among many threads, at sizes that reach all their passes.

Each runs at a small size, and on hardware at a large one too.
"""

import numpy as np
import pytest

import gradloom as mx
import gradloom.numpy as xp
from gradloom import nd
from gradloom.ops import ops
from gradloom.ops.core.caching import Cache
from gradloom.ops.nn.conv import cuda_convolution

from .comparing import CPU, GPU, compare, needs_gpu, on_hardware

pytestmark = needs_gpu


def sizes(small, large):
    return pytest.mark.parametrize("n", [small, pytest.param(large, marks=on_hardware)])


def integers(stop, *shape):
    return np.random.default_rng(2).integers(0, stop, shape)


def with_ties(*shape):
    values = integers(50, *shape).astype(float)
    values[values == 7] = np.nan
    return values


@sizes(301, 100_003)
@pytest.mark.parametrize("ascending", [False, True])
@pytest.mark.parametrize("k", [0, 1, 5, 70])
def test_sorting_keeps_ties_in_order(n, ascending, k):
    compare(lambda x: nd.topk(x, k=k, is_ascend=ascending), with_ties(2, n))


@sizes(70, 30_011)
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "int64"])
def test_sorting_along_each_axis(n, dtype):
    compare(lambda x: nd.sort(x, 1), (2, n, 3), dtype=dtype)
    compare(nd.sort, (n,), dtype=dtype)


@sizes(300, 50_001)
@pytest.mark.parametrize("search", [nd.argmax, nd.argmin])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_searching_finds_the_first(n, search, dtype):
    for shape in ((3, n), (2, n, 3)):
        compare(lambda x: search(x, 1), integers(20, *shape), dtype=dtype)
        compare(lambda x: search(x, 1), with_ties(*shape))


@sizes(600, 1_000_003)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint64"])
def test_running_sums(n, dtype):
    for shape in ((1, n), (2, n // 2, 3), (7, 40)):
        compare(lambda x: nd.cumsum(x, 1), shape, dtype=dtype)


@sizes(300, 200_003)
@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("dtype", ["float64", "int64"])
def test_recurrences(n, backward, dtype):
    factors = np.random.default_rng(3).uniform(0.1, 1.3, (2, n, 2)) * (4 if dtype == "int64" else 1)
    compare(lambda a, b: ops._recurrence(a, b, first=1, backward=backward), factors, (2, n, 2), dtype=dtype)


@pytest.mark.parametrize(
    "factors", [[0] + [1e100] * 99, [1e-300] * 1 + [1] * 15 + [1e200] * 2 + [1] * 50, [2] * 20 + [np.inf] + [3] * 50]
)
def test_a_running_product_does_not_leave_the_range_before_its_values_do(factors):
    np.testing.assert_allclose(xp.cumprod(xp.asarray(factors, device=GPU)).asnumpy(), np.cumprod(factors), 1e-14)


@sizes(600, 300_001)
@pytest.mark.parametrize("places", [1, 9, 1000])
def test_adding_at_indices(n, places):
    indices = integers(places, n)
    compare(lambda x: nd.take(x, nd.array(indices)), (places,))
    compare(lambda x: nd.take(x, nd.array(indices[: n // 8]), axis=1), (2, places, 5))


@sizes(40, 5_000)
def test_adding_at_indices_that_differ_by_row_and_column(n):
    indices = integers(7, 2, n, 3)
    compare(lambda x: ops._gather(x, nd.array(indices, dtype="int64")), (2, 7, 3))


@sizes(100, 100_000)
def test_the_last_write_to_a_place_wins(n):
    indices = integers(n // 4, n)
    compare(lambda x, rows: nd.contrib.index_copy(x, nd.array(indices), rows), (n // 3, 2), (n, 2))


@sizes(30, 1000)
def test_sparse_products(n):
    matrix = integers(3, n, n) * (integers(9, n, n + 1)[:, 1:] < 3)
    compare(lambda w: nd.dot(nd.array(matrix).tostype("csr"), w), (n, 4))


@sizes(40, 100_000)
@pytest.mark.parametrize("mode", ["edge", "reflect"])
def test_margins(n, mode):
    compare(lambda x: nd.pad(x, mode, (0, 0, 0, 0, 1, 2, n - 1, 3)), (1, 2, 3, n))


@sizes(100, 20_000)
def test_sliding_products(n):
    compare(lambda x, taps: ops._sliding_product(x, taps, lead=2, count=9), (n,), (n - 3,))


@sizes(60, 500_000)
@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pooling_large_windows(n, kind):
    image = integers(20, 1, 2, 9, n // 4) + 1.0
    compare(lambda x: nd.Pooling(x, (7, n // 5), kind, stride=(2, n // 30), pad=(1, 2)), image)


@sizes(7, 57)
@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pooling_small_windows(n, kind):
    compare(lambda x: nd.Pooling(x, (3, 3), kind, stride=(2, 2), pad=(1, 1)), integers(9, 2, n, n, n) + 1.0)


LAYERS = {
    "plain": (6, 7, {"kernel": (3, 3), "pad": (1, 1)}),
    "strided": (5, 6, {"kernel": (3, 2), "stride": (2, 3), "dilate": (2, 1), "pad": (2, 0)}),
    "pointwise": (6, 7, {"kernel": (1, 1)}),
    "grouped": (10, 12, {"kernel": (2, 3), "num_group": 2}),
    "depthwise": (6, 6, {"kernel": (3, 3), "num_group": 6, "pad": (1, 1), "stride": (2, 2)}),
    "long": (1, 2, {"kernel": (6, 6)}),
}


def check_layer(n, channels, filters, options):
    groups, taps = options.get("num_group", 1), options["kernel"]
    shapes = (3, channels, n, n + 1), (filters, channels // groups, *taps), (filters,)
    compare(lambda *arrays: nd.Convolution(*arrays, num_filter=filters, **options), *shapes)
    shapes = (3, filters, n // 2 + 1, n // 2), shapes[1], (channels,)
    compare(lambda *arrays: nd.Deconvolution(*arrays, num_filter=channels, no_bias=False, **options), *shapes)


@sizes(7, 64)
@pytest.mark.parametrize("layer", LAYERS)
def test_convolution(n, layer):
    check_layer(n, *LAYERS[layer])


@pytest.mark.parametrize("layer", ["plain", "pointwise", "grouped"])
def test_convolution_of_some_images_at_a_time(layer, monkeypatch):
    channels, _, options = LAYERS[layer]
    monkeypatch.setattr(cuda_convolution, "_MOST_ELEMENTS", 2 * 42 * channels * np.prod(options["kernel"]).item())
    for op in (ops._convolve, ops._deconvolve, ops._convolution_weights):
        monkeypatch.setattr(op, "plans", Cache(op.plans.size))
    check_layer(6, *LAYERS[layer])


@sizes(100, 100_000)
def test_shrinking_an_image_to_few_pixels(n):
    compare(lambda x: nd.contrib.AdaptiveAvgPooling2D(x, (1, 2)), (1, 2, 2, n))


@sizes(5, 100)
def test_sampling(n):
    grid = np.random.default_rng(4).integers(-40, 40, (2, 2, n, n)) / 32 + 2**-7
    compare(nd.BilinearSampler, (2, 3, 5, 9), grid, dtype="float64")
    compare(nd.BilinearSampler, (2, 40 * n, 2, 3), grid[:, :, :1, :2], dtype="float64")


@sizes(40, 3000)
@pytest.mark.parametrize("options", [{}, {"aligned": True, "sample_ratio": 2}, {"position_sensitive": True}], ids=str)
def test_regions(n, options):
    corners = np.random.default_rng(5).uniform(-3, 9, (n, 4))
    regions = np.column_stack([integers(3, n) - 1, corners[:, :2], corners[:, :2] + corners[:, 2:]])
    align = lambda x: nd.contrib.ROIAlign(x, nd.array(regions), (2, 1), 1.0, **options)  # noqa: E731
    compare(align, (2, 2, 7, 6), dtype="float64")


@sizes(48, 1000)
def test_few_large_regions(n):
    regions = [[0, -2, 1, n + 1, n - 3], [1, 3, 2, 4, n / 2], [-1, 0, 0, n, n]]
    images = with_ties(2, 2, n, n - 1)
    images[:, 0] = np.nan_to_num(images[:, 0])
    images[1, 1] = -np.inf
    compare(lambda x: nd.ROIPooling(x, nd.array(regions), (2, 1), 1.0), images)
    compare(lambda x: nd.contrib.ROIAlign(x, nd.array(regions), (2, 1), 1.0), (2, 1, n, n - 1), dtype="float64")


@sizes(40, 2000)
def test_suppressing_boxes(n):
    rows = np.random.default_rng(6).integers(1, 256, (2, n, 6)) / 256
    rows[..., 4:] = rows[..., 2:4] + 0.25
    compare(lambda x: nd.contrib.box_nms(x, 0.3), rows)


@sizes(7, 300)
def test_matching(n):
    compare(lambda x: nd.contrib.bipartite_matching(x, threshold=1.0)[0], (2, n, n - 1))


@sizes(17, 300)
def test_aligning_long_labels(n):
    labels = integers(4, 2, n) + 1
    labels[1, n // 2 :] = 0
    compare(lambda x: nd.CTCLoss(x, nd.array(labels)), (3 * n // 2 + 1, 2, 5), dtype="float64")


@sizes(600, 100_000)
def test_choosing_by_weight_as_on_the_cpu(n):
    weights, draws = integers(3, 2, n), []
    for context in (CPU, GPU):
        mx.random.seed(1)
        draws.append(nd.sample_multinomial(nd.array(weights, context), 50).asnumpy())
    np.testing.assert_array_equal(*draws)
    assert np.take_along_axis(weights, draws[1], 1).all()
    weights[1, n // 2] = -1
    with pytest.raises(ValueError, match="must not be negative"):
        nd.sample_multinomial(nd.array(weights, GPU)).asnumpy()


@sizes(300, 1_000_000)
def test_shuffling(n):
    order = nd.shuffle(nd.arange(n, ctx=GPU)).asnumpy()
    np.testing.assert_array_equal(np.sort(order), np.arange(n))
    assert abs(np.corrcoef(order, np.arange(n))[0, 1]) < 5 / n**0.5
