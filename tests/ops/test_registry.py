"""The suite that every public operator joins by being declared."""

import contextlib
import inspect
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradloom import MXNetError, autograd, nd
from gradloom.ops import registry
from gradloom.ops.core import Fixed
from gradloom.testing import check_gradients
from gradloom.testing.calls import arrays_of, as_function, calls, invoke, substituted, to_array
from gradloom.testing.gradients import listed, pull_back, variable
from tests.helpers import IS_LONG, assert_close

from .references import reference_of

OPERATORS = sorted({op for op in registry.values() if op.is_public}, key=lambda op: (op.__module__, op.name))
DIFFERENTIABLE = [op for op in OPERATORS if op.inputs and np.dtype("float64") in op.dtypes]


def label(op):
    return f"{op.__module__.rpartition('.')[2]}-{op.name}"


def dtypes_to_test(op):
    """Each dtype costs compilations, so the quick profile takes the first two and one other for each operator."""
    first, others = op.dtypes[:2], op.dtypes[2:]
    return op.dtypes if IS_LONG or not others else (*first, others[zlib.crc32(op.name.encode()) % len(others)])


each_operator = pytest.mark.parametrize("op", OPERATORS, ids=label)
each_differentiable = pytest.mark.parametrize("op", DIFFERENTIABLE, ids=label)


def call_reference(function, call, training, *first):
    wide = substituted(call, lambda values, smooth: values.astype("float64") if smooth else values.copy())
    mode = (
        {"training": training}
        if inspect.isfunction(function) and "training" in inspect.signature(function).parameters
        else {}
    )
    with np.errstate(all="ignore"):
        return function(*first, *wide.args, **wide.kwargs, **mode)


def check_values(op, call, dtype, training):
    reference, arrays = reference_of(op), [to_array(values) for values in arrays_of(call)]
    results = invoke(op, call, arrays, training)
    found = [result.asnumpy() for result in results]
    assert [(y.shape, y.dtype) for y in results] == [(y.shape, y.dtype) for y in found]
    if getattr(reference, "is_judge", False):
        call_reference(reference, call, training, found[0] if len(found) == 1 else found)
    else:
        for actual, expected in zip(found, listed(call_reference(reference, call, training)), strict=True):
            expected = np.asarray(expected)
            if expected.dtype != actual.dtype:
                assert actual.dtype == dtype and (expected.dtype.itemsize == 8 or expected.dtype == bool)
            assert_close(actual, expected if actual.dtype.kind == "f" else expected.astype(actual.dtype))
    changing = [call.kwargs.get(name) for name in op.declared.get("states", ())]
    changing += [
        value for name, value in zip(op.positional, call.args, strict=False) if name in op.declared.get("states", ())
    ]
    for array, values in zip(arrays, arrays_of(call), strict=True):
        if not any(values is getattr(state, "values", state) for state in changing):
            np.testing.assert_array_equal(array.asnumpy(), values, "an input was changed")


@pytest.mark.parametrize(
    ("op", "dtype"), [pytest.param(op, d, id=f"{label(op)}-{d}") for op in OPERATORS for d in dtypes_to_test(op)]
)
@given(data=st.data(), training=st.booleans())
def test_values(op, dtype, data, training):
    check_values(op, data.draw(calls(op, dtype)), dtype, training)


@each_operator
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(data=st.data(), training=st.booleans())
def test_empty_arrays(op, data, training):
    """An empty call is right, forward and backward, or else is refused by the reference too."""
    dtype = op.dtypes[0]
    call = data.draw(calls(op, dtype, "empty"))
    try:
        check_values(op, call, dtype, training)
    except MXNetError:
        with pytest.raises((ValueError, IndexError, ZeroDivisionError)):
            call_reference(reference_of(op), call, training, *[None] * getattr(reference_of(op), "is_judge", False))
        return
    if points := arrays_of(call, differentiable_only=True):
        gradients = gradients_of(op, call, points, training)[1]
        assert [g.shape for g in gradients] == [x.shape for x in points]


def gradients_of(op, call, points, training):
    """Head gradients, and the gradients that they give."""
    rng, function = np.random.default_rng(0), as_function(op, call)
    with autograd.pause(training):
        outputs = [y for y in function(*map(to_array, points)) if y.spec.dtype.kind == "f"]
    heads = [np.asarray(rng.integers(-8, 9, y.shape) / 4, y.dtype) for y in outputs]
    found = pull_back(function, [variable(x) for x in points], [to_array(head) for head in heads], training)
    return heads, [g.asnumpy() for g in found]


@each_differentiable
@given(data=st.data(), training=st.booleans(), twice=st.booleans())
def test_first_and_second_derivatives(op, data, training, twice):
    call = data.draw(calls(op, "float64", "gradients"))
    function, points = as_function(op, call), arrays_of(call, differentiable_only=True)
    if not points:
        return
    if definition := getattr(reference_of(op), "gradient", None):
        heads, found = gradients_of(op, call, points, training)
        for actual, expected in zip(found, listed(call_reference(definition, call, training, heads[0])), strict=True):
            assert_close(actual, expected)
        seeds = [to_array(head) for head in heads]
        check_gradients(lambda *xs: pull_back(function, xs, seeds, training, True), *points, order=1, training=training)
    elif twice and len(points) > 1 and points[0].shape == points[1].shape and can_repeat(op, call, points, training):
        check_gradients(lambda x, *rest: function(x, x, *rest), points[0], *points[2:], training=training)
    else:
        check_gradients(function, *points, training=training)


def can_repeat(op, call, points, training):
    """Whether the first input is in the second's domain too, and the result is smooth where they are equal."""
    with autograd.pause(training), contextlib.suppress(MXNetError):
        x, _, *rest = map(to_array, points)
        here, there = (as_function(op, call)(x, y, *rest) for y in (x, x * (1 + 1e-9)))
        return all(np.allclose(a.asnumpy(), b.asnumpy(), 1e-6, 1e-6) for a, b in zip(here, there, strict=True))
    return False


@each_differentiable
@given(data=st.data(), training=st.booleans())
def test_write_add_and_null_in_float32(op, data, training):
    call = data.draw(calls(op, "float32", "gradients"))
    points = arrays_of(call, differentiable_only=True)
    if not points:
        return
    heads, expected = gradients_of(op, call, points, training)
    requests = [data.draw(st.sampled_from(["write", "add", "null"])) for _ in points]
    arrays = [variable(x, request) for x, request in zip(points, requests, strict=True)]
    for array in arrays:
        array.grad[:] = 7
    for _ in range(2):
        with autograd.record(training):
            outputs = [y for y in as_function(op, call)(*arrays) if y.spec.dtype.kind == "f"]
            pairs = [(y, to_array(head)) for y, head in zip(outputs, heads, strict=True) if y._node]
            pairs += [(nd.zeros_like(x), None) for x in arrays]
        autograd.backward(*zip(*pairs, strict=True))
    for array, request, g in zip(arrays, requests, expected, strict=True):
        assert_close(array.grad, {"write": g, "add": 7 + g + g, "null": np.full_like(g, 7)}[request])


@each_differentiable
@given(data=st.data(), training=st.booleans())
def test_float32_gradients_match_float64(op, data, training):
    call = data.draw(calls(op, "float64", "gradients"))
    call = substituted(call, lambda x, smooth: x.astype("float32").astype("float64") if smooth else Fixed(x))
    narrow = substituted(call, lambda x, smooth: x.astype("float32") if smooth else Fixed(narrowed(x)))
    if arrays_of(call, differentiable_only=True):
        wide, found = (gradients_of(op, c, arrays_of(c, differentiable_only=True), training)[1] for c in (call, narrow))
        for actual, expected in zip(found, wide, strict=True):
            # A gradient is a difference of larger terms more often than a value is.
            np.testing.assert_allclose(actual, expected, 1e-3, 1e-4 * np.max(np.abs(expected), initial=1))


def narrowed(values):
    return values.astype("float32") if values.dtype == "float64" else values


@each_operator
@given(data=st.data())
def test_out_may_be_an_input(op, data):
    call = data.draw(calls(op, op.dtypes[0]))
    expected, arrays = invoke(op, call), [to_array(values) for values in arrays_of(call)]
    targets = []
    for y in expected:
        fitting = [x for x in arrays if x.spec is y.spec and not any(x is target for target in targets)]
        fitting = [] if op.declared.get("states") else fitting
        targets.append(data.draw(st.sampled_from([*fitting, nd.ones(y.shape, dtype=y.dtype)])))
    returned = invoke(op, call, arrays, out=targets[0] if len(targets) == 1 else targets)
    for target, result, y in zip(targets, returned, expected, strict=True):
        assert result is target
        assert_close(target, y.asnumpy())


@each_differentiable
@given(data=st.data(), training=st.booleans())
def test_hostile_indices_are_refused_or_harmless(op, data, training):
    """With bounds checks on, this proves that no index takes a kernel outside its arrays."""
    call = data.draw(calls(op, "float32", "hostile"))
    try:
        for result in invoke(op, call, training=training):
            result.wait_to_read()
        if points := arrays_of(call, differentiable_only=True):
            gradients_of(op, call, points, training)
        nd.waitall()
    except MXNetError as error:
        assert isinstance(error, ValueError | IndexError) and op.name in str(error)
        with contextlib.suppress(ValueError, IndexError):
            nd.waitall()


@each_operator
def test_is_documented_and_refuses_unknown_keywords(op):
    assert op.__doc__ and "out" in inspect.signature(op).parameters
    with pytest.raises(TypeError, match=op.name) as caught:
        op(no_such_option=1)
    assert isinstance(caught.value, MXNetError)
