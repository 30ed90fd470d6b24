"""The derived gradient of a ``kernel``. Its items are cut into parts, by their number alone, for the threads to take.

Items write apart, so they share the outputs' gradients. They may well read the same input, though. Unless each is seen
to read only its own rows, every part adds to a gradient of its own, and those are added up in order.
"""

import ast
import types
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gradloom.engine.devices import cpu
from gradloom.engine.launch import CHUNK_COST
from gradloom.engine.procedures.building import call, for_each, larger, smaller
from gradloom.engine.procedures.syntax import START, Atom
from gradloom.ops.core import Array, Spec
from gradloom.ops.shape.creation import moved

from .keys import seed_generators
from .on_arrays import EngineCall
from .operators import gradients
from .reading.calls import read_natively
from .reading.context import reading
from .reading.source import definition_of
from .reading.values import Value
from .signature import in_memory
from .variants import Derivable

_MOST_PARTS = 16
_MOST_BYTES_APART = 256 << 20


class KernelGradient:
    """``function`` takes a range if it has one, its inputs, its outputs, and then attributes by keyword."""

    def __init__(self, function: types.FunctionType, inputs: Sequence[str], has_range: bool, draws: bool) -> None:
        self.function, self.inputs, self.has_range, self.draws = function, inputs, has_range, draws
        self.derivable = Derivable(function, self._drive, about=(len(inputs), has_range, draws))

    def _drive(self, function: Any, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        (items, size, blocks, attributes), arrays = arguments[0], arguments[1:]
        first, outputs = START * blocks * size, tuple(arrays[len(self.inputs) :])

        def block(index: tuple[Atom, ...]) -> None:
            if self.draws:
                seed_generators(reading().key, START * blocks + index[0])
            start = first + index[0] * size
            bounds = [start, smaller(start + size, items)] * self.has_range
            read_natively(function, [*bounds, *arrays], dict(attributes), ())

        for_each([larger(smaller(blocks, call("quotient", items - first + size - 1, size)), 0)], block)
        return outputs

    def __call__(
        self,
        key: Any,
        inputs: Sequence[Array],
        attributes: dict[str, Any],
        heads: Sequence[Array],
        wanted: Sequence[bool],
        items: int,
        cost: float,
        block_size: int,
    ) -> list[Array | None]:
        """``block_size`` is that of the forward pass, which matters if it draws numbers."""
        own = _own_rows(self.function, self.inputs) if self.has_range else set(self.inputs)
        shared = [i for i, name in enumerate(self.inputs) if name not in own]
        nbytes = sum(inputs[i].spec.nbytes for i in shared if wanted[i])
        parts = max(
            min(_MOST_PARTS, items, int(items * cost / CHUNK_COST), max(_MOST_BYTES_APART // (nbytes + 1), 2)), 1
        )
        size = block_size if self.draws else max(-(-items // parts), 1)
        blocks = max(-(-items // (size * parts)), 1)
        call = EngineCall(self.derivable, [(items, size, blocks, tuple(attributes.items())), *inputs], {}, merges=False)
        first, specs = len(call.inputs) - len(inputs), [Spec(g.shape, call.wide(g).spec.dtype, cpu()) for g in heads]
        call.variant = call.variant._replace(
            kinds=(*call.variant.kinds, *(in_memory(of.shape, of.dtype, True) for of in specs))
        )
        job = call.job(specs, parts=parts, shared=tuple(first + i for i in shared))
        job = replace(job, input_count=job.input_count + len(specs))
        numbers = len(call.operands) - len(inputs)
        seeds = {i: call.wide(heads[i]) for i in job.floats}
        found = gradients(key, job, call.operands, seeds, [*[False] * numbers, *wanted])[numbers:]
        return [
            g if g is None else moved(g.astype(x.dtype, copy=False), x.context)
            for g, x in zip(found, inputs, strict=True)
        ]


def _own_rows(function: types.FunctionType, inputs: Sequence[str]) -> set[str]:
    """The inputs that are only ever measured, or indexed first by ``i`` in a ``for i in range(start, stop)``."""
    node = definition_of(function)
    every = list(ast.walk(node))
    stores = [each.id for each in every if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)]
    if {"start", "stop"} & set(stores) or "range" in stores:
        return set()
    harmless = [
        each.value
        for each in every
        if isinstance(each, ast.Attribute) and each.attr in ("shape", "size", "ndim", "dtype")
    ]
    harmless += [
        each.args[0] for each in every if isinstance(each, ast.Call) and ast.unparse(each.func) == "len" and each.args
    ]
    for loop in every:
        if (
            isinstance(loop, ast.For)
            and ast.unparse(loop.iter) == "range(start, stop)"
            and isinstance(loop.target, ast.Name)
        ):
            inner = [each for statement in loop.body for each in ast.walk(statement)]
            rebound = (
                isinstance(each, ast.arg | ast.Name)
                and getattr(each, "id", getattr(each, "arg", "")) == loop.target.id
                and not isinstance(getattr(each, "ctx", None), ast.Load)
                for each in inner
            )
            if not any(rebound):
                harmless += [
                    each.value
                    for each in inner
                    if isinstance(each, ast.Subscript) and _first_index(each) == loop.target.id
                ]
    return set(inputs) - {each.id for each in every if isinstance(each, ast.Name) and each not in harmless}


def _first_index(node: ast.Subscript) -> str:
    key = node.slice
    return ast.unparse(key.elts[0] if isinstance(key, ast.Tuple) and key.elts else key)
