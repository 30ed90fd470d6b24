import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import gradloom as mx
import gradloom.numpy as xp

many = settings(max_examples=max(settings().max_examples, 300))


@st.composite
def arrays_and_keys(draw):
    """Any mixture of the kinds of index. Some are out of range, or do not fit together."""
    shape = draw(
        hnp.array_shapes(min_dims=0, max_dims=4, min_side=0 if draw(st.integers(0, 5)) == 0 else 2, max_side=3)
    )
    items, axis = [], 0
    while draw(st.integers(0, 4)) and len(items) < 5:
        kind = draw(st.sampled_from(["int", "slice", "new", "dots", "array", "list", "mask", "flag"]))
        size = shape[axis] if axis < len(shape) else 1
        places = hnp.arrays(
            np.int64, st.sampled_from([(), (2,), (2, 1), (1,)]), elements=st.integers(-size, max(size - 1, 0))
        )
        if kind == "mask":
            items.append(draw(hnp.arrays(bool, shape[axis : axis + draw(st.integers(1, 2))])))
            axis += items[-1].ndim
            continue
        choices = {"int": st.integers(-size - 1, size), "slice": st.slices(size), "array": places}
        choices |= {
            "list": places.map(np.ndarray.tolist),
            "new": st.none(),
            "dots": st.just(...),
            "flag": st.booleans(),
        }
        items.append(draw(choices[kind]))
        axis += kind in ("int", "slice", "array", "list")
    values = np.arange(1.0, 1 + np.prod(shape)).reshape(shape)
    return np.asarray(values * draw(st.sampled_from([1, 1 + 2j]))), tuple(items), draw(st.booleans())


def ours(values, is_transposed):
    return xp.array(values.T).T if is_transposed and values.ndim else xp.array(values)


@many
@given(arrays_and_keys())
def test_reading(case):
    values, key, is_transposed = case
    x = ours(values, is_transposed)
    try:
        expected = values[key]
    except IndexError:
        with pytest.raises(IndexError, match="getitem"):
            x[key]
        return
    np.testing.assert_array_equal(x[key].asnumpy(), expected, strict=True)
    assert xp.shares_memory(x[key], x) == np.shares_memory(expected, values)


@many
@given(arrays_and_keys(), st.booleans())
def test_writing(case, is_one_number):
    values, key, is_transposed = case
    x, expected = ours(values, is_transposed), values.copy()
    try:
        new = -1 if is_one_number else -values[key]
    except IndexError:
        new = -1
    try:
        expected[key] = new
    except IndexError:
        with pytest.raises(IndexError, match="setitem"):
            x[key] = new
    else:
        x[key] = new
    np.testing.assert_array_equal(x.asnumpy(), expected)


def test_elements_are_copies_so_a_swap_works():
    x = xp.arange(3)
    x[0], x[2] = x[2], x[0]
    first = x[0]
    first += 10
    assert x.tolist() == [2, 1, 0] and first == 12


def test_an_index_of_ours_is_checked_at_once_and_spoils_nothing():
    x = xp.ones(3)
    with pytest.raises(IndexError, match="index 3 is out of range"):
        x[xp.array([0, 3])] = 5
    with pytest.raises(IndexError, match="take"):
        xp.take(x, [-4])
    assert x.tolist() == [1, 1, 1]


@pytest.mark.parametrize("key", [1.0, "a", xp.ones(2), [0.5], (0, 0)])
def test_what_is_no_index(key):
    with pytest.raises(IndexError):
        xp.ones(3)[key]


def test_read_only_views():
    x = xp.ones((2, 2))
    for view in (xp.broadcast_to(x, (3, 2, 2)), x.diagonal(), x.imag, xp.broadcast_to(x, (3, 2, 2))[0]):
        for key in (0, [0], view > 0):
            with pytest.raises(ValueError, match="read-only"):
                view[key] = 2
        with pytest.raises(ValueError, match="read-only"):
            view += 1


def test_of_two_writes_to_one_place_the_last_has_the_gradient():
    def f(v):
        x = xp.zeros(2)
        x[[1, 1, 0]] = v
        return x @ [2, 3]

    assert mx.grad(f)(np.ones(3)).tolist() == [0, 3, 2]


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "maximum", "divide", "power"])
def test_ufunc_methods(name):
    values, places = np.random.default_rng(0).uniform(1, 2, (5, 3)), [1, 3, 1, 1]

    def run(np_, x):
        op, target = getattr(np_, name), x.copy()
        op.at(target, places, x[:4])
        # With AVX-512, NumPy's own power.reduceat skips elements, so its pieces are spelled out.
        pieces = [op.reduce(x[:3]), x[3], op.reduce(x[1:])] if type(x) is np.ndarray else op.reduceat(x, [0, 3, 1])
        parts = target, op.reduce(x), op.accumulate(x, 1), pieces, op.outer(x[0], x[1])
        return np_.concatenate(parts, axis=None)

    np.testing.assert_allclose(run(xp, xp.asarray(values)), run(np, values), rtol=1e-13)
    direction = np.random.default_rng(1).normal(size=values.shape)
    expected = (run(np, values + 1e-7 * direction) - run(np, values - 1e-7 * direction)) / 2e-7
    np.testing.assert_allclose(mx.jvp(lambda x: run(np, x), values, direction)[1], expected, rtol=1e-5, atol=1e-7)
