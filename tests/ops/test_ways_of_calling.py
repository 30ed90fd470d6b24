"""An operator gives the same on its first call, from a script, on views and in a cached graph."""

import random

import numpy as np
import pytest

from gradloom import nd
from gradloom.graph import CachedFunction
from gradloom.ops import ops, registry
from gradloom.ops.core import Array, Draw
from gradloom.ops.core.composite import Composite
from gradloom.ops.core.script import HOT
from gradloom.testing.calls import to_array
from tests.helpers import IS_LONG

from .sampled import outcome

OPERATORS = sorted({op for op in registry.values() if op.is_public}, key=lambda op: op.name)

each_operator = pytest.mark.parametrize("op", OPERATORS, ids=lambda op: op.name)


def samples(op):
    """Calls, each once with recording and once without."""
    for seed in range(10 if IS_LONG else 1):
        call = op.declared["sample"](Draw(random.Random(seed).randint, op.dtypes[0], "gradients"))
        yield from ((call, False), (call, True))


def inside_a_larger_array(values):
    return ops._view(to_array(np.pad(values.ravel(), 1, constant_values=99)), shape=values.shape, offset=1)


@each_operator
def test_frequent_calls_and_views_give_the_very_same_bits(op):
    for call, records in samples(op):
        first, *later = ([x.tobytes() for x in outcome(op, call, records)] for _ in range(HOT + 1))
        later.append([x.tobytes() for x in outcome(op, call, records, make=inside_a_larger_array)])
        assert all(found == first for found in later)


@each_operator
def test_a_cached_graph_gives_the_same_values_states_and_gradients(op):
    for call, records in samples(op):
        found, expected = outcome(op, call, records, CachedFunction), outcome(op, call, records)
        for actual, wanted in zip(found, expected, strict=True):
            scale = np.max(np.abs(wanted), initial=1, where=np.isfinite(wanted))
            np.testing.assert_allclose(actual, wanted, 1e-4, 1e-5 * scale, strict=True)


def test_a_bad_call_is_refused_however_often_it_is_made():
    def scaled(data: Array, factor: Array) -> Array:
        return data * factor

    op = Composite(scaled, register=False)
    op.is_scriptable = True
    for _ in range(HOT + 2):
        with pytest.raises(TypeError, match="factor must be an NDArray"):
            op(nd.ones(2), 3)
