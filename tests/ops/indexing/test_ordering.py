"""Sorting and searching at sizes that reach every kernel's blocks and remainders."""

import numpy as np
import pytest

from gradloom import autograd, nd
from tests.helpers import assert_close, leaf
from tests.ops.references.indexing import ordering


def tied_values(shape, has_nan):
    rng = np.random.default_rng(0)
    values = rng.integers(-150, 150, shape).astype("float32")
    values.flat[rng.integers(0, values.size, 9)] = [np.inf, -np.inf, np.nan if has_nan else -0.0] * 3
    return values


@pytest.mark.parametrize("has_nan", [False, True])
@pytest.mark.parametrize(("shape", "axis"), [((9, 1031), 1), ((3, 37, 531), 1), ((700, 5), 0), ((7, 3000), None)])
def test_argmax_finds_the_first(shape, axis, has_nan):
    values = tied_values(shape, has_nan)
    assert_close(nd.array(values).argmax(axis), np.atleast_1d(values.argmax(axis)))
    assert_close(nd.array(values).argmin(axis), np.atleast_1d(values.argmin(axis)))


@pytest.mark.parametrize("is_ascend", [False, True])
@pytest.mark.parametrize(("length", "k"), [(1031, 0), (1031, 5), (1031, 100), (1031, 300), (17, 17), (64, 33), (3, 2)])
def test_topk_is_stable_and_puts_nan_last(length, k, is_ascend):
    values = tied_values((5, length), True)
    values[0].sort()
    values[1, ::-1].sort()
    found = nd.array(values).topk(1, k, "both", is_ascend)
    for actual, expected in zip(found, ordering.topk(values, 1, k, "both", is_ascend), strict=True):
        np.testing.assert_array_equal(actual.asnumpy(), expected)


def test_large_integers_are_compared_exactly():
    x = nd.array([2**62 + 1, 2**62 + 2, 2**62] * 6, dtype="int64")
    assert (x.argmax().asscalar(), x.argmin().asscalar(), x.argsort(dtype="int32")[0].asscalar()) == (1, 2, 2)


def test_the_gradient_of_a_tie_goes_to_the_chosen_element():
    x = leaf([1, 3, 3, 2])
    with autograd.record():
        y = x.topk(ret_typ="value")
    y.backward()
    assert_close(x.grad, [0, 1, 0, 0])


def test_indices_that_their_dtype_would_round_are_refused():
    with pytest.raises(ValueError, match=r"argsort.*int64"):
        nd.arange(3000).argsort(dtype="float16").asnumpy()


def test_k_cannot_exceed_the_axis():
    with pytest.raises(ValueError, match="topk: k is 4"):
        nd.ones((3,)).topk(k=4)
