"""NDArray's own behaviour: types, views, writes, conversions and bad input."""

import copy
import gc
import pickle

import numpy as np
import pytest

import gradloom as mx
from gradloom import MXNetError, nd
from gradloom.ops.families import elementwise
from tests.helpers import assert_close

DTYPES = ["float16", "float32", "float64", "int8", "uint8", "int32", "int64", "bool"]


def grid():
    return nd.arange(12).reshape(3, 4)


def test_arrays_are_float32_unless_that_would_round_an_integer():
    assert nd.array(np.arange(3)).dtype is nd.array([True]).dtype is nd.array(np.ones(2)).dtype is np.float32
    assert nd.array(nd.ones(2, dtype="int8")).dtype is np.int8
    assert nd.array(3.0).shape == () and nd.array([2**30]).asscalar() == 2**30
    with pytest.raises(ValueError, match=r"16777217.*dtype='int64'"):
        nd.array([2**24 + 1])


def test_an_index_that_float32_would_round_raises():
    x = nd.zeros(2**24 + 2, dtype="int8")
    assert x.argmax().asscalar() == 0
    x[-1] = 1
    with pytest.raises(ValueError, match=r"argmax.*dtype='int64'"):
        x.argmax().asscalar()
    assert x.argmax(dtype="int64").asscalar() == 2**24 + 1


def test_integer_arithmetic_is_exact_and_refuses_fractions():
    big, x = nd.array([2**60], dtype="int64"), nd.array([7, -7, -(2**31)], dtype="int32")
    assert (big + (2**60 + 1)).asscalar() == 2**61 + 1
    assert_close(x / 2.0, [3, -3, -(2**30)])
    assert_close(x % 0 + x / 0, [0, 0, 0])
    assert (nd.array([-(2**63)], dtype="int64") / -1).asscalar() == -(2**63)
    assert nd.full(3, 100, dtype="uint8").sum().asscalar() == 44
    for refused in (lambda: x * 0.5, lambda: x + 2**40, lambda: x.__iadd__(0.5), lambda: x.__setitem__(0, 0.5)):
        with pytest.raises(ValueError, match="the scalar"):
            refused()


@pytest.mark.parametrize("dtype", DTYPES)
def test_conversions_keep_values_and_dtype(dtype):
    values = (np.arange(6).reshape(2, 3) % 3).astype(dtype)
    x = nd.array(values, mx.cpu(1), dtype)
    for other in (
        pickle.loads(pickle.dumps(x)),
        copy.deepcopy(x),
        nd.from_dlpack(values),
        nd.from_numpy(values, False),
    ):
        assert other.dtype == values.dtype
        assert_close(other, values)
    assert copy.deepcopy(x).context == mx.cpu(1) and np.asarray(x).dtype == np.from_dlpack(x).dtype == dtype
    assert float(x[0, 1]) == int(x[0, 1]) == 1 and x[0, 1] and not x[0, 0]


@pytest.mark.parametrize(
    ("take", "is_view"),
    [
        *((take, True) for take in (lambda x: x[1], lambda x: x[1:3], lambda x: x[1, 1:3], lambda x: x[1, 2])),
        *(
            (take, True)
            for take in (lambda x: x.reshape(-1), lambda x: x.detach(), lambda x: x.as_in_context(mx.cpu()))
        ),
        *(
            (take, False)
            for take in (lambda x: x[:, 1], lambda x: x[::2], lambda x: x.T, lambda x: nd.reshape(x, (-1,)))
        ),
        *(
            (take, False)
            for take in (lambda x: x.astype("float32"), lambda x: x.slice(1, 2), lambda x: nd.concat(x), copy.copy)
        ),
    ],
)
def test_views_are_where_mxnet_has_them(take, is_view):
    x = grid()
    take(x)[:] = -1
    assert (x.min().asscalar() == -1) == is_view


@pytest.mark.parametrize("rows", [5, 100_000])
@pytest.mark.parametrize("source", [slice(None, -1), slice(-2, None, -1)])
def test_a_write_reads_its_source_first(rows, source):
    expected = np.arange(rows * 3, dtype="float32").reshape(rows, 3)
    x = nd.array(expected)
    for y in (x, expected):
        y[1:] = y[source]
        y[1:] += y[source]
        y -= y[1]
        y[::-1] = y
    assert_close(x, expected)


def test_long_sums_are_accurate():
    x = nd.full((1 << 22, 2), 0.1)
    assert_close(x.mean(), [0.1])
    assert_close(x.sum(0), [0.1 * 2**22] * 2)


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (0, 1), (1, 3), (0, 1, 2, 3)])
def test_reductions_over_several_segments(axes):
    values = np.random.default_rng(0).integers(-9, 9, (130, 2, 1100, 5)).astype("float32")
    assert_close(nd.array(values).sum(axes, True), values.sum(axes, keepdims=True))
    assert_close(nd.array(values).max(axes, True), values.max(axes, keepdims=True))


def test_shared_memory_is_current_on_both_sides_and_outlives_either():
    x = nd.ones(1 << 20) + 1
    theirs = np.from_dlpack(x)
    x += 1
    assert theirs[-1] == 3
    doubled = x * 2
    theirs[:] = 0
    assert doubled[-1].asscalar() == 6 and x[-1].asscalar() == 0
    ours = nd.from_dlpack(nd.to_dlpack_for_write(nd.from_numpy(np.full(1 << 20, 4, "float32"))))
    del x
    gc.collect()
    assert [nd.full(1 << 20, 9).wait_to_read() for _ in range(3)] and not theirs.any()
    ours += 1
    assert ours[-1].asscalar() == 5


def test_two_arrays_on_overlapping_shared_memory_do_not_smear():
    values = np.arange(100, dtype="float32")
    nd.from_numpy(values[1:])[:] = nd.from_numpy(values[:-1])
    assert_close(values, [0, *range(99)])


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda x: x + nd.ones(5), ValueError, r"broadcast_add.*\(3, 4\).*\(5,\)"),
        (lambda x: x * x.astype("float64"), TypeError, "broadcast_mul.*float32.*float64"),
        (lambda x: x.astype("bool") + 1, TypeError, "broadcast_add.*astype"),
        (lambda x: x.astype("bool") * 2, ValueError, "broadcast_mul.*bool"),
        (lambda x: x + "1", TypeError, "broadcast_add.*str"),
        (lambda x: x + x.asnumpy(), TypeError, "broadcast_add.*ndarray"),
        (lambda x: x[0].__iadd__(x), ValueError, r"broadcast_add.*\(3, 4\).*\(4,\)"),
        (lambda x: x.sum(axis=2), ValueError, "sum: axis 2"),
        (lambda x: x.sum(axis=(0, 0)), ValueError, "sum.*twice"),
        (lambda x: x.sum(axes=0), TypeError, "sum.*axes"),
        (lambda x: x.astype("int32").exp(), TypeError, "exp.*int32"),
        (lambda x: nd.exp([1]), TypeError, "exp.*list"),
        (lambda x: nd.dot(x, x), ValueError, r"dot.*\(3, 4\)"),
        (lambda x: x.reshape(5, -1), ValueError, r"reshape.*\(3, 4\).*\(5, -1\)"),
        (lambda x: x[3], IndexError, r"3.*\(3, 4\)"),
        (lambda x: x[0, 0, 0], IndexError, r"\(3, 4\)"),
        (lambda x: x.__setitem__(0, nd.ones(3)), ValueError, r"\(3,\).*\(4,\)"),
        (lambda x: x[:0].max(), ValueError, "max.*empty"),
        (lambda x: nd.zeros((2, -1)), ValueError, r"zeros.*\(2, -1\)"),
        (lambda x: nd.zeros(2, dtype="complex64"), TypeError, "zeros.*complex64"),
        (lambda x: nd.array([[1], [2, 3]]), ValueError, "array"),
        (lambda x: nd.array(["1"]), TypeError, "array"),
        (lambda x: nd.from_numpy(x.asnumpy().T), ValueError, "from_numpy.*contiguous"),
        (lambda x: nd.take(x, x, mode="clamp"), ValueError, "take.*clamp"),
        (lambda x: bool(x), ValueError, "ambiguous"),
        (lambda x: x.asscalar(), ValueError, r"\(3, 4\)"),
    ],
)
def test_bad_input_raises_at_the_call_and_changes_nothing(call, kind, words):
    x = grid()
    with pytest.raises(kind, match=words) as caught:
        call(x)
    assert isinstance(caught.value, MXNetError)
    assert_close(x + 0, np.arange(12).reshape(3, 4))


@pytest.mark.parametrize(("grad", "words"), [(None, "needs a gradient rule"), (lambda g, y: g, "asks for 'y'")])
def test_a_declaration_needs_a_sound_gradient_rule(grad, words):
    with pytest.raises(TypeError, match=words):
        elementwise(grad=grad, register=False)(lambda x: x)


def test_bulk_copies():
    values = np.arange(3 * 500_001, dtype="int32").reshape(3, -1)
    x = nd.array(values, dtype="int32")
    assert_close(x.copy(), values)
    assert_close(nd.concat(x[:, 1:], x), np.concatenate([values[:, 1:], values], 1))


def test_float16_is_compared_with_a_number_as_that_would_be_stored():
    values = np.float16([0.1, 0.3, 2049, 0])
    x = nd.array(values, dtype="float16")
    for number in (0.1, 0.3, 2049):
        for test in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):
            assert getattr(x, test)(number).asnumpy().tolist() == getattr(values, test)(number).tolist()
    assert (x[:1] * 100_000).asscalar() == np.float16(np.float32(values[0]) * 100_000)  # arithmetic keeps the number


@pytest.mark.parametrize(
    "write",
    [
        lambda F, x: x.__setitem__(0, x[2]),
        lambda F, x: x.__setitem__(slice(None), x[::-1]),
        lambda F, x: x.__setitem__(slice(None), x.T),
        lambda F, x: x.__setitem__([1, 2, 0], x[:3]),
        lambda F, x: x.__iadd__(x.T),
        lambda F, x: x.__isub__(x[0]),
        lambda F, x: x[1:].__iadd__(x[:-1]),
        lambda F, x: x.__itruediv__(x[0, 0]),
        lambda F, x: F.dot(x, x, out=x),
        lambda F, x: F.cumsum(x[:-1], axis=0, out=x[1:]),
        lambda F, x: F.sum(x, axis=1, out=x[0]),
    ],
)
def test_a_write_from_its_own_target_reads_before_it_writes(write):
    expected = np.random.default_rng(0).uniform(1, 2, (40, 40)).astype("float32")
    x = nd.array(expected)
    write(nd, x)
    write(np, expected)
    assert_close(x, expected)


def test_numpy_arrays_are_copied_in_and_out_at_the_call():
    source = np.ones(1 << 20, "float32")
    made, assigned = nd.array(source), nd.zeros(source.shape).exp()
    assigned[:] = source
    source[:] = 5
    made.asnumpy()[:] = 6
    assert (made + assigned).max().asscalar() == 2
