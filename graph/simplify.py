"""The pass that rewrites steps. None of its rewrites changes a bit of any result.

A value that is still computed stays the same object, and equal graphs are rewritten alike. So two graphs that begin
with the same forward pass still share its values afterwards.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from gradloom.autograd.ruled import ruled
from gradloom.ops.core import NDArray, dtypes, ops
from gradloom.ops.core.body import Holder
from gradloom.ops.core.caching import exact_key
from gradloom.ops.core.record import Argument, Graph, Step, Value, new_step, run_step
from gradloom.ops.core.thread_state import for_real
from gradloom.ops.core.unknown import TracedNumber
from gradloom.ops.core.window import Window
from gradloom.ops.families.fused import Pointwise

_LARGEST_CONSTANT = 1 << 20  # bytes; it is kept for as long as its plan
_LARGEST_FILL = 64  # bytes; a larger array of one number is better made where it is used

Makers = Mapping[Value, Step]
Rewrite = Callable[[Step, Makers], Sequence[Step] | None]  # gives steps that compute the same outputs


def simplified(graph: Graph, evaluates: bool = True) -> Graph:
    """The graph without dead steps, repeated ones and copies. It ``evaluates`` constants, and rewrites steps."""
    simplifier = _Simplifier(evaluates)
    for step in graph.pruned().steps:
        simplifier.add(step)
    outputs = list(map(simplifier.renamed, graph.outputs))
    writes = {target: simplifier.renamed(value) for target, value in graph.writes.items()}
    return Graph(graph.inputs, simplifier.steps, outputs, writes, {**graph.held, **simplifier.constants}).pruned()


class _Simplifier:
    def __init__(self, evaluates: bool) -> None:
        self.evaluates = evaluates
        self.steps: list[Step] = []
        self.constants: dict[Value, NDArray] = {}
        self._makers: dict[Value, Step] = {}
        self._equal_to: dict[Value, Value] = {}
        self._seen: dict[Hashable, Step] = {}

    def renamed(self, value: Value) -> Value:
        """The value that has taken one's place, or else itself."""
        return self._equal_to.get(value, value)

    def add(self, step: Step) -> None:
        if not self._equal_to.keys().isdisjoint(step.arrays):
            step = replace(step, inputs=tuple([self.renamed(x) if isinstance(x, Value) else x for x in step.inputs]))
        if step.op is ruled:  # its gradients have been found by now
            self._equal_to.update(zip(step.outputs, step.arrays, strict=False))
            return
        if (source := _copied_value(step)) is not None:
            self._equal_to[step.outputs[0]] = source
            return
        for rewrite in _REWRITES:
            if (simpler := rewrite(step, self._makers)) is not None:
                for each in simpler:
                    self.add(each)
                return
        inputs = [x if isinstance(x, Value | TracedNumber) else exact_key(x) for x in step.inputs]
        earlier = self._seen.setdefault((step.op, *inputs, *map(exact_key, step.plan.attributes.values())), step)
        if earlier is not step:
            self._equal_to.update(zip(step.outputs, earlier.outputs, strict=True))
        elif not (self.evaluates and self._evaluate(step)):
            self.steps.append(step)
            self._makers.update(dict.fromkeys(step.outputs, step))

    def _evaluate(self, step: Step) -> bool:
        """Make a step's outputs constants, if its inputs are."""
        may_do_anything = isinstance(step.op, Holder) or (step.op.calls_user and step.op.runs_in_python)
        if step.op is ops._full or may_do_anything or not all(map(self._is_known, step.inputs)):
            return False
        if sum(value.spec.nbytes for value in step.outputs) > _LARGEST_CONSTANT:
            return False
        values = {x: self.constants[x] for x in step.arrays if x in self.constants}
        with for_real():
            for x in step.arrays:
                if x not in values:
                    values[x] = ops._full(_fill_value(x, self._makers), spec=x.spec)
            run_step(step, values)
        self.constants.update({value: values[value] for value in step.outputs})
        return True

    def _is_known(self, x: Argument) -> bool:
        if not isinstance(x, Value):
            return not isinstance(x, TracedNumber)
        return x in self.constants or (x.spec.nbytes <= _LARGEST_FILL and _fill_value(x, self._makers) is not None)


def _copied_value(step: Step) -> Value | None:
    """Nothing in a graph is written in place, and its gradients have been found by now. So a copy is its source."""
    if step.op in (ops.identity, ops._constant, ops._view, ops._cast, ops._replaced):
        source, copy = step.arrays[-1], step.outputs[0]
        if (source.spec.shape, source.spec.dtype) == (copy.spec.shape, copy.spec.dtype):
            return source
    return None


def _fill_value(value: Value, makers: Makers) -> Any:
    """The number that an array is full of, or ``None``."""
    step = makers.get(value)
    if step is not None and step.op is ops._full_like:
        return step.plan.attributes["value"]
    is_fixed = step is not None and step.op is ops._full and not isinstance(step.inputs[0], TracedNumber)
    return step.inputs[0] if step and is_fixed else None


def _merge_views(step: Step, makers: Makers) -> list[Step] | None:
    inner = makers.get(step.source) if step.op is ops._view else None
    if inner is None or inner.op is not ops._view:
        return None
    place = {**step.plan.attributes, "offset": step.plan.attributes["offset"] + inner.plan.attributes["offset"]}
    return [new_step(ops._view, inner.inputs, place, step.name, step.outputs)]


def _fill_as_number(step: Step, makers: Makers) -> list[Step] | None:
    """A formula takes the number in place of an array that is full of it. float16 would round only the array's."""
    if not isinstance(step.op, Pointwise) or step.arrays[0].spec.dtype in (dtypes.FLOAT16, dtypes.BOOL):
        return None
    numbers = {x: number for x in step.arrays if (number := _fill_value(x, makers)) is not None}
    if not numbers or not any(x.spec.shape == step.outputs[0].spec.shape for x in step.arrays if x not in numbers):
        return None
    inputs = [
        step.plan.number(i, numbers[x]) if isinstance(x, Value) and x in numbers else x
        for i, x in enumerate(step.inputs)
    ]
    return [new_step(step.op, inputs, step.plan.attributes, step.name, step.outputs)]


def _fold_transposition(step: Step, makers: Makers) -> list[Step] | None:
    """A product reads a matrix either way round."""
    for position, flag in enumerate(("transpose_a", "transpose_b") if step.op is ops._product else ()):
        if step.arrays[position].spec.ndim == 1:
            continue
        *batch, rows, columns = step.arrays[position].spec.shape
        shape, order = (*batch, columns, rows), (*range(len(batch)), len(batch) + 1, len(batch))
        maker = makers.get(step.arrays[position])
        if (
            maker
            and maker.op is ops._extract
            and maker.plan.attributes["window"] == Window.whole(shape).permuted(order)
        ):
            view = new_step(ops._view, maker.inputs, {"shape": shape}, maker.name)
            inputs = [view.outputs[0] if i == position else x for i, x in enumerate(step.inputs)]
            attributes = {**step.plan.attributes, flag: not step.plan.attributes[flag]}
            return [view, new_step(step.op, inputs, attributes, step.name, step.outputs)]
    return None


_REWRITES: tuple[Rewrite, ...] = (_merge_views, _fill_as_number, _fold_transposition)
