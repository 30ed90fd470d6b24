"""Operators that move or choose elements: their views, their edge cases and their refusals."""

import numpy as np
import pytest

from gradloom import MXNetError, autograd, nd
from tests.helpers import assert_close, leaf


@pytest.mark.parametrize(("method", "args"), [("expand_dims", [0]), ("squeeze", []), ("flatten", [])])
def test_methods_copy_unless_in_place(method, args):
    x = nd.zeros((2, 1, 3))
    getattr(x, method)(*args)[:] = 1
    assert_close(x, np.zeros(x.shape))
    getattr(x, method)(*args, inplace=True)[:] = 1
    assert_close(x, np.ones(x.shape))


def test_one_part_is_an_array_and_a_copy():
    x = nd.zeros((2, 3))
    x.split(1)[:] = 1
    nd.concatenate([x])[:] = 1
    assert_close(x, np.zeros(x.shape))
    assert nd.concatenate([x], always_copy=False) is x


def test_reshape_takes_the_arguments_of_old_models():
    assert nd.reshape(nd.ones((2, 3, 4)), target_shape=(3, 0)).shape == (3, 8)
    assert nd.reshape(nd.ones((2, 3, 4)), target_shape=(0, 0), keep_highest=True).shape == (2, 12)


def test_embedding_sums_the_gradients_of_repeated_ids():
    rng = np.random.default_rng(0)
    ids, table, head = rng.integers(0, 50, (31, 17)), rng.normal(size=(50, 301)), rng.normal(size=(31, 17, 301))
    weight, expected = leaf(table), np.zeros_like(table)
    with autograd.record():
        y = nd.Embedding(nd.array(ids), weight, 50, 301)
    y.backward(nd.array(head))
    np.add.at(expected, ids, head)
    assert_close(y, table[ids])
    assert_close(weight.grad, expected)


def test_one_hot_drops_fractions_and_ignores_bad_indices():
    rows = nd.array([1.9, -0.5, -1, 2, np.nan, np.inf]).one_hot(2)
    assert_close(rows, [[0, 1], [1, 0], *[[0, 0]] * 4])


def test_sequence_mask_hides_nan_and_allows_long_lengths():
    masked = nd.SequenceMask(nd.array([[1, np.nan], [3, 4]]), nd.array([1, 9]), True, -1, axis=1)
    assert_close(masked, [[1, -1], [3, 4]])


def test_ravelling_with_an_unknown_first_size():
    points = nd.array([[7, 2**40], [2, 0]], dtype="int64")
    flat = nd.ravel_multi_index(points, (-1, 3))
    assert_close(flat, [23, 3 * 2**40])
    assert_close(nd.unravel_index(flat, (-1, 3)), points.asnumpy())


def test_linspace_ends_exactly():
    assert nd.linspace(0, 1, 50, dtype="float64")[-1].asscalar() == 1
    assert_close(nd.linspace(0, -5, 3, dtype="int32"), [0, -2, -5])


REFUSALS = {
    r"Embedding: index -1 is out": lambda x: nd.Embedding(nd.array([-1]), x, 2, 3),
    r"Embedding: index 2 is out": lambda x: nd.Embedding(nd.array([2]), x, 2, 3),
    r"Embedding: weight must": lambda x: nd.Embedding(nd.array([0]), x, 3, 2),
    r"SequenceLast: length 0 is not from 1 to 2": lambda x: nd.SequenceLast(x, nd.array([1, 0, 2]), True),
    r"SequenceReverse: length 3 is not from 0 to 2": lambda x: nd.SequenceReverse(x, nd.array([1, 0, 3]), True),
    r"SequenceMask: .*is off": lambda x: nd.SequenceMask(x, nd.ones(3)),
    r"SequenceMask: .*shape \(3,\)": lambda x: nd.SequenceMask(x, nd.ones(2), True),
    r"gather_nd: index 3 is out": lambda x: nd.gather_nd(x, nd.array([[0], [3]])),
    r"scatter_nd: data must": lambda x: nd.scatter_nd(x, nd.array([[0]]), (4, 3)),
    r"unravel_index: index 6 is out": lambda x: nd.unravel_index(x * 6, (2, 3)),
    r"ravel_multi_index: .*int64": lambda x: nd.ravel_multi_index(x, (2, 2**24)),
    r"where: the condition": lambda x: nd.where(nd.ones(3), x, x),
    r"slice_axis: .*from 0 to 4": lambda x: x.slice_axis(1, 0, 4),
    r"slice_like: .*does not fit": lambda x: x.slice_like(x.T),
    r"Crop: .*does not fit": lambda x: nd.Crop(x.reshape(1, 1, 2, 3), offset=(1, 0), h_w=(2, 2)),
    r"split: .*2 equal parts": lambda x: x.split(2),
    r"split: squeeze_axis": lambda x: x.split(1, squeeze_axis=True),
    r"split_v2: .*in order": lambda x: x.split_v2((2, 1), 1),
    r"squeeze: .*size 1": lambda x: x.squeeze(0, inplace=True),
    r"expand_dims: axis 3": lambda x: x.expand_dims(3),
    r"reshape_like: .*shape \(5,\)": lambda x: x.reshape_like(nd.ones(5)),
    r"broadcast_axis: .*cannot be broadcast": lambda x: x.broadcast_axes(0, 4),
    r"pad: .*too short": lambda x: x.pad("reflect", (2, 0, 0, 0)),
    r"pad: .*negative": lambda x: x.pad("constant", (0, 0, -1, 0)),
    r"tile: .*negative": lambda x: x.tile(-1),
    r"diag: .*twice": lambda x: x.diag(0, 1, -1),
    r"depth_to_space: .*multiple": lambda x: x.reshape(1, 6, 1, 1).depth_to_space(2),
    r"boolean_mask: index must": lambda x: nd.contrib.boolean_mask(x, x),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_bad_input_names_the_operator_and_the_cause(message):
    with pytest.raises(MXNetError, match=message):
        REFUSALS[message](nd.ones((2, 3))).asnumpy()
