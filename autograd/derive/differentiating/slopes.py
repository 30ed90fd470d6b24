"""The derivatives of the functions of numbers. Each is linear in a change, so it serves both directions."""

import math
from collections.abc import Callable, Sequence

from gradloom.autograd.rules import BoundRules
from gradloom.engine.devices import cpu
from gradloom.engine.procedures.building import builder, call, cast, equal, select, unequal, value_of
from gradloom.engine.procedures.syntax import Atom, Compute
from gradloom.ops.core import NO_GRADIENT, Array, Spec, dtypes, modes, ops
from gradloom.ops.core.record import Value
from gradloom.ops.core.trace import Trace
from gradloom.ops.families.scalar_functions import Elementwise

Share = Callable[..., Atom]  # from a change, the operands and the result

_SCALAR = Spec((), dtypes.FLOAT64, cpu())
_SHIFT = 10  # steps of the digamma function's recurrence, after which its series has converged
_BERNOULLI = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)


def times(change: Atom, slope: Atom) -> Atom:
    """A product in which no change passes nothing on, even through a slope that is infinite or NaN.

    So a branch whose value is not used leaks no NaN.
    """
    known, factor = value_of(change), value_of(slope)
    if known == 0:
        return change
    return (
        change * slope
        if known is not None or (factor is not None and math.isfinite(factor))
        else call("times", change, slope)
    )


def _digamma(x: Atom) -> Atom:
    is_mirrored = x < 0.5
    start = select(is_mirrored, 1 - x, x)
    far = start + _SHIFT
    square, series = 1 / (far * far), cast(0, x.type)
    for coefficient in reversed(_BERNOULLI):
        series = (series + coefficient) * square
    value = call("log", far) - 0.5 / far - series - sum(1 / (start + k) for k in range(_SHIFT))
    return select(is_mirrored, value - math.pi / call("tan", math.pi * x), value)


def _base_slope(x: Atom, y: Atom, out: Atom) -> Atom:
    """With an exponent of 0 it is 0, so a base that has no finite reciprocal is replaced."""
    return y * call("pow", select(unequal(y, 0) | (call("abs", 1 / x) < math.inf), x, 1), y - 1)


def _sign(x: Atom) -> Atom:
    return select(x > 0, cast(1, x.type), select(x < 0, cast(-1, x.type), call("stop", x)))


def _scaled(*slopes: Callable[..., Atom] | None) -> list[Share | None]:
    return [slope and (lambda g, *values, slope=slope: times(g, slope(*values))) for slope in slopes]


def _same(g: Atom, *values: Atom) -> Atom:
    return g


def _opposite(g: Atom, *values: Atom) -> Atom:
    return -g


def _bell(x: Atom) -> Atom:
    return call("exp", -(x * x)) * (2 / math.sqrt(math.pi))


_SHARES: dict[str, Sequence[Share | None]] = {
    **dict.fromkeys(("add", "accumulate"), (_same, _same)),
    **dict.fromkeys(("mul", "times"), _scaled(lambda x, y, out: y, lambda x, y, out: x)),
    "sub": (_same, _opposite),
    "negative": (_opposite,),
    "copy": (_same,),
    "cast": (_same,),
    "with_slope_of": (None, _same),
    "select": (None, lambda g, c, *rest: select(c, g, 0), lambda g, c, *rest: select(c, 0, g)),
    "div": _scaled(lambda x, y, out: 1 / y, lambda x, y, out: -out * (1 / y)),
    "rest": (_same, *_scaled(lambda x, y, out: -call("rint", (x - out) / y))),
    "pow": _scaled(_base_slope, lambda x, y, out: out * call("log", select(equal(x, 0), 1, x))),
    "abs": _scaled(lambda x, out: _sign(x)),
    "copysign": _scaled(lambda x, y, out: _sign(x) * call("copysign", cast(1, x.type), y), None),
    "sqrt": _scaled(lambda x, out: 0.5 / out),
    "cbrt": _scaled(lambda x, out: 1 / (3 * out * out)),
    "exp": _scaled(lambda x, out: out),
    "exp2": _scaled(lambda x, out: out * math.log(2)),
    "expm1": _scaled(lambda x, out: call("exp", x)),
    "log": _scaled(lambda x, out: 1 / x),
    "log2": _scaled(lambda x, out: 1 / (x * math.log(2))),
    "log10": _scaled(lambda x, out: 1 / (x * math.log(10))),
    "log1p": _scaled(lambda x, out: 1 / (1 + x)),
    "sin": _scaled(lambda x, out: call("cos", x)),
    "cos": _scaled(lambda x, out: -call("sin", x)),
    "tan": _scaled(lambda x, out: 1 + out * out),
    "asin": _scaled(lambda x, out: 1 / call("sqrt", (1 - x) * (1 + x))),
    "acos": _scaled(lambda x, out: -1 / call("sqrt", (1 - x) * (1 + x))),
    "atan": _scaled(lambda x, out: 1 / (1 + x * x)),
    "sinh": _scaled(lambda x, out: call("cosh", x)),
    "cosh": _scaled(lambda x, out: call("sinh", x)),
    "tanh": _scaled(lambda x, out: (1 - out) * (1 + out)),
    "asinh": _scaled(lambda x, out: 1 / call("hypot", x, 1)),
    "acosh": _scaled(lambda x, out: 1 / (call("sqrt", x - 1) * call("sqrt", x + 1))),
    "atanh": _scaled(lambda x, out: 1 / ((1 - x) * (1 + x))),
    "atan2": _scaled(lambda y, x, out: x / (x * x + y * y), lambda y, x, out: -y / (x * x + y * y)),
    "hypot": _scaled(lambda x, y, out: x / out, lambda x, y, out: y / out),
    "erf": _scaled(lambda x, out: _bell(x)),
    "erfc": _scaled(lambda x, out: -_bell(x)),
    "lgamma": _scaled(lambda x, out: _digamma(x)),
    "tgamma": _scaled(lambda x, out: out * _digamma(x)),
}
_FLAT = {"floor", "ceil", "trunc", "rint", "stop", "adjoint", "along", "pushed"}


def moving_operands(statement: Compute) -> list[int]:
    """The positions of the operands that a result has derivatives for."""
    name, args = statement.name, statement.args
    if not statement.out.is_float or name in _FLAT:
        return []
    if isinstance(name, Elementwise):
        return [] if name.grad is NO_GRADIENT else list(range(len(args)))
    return [i for i, share in enumerate(_SHARES[name]) if share and args[i].is_float]


def share_of(statement: Compute, position: int, change: Atom) -> Atom:
    """A change, times the derivative of a result with respect to one operand."""
    if isinstance(statement.name, Elementwise):
        return _by_operators_rule(statement, position, change)
    share = _SHARES[statement.name][position]
    assert share
    return share(change, *statement.args, statement.out)


def _by_operators_rule(statement: Compute, position: int, change: Atom) -> Atom:
    """For an operator that an elementwise function calls. Its rule is traced, and its steps become statements."""
    op, atoms, trace = statement.name, [*statement.args, statement.out, change], Trace()
    arrays, count = [trace.variable(_SCALAR) for _ in atoms], len(statement.args)
    rules = BoundRules(op.plan([_SCALAR] * count, {}), op.grad, tuple(i == position for i in range(count)))
    with modes(tracer=trace, recorder=None, operator=op.name):
        share = rules([arrays[-1]], dict(enumerate(arrays)))[position]
        graph = trace.graph([share] if isinstance(share, Array) else []).pruned()
    if len(graph.inputs) > len(atoms):
        raise TypeError("a gradient rule that is used inside another function can only read its arguments")
    values: dict[object, Atom] = dict(zip(graph.inputs, atoms, strict=True))
    for step in graph.steps:
        if step.op is ops._full_like:
            values[step.outputs[0]] = cast(step.plan.attributes["value"], change.type)
        elif isinstance(step.op, Elementwise) and len(step.outputs) == 1:
            operands = [values[x] if isinstance(x, Value) else cast(float(x), change.type) for x in step.inputs]  # type: ignore[arg-type]
            values[step.outputs[0]] = builder().compute(step.op, operands, change.type)
        else:
            raise TypeError(
                f"a gradient rule that is used inside another function must be elementwise, unlike {step.op.label}"
            )
    if not graph.outputs:
        return cast(0, change.type)
    found = values[graph.outputs[0]]
    return select(equal(change, 0) & unequal(found, found), 0, found)
