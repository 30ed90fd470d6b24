"""The suite that every public operator joins by being declared. Its checks are those of ``testing.check_op``."""

import inspect
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradloom import MXNetError
from gradloom.ops import registry
from gradloom.testing.properties import Properties
from tests.helpers import IS_LONG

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


def properties(op):
    return Properties(op, reference_of(op))


@pytest.mark.parametrize(
    ("op", "dtype"), [pytest.param(op, d, id=f"{label(op)}-{d}") for op in OPERATORS for d in dtypes_to_test(op)]
)
@given(data=st.data())
def test_values(op, dtype, data):
    properties(op).values(data, dtype)


@each_operator
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(data=st.data())
def test_empty_arrays(op, data):
    properties(op).empty_arrays(data, op.dtypes[0])


@each_differentiable
@given(data=st.data())
def test_first_and_second_derivatives(op, data):
    properties(op).derivatives(data)


@each_differentiable
@given(data=st.data())
def test_derivatives_at_special_values(op, data):
    properties(op).special_values(data)


@each_differentiable
@given(data=st.data())
def test_write_add_and_null_in_float32(op, data):
    properties(op).requests(data)


@each_differentiable
@given(data=st.data())
def test_float32_gradients_match_float64(op, data):
    properties(op).narrow_gradients(data)


@each_operator
@given(data=st.data())
def test_out_may_be_an_input(op, data):
    properties(op).out(data, op.dtypes[0])


@pytest.mark.parametrize("op", [op for op in OPERATORS if op.inputs], ids=label)
@given(data=st.data())
def test_vmap_equals_a_loop(op, data):
    properties(op).batching(data, op.dtypes[0])


@each_differentiable
@given(data=st.data())
def test_hostile_indices_are_refused_or_harmless(op, data):
    properties(op).hostile_indices(data)


@each_operator
def test_is_documented_and_refuses_unknown_keywords(op):
    assert op.__doc__ and "out" in inspect.signature(op).parameters
    with pytest.raises(TypeError, match=op.name) as caught:
        op(no_such_option=1)
    assert isinstance(caught.value, MXNetError)
