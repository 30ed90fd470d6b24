"""``x[key]`` and ``x[key] = value``, played against NumPy."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import gradloom
from gradloom import MXNetError, autograd, nd
from gradloom.graph import CachedFunction
from gradloom.testing import check_gradients
from tests.helpers import assert_close, leaf

many = settings(max_examples=10 * settings().max_examples)


@st.composite
def subscripts(draw):
    """Distinct values, a key for NumPy, and the same key with its arrays in any spelling."""
    shape = draw(npst.array_shapes(min_dims=1, max_dims=4, max_side=4))
    joint = draw(npst.array_shapes(min_dims=1, max_dims=2, min_side=0, max_side=3))
    key = []
    for size in shape:
        index = st.integers(-size, size - 1)
        array = npst.arrays("int64", st.sampled_from([joint, joint[-1:], (1,)]), elements=index)
        key.append(draw(st.one_of(array, st.just(slice(None)), st.slices(size), index)))
    first, last = sorted(draw(st.integers(0, len(key))) for _ in range(2))
    key = draw(st.sampled_from([key, key[:last], [*key[:first], ..., *key[last:]]]))
    for _ in range(draw(st.integers(0, 2))):
        key.insert(draw(st.integers(0, len(key))), None)
    spellings = st.sampled_from([nd.array, lambda x: nd.array(x, dtype="int32"), np.array, lambda x: list(x) or x])
    ours = tuple(draw(spellings)(item) if isinstance(item, np.ndarray) else item for item in key)
    return np.arange(np.prod(shape), dtype="float32").reshape(shape), tuple(key), ours


@many
@given(subscripts())
def test_reading_and_its_gradient(case):
    values, theirs, ours = case
    expected, x = np.atleast_1d(values[theirs]), leaf(values)
    head = np.arange(1, expected.size + 1).reshape(expected.shape)
    with autograd.record():
        y = x[ours]
    y.backward(nd.array(head))
    assert_close(y, expected)
    assert_close(x.grad, np.bincount(expected.ravel().astype(int), head.ravel(), values.size).reshape(values.shape))


@many
@given(subscripts(), st.booleans())
def test_writing_and_its_gradient(case, is_broadcast):
    values, theirs, ours = case
    shape = values[theirs].shape[-1:] if is_broadcast else values[theirs].shape
    new = values.size + np.arange(np.prod(shape), dtype="float32").reshape(shape)
    expected, plain, x, value = values.copy(), nd.array(values), leaf(values), leaf(new)
    for place, item in zip(values[theirs].flat, np.broadcast_to(new, values[theirs].shape).flat, strict=True):
        expected.flat[int(place)] = item
    plain[ours] = new
    with autograd.record():
        y = x * 1
        y[ours] = value
    y.backward(nd.array(values + 1))
    gradient = np.bincount(expected.ravel().astype(int), values.ravel() + 1, values.size + new.size)
    assert_close(plain, expected)
    assert_close(y, expected)
    assert_close(x.grad, gradient[: values.size].reshape(values.shape))
    assert_close(value.grad, gradient[values.size :].reshape(new.shape))


def test_second_derivatives_through_repeated_indices():
    def function(x, value):
        y = x * x
        y[[2, 0, 2], 1:] = value * value
        return y[[2, 2, 1], [1, 1, 0]] * y[0]

    rng = np.random.default_rng(0)
    check_gradients(function, rng.normal(size=(3, 3)), rng.normal(size=(3, 2)))


@pytest.mark.parametrize("dtype", ["float16", "int8", "bool"])
def test_assigning_numbers_in_narrow_dtypes(dtype):
    x = nd.zeros((2, 3), dtype=dtype)
    x[[0, 1], [2, 0]] = 1
    assert_close(x, [[0, 0, 1], [1, 0, 0]])


def test_the_source_is_read_before_it_is_overwritten():
    x = nd.array([1, 2, 0, 3])
    x[x] = x
    assert_close(x, [0, 1, 2, 3])
    x[[1, 2, 3]] = x[:3]
    assert_close(x, [0, 0, 1, 2])
    x[::-1] = x
    assert_close(x, [2, 1, 0, 0])


def test_only_contiguous_basic_subscripts_are_views():
    x = nd.zeros((2, 3))
    x[1][[0, 2]] = 5
    x[[0]][:] = 7
    x[:, 1][:] = 7
    x[[0, 0], 1] += 1
    assert_close(x, [[0, 1, 0], [5, 0, 5]])


@pytest.mark.parametrize(
    "key", [2, -3, [0, 2], (0, [-4]), np.array([2**40]), np.array([np.nan]), (0, 0, 0), (..., ...)]
)
def test_indices_known_on_the_host_are_refused_at_once(key):
    x = nd.ones((2, 3))
    with pytest.raises(IndexError, match="getitem"):
        x[key]
    with pytest.raises(IndexError, match="setitem"):
        x[key] = 0
    assert_close(x, np.ones((2, 3)))


@pytest.mark.parametrize("index", [2, -3, np.nan, np.inf])
def test_a_bad_index_array_raises_and_writes_nothing(index):
    x = nd.ones((2, 3))
    with pytest.raises(IndexError, match="out of range"):
        x[nd.array([0, index])].asnumpy()
    x[nd.array([0, index])] = 0
    with pytest.raises(IndexError, match="out of range"):
        x.wait_to_read()
    assert_close(x, np.ones((2, 3)))


def test_masks_are_not_taken_for_positions():
    x = nd.array([5, -1, 2])
    for mask in (x > 0, nd.logical_not(x), x.astype("bool"), x.asnumpy() > 0, [True, False, True], True):
        with pytest.raises(TypeError, match="boolean_mask"):
            x[mask]
        with pytest.raises(TypeError, match="boolean_mask"):
            x[mask] = 0
    assert_close(x[(x > 0).astype("int32")], [-1, 5, -1])


@pytest.mark.parametrize("key", [1.5, "a", [[0], [0, 1]], slice(0, 2, 0), ([0, 1], [0, 1, 2])])
def test_malformed_keys(key):
    with pytest.raises(MXNetError, match="getitem"):
        nd.ones((2, 3))[key]


def test_an_array_with_no_axes():
    x = nd.zeros(())
    x[:] = np.ones(())
    assert_close(x[...], 1)
    assert_close(x[None], [1])


def test_slice_assign():
    x = nd.zeros((2, 3))
    assert x.slice_assign(nd.array([[1, 2]]), (0, 0), (1, 3), (1, 2)) is x
    assert x.slice_assign_scalar(4, (1, None), (2, 2), (None, None)) is x
    assert_close(x, [[1, 0, 2], [4, 4, 0]])


def written_in_place(x):
    mask = nd.zeros(4)
    mask[:] = x > 15
    return mask


def narrowed_in_place(x):
    mask = nd.ones(4)
    mask *= x > 15
    return mask


@gradloom.elementwise
def is_large(x):
    return x > 15


MASKS = {
    "product": lambda x: (x > 15) * (x < 35),
    "with plain numbers": lambda x: (x > 15) * nd.array([1, 1, 0, 1]),
    "complement": lambda x: 1 - (x > 15),
    "column": lambda x: (x.reshape(4, 1) > 15)[:, 0],
    "part": lambda x: (x > 15)[1:],
    "joined": lambda x: nd.concat(x[:2] > 15, x[2:] < 35, dim=0),
    "gathered": lambda x: (x > 15)[[3, 2, 1, 0]],
    "any": lambda x: nd.stack(x > 35, x < 15).max(axis=0),
    "where": lambda x: nd.where(x > 15, nd.ones(4), nd.zeros(4)),
    "cast": lambda x: (x > 15).astype("float64"),
    "of integers": lambda x: (x.astype("int32") > 15).copy(),
    "moved": lambda x: (x > 15).as_in_context(gradloom.cpu(1)),
    "pickled": lambda x: pickle.loads(pickle.dumps(x > 15)),
    "through NumPy": lambda x: (x > 15).asnumpy(),
    "from NumPy": lambda x: nd.array(x.asnumpy() > 15),
    "graph": lambda x: CachedFunction(lambda x: [(x > 15) * (x < 35)])(x)[0],
    "own operator": is_large,
    "written": written_in_place,
    "narrowed": narrowed_in_place,
}


@pytest.mark.parametrize("make", MASKS.values(), ids=MASKS)
def test_a_mask_never_picks_rows_0_and_1(make):
    x = nd.array([10, 20, 30, 40])
    mask = make(x)
    for use in (lambda: x[mask], lambda: x.__setitem__(mask, 0), lambda: x.reshape(1, 4)[:, mask]):
        with pytest.raises(TypeError, match="boolean_mask"):
            use()
    assert_close(x, [10, 20, 30, 40])


def test_positions_stay_positions_although_they_are_0_and_1_or_come_from_a_comparison():
    x = nd.array([10, 20, 30, 40])
    assert_close(x[nd.array([0, 1, 1, 0])], [10, 20, 20, 10])
    assert_close(x[(x > 15).astype("int32")], [10, 20, 20, 20])
    assert_close(x[(x.astype("int32") > 15).astype("int32", copy=False)], [10, 20, 20, 20])
    assert_close(x[(x > 15) * nd.arange(4)], [10, 20, 30, 40])
    assert_close(x[(x > 35).sum()], [20])
