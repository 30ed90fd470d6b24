import numpy as np
import pytest

from gradloom import MXNetError, autograd, nd, sym
from tests.helpers import assert_close, leaf
from tests.ops.references.vision import resizing, roi_align


def counting(*shape):
    return np.arange(1.0, np.prod(shape) + 1).reshape(shape)


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({}, (1, 1)),
        ({"scale_height": 1.5, "scale_width": 0.7}, (10, 7)),
        ({"scale_height": 0.5, "scale_width": 0.7, "mode": "odd_scale"}, (4, 7)),
        ({"mode": "to_even_down"}, (6, 10)),
        ({"mode": "to_odd_up"}, (7, 11)),
    ],
)
def test_resized_sizes(options, size):
    assert nd.contrib.BilinearResize2D(nd.ones((1, 1, 7, 10)), **options).shape[2:] == size


@pytest.mark.parametrize("size", [(13, 101), (64, 7)])
def test_resizing_at_ragged_sizes(size):
    x = np.random.default_rng(0).normal(size=(3, 5, 37, 41))
    options = {"height": size[0], "width": size[1], "align_corners": False}
    assert_close(nd.contrib.BilinearResize2D(nd.array(x), **options), resizing.contrib_BilinearResize2D(x, **options))
    assert_close(nd.contrib.AdaptiveAvgPooling2D(nd.array(x), size), resizing.contrib_AdaptiveAvgPooling2D(x, size))


def test_an_infinity_reaches_only_the_results_that_it_has_weight_in():
    y = nd.contrib.BilinearResize2D(nd.array([[[[1, np.inf, 3]]]]), height=1, width=5)
    assert_close(y, [[[[1, np.inf, np.inf, np.inf, 3]]]])


def test_a_bilinear_upsampling_symbol_makes_its_weight():
    y = sym.UpSampling(sym.var("x"), scale=2, sample_type="bilinear", num_filter=3, num_args=1, name="up")
    assert y.list_arguments() == ["x", "up_weight"]
    assert y.infer_shape(x=(1, 3, 5, 6))[:2] == ([(1, 3, 5, 6), (3, 1, 4, 4)], [(1, 3, 10, 12)])


def test_sampling_fades_to_zero_outside_and_passes_nan_on():
    grid = leaf([[[[-1, 0.5, 2, 3, 1e30, -np.inf, np.nan]], [[0] * 7]]])
    with autograd.record():
        y = nd.BilinearSampler(nd.array([[[[4, 8]]]]), grid)
    y.backward()
    assert_close(y, [[[[4, 7, 4, 0, 0, 0, np.nan]]]])
    assert_close(grid.grad[0, 0, 0, :6], [2, 2, -4, 0, 0, 0])


def test_regions_by_example():
    data, regions = nd.array(counting(1, 1, 6, 6)), nd.array([[0, 0.5, 1.5, 8, 4.4], [-1, 0, 0, 3, 3]])
    assert_close(nd.ROIPooling(data, regions, (2, 3), 1).reshape((2, 6)), [[22, 24, 0, 28, 30, 0], [0] * 6])
    expected = [[16.1, 18.572222, 6.45, 24.8, 27.272222, 9.35], [0] * 6]
    assert_close(nd.contrib.ROIAlign(data, regions, (2, 3), 1).reshape((2, 6)), expected)


def test_roi_align_with_many_channels_and_a_region_far_larger_than_the_image():
    x, regions = counting(2, 150, 9, 11), np.array([[1, 1.25, 2, 9, 7.5], [0, -4000, -3, 4000, 20]])
    data, options = leaf(x, dtype="float64"), ((3, 2), 1.0, -1, False, True)
    with autograd.record():
        y = nd.contrib.ROIAlign(data, nd.array(regions), *options)
    y.backward(y)
    assert_close(y, roi_align.contrib_ROIAlign(x, regions, *options))
    assert_close((data.grad * data).sum(), (y * y).sum())  # the backward is the adjoint


@pytest.mark.parametrize("pool", [nd.ROIPooling, nd.contrib.ROIAlign])
@pytest.mark.parametrize("region", [[2, 0, 0, 1, 1], [np.nan, 0, 0, 1, 1], [0, 0, 0, np.inf, 1], [0, np.nan, 0, 1, 1]])
def test_a_bad_region_raises(pool, region):
    with pytest.raises(MXNetError, match=r"ROI.*region 1 must be in one of the 2 images"):
        pool(nd.ones((2, 1, 4, 4)), nd.array([[0, 0, 0, 1, 1], region]), (2, 2), 1).wait_to_read()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nd.contrib.BilinearResize2D(x, scale_height=2), "must both be given"),
        (lambda x: nd.contrib.BilinearResize2D(x, height=0), "cannot be resized"),
        (lambda x: nd.contrib.BilinearResize2D(x, mode="like"), "needs the array like"),
        (lambda x: nd.contrib.AdaptiveAvgPooling2D(x[0]), "must have shape"),
        (lambda x: nd.UpSampling(x, nd.ones((1, 2, 3, 3)), scale=2, sample_type="nearest"), "cannot be repeated"),
        (lambda x: nd.UpSampling(x, scale=2, sample_type="bilinear"), "and a weight"),
        (lambda x: nd.BilinearSampler(x, nd.ones((2, 2, 3, 3))), "grid must have shape"),
        (lambda x: nd.GridGenerator(nd.ones((1, 6)), "affine"), "target_shape"),
        (lambda x: nd.ROIPooling(x, nd.ones((1, 4)), (2, 2), 1), "rois must have shape"),
        (lambda x: nd.contrib.ROIAlign(x, nd.zeros((1, 5)), (2, 2), 1, position_sensitive=True), "multiple of 4"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(MXNetError, match=message):
        call(nd.ones((1, 2, 4, 4)))
