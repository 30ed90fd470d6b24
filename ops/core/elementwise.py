"""The elementwise family: one scalar function, applied to arrays and numbers that broadcast together."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Unpack

import numpy as np

from gradloom.engine.devices import cpu
from gradloom.engine.launch import DType, Launch, Number, Slot

from . import dtypes
from .array import Array
from .formula import Formula, Step
from .gradient import NO_GRADIENT, Rules
from .layout import Strided
from .loops import map_launch
from .ndarray import NDArray
from .op import Declaration, ops
from .primitive import Operand, Plan, Primitive, is_plain, store
from .sampling import Call, Draw, Real
from .spec import Spec, broadcast_shapes
from .state import Tracer, state


class Elementwise(Primitive):
    """All its arrays have one dtype, which the result has too. Any operand may be a Python number."""

    writes_in_place = numbers_are_elements = True

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        grad: Rules | None = None,
        integer: Callable[..., Any] | None = None,
        domain: Real | Sequence[Real] = Real(),  # noqa: B008
        is_comparison: bool = False,
        **declared: Unpack[Declaration],
    ) -> None:
        rules = [grad] if callable(grad) and function.__code__.co_argcount == 1 else grad
        fast = [rule and Fused(rule) for rule in rules] if isinstance(rules, Sequence) else None
        declared.setdefault("sample", self._sample)
        super().__init__(function, grad=rules, fused_grad=fast, **declared)
        self.integer, self.is_comparison = integer or function, is_comparison
        self.domains = [domain] * len(self.inputs) if isinstance(domain, Real) else domain

    def apply(self, inputs: Sequence[Any], attributes: dict[str, Any]) -> Any:
        if inputs and not any(isinstance(x, Array) for x in inputs) and isinstance(inputs[0], dtypes.REAL):
            return self._on_numbers(inputs, attributes)
        result = super().apply(inputs, attributes)
        if self.is_comparison:
            result._is_mask = True
        return result

    def _on_numbers(self, numbers: Sequence[Any], attributes: dict[str, Any]) -> float:
        first = NDArray.from_values(np.array(numbers[0], dtypes.FLOAT64), cpu())
        plan = self.plan((first, *numbers[1:]), attributes)
        return float(NDArray.wrap(plan.run(first._data, *numbers[1:]), first.spec))

    def takes_number(self, name: str) -> bool:
        return True

    def number_kind(self, plan: Plan, position: int) -> type[int] | type[float]:
        return float if plan.outputs[0].dtype.kind == "f" else int

    def infer(self, inputs: Sequence[Operand], attributes: dict[str, Any]) -> Spec | Sequence[Spec]:
        self.check_inputs(inputs)
        arrays = [of for of in inputs if isinstance(of, Spec)]
        if self._refuses_numbers(arrays[0].dtype) and len(arrays) < len(inputs):
            raise TypeError("the result of a number and a bool array does not fit in bool; convert it with astype")
        return arrays[0].like(broadcast_shapes(*(of.shape for of in arrays)))

    def _refuses_numbers(self, dtype: DType) -> bool:
        return dtype == dtypes.BOOL and self in (ops.broadcast_add, ops.broadcast_sub)

    def formula(self, dtype: DType) -> Formula:
        """What it computes for one element."""
        arity = len(self.inputs)
        if self is ops.identity:
            return Formula.identity(dtype)
        step = Step(self.function if dtype.kind == "f" else self.integer, tuple(range(arity)))
        return Formula(dtype, arity, (step,), (arity,))

    def lower(self, plan: Plan, inputs: Sequence[Slot | Number], outputs: Sequence[Slot]) -> Iterable[Launch]:
        yield formula_launch(self.formula(outputs[0].dtype), inputs, outputs)

    def _sample(self, draw: Draw) -> Call:
        shape, count = draw.shape(), len(self.domains)
        whole, kind = draw.integer(0, count - 1), draw.choice("same", "broadcast", "number")
        kind = "same" if kind == "number" and self._refuses_numbers(draw.dtype) else kind
        operands: list[Any] = []
        for i, domain in enumerate(self.domains):
            if i != whole and kind == "number":
                operands.append(draw.number(domain.low, domain.high))
            else:
                operands.append(
                    draw.array(shape if i == whole or kind == "same" else draw.broadcastable(shape), *domain)
                )
        return Call(*operands)


def formula_launch(formula: Formula, inputs: Sequence[Slot | Number | float], outputs: Sequence[Slot]) -> Launch:
    """Apply a formula to contiguous arrays that broadcast to the outputs' shape."""
    shape = outputs[0].shape
    values = [Strided.broadcast(x, shape) if isinstance(x, Slot) else x for x in inputs]
    return map_launch(formula, shape, values, [Strided.broadcast(out, shape) for out in outputs])


def elementwise(
    *,
    grad: Rules | None = None,
    integer: Callable[..., Any] | None = None,
    domain: Real | Sequence[Real] = Real(),  # noqa: B008
    is_comparison: bool = False,
    **declared: Unpack[Declaration],
) -> Callable[[Callable[..., Any]], Elementwise]:
    """Declare an operator by its scalar function. ``integer`` replaces that for integer dtypes."""
    return lambda function: Elementwise(
        function, grad=grad, integer=integer, domain=domain, is_comparison=is_comparison, **declared
    )


class Fused:
    """A function made of elementwise operators, run as one kernel. It may return several arrays, and takes ``out``.

    While its arguments are recorded or traced it is simply called, so it is differentiable to any order.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.kernels: dict[tuple[DType, int], _FusedKernel] = {}

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        targets = () if out is None else out if isinstance(out, list | tuple) else (out,)
        if not is_plain((*inputs, *targets), out is None):
            result = self.function(*inputs)
            return result if out is None else store(result, out)
        key = next(x for x in inputs if isinstance(x, Array)).spec.dtype, len(inputs)
        kernel = self.kernels.get(key) or self.kernel(*key)
        if out is not None:
            return kernel.apply_into(out, inputs, {})
        return inputs[kernel.passes] if kernel.passes is not None else Primitive.apply(kernel, inputs, {})

    def kernel(self, dtype: DType, arity: int) -> _FusedKernel:
        """What it traces to: the formula ``fixed``, whose last inputs are ``constants``."""
        key = dtype, arity
        return self.kernels.get(key) or self.kernels.setdefault(key, _FusedKernel(self.function, *key))


class _FusedKernel(Elementwise, Tracer):
    """The formula that a function traces to in one dtype. Its literal numbers become further inputs."""

    def __init__(self, function: Callable[..., Any], dtype: DType, arity: int) -> None:
        super().__init__(lambda *operands: None, grad=NO_GRADIENT, name="fused", dtypes=dtypes.ALL, register=False)
        self.constants: list[Any] = []
        self.traced: list[tuple[Callable[..., Any], list[tuple[str, int]]]] = []
        spec, outer = Spec((), dtype, cpu()), (state.tracer, state.recorder)
        state.tracer, state.recorder = self, None
        try:
            results = function(*(Array.wrap(("input", i), spec) for i in range(arity)))
        finally:
            state.tracer, state.recorder = outer
        first = {"input": 0, "constant": arity, "step": arity + len(self.constants)}
        steps = tuple(Step(scalar, tuple(first[kind] + i for kind, i in used)) for scalar, used in self.traced)
        returned = [x._data for x in (results if isinstance(results, list | tuple) else [results])]
        self.fixed = Formula(dtype, first["step"], steps, tuple(first[kind] + i for kind, i in returned))
        self.passes = returned[0][1] if len(returned) == 1 and returned[0][0] == "input" else None

    def trace(self, plan: Plan, inputs: Sequence[Any]) -> Sequence[Array]:
        """See ``Tracer``."""
        if not isinstance(plan.op, Elementwise) or any(isinstance(x, NDArray) for x in inputs):
            raise TypeError(f"only elementwise operators on its arguments can be fused, not {plan.op.name}")
        spec = plan.outputs[0]
        formula, values = plan.op.formula(spec.dtype), []
        for x in inputs:
            values.append(x._data if isinstance(x, Array) else ("constant", len(self.constants)))
            if not isinstance(x, Array):
                self.constants.append(float(x) if spec.dtype.kind == "f" else dtypes.whole_number(x, spec.dtype))
        for step in formula.steps:
            self.traced.append((step.function, [values[i] for i in step.operands]))
            values.append(("step", len(self.traced) - 1))
        return [Array.wrap(values[i], spec) for i in formula.results]

    def infer(self, inputs: Sequence[Operand], attributes: dict[str, Any]) -> Any:
        return [super().infer(inputs, attributes)] * len(self.fixed.results)

    def lower(self, plan: Plan, inputs: Sequence[Slot | Number], outputs: Sequence[Slot]) -> Iterable[Launch]:
        yield formula_launch(self.fixed, [*inputs, *self.constants], outputs)
