"""Each function's declared examples, against NumPy and against finite differences."""

import os
import warnings
import zlib

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import gradloom as mx
import gradloom.numpy as xp
from gradloom.numpy._conversion import SUPPORTED
from gradloom.numpy._declaring import DECLARED, Numbers, numpys
from gradloom.ops.core.nesting import leaves_of, mapped

IS_LONG = os.environ.get("HYPOTHESIS_PROFILE") == "long"
DTYPES = sorted(map(str, SUPPORTED)) if IS_LONG else ["float64", "float32", "complex128", "int32"]
# NumPy refuses these dtypes, where we give its result for the same values as floats.
ALSO_TAKEN = dict.fromkeys(["quantile", "percentile", "nanquantile", "nanpercentile", "gradient", "var"], "bool")
ALSO_TAKEN["polyfit"] = "float16"
each_function = pytest.mark.parametrize("name", [name for name, each in DECLARED.items() if each.examples])


def reference(name):
    home, _, last = name.rpartition(".")
    return numpys(name) or getattr({"special": scipy.special, "linalg": scipy.linalg}[home], last)


def is_numbers(x):
    return isinstance(x, Numbers)


def drawn(numbers, dtype, rng):
    dtype = np.dtype(dtype)
    values = rng.uniform(numbers.low, numbers.high, numbers.shape)
    if dtype.kind == "c":
        values = values + 1j * rng.uniform(0.1, 0.6, numbers.shape)
    elif dtype.kind != "f":
        values = np.round(abs(values) if dtype.kind == "u" else values)
    values = np.asarray(values, dtype)
    return np.asarray(numbers.form(values)) if numbers.form else values


class Example:
    """A call whose placeholders can be filled with any arrays."""

    def __init__(self, name, call, dtype):
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        self.nest = call.args, call.kwargs
        self.arrays = [drawn(x, dtype, rng) for x in leaves_of(self.nest, is_numbers) if is_numbers(x)]

    def __call__(self, function, arrays):
        given = iter(arrays)
        args, kwargs = mapped(lambda x: next(given) if is_numbers(x) else x, self.nest, is_leaf=is_numbers)
        return function(*args, **kwargs)


def scattered_in_memory(values):
    """A view with the same values, which runs backward over every other element of a transposed array."""
    if not values.ndim:
        return xp.stack([values, values])[1, ...]
    return xp.flip(xp.repeat(xp.flip(values.T), 2, -1)[..., ::2]).T


def assert_same(ours, theirs, dtype):
    if not isinstance(ours, xp.ndarray):
        assert ours == theirs
        return
    theirs = np.asarray(theirs)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    if theirs.dtype.kind in "fc":
        least_precise = max(np.finfo(x).eps for x in (theirs.dtype, np.dtype(dtype)) if x.kind in "fc")
        scale = np.max(abs(theirs), where=np.isfinite(theirs), initial=1)
        np.testing.assert_allclose(ours.asnumpy(), theirs, rtol=16 * least_precise, atol=16 * least_precise * scale)
    else:
        np.testing.assert_array_equal(ours.asnumpy(), theirs)


def expected_of(name, example, dtype, arrays):
    """What the reference gives, but for the differences that the manual lists."""
    function, wide = reference(name), [x.astype("float64") for x in arrays if x.dtype.kind != "c"]
    is_special = name.startswith("special.") and arrays
    if is_special and dtype == "float16":
        return mapped(lambda y: y.astype(dtype), example(function, wide))
    if (is_special or name == "linalg.solve_triangular") and np.dtype(dtype).kind in "biu":
        return example(function, wide)
    if name in ("linalg.eig", "linalg.eigvals"):
        return mapped(lambda y: y + 0j, example(function, arrays))
    try:
        return example(function, arrays)
    except TypeError:
        if ALSO_TAKEN.get(name) != dtype:
            raise
        return example(function, wide)


def compare(name, example, dtype, make, function):
    theirs, ours = [x.copy() for x in example.arrays], list(map(make, example.arrays))
    with warnings.catch_warnings(action="ignore"):
        try:
            expected = expected_of(name, example, dtype, theirs)
        except (TypeError, ValueError, OverflowError, ZeroDivisionError):
            assert dtype != "float64" or isinstance(reference(name), np.ufunc), "a bad example"
            with pytest.raises((TypeError, ValueError, OverflowError, ZeroDivisionError)):
                example(function, ours)
            return
        results = example(function, ours)
    assert isinstance(results, tuple) == isinstance(expected, tuple)
    for x, y in zip(leaves_of([results, ours]), leaves_of([expected, theirs]), strict=True):
        assert isinstance(x, xp.ndarray) or not isinstance(y, np.ndarray) or function is reference(name)
        if not isinstance(x, np.ndarray | np.generic):
            assert_same(x, y, dtype)
    if make is xp.asarray and name != "lib.stride_tricks.sliding_window_view":
        for x, y in zip(leaves_of(results), leaves_of(expected), strict=True):
            if isinstance(x, xp.ndarray) and isinstance(y, np.ndarray):
                assert [xp.shares_memory(x, a) for a in ours] == [np.shares_memory(y, a) for a in theirs]


def refuses_complex(name):
    return name.startswith("special.") and name not in ("special.logsumexp", "special.xlogy", "special.xlog1py")


@each_function
def test_values(name):
    function = DECLARED[name].function
    for call in DECLARED[name].examples:
        for dtype in DTYPES:
            example = Example(name, call, dtype)
            if np.dtype(dtype).kind == "c" and example.arrays and refuses_complex(name):
                with pytest.raises(TypeError, match="real numbers"):
                    example(function, list(map(xp.asarray, example.arrays)))
            else:
                compare(name, example, dtype, xp.asarray, function)
        example = Example(name, call, "float64")
        compare(name, example, "float64", scattered_in_memory, function)
        if numpys(name):
            compare(name, example, "float64", xp.asarray, reference(name))


@pytest.mark.parametrize(
    ("name", "dtype"), [("logical_and", "bool"), ("pad", "bool"), ("linalg.matrix_power", "float16")]
)
def test_values_in_rare_dtypes(name, dtype):
    for call in DECLARED[name].examples:
        compare(name, Example(name, call, dtype), dtype, xp.asarray, DECLARED[name].function)


def loss_of(name, example):
    """A real function of everything that a call gives or writes. It is not linear, so second derivatives show."""
    function, _, has_free_signs = DECLARED[name]

    def loss(arrays):
        arrays, total, rng = list(map(xp.copy, arrays)), xp.zeros(()), np.random.default_rng(1)
        results = example(function, arrays)
        for y in leaves_of(arrays if results is None else results):
            if isinstance(y, xp.ndarray) and y.dtype.kind in "fc":
                y = xp.where(xp.isfinite(y), y, 0)
                y = (y * y.conj()).real if has_free_signs and y.ndim >= arrays[0].ndim else y
                z = (
                    y * (rng.normal(size=y.shape) + (1j * rng.normal(size=y.shape) if y.dtype.kind == "c" else 0))
                ).real
                total = total + xp.sum(z + 0.1 * z * z)
        return total

    return loss


def along(gradients, direction):
    return sum(np.vdot(g, d).real for g, d in zip(gradients, direction, strict=True))


@each_function
def test_gradients_of_two_orders(name):
    step, rng = 1e-6, np.random.default_rng(2)
    for call in DECLARED[name].examples:
        for dtype in ("float64", "complex128"):
            example = Example(name, call, dtype)
            point, loss = example.arrays, loss_of(name, example)
            with warnings.catch_warnings(action="ignore"):
                try:
                    loss(point)
                except (TypeError, ValueError):  # as test_values has found NumPy to do
                    continue
                if not point:
                    continue
                direction = [np.asarray(drawn(Numbers(x.shape, -1, 1), x.dtype, rng)) for x in point]
                ahead, behind = ([x + s * d for x, d in zip(point, direction, strict=True)] for s in (step, -step))
                ahead, behind, gradient = list(map(np.asarray, ahead)), list(map(np.asarray, behind)), mx.grad(loss)
                slope = float(loss(ahead) - loss(behind)) / (2 * step)
                assert along(gradient(point), direction) == pytest.approx(slope, rel=1e-6, abs=1e-6), (call, dtype)
                (curvatures,) = mx.hvp(loss, [point], [direction])
                for found, later, earlier in zip(curvatures, gradient(ahead), gradient(behind), strict=True):
                    expected = (later - earlier) / (2 * step)
                    tolerance = 1e-6 * np.max(abs(expected), initial=1)
                    np.testing.assert_allclose(
                        found, expected, atol=tolerance, equal_nan=False, err_msg=f"{call} {dtype}"
                    )


@each_function
@pytest.mark.filterwarnings("ignore")
def test_jit_and_vmap_equal_plain_calls(name):
    """A function whose shapes depend on values runs without a plan, and must be right too."""
    for call in DECLARED[name].examples:
        takes_floats = "d" * getattr(reference(name), "nin", 0) in {
            x.split("->")[0] for x in getattr(reference(name), "types", [""])
        }
        example = Example(name, call, "float64" if takes_floats else "int32")
        if not takes_floats and float in map(type, call.args):  # as test_values has found, that is refused
            continue

        def function(*arrays, example=example):
            results = leaves_of([example(DECLARED[name].function, arrays), arrays])
            return [y for y in results if isinstance(y, xp.ndarray)]

        items = [[x.copy() for x in example.arrays], [np.asarray(x * 0.99, x.dtype) for x in example.arrays]]
        expected = [function(*map(xp.asarray, item)) for item in items]
        pairs = list(zip(mx.jit(function)(*map(xp.asarray, items[0])), expected[0], strict=True))
        if example.arrays and [y.shape for y in expected[0]] == [y.shape for y in expected[1]]:
            found = mx.vmap(function)(*map(xp.stack, zip(*items, strict=True)))
            pairs += zip(found, map(xp.stack, zip(*expected, strict=True)), strict=True)
        for ours, theirs in pairs:
            assert_same(ours, theirs.asnumpy(), "float64")
