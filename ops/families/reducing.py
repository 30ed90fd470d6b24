"""The reduction family: an identity, a function that combines two values, and one that finishes the total.

A long axis is reduced in segments, whose totals are reduced in turn. That shares the work between threads in a way
that depends on sizes alone, and keeps long float32 sums accurate.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Unpack

import numpy as np

from gradloom.engine import scalar
from gradloom.engine.compiler.builtin import Scalar
from gradloom.engine.cuda.teams import BLOCK, FEW_TERMS, FOLD_CELLS, MANY_THREADS, WARP, Team, lanes_for
from gradloom.engine.launch import DType, Launch, Scratch, Shape, Slot, Write, compute_type
from gradloom.ops.codegen.cuda_reduction import segment_body
from gradloom.ops.codegen.formula import Formula, element, indent, stride_kind
from gradloom.ops.codegen.layout import collapse, layout_table
from gradloom.ops.codegen.loops import Source, cost_of
from gradloom.ops.codegen.rescue import rescue_loop
from gradloom.ops.core.batching import along_axes
from gradloom.ops.core.gradient import Rules
from gradloom.ops.core.op import Declaration
from gradloom.ops.core.plan import Plan
from gradloom.ops.core.primitive import Primitive
from gradloom.ops.core.spec import Mask, Spec, with_size
from gradloom.ops.core.window import Window, broadcast_strides, contiguous_strides

_ROW_SEGMENT = 4096
_SHORT_ROW = 8
_COLUMN_SEGMENT = 128
_COLUMN_BLOCK = 1024
_MANY_WARPS = 4096  # enough to keep a GPU busy


def _unchanged(total: Any, count: Any) -> Any:
    return total


class Reduction(Primitive):
    """Called as ``op(data, axes=..., shape=...)``: the result of reducing sorted axes, seen in a shape."""

    keeps_mask = Mask.PERHAPS

    def __init__(
        self,
        combine: Callable[[Any, Any], Any],
        identity: float,
        finish: Callable[[Any, Any], Any],
        grad: Rules | None,
        rescue: Callable[[float], float] | None = None,
        merge: Callable[[float, float], float] | None = None,
        fused_grad: Rules | None = None,
        **declared: Unpack[Declaration],
    ) -> None:
        def infer(data: Spec, *, axes: tuple[int, ...], shape: Shape) -> Spec:
            if math.isinf(identity) and not math.prod(data.shape[axis] for axis in axes):
                raise ValueError(f"axis {axes} of shape {data.shape} is empty, so there is no result")
            return data.like(shape)

        infer.__name__, infer.__doc__, infer.__module__ = combine.__name__, combine.__doc__, combine.__module__
        super().__init__(infer, grad=grad, fused_grad=fused_grad, batch=along_axes, **declared)
        self.combine, self.identity, self.finish = combine, identity, finish
        self.rescue, self.merge = rescue, merge or combine  # ``merge`` combines two totals

    def lower(self, plan: Plan, inputs: Sequence[Any], outputs: Sequence[Slot]) -> Iterable[Launch]:
        (data,) = inputs
        values = [Window.over(data, data.shape)]
        return self.reduce(Formula.identity(data.dtype), data.shape, values, plan.attributes["axes"], outputs[0])

    def start(self, dtype: DType) -> float:
        """The identity in a compute type."""
        if dtype.kind == "f":
            return float(self.identity)
        return int(max(min(self.identity, np.iinfo(dtype).max), np.iinfo(dtype).min))

    def reduce(
        self, formula: Formula, shape: Shape, inputs: Sequence[Source], axes: Sequence[int], out: Slot
    ) -> Iterator[Launch]:
        """Reduce a formula's one result over some axes, without storing it."""
        real = compute_type(formula.dtype)
        count: float = math.prod(shape[axis] for axis in axes)
        while True:
            # The last "operand" is the output's position, which stands still on the reduced axes.
            kept = broadcast_strides(kept_shape(shape, axes), len(shape))
            arrays = [x for x in inputs if isinstance(x, Window)]
            shape, (*strides, kept) = collapse(shape, [*(x.strides for x in arrays), kept])
            if not count:
                shape, strides, kept = (out.size, 0), [(0, 1)] * len(arrays), (1, 0)
            elif all(kept):
                shape, strides, kept = (*shape, 1), [(*each, 1) for each in strides], (*kept, 0)
            elif not (kept[-1] or out.on_gpu) and shape[-1] <= _SHORT_ROW < math.prod(shape[-2:-1]):
                # Short rows are better reduced side by side, as columns are.
                shape, kept, *strides = ((*each[:-2], each[-1], each[-2]) for each in (shape, kept, *strides))
            restrided = iter(strides)
            inputs = [x._replace(strides=next(restrided)) if isinstance(x, Window) else x for x in inputs]
            axes = [axis for axis, stride in enumerate(kept) if not stride]
            segment = _ROW_SEGMENT if axes[-1] == len(shape) - 1 else _COLUMN_SEGMENT
            if out.on_gpu and segment == _COLUMN_SEGMENT and math.prod(shape) < segment * MANY_THREADS:
                segment = min(segment, FEW_TERMS)
            rest = with_size(shape, axes[-1], max(-(-shape[axes[-1]] // segment), 1))
            is_last = math.prod(rest) == out.size
            totals = out.reshape(*rest) if is_last else out.temporary(*rest, dtype=real)
            if is_last:
                yield self._pass(formula, shape, inputs, axes[-1], segment, totals, count)
                return
            # Each pass is finished, so that partial means stay in range. Dividing by a power of two rounds nothing.
            share = 1 << (min(shape[axes[-1]], segment) - 1).bit_length() if real.kind == "f" else 1
            yield self._pass(formula, shape, inputs, axes[-1], segment, totals, share)
            count /= share
            formula, shape, inputs = Formula.identity(real), rest, [Window.over(totals, rest)]

    def _pass(
        self, formula: Formula, shape: Shape, inputs: Sequence[Source], axis: int, segment: int, out: Slot, count: float
    ) -> Launch:
        """Reduce each segment of one axis. An item is a segment, and unless the axis is last, a block of columns."""
        arrays = [x for x in inputs if isinstance(x, Window)]
        numbers = [x for x in inputs if not isinstance(x, Window)]
        last, real = len(shape) - 1, compute_type(formula.dtype)
        block = 1 if out.on_gpu else _COLUMN_BLOCK
        scale = [segment if i == axis else block if i == last else 1 for i in range(len(shape))]
        grid = tuple(max(-(-size // step), 1) for size, step in zip(shape, scale, strict=True))
        corners = [tuple(step * (i == which) for i, step in enumerate(scale)) for which in (axis, last)]
        ours = with_size(contiguous_strides(out.shape), last, block if axis != last else 1)
        theirs = [tuple(stride * step for stride, step in zip(x.strides, scale, strict=True)) for x in arrays]
        grid, strides = collapse(grid, [*corners, ours, *theirs])
        table = layout_table(grid, list(zip([0, 0, 0, *(x.offset for x in arrays)], strides, strict=True)))
        kinds = tuple(stride_kind(x.strides[-1]) if isinstance(x, Window) else "number" for x in inputs)
        steps = [stride for x in arrays for stride in (x.strides[axis], x.strides[-1])]
        sizes = shape[axis], segment, shape[-1], float(count)
        arguments: list[Any] = [
            *(x.slot for x in arrays),
            *numbers,
            *steps,
            Write(out.flat),
            table,
            *sizes,
            self.start(real),
        ]
        if out.on_gpu:
            most = 1 if axis != last else WARP if out.size >= _MANY_WARPS else BLOCK
            lanes = lanes_for(min(shape[axis], segment), most)
            functions = self.combine, self.merge, self.finish, self.rescue if real.kind == "f" else None
            body = segment_body(*functions, formula, tuple(kind != "number" for kind in kinds))
            team = Team(lanes, FOLD_CELLS if lanes > WARP else 0, real)
            return Launch(body, *arguments, lanes, team, over=out.size * lanes, cost=1, real=real)
        if axis != last:
            arguments.append(Scratch((min(shape[-1], _COLUMN_BLOCK),), real))
        elif not _is_folded_in_place(formula, kinds):
            arguments.append(Scratch((min(shape[-1], segment),), formula.dtype))
        cost = 10 + (0.04 + cost_of(formula, len(arrays))) * math.prod(shape) / math.prod(grid)
        return Launch(_body(self, formula, kinds, axis != last), *arguments, over=math.prod(grid), cost=cost, real=real)


@functools.lru_cache(maxsize=4096)
def _body(op: Reduction, formula: Formula, kinds: tuple[str, ...], by_columns: bool) -> Callable[..., None]:
    arrays = [n for n, kind in enumerate(kinds) if kind != "number"]
    numbers = [n for n, kind in enumerate(kinds) if kind == "number"]
    value = [*(f"v{n} = {element(n, kinds[n])}" for n in arrays), *formula.lines()]
    result = formula.results[0]
    if by_columns:
        line = ["for i in range(width):", *indent([*value, f"totals[i] = combine(totals[i], v{result})"])]
        item = [
            "width, at = min(len(totals), columns - origin(layout, int64(1), item)), origin(layout, int64(2), item)",
            "for i in range(width):",
            "    totals[i] = identity",
            "for _ in range(reach):",
            *indent([*line, *(f"at{n} += row{n}" for n in arrays)]),
            "for i in range(width):",
            "    out[at + i] = finish(totals[i], real(count))",
        ]
    else:
        is_stored = not _is_folded_in_place(formula, kinds)
        item = [
            *(["for i in range(reach):", *indent([*value, f"values[i] = v{result}"])] if is_stored else []),
            f"total = fold({'values' if is_stored else 'x0[at0:]'}, reach, identity)",
            "out[item] = finish(total, real(count))",
        ]
    scratch = ["totals"] if by_columns else ["values"] if is_stored else []
    parameters = [*(f"x{n}" for n in arrays), *(f"v{n}" for n in numbers), *(f"row{n}, step{n}" for n in arrays)]
    parameters += ["out, layout, length, segment, columns, count, identity", *scratch]
    lines = [
        f"def body(start, stop, {', '.join(parameters)}):",
        "    for item in range(start, stop):",
        "        reach = min(segment, length - origin(layout, int64(0), item))",
        *indent([*(f"at{n} = origin(layout, int64({i}), item)" for i, n in enumerate(arrays, 3)), *item], 2),
    ]
    if op.rescue and formula.dtype.kind == "f":
        lines += indent(rescue_loop(formula, arrays, by_columns), 2 if by_columns else 1)
    combine = Scalar(op.combine)
    return formula.define(lines, combine=combine, fold=_folding(combine), finish=op.finish, rescue=op.rescue)


def _is_folded_in_place(formula: Formula, kinds: tuple[str, ...]) -> bool:
    return formula.is_identity and kinds == ("next",)


def _folding(combine: Scalar) -> Callable[..., Any]:
    """The compiler picks a sum's order to suit its loop. So every row goes through this one, whatever made it."""

    def fold(values: Any, count: int, identity: float) -> Any:
        total = scalar.real(identity)
        for i in range(count):
            total = scalar.real(combine(total, scalar.real(values[i])))
        return total

    return fold


def reduction(
    *,
    identity: float,
    finish: Callable[[Any, Any], Any] = _unchanged,
    grad: Rules | None = None,
    fused_grad: Rules | None = None,
    rescue: Callable[[float], float] | None = None,
    **declared: Unpack[Declaration],
) -> Callable[[Callable[[Any, Any], Any]], Reduction]:
    """Declare a reduction by ``combine(total, x)``, in any order. ``finish`` takes the total and the count.

    ``rescue.py`` explains ``rescue``.
    """
    return lambda combine: Reduction(combine, identity, finish, grad, rescue, fused_grad=fused_grad, **declared)


def keeps_order(shape: Shape, inputs: Sequence[Source], axes: Sequence[int]) -> bool:
    """Whether a formula of these inputs is reduced in the same segments as its stored result would be."""
    stored = [contiguous_strides(shape), broadcast_strides(kept_shape(shape, axes), len(shape))]
    theirs = [x.strides for x in inputs if isinstance(x, Window)]
    return collapse(shape, stored)[0] == collapse(shape, stored + theirs)[0]


def kept_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    """A shape with 1 for each reduced axis."""
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
