import numpy as np
import pytest

from gradloom import MXNetError, autograd, nd
from tests.helpers import assert_close, leaf


def gradient(head, shape, label, **options):
    x = leaf(np.zeros(shape))
    with autograd.record():
        y = head(x, nd.array(label), **options)
    y.backward(nd.full(y.shape, 7))
    return x.grad.asnumpy()


@pytest.mark.parametrize(
    ("options", "divisor"),
    [
        ({"multi_output": True}, 3),
        ({"multi_output": True, "normalization": "batch"}, 6),
        ({"multi_output": True, "normalization": "valid", "ignore_label": 1}, 5),
        ({"preserve_shape": True}, 1),
        ({"preserve_shape": True, "normalization": "batch"}, 6),
    ],
)
def test_softmax_output_normalisations(options, divisor):
    shape = (2, 2, 3) if "multi_output" in options else (2, 3, 2)
    found = gradient(nd.SoftmaxOutput, shape, [[0, 1, 0], [0, 0, 0]], **options)
    assert_close(np.abs(found), np.full(shape, 0.5 / divisor))


@pytest.mark.parametrize("head", [nd.SoftmaxOutput, nd.SVMOutput])
@pytest.mark.parametrize("label", [[0, 3], [-1, 0], [np.nan, 0], [0, 1, 2]])
def test_bad_labels_matter_only_to_the_gradient(head, label):
    assert np.isfinite(head(nd.zeros((2, 3)), nd.array(label)).asnumpy()).all()
    with pytest.raises(MXNetError, match=f"{head.__name__} backward: .*(out of range|needs 2 labels)"):
        gradient(head, (2, 3), label)


def test_ignored_labels_may_be_out_of_range_and_may_be_all():
    options = {"use_ignore": True, "ignore_label": 255, "normalization": "valid"}
    assert_close(gradient(nd.SoftmaxOutput, (2, 2), [255, 1], **options), [[0, 0], [0.5, -0.5]])
    assert_close(gradient(nd.SoftmaxOutput, (2, 2), [255, 255], **options), np.zeros((2, 2)))


def test_regression_takes_flat_labels_and_is_level_at_the_label():
    assert_close(gradient(nd.LinearRegressionOutput, (2, 1), [1, 2]), [[-1.0], [-2.0]])
    assert_close(gradient(nd.MAERegressionOutput, (1, 2), [[0, 2]]), [[0, -0.5]])


def test_cross_entropy_checks_its_labels_at_once():
    with pytest.raises(MXNetError, match="softmax_cross_entropy: index 3"):
        nd.softmax_cross_entropy(nd.zeros((1, 3)), nd.array([3])).asnumpy()


@pytest.mark.parametrize(
    ("head", "options"),
    [
        (nd.SoftmaxOutput, {"use_ignore": True, "ignore_label": 1}),
        (nd.SoftmaxOutput, {"out_grad": True}),
        (nd.SoftmaxOutput, {"grad_scale": 0}),
        (nd.LinearRegressionOutput, {"grad_scale": 0}),
        (nd.SVMOutput, {"regularization_coefficient": 0}),
    ],
)
def test_an_ignored_sample_gets_no_nan(head, options):
    x = leaf([[np.nan, 0]])
    with autograd.record():
        y = head(x, nd.ones((1, 2) if head is nd.LinearRegressionOutput else 1), **options)
    y.backward(nd.zeros(y.shape))
    assert_close(x.grad, [[0, 0]])
