"""An operator's sample calls as symbols."""

import numpy as np

from gradloom import sym
from gradloom.ops import registry
from gradloom.ops.core import Draw
from gradloom.testing.calls import substituted

# These have no symbolic form: they take a list, or write to an argument.
_OF_ARRAYS_ALONE = ("concatenate", "onehot_encode")
OPERATORS = sorted(
    {op for op in registry.values() if op.is_public and op.name not in _OF_ARRAYS_ALONE}, key=lambda op: op.name
)


def sample_calls(op, count):
    """Seeded calls in each of the operator's dtypes in turn."""
    for seed in range(count):
        rng, dtype = np.random.default_rng(seed), op.dtypes[seed % len(op.dtypes)]
        yield op.declared["sample"](Draw(lambda low, high, rng=rng: int(rng.integers(low, high + 1)), dtype, "values"))


def as_symbol(op, call):
    """The call on variables, and the values of each by name."""
    values = {}

    def variable(array, is_differentiable):
        values[name := f"x{len(values)}"] = array
        return sym.var(name)

    symbolic = substituted(call, variable)
    function = getattr(sym, op.name, None) if not values or op.name in ("histogram", "split_v2") else None
    return (function or op)(*symbolic.args, **symbolic.kwargs), values
