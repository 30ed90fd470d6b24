"""The pass that puts the primitives of ``ops/nn/blocked`` in the place of plain ones.

An image that has been put in blocks stays so for as long as its readers allow. Each step that is replaced is followed by
one that gives its plain result too, and that is dropped unless something needs it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from gradloom.engine.launch import Shape
from gradloom.engine.simd import gemm
from gradloom.engine.simd.block_tile import ADDS_BIAS, ADDS_OTHER, CLIPS, RECTIFIES, SCALES
from gradloom.ops.core import dtypes, ops
from gradloom.ops.core.plan import Definition
from gradloom.ops.core.record import Argument, Graph, Step, Value, new_step
from gradloom.ops.core.unknown import TracedNumber
from gradloom.ops.families.fused import Pointwise
from gradloom.ops.linalg.products import dense_span
from gradloom.ops.nn.blocked.finishing import Finish, finished
from gradloom.ops.nn.blocked.layout import from_blocks, to_blocks
from gradloom.ops.nn.blocked.planes import fold_planes
from gradloom.ops.nn.blocked.products import convolve_blocks, filters_per_panel, packed_product
from gradloom.ops.nn.blocked.winograd import convolve_tiles, transformed_filters
from gradloom.ops.nn.conv import choice, direct
from gradloom.ops.nn.standardise import scaled_and_shifted

from ..fusion import is_enabled
from ..lowering import name_of_steps

_LEAST_PACKED = 128 * 128  # weights of a dense layer; fewer stay in the cache, where packing them costs little
_LONGEST_SUM = 1 << 16  # a launch has a table of the terms
_LONGEST_PREPARATION = 32  # steps, one after another


class _Ending(NamedTuple):
    """Steps that make a finish, and the arrays that they take."""

    steps: tuple[Step, ...] = ()
    finish: Finish = Finish()
    scaling: Sequence[Value] = ()
    other: Value | None = None

    def then(self, step: Step, flag: int, **bounds: float) -> _Ending:
        return self._replace(
            steps=(*self.steps, step), finish=self.finish._replace(flags=self.finish.flags | flag, **bounds)
        )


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


def _is_scaling(step: Step) -> bool:
    """Whether it is a normalisation's scale and shift for each channel."""
    if len(step.arrays) != 3 or step.op is not scaled_and_shifted.primitive(step.arrays[0].spec.dtype, 3):
        return False
    shape = step.arrays[0].spec.shape
    return len(shape) > 2 and all(x.spec.shape == (shape[1], *[1] * (len(shape) - 2)) for x in step.arrays[1:])


def _suits(value: Value) -> bool:
    spec = value.spec
    return spec.dtype in (dtypes.FLOAT32, dtypes.FLOAT64) and not spec.context.is_gpu and spec.size > 0


class _Rewriter:
    def __init__(self, graph: Graph, steady: Collection[Value]) -> None:
        self.steps: list[Step] = []
        self.steady = dict.fromkeys([*steady, *graph.held], 0)  # with the steps that lead to each
        self.prepared: set[Value] = set()
        self._blocked: dict[Value, Value] = {}
        self._readers: dict[Value, list[Step | None]] = defaultdict(list)
        self._absorbed: set[Step] = set()
        self._waiting: dict[Step, tuple[Step, _Ending]] = {}  # by the ending's last step, which may read a late array
        self._name = ""  # of the steps that are being added
        for step in graph.steps:
            for value in step.arrays:
                self._readers[value].append(step)
        for value in graph.outputs:
            self._readers[value].append(None)

    def add(self, step: Step) -> None:
        self._name = step.name
        if step not in self._absorbed and self._has_finish(step):
            ending = self._ending(step)
            self._absorbed.update((step, *ending.steps))
            self._waiting[(step, *ending.steps)[-1]] = step, ending
        if step in self._waiting:
            self._add_finished(*self._waiting.pop(step))
        elif step in self._absorbed:
            pass
        elif self._is_dense(step):
            self._add_dense(step)
        elif self._can_stay_blocked(step):
            shape = step.outputs[0].spec.shape
            inputs = [self._operand(x, shape) if step.op is not ops._join else self._in_blocks(x) for x in step.inputs]
            self._stand_for(step.outputs, self._emit(step.op, inputs, **step.plan.attributes))
        else:
            self._append(step)

    def _append(self, step: Step) -> None:
        self.steps.append(step)
        is_light = step.op.is_view or isinstance(step.op, Pointwise) or step.op in _LIGHT
        if is_light and not step.op.calls_user and not any(isinstance(x, TracedNumber) for x in step.inputs):
            length = 1 + max((self.steady.get(x, math.inf) for x in step.arrays), default=0)
            if length <= _LONGEST_PREPARATION and not any(x.spec.context.is_gpu for x in step.arrays):
                self.steady.update(dict.fromkeys(step.outputs, int(length)))

    def _emit(self, op: Definition, inputs: Sequence[Argument], **attributes: object) -> Sequence[Value]:
        self._append(step := new_step(op, inputs, attributes, self._name))
        return step.outputs

    def _view(self, value: Value, *shape: int) -> Value:
        return value if value.spec.shape == shape else self._emit(ops._view, [value], shape=shape)[0]

    def _prepare(self, op: Definition, value: Value, **attributes: object) -> Value:
        """It is computed at each call after all, unless the value is steady."""
        (result,) = self._emit(op, [value], **attributes)
        if result in self.steady:
            self.prepared.add(result)
        return result

    def _by_channel(self, value: Value) -> Value:
        return self._prepare(to_blocks, self._view(value, 1, value.spec.size), lanes=gemm.lanes_of(value.spec.dtype))

    def _packed(self, weight: Value, width: int) -> Value:
        return self._prepare(to_blocks, self._view(weight, 1, *weight.spec.shape), lanes=width)

    def _in_blocks(self, value: Value) -> Value:
        if value in self._blocked:
            return self._blocked[value]
        return self._emit(to_blocks, [value], lanes=gemm.lanes_of(value.spec.dtype))[0]

    def _stand_for(self, values: Sequence[Value], blocked: Sequence[Value]) -> None:
        for value, twin in zip(values, blocked, strict=True):
            self._blocked[value] = twin
            self.steps.append(new_step(from_blocks, [twin], {"channels": value.spec.shape[1]}, self._name, [value]))

    def _has_finish(self, step: Step) -> bool:
        if step.op is ops._convolve:
            data, weight = step.arrays[:2]
            axes, groups = choice.merged(step.plan.attributes["axes"]), step.plan.attributes["groups"]
            if not (_suits(data) and weight in self.steady and choice.suits_vectors(axes, weight.spec.slot())):
                return False
            filters, fits = weight.spec.shape[0], math.prod(weight.spec.shape[1:]) <= _LONGEST_SUM
            has_kernel = groups == 1 or choice.is_depthwise(weight.spec.slot(), groups)
            return has_kernel and fits and 2 * filters > gemm.lanes_of(data.spec.dtype)
        if not step.arrays or step.arrays[0] not in self._blocked:
            return False
        if step.op in (ops._max_pool, ops._sum_pool):
            return choice.suits_vectors(step.plan.attributes["axes"], step.outputs[0].spec.slot())
        return _is_scaling(step)

    def _ending(self, head: Step) -> _Ending:
        """As many of the steps after a head as make a finish. The head itself may be the first."""
        ending, value = _Ending(), head.outputs[0]
        if _is_scaling(head):
            ending = ending.then(head, SCALES)._replace(scaling=head.arrays[1:])
        while len(readers := self._readers[value]) == 1 and (step := readers[0]) and step not in self._absorbed:
            flags, others = ending.finish.flags, [x for x in step.inputs if x is not value]
            if flags < SCALES and _is_scaling(step) and step.arrays[0] is value:
                ending = ending.then(step, SCALES)._replace(scaling=step.arrays[1:])
            elif (
                flags < ADDS_OTHER and step.op is ops.broadcast_add and others[0] in self._blocked.keys() | step.arrays
            ):
                if not all(x.spec.shape == value.spec.shape for x in step.arrays):
                    break
                ending = ending.then(step, ADDS_OTHER)._replace(other=others[0])
            elif flags < RECTIFIES and step.op is ops.relu:
                ending = ending.then(step, RECTIFIES)
            elif flags < CLIPS and step.op is ops._clip and _are_bounds(step.inputs[1:]):
                ending = ending.then(step, CLIPS, low=float(step.inputs[1]), high=float(step.inputs[2]))
            else:
                break
            value = step.outputs[0]
        return ending

    def _add_finished(self, head: Step, ending: _Ending) -> None:
        self._name = name_of_steps([head, *ending.steps])
        finish, biases = ending.finish, head.arrays[2:] if head.op is ops._convolve else []
        op, inputs, attributes = self._blocked_form(head)
        unused = inputs[-1]
        bias = [self._by_channel(x) for x in biases] or [unused]
        scaling = [self._by_channel(x) for x in ending.scaling] or [unused, unused]
        other = unused if ending.other is None else self._in_blocks(ending.other)
        finish = finish._replace(flags=finish.flags | ADDS_BIAS * bool(biases))
        results = self._emit(op, [*inputs, *bias, *scaling, other], **attributes, finish=finish)
        self._stand_for((head, *ending.steps)[-1].outputs, results)

    def _blocked_form(self, head: Step) -> tuple[Definition, list[Value], dict[str, object]]:
        """The primitive that does a step, with its inputs and attributes short of the finish."""
        data, axes = head.arrays[0], head.plan.attributes.get("axes", ())
        if head.op in (ops._max_pool, ops._sum_pool):
            fold = (
                {"fold": "max"}
                if head.op is ops._max_pool
                else {"fold": "sum", "factor": head.plan.attributes["scale"]}
            )
            return fold_planes, [self._blocked[data]] * 2, {"axes": axes, **fold}
        if head.op is not ops._convolve:
            return finished, [self._blocked[data]], {}
        weight, dtype, groups = head.arrays[1], data.spec.dtype, head.plan.attributes["groups"]
        (filters, channels), lanes, merged = weight.spec.shape[:2], gemm.lanes_of(dtype), choice.merged(axes)
        if groups > 1:
            return fold_planes, [self._in_blocks(data), self._packed(weight, lanes)], {"axes": axes, "fold": "weigh"}
        if choice.suits_winograd(data.spec.shape[0], weight.spec.slot(), merged, 1):
            inputs = [self._in_blocks(data), self._prepare(transformed_filters, weight)]
            return convolve_tiles, inputs, {"axes": axes, "shape": (filters, channels)}
        stays_plain = channels < lanes and data not in self._blocked  # as a picture does
        inputs = [
            self._view(data, *data.spec.shape, 1) if stays_plain else self._in_blocks(data),
            self._packed(weight, filters_per_panel(filters, dtype)),
        ]
        run = direct.channels_per_run(data.spec.slot(), weight.spec.slot(), head.outputs[0].spec.slot(), merged)
        return convolve_blocks, inputs, {"axes": axes, "blocks": -(-filters // lanes), "channel_step": run}

    def _is_dense(self, step: Step) -> bool:
        if step.op is not ops._product or step.plan.attributes != {"transpose_a": False, "transpose_b": True}:
            return False
        data, weight = step.arrays[:2]
        if not (_suits(data) and weight in self.steady and data.spec.ndim == weight.spec.ndim == 2):
            return False
        (columns, depth), lanes = weight.spec.shape, gemm.lanes_of(data.spec.dtype)
        return (
            data.spec.shape[0] > 1
            and not columns % lanes
            and columns * depth >= _LEAST_PACKED
            and depth <= _LONGEST_SUM
        )

    def _add_dense(self, step: Step) -> None:
        (data, weight, *bias), columns = step.arrays, step.outputs[0].spec.shape[1]
        packed = self._packed(weight, filters_per_panel(columns, data.spec.dtype))
        span, finish = dense_span(*data.spec.shape, step.outputs[0].spec.slot()), Finish(ADDS_BIAS * bool(bias))
        attributes = {"columns": columns, "span": span, "finish": finish}
        self.steps.append(
            new_step(packed_product, [data, packed, *(bias or [packed])], attributes, step.name, step.outputs)
        )

    def _can_stay_blocked(self, step: Step) -> bool:
        if not any(x in self._blocked for x in step.arrays):
            return False
        shape, lanes = step.outputs[0].spec.shape, gemm.lanes_of(step.arrays[0].spec.dtype)
        if step.op is ops._join:
            is_whole = all(_suits(x) for x in step.arrays) and not any(
                x.spec.shape[1] % lanes for x in step.arrays[:-1]
            )
            return step.plan.attributes["axis"] == 1 and is_whole
        if (
            not isinstance(step.op, Pointwise) or step.op.calls_user
        ):  # whose function must not see the lanes that are unused
            return False
        is_alike = all(y.spec.dtype == step.arrays[0].spec.dtype for y in step.outputs)
        return is_alike and any(x in self._blocked and x.spec.shape == shape for x in step.arrays)

    def _operand(self, x: Argument, shape: Shape) -> Argument:
        """What broadcasts to the blocks of a shape as ``x`` does to the shape."""
        if not isinstance(x, Value):
            return x
        whole = self._view(x, *[1] * (len(shape) - x.spec.ndim), *x.spec.shape)
        if whole.spec.shape[1] != shape[1]:
            return self._view(whole, *whole.spec.shape, 1)
        if whole in self.steady and math.prod(whole.spec.shape) == shape[1]:
            return self._prepare(to_blocks, whole, lanes=gemm.lanes_of(x.spec.dtype))
        return self._in_blocks(whole)


_LIGHT = (ops._extract, ops._join, ops._full, ops._full_like, to_blocks, transformed_filters)


def _are_bounds(limits: Sequence[Argument]) -> bool:
    low, high = limits
    return isinstance(low, dtypes.REAL) and isinstance(high, dtypes.REAL) and low <= high
