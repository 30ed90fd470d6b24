"""Each operator's symbol, saved and loaded, does what the operator does. Traces are compared, so nothing compiles."""

import pytest

from gradloom import cpu, sym
from gradloom._support.symbols.ports import draws
from gradloom.ops.core import Spec, modes
from gradloom.ops.core.trace import Trace
from gradloom.ops.core.unknown import NeedsValues
from gradloom.testing.calls import listed, substituted

from .samples import OPERATORS, as_symbol, sample_calls


def traced(function, values):
    """The specs of the results, the primitives that led to them, and the number of random keys drawn."""
    trace = Trace()
    with modes(tracer=trace):
        arrays = {name: trace.variable(Spec(x.shape, x.dtype, cpu())) for name, x in values.items()}
        results = listed(function(arrays))
    steps = [  # with a number on the left, a comparison is mirrored
        (
            step.op.name.replace("lesser", "greater"),
            step.plan.outputs,
            [x for x in step.inputs if type(x) in (int, float)],
        )
        for step in trace.steps
        if step.op.name != "identity"
    ]
    return [result.spec for result in results], steps, len(trace.fresh)


def call_on(op, call, arrays):
    given = iter(arrays.values())
    actual = substituted(call, lambda values, is_differentiable: next(given))
    return op(*actual.args, **actual.kwargs)


def check(op, call):
    built, values = as_symbol(op, call)
    symbol = sym.load_json(built.tojson())
    assert symbol.tojson() == built.tojson()
    assert sorted(symbol.list_inputs()) == sorted(values)

    def run(arrays):
        return symbol._interpreter()(*[arrays[name] for name in symbol.list_inputs()])

    try:
        specs, *calls = traced(lambda arrays: call_on(op, call, arrays), values)
    except NeedsValues:
        with pytest.raises(NeedsValues):
            traced(run, values)
        return
    assert traced(run, values) == (specs, *calls)
    for training in (False, True):
        with modes(training=training):
            assert not traced(run, values)[2] or draws(symbol._heads[0].node, training), "it must declare that it draws"
    assert symbol.infer_type(**{name: x.dtype for name, x in values.items()})[1] == [s.dtype.type for s in specs]


@pytest.mark.parametrize("op", OPERATORS, ids=lambda op: op.name)
def test_a_loaded_symbol_makes_the_operators_own_calls(op):
    for call in sample_calls(op, 8):
        check(op, call)
