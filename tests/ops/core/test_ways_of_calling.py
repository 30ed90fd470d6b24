"""An operator gives the same on its first call, on later ones, on views and in a cached graph."""

import random

import numpy as np
import pytest

from gradloom import nd
from gradloom.graph import CachedFunction
from gradloom.ops import ops, registry
from gradloom.ops.core import Array, Draw
from gradloom.ops.families.composites import Composite
from gradloom.testing.calls import to_array
from tests.helpers import IS_LONG, assert_same_bits
from tests.ops.sampled import outcome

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
def test_later_calls_views_and_cached_graphs_give_the_very_same_bits(op):
    for call, records in samples(op):
        first = outcome(op, call, records)
        ways = {"again": {}, "on views": {"make": inside_a_larger_array}, "cached": {"wrap": CachedFunction}}
        for way, options in ways.items():
            for actual, wanted in zip(outcome(op, call, records, **options), first, strict=True):
                assert_same_bits(actual, wanted, way)


def test_a_bad_call_is_refused_however_often_it_is_made():
    def scaled(data: Array, factor: Array) -> Array:
        return data * factor

    op = Composite(scaled, register=False)
    op.expands = True
    for _ in range(3):
        with pytest.raises(TypeError, match="factor must be an NDArray"):
            op(nd.ones(2), 3)


@pytest.mark.parametrize(
    "call", [lambda x, v: nd.clip(x, -1, v), lambda x, v: nd.pad(x, "constant", (0, 0, 0, 0, 1, 0, 0, 0), v)]
)
def test_the_two_zeros_are_different_attributes(call):
    x = nd.ones((1, 1, 2, 3))
    graph = CachedFunction(lambda x: [call(x, 0.0), call(x, -0.0)])
    assert [np.signbit(y.asnumpy().flat[0]) for y in (call(x, 0.0), call(x, -0.0), *graph(x))] == [False, True] * 2


def test_a_float_is_refused_after_the_equal_integer_was_taken():
    x = nd.ones(6)
    assert nd.reshape(x, (2, 3)).shape == nd.tile(x[:3], (2, 1)).shape
    with pytest.raises(TypeError, match="integer"):
        nd.tile(x[:3], (2.0, 1))
