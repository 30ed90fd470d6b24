"""The pass that puts the primitives of ``ops/nn/blocked`` in the place of plain ones.

An image that has been put in blocks stays so for as long as its readers allow. Each step that is replaced is followed
by one that gives its plain result too, and that is dropped unless something needs it.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from gradloom.engine.launch import Shape
from gradloom.engine.simd import gemm
from gradloom.engine.simd.block_tile import ADDS_BIAS, ADDS_OTHER
from gradloom.ops.core import dtypes, ops
from gradloom.ops.core.plan import Definition
from gradloom.ops.core.record import Argument, Graph, Step, Value, new_step
from gradloom.ops.core.unknown import TracedNumber
from gradloom.ops.families.fused import Pointwise
from gradloom.ops.linalg.products import dense_span
from gradloom.ops.nn.blocked.chained import convolve_and_fold, is_worth_chaining
from gradloom.ops.nn.blocked.convolution import convolve_blocks
from gradloom.ops.nn.blocked.finishing import finished
from gradloom.ops.nn.blocked.layout import from_blocks, to_blocks
from gradloom.ops.nn.blocked.planes import fold_planes
from gradloom.ops.nn.blocked.products import filters_per_panel, packed_product
from gradloom.ops.nn.blocked.winograd import convolve_tiles, transformed_filters
from gradloom.ops.nn.conv import choice, direct

from ..fusion import is_enabled
from ..lowering import name_of_steps
from .endings import Ending, is_scaling

_LEAST_PACKED = 128 * 128  # weights of a dense layer; fewer stay in the cache, where packing them costs little
_LONGEST_SUM = 1 << 16  # a launch has a table of the terms
_LONGEST_PREPARATION = 32  # steps, one after another
_LIGHT = (ops._extract, ops._join, ops._full, ops._full_like, to_blocks, transformed_filters)


def rewritten(graph: Graph, steady: Collection[Value]) -> tuple[Graph, list[Value]]:
    """The new graph, and those of its values that are worth keeping while some inputs stay the same."""
    if not is_enabled() or not any(step.op in (ops._convolve, ops._product) for step in graph.steps):
        return graph, []
    rewriter = _Rewriter(graph, steady)
    for step in graph.steps:
        rewriter.add(step)
    graph = replace(graph, steps=rewriter.steps).pruned()
    read = (x for step in graph.steps if step.outputs[0] not in rewriter.steady for x in step.arrays)
    return graph, list(dict.fromkeys(x for x in read if x in rewriter.prepared))


def _suits(value: Value) -> bool:
    spec = value.spec
    return spec.dtype in (dtypes.FLOAT32, dtypes.FLOAT64) and not spec.context.is_gpu and spec.size > 0


def _lanes(value: Value) -> int:
    return gemm.lanes_of(value.spec.dtype)


class _Rewriter:
    """A value is **steady** if light steps make it from inputs that seldom change."""

    def __init__(self, graph: Graph, steady: Collection[Value]) -> None:
        self.steps: list[Step] = []
        self.steady = {x: 0 for x in (*steady, *graph.held) if not x.spec.context.is_gpu}  # with the steps to each
        self.prepared: set[Value] = set()
        self._blocked: dict[Value, Step] = {}  # the step that gives each in blocks
        self._twins: dict[Value, Value] = {}  # and what it gives
        self._readers: dict[Value, list[Step | None]] = defaultdict(list)
        self._absorbed: set[Step] = set()
        self._waiting: dict[Step, Ending] = {}  # each for its last step, which may read an array that is made late
        self._endings: dict[Step, Ending] = {}  # by the steps that have taken their places
        self._name = ""  # of the steps that are being added
        for step in graph.steps:
            for value in step.arrays:
                self._readers[value].append(step)
        for value in graph.outputs:
            self._readers[value].append(None)

    def add(self, step: Step) -> None:
        self._name = step.name
        if step not in self._absorbed and self._has_finish(step):
            ending = Ending.of(step, self._free_reader)
            self._absorbed.update(ending.steps)
            self._waiting[ending.steps[-1]] = ending
        if step in self._absorbed:
            if step in self._waiting:
                self._add_finished(self._waiting.pop(step))
        elif self._is_dense(step):
            self._add_dense(step)
        elif self._can_stay_blocked(step):
            shape = step.outputs[0].spec.shape
            inputs = (
                map(self._in_blocks, step.arrays)
                if step.op is ops._join
                else [self._operand(x, shape) for x in step.inputs]
            )
            self._stand_for(step.outputs, self._emit(step.op, list(inputs), **step.plan.attributes))
        else:
            self._append(step)

    def _free_reader(self, value: Value) -> Step | None:
        readers = self._readers[value]
        return readers[0] if len(readers) == 1 and readers[0] not in self._absorbed else None

    def _append(self, step: Step) -> None:
        self.steps.append(step)
        is_light = step.op.is_view or isinstance(step.op, Pointwise) or step.op in _LIGHT
        if is_light and not step.op.calls_user and not any(isinstance(x, TracedNumber) for x in step.inputs):
            length = 1 + max((self.steady.get(x, _LONGEST_PREPARATION) for x in step.arrays), default=0)
            if length <= _LONGEST_PREPARATION:
                self.steady.update(dict.fromkeys(step.outputs, length))

    def _emit(self, op: Definition, inputs: Sequence[Argument], **attributes: object) -> Step:
        self._append(step := new_step(op, inputs, attributes, self._name))
        return step

    def _view(self, value: Value, *shape: int) -> Value:
        return value if value.spec.shape == shape else self._emit(ops._view, [value], shape=shape).outputs[0]

    def _prepare(self, op: Definition, value: Value, **attributes: object) -> Value:
        """It is computed at each call after all, unless the value is steady."""
        (result,) = self._emit(op, [value], **attributes).outputs
        if result in self.steady:
            self.prepared.add(result)
        return result

    def _by_channel(self, value: Value) -> Value:
        return self._prepare(to_blocks, self._view(value, 1, value.spec.size), lanes=_lanes(value))

    def _packed(self, weight: Value, width: int) -> Value:
        return self._prepare(to_blocks, self._view(weight, 1, *weight.spec.shape), lanes=width)

    def _in_blocks(self, value: Value) -> Value:
        if value not in self._twins:
            self._twins[value] = self._emit(to_blocks, [value], lanes=_lanes(value)).outputs[0]
        return self._twins[value]

    def _stand_for(self, values: Sequence[Value], step: Step) -> None:
        for value, twin in zip(values, step.outputs, strict=True):
            self._blocked[value], self._twins[value] = step, twin
            self.steps.append(new_step(from_blocks, [twin], {"channels": value.spec.shape[1]}, self._name, [value]))

    def _has_finish(self, step: Step) -> bool:
        if step.op is ops._convolve:
            data, weight = step.arrays[:2]
            axes, groups = choice.merged(step.plan.attributes["axes"]), step.plan.attributes["groups"]
            if not (_suits(data) and weight in self.steady and choice.suits_vectors(axes, weight.spec.slot())):
                return False
            filters, fits = weight.spec.shape[0], math.prod(weight.spec.shape[1:]) <= _LONGEST_SUM
            has_kernel = groups == 1 or choice.is_depthwise(weight.spec.slot(), groups)
            return has_kernel and fits and 2 * filters > _lanes(data)
        if not step.arrays or step.arrays[0] not in self._blocked:
            return False
        if step.op in (ops._max_pool, ops._sum_pool):
            return choice.suits_vectors(step.plan.attributes["axes"], step.outputs[0].spec.slot())
        return is_scaling(step)

    def _add_finished(self, ending: Ending) -> None:
        head, self._name = ending.steps[0], name_of_steps(ending.steps)
        biases = head.arrays[2:] if head.op is ops._convolve else []
        op, inputs, attributes = self._blocked_form(head)
        inputs += [self._by_channel(x) for x in biases] or inputs[-1:]  # any array stands in for one that is unused
        inputs += [self._by_channel(x) for x in ending.scaling] or inputs[-1:] * 2
        inputs += inputs[-1:] if ending.other is None else [self._in_blocks(ending.other)]
        attributes["finish"] = ending.finish._replace(flags=ending.finish.flags | ADDS_BIAS * bool(biases))
        if op is fold_planes and (first := self._chained_with(head)):
            earlier = dict(first.plan.attributes)
            attributes |= {"first_axes": earlier.pop("axes"), "first_finish": earlier.pop("finish"), **earlier}
            op, inputs = (
                convolve_and_fold,
                [*first.arrays[:5], *(first.arrays[1] if x is inputs[0] else x for x in inputs[1:])],
            )
            self._name = name_of_steps([*self._endings[first].steps, *ending.steps])
        self._endings[step := self._emit(op, inputs, **attributes)] = ending
        self._stand_for(ending.steps[-1].outputs, step)

    def _chained_with(self, fold: Step) -> Step | None:
        """The convolution whose result only a fold reads, if one kernel should do both."""
        data = fold.arrays[0]
        first = self._blocked.get(data)
        if first is None or first.op is not convolve_blocks or len(self._readers[data]) > 1:
            return None
        is_plain = not first.plan.attributes["finish"].flags & ADDS_OTHER
        is_worth = is_worth_chaining(data.spec.shape[0], first.arrays[1].spec.slot(), fold.plan.attributes["axes"])
        return first if is_plain and is_worth else None

    def _blocked_form(self, head: Step) -> tuple[Definition, list[Value], dict[str, object]]:
        """The primitive that does a step, with its inputs and attributes short of the finish."""
        data, given = head.arrays[0], head.plan.attributes
        if head.op in (ops._max_pool, ops._sum_pool):
            fold, factor = "max" if head.op is ops._max_pool else "sum", given.get("scale", 1.0)
            return fold_planes, [self._in_blocks(data)] * 2, {"axes": given["axes"], "fold": fold, "factor": factor}
        if head.op is not ops._convolve:
            return finished, [self._in_blocks(data)], {}
        weight, axes = head.arrays[1], given["axes"]
        (filters, channels), merged = weight.spec.shape[:2], choice.merged(axes)
        if given["groups"] > 1:
            inputs = [self._in_blocks(data), self._packed(weight, _lanes(data))]
            return fold_planes, inputs, {"axes": axes, "fold": "weigh", "factor": 1.0}
        if choice.suits_winograd(data.spec.shape[0], weight.spec.slot(), merged, 1):
            inputs = [self._in_blocks(data), self._prepare(transformed_filters, weight)]
            return convolve_tiles, inputs, {"axes": axes, "shape": (filters, channels)}
        stays_plain = channels < _lanes(data) and data not in self._blocked  # as a picture does
        inputs = [
            self._view(data, *data.spec.shape, 1) if stays_plain else self._in_blocks(data),
            self._packed(weight, filters_per_panel(filters, data.spec.dtype)),
        ]
        run = direct.channels_per_run(data.spec.slot(), weight.spec.slot(), head.outputs[0].spec.slot(), merged)
        return convolve_blocks, inputs, {"axes": axes, "count": filters, "channel_step": run}

    def _is_dense(self, step: Step) -> bool:
        if step.op is not ops._product or step.plan.attributes != {"transpose_a": False, "transpose_b": True}:
            return False
        data, weight = step.arrays[:2]
        if not (_suits(data) and weight in self.steady and data.spec.ndim == weight.spec.ndim == 2):
            return False
        (rows, depth), columns = data.spec.shape, weight.spec.shape[0]
        return rows > 1 and not columns % _lanes(data) and columns * depth >= _LEAST_PACKED and depth <= _LONGEST_SUM

    def _add_dense(self, step: Step) -> None:
        (data, weight, *bias), (out,) = step.arrays, step.outputs
        (rows, depth), columns = data.spec.shape, out.spec.shape[1]
        inputs = [data, self._packed(weight, filters_per_panel(columns, data.spec.dtype)), *bias]
        attributes = {"columns": columns, "span": dense_span(rows, depth, out.spec.slot())}
        self.steps.append(new_step(packed_product, inputs, attributes, step.name, [out]))

    def _can_stay_blocked(self, step: Step) -> bool:
        arrays, shape = step.arrays, step.outputs[0].spec.shape
        if not any(x in self._blocked for x in arrays) or not all(map(_suits, arrays)):
            return False
        if step.op is ops._join:
            return step.plan.attributes["axis"] == 1 and not any(x.spec.shape[1] % _lanes(x) for x in arrays[:-1])
        if not isinstance(step.op, Pointwise) or step.op.calls_user:  # a user's function must not see the unused lanes
            return False
        is_alike = all(y.spec.dtype == arrays[0].spec.dtype for y in step.outputs)
        return is_alike and any(x in self._blocked and x.spec.shape == shape for x in arrays)

    def _operand(self, x: Argument, shape: Shape) -> Argument:
        """What broadcasts to the blocks of a shape as ``x`` does to the shape."""
        if not isinstance(x, Value):
            return x
        whole = self._view(x, *[1] * (len(shape) - x.spec.ndim), *x.spec.shape)
        if whole.spec.shape[1] != shape[1]:
            return self._view(whole, *whole.spec.shape, 1)
        if whole in self.steady and whole.spec.size == shape[1]:
            return self._prepare(to_blocks, whole, lanes=_lanes(x))
        return self._in_blocks(whole)
