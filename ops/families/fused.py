"""Functions of elementwise operators that run as one kernel, and the formula of any such steps."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gradloom.engine.devices import cpu
from gradloom.engine.launch import DType, Launch, Number, Slot
from gradloom.ops.codegen.formula import Formula, Operation
from gradloom.ops.codegen.loops import formula_launch
from gradloom.ops.core import dtypes
from gradloom.ops.core.array import Array
from gradloom.ops.core.batching import Batched
from gradloom.ops.core.gradient import NO_GRADIENT
from gradloom.ops.core.plan import Attributes, Operand, Plan
from gradloom.ops.core.primitive import Primitive, as_list, is_recorded, store
from gradloom.ops.core.record import Argument, Step, Value
from gradloom.ops.core.spec import Spec, broadcast_shapes
from gradloom.ops.core.thread_state import modes
from gradloom.ops.core.trace import Trace


def _batch_formula(call: Batched) -> Any:
    ndim = call.plan.outputs[0].ndim
    return call.again(*[call.aligned(i, ndim) if call.mapped[i] else x for i, x in enumerate(call.inputs)])


class Pointwise(Primitive):
    """A primitive that is a formula, applied to arrays of one dtype and to numbers, which broadcast together."""

    writes_in_place = numbers_are_elements = True
    constants: Sequence[float] = ()  # its formula's last inputs

    def __init__(self, function: Callable[..., Any], **declared: Any) -> None:
        super().__init__(function, batch=declared.pop("batch", _batch_formula), **declared)

    def formula(self, dtype: DType, /, **attributes: Any) -> Formula:
        """What it computes for one element of its inputs' dtype."""
        raise NotImplementedError

    def formula_for(self, inputs: Sequence[Operand], attributes: Attributes) -> Formula:
        """The formula of a call."""
        return self.formula(next(of for of in inputs if isinstance(of, Spec)).dtype, **attributes)

    def data_dtype(self, plan: Plan) -> DType:
        return next(of for of in plan.inputs if isinstance(of, Spec)).dtype

    def takes_number(self, name: str) -> bool:
        return True

    def infer(self, inputs: Sequence[Operand], attributes: Attributes) -> list[Spec]:
        self.check_inputs(inputs)
        arrays = [of for of in inputs if isinstance(of, Spec)]
        if not arrays:
            raise TypeError("at least one input must be an NDArray")
        shape = broadcast_shapes(*(of.shape for of in arrays))
        return [arrays[0].like(shape, dtype) for dtype in self.formula_for(inputs, attributes).dtypes]

    def lower(self, plan: Plan, inputs: Sequence[Slot | Number], outputs: Sequence[Slot]) -> Iterable[Launch]:
        yield formula_launch(self.formula_for(plan.inputs, plan.attributes), [*inputs, *self.constants], outputs)


def formula_of(
    steps: Sequence[Step], results: Sequence[Value], first: Sequence[Value] = ()
) -> tuple[Formula, list[Argument]]:
    """Pointwise steps as one formula, and its inputs: ``first``, the other values that they read, and their numbers.

    Numbers are inputs and not literals, so that formulas which differ only in them share a kernel.
    """
    made = {value for step in steps for value in step.outputs}
    read = [value for value in (*(x for step in steps for x in step.arrays), *results) if value not in made]
    inputs: list[Argument] = list(dict.fromkeys([*first, *read]))
    places = {value: place for place, value in enumerate(inputs)}
    arity = len(inputs) + sum(len(step.inputs) - len(step.arrays) + len(_op(step).constants) for step in steps)
    operations: list[Operation] = []
    for step in steps:
        own = _op(step).formula_for(step.plan.inputs, step.plan.attributes)
        renumbered = []  # the place of each of its own formula's values
        for x in (*step.inputs, *_op(step).constants):
            renumbered.append(places[x] if isinstance(x, Value) else len(inputs))
            if not isinstance(x, Value):
                inputs.append(x)
        for operation in own.operations:
            renumbered.append(arity + len(operations))
            operations.append(operation._replace(operands=tuple(renumbered[i] for i in operation.operands)))
        places.update(zip(step.outputs, (renumbered[i] for i in own.results), strict=True))
    for value in results:
        if places[value] < arity:  # a result is always an operation's
            operations.append(Operation.conversion(places[value], value.spec.dtype))
            places[value] = arity + len(operations) - 1
    return Formula(arity, tuple(operations), tuple(places[value] for value in results)), inputs


def _op(step: Step) -> Pointwise:
    if not isinstance(step.op, Pointwise):
        raise TypeError(f"only elementwise operators can be fused, not {step.op.name}")
    return step.op


class Fused:
    """A function made of elementwise operators, run as one kernel. It may return several arrays, and takes ``out``.

    float16 is computed in float32 throughout, and rounded at the end. While its arguments are recorded it is simply
    called, so it is differentiable to any order.
    """

    is_pointwise = True  # as a gradient rule, it can take one number for a whole gradient

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self._primitives: dict[tuple[DType, int], _TracedFormula] = {}

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        if is_recorded(inputs):
            result = self.function(*inputs)
            return result if out is None else store(result, out)
        primitive = self.primitive(next(x for x in inputs if isinstance(x, Array)).spec.dtype, len(inputs))
        if out is not None:
            return primitive.apply_into(out, inputs)
        return primitive.apply(inputs) if primitive.returned_input is None else inputs[primitive.returned_input]

    def primitive(self, dtype: DType, arity: int) -> _TracedFormula:
        """What it traces to for some number of arguments of a dtype."""
        if (dtype, arity) not in self._primitives:
            self._primitives[dtype, arity] = _TracedFormula(self.function, dtype, arity)
        return self._primitives[dtype, arity]


class _TracedFormula(Pointwise):
    def __init__(self, function: Callable[..., Any], dtype: DType, arity: int) -> None:
        super().__init__(lambda *operands: None, grad=NO_GRADIENT, name="fused", dtypes=dtypes.ALL, register=False)
        trace, wide = Trace(), dtypes.FLOAT32 if dtype == dtypes.FLOAT16 else dtype
        arguments = [trace.variable(Spec((), wide, cpu())) for _ in range(arity)]
        values = [x._data for x in arguments]
        with modes(tracer=trace, recorder=None):
            results = as_list(function(*arguments))
            graph = trace.graph([y.astype(dtype, copy=False) if y.dtype == wide else y for y in results]).pruned()
        if len(graph.inputs) > arity or graph.writes:
            raise TypeError("a fused function can only read its arguments")
        self._formula, inputs = formula_of(graph.steps, graph.outputs, values)
        self.constants = [x for x in inputs[arity:] if isinstance(x, int | float)]
        is_argument = len(results) == 1 and results[0]._data in values
        self.returned_input = values.index(results[0]._data) if is_argument else None

    def formula(self, dtype: DType, /, **attributes: Any) -> Formula:
        return self._formula
