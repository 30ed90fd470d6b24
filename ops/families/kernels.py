"""The families whose function is their shape inference: view, indexed, kernel, and work for a host library."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np
import numpy.typing as npt

from gradloom.engine import cpu as host
from gradloom.engine.backend import Buffer
from gradloom.engine.cuda.teams import quotient
from gradloom.engine.launch import Launch, Number, Slot, Write
from gradloom.ops.codegen.cuda_loops import index_lines
from gradloom.ops.codegen.formula import indent
from gradloom.ops.codegen.loops import convert_launch
from gradloom.ops.core.batching import BatchRule
from gradloom.ops.core.dtypes import FLOAT16, FLOAT32
from gradloom.ops.core.gradient import Rules
from gradloom.ops.core.op import Declaration
from gradloom.ops.core.plan import Attributes, Plan
from gradloom.ops.core.primitive import Primitive
from gradloom.ops.core.spec import Mask, Spec

_WORTH_NOT_COPYING = 1 << 16  # bytes

Lower = Callable[..., Launch | Iterable[Launch]]
Infer = Callable[..., Spec | Sequence[Spec]]


class GradientDeclaration(Declaration, total=False):
    """What the decorators of these families accept besides."""

    grad: Rules
    fused_grad: Rules  # faster rules that need not be differentiable themselves
    any_dtype: Sequence[str]  # inputs, such as indices, whose dtype is not the data's
    batch: BatchRule  # without it, ``vmap`` makes a loop of calls


class _Flags(TypedDict, total=False):
    cuda: Lower  # without it, each GPU thread runs the CPU's bodies on one item
    takes_half: bool  # whether the kernels handle float16 themselves; if not, they see float32 copies
    moves: bool  # whether they only copy elements, whatever their dtype
    writes_in_place: bool
    numbers_are_elements: bool


class KernelDeclaration(GradientDeclaration, _Flags, total=False):
    """What ``kernel`` accepts."""


class View(Primitive):
    """Its function returns the new shape. The attribute ``offset``, if it has one, is the first element to show."""

    is_view, keeps_mask = True, Mask.SURELY

    def infer(self, inputs: Sequence[Any], attributes: Attributes) -> Spec:
        return inputs[0].like(super().infer(inputs, attributes))

    def compile(self, plan: Plan, aliases: Sequence[int] | None = None) -> Callable[..., Any]:
        (spec,) = plan.outputs
        view, offset = spec.context.backend.view, plan.attributes.get("offset", 0) * spec.dtype.itemsize
        return lambda buffer: view(buffer, offset)


def view(**declared: Unpack[GradientDeclaration]) -> Callable[[Callable[..., Any]], View]:
    """Declare an operator that shows its input's storage in a new shape."""
    return lambda function: View(function, **declared)


class Kernel(Primitive):
    """Its lowering takes a slot or number for each input, a slot for each output and the attributes by keyword."""

    def __init__(self, infer: Infer, lowering: Lower, **declared: Any) -> None:
        self.lowering, self.cuda = lowering, declared.pop("cuda", None)
        moves = declared.pop("moves", False)
        self.takes_half = declared.pop("takes_half", moves)
        self.keeps_mask = Mask.SURELY if moves else Mask.NONE
        self.writes_in_place = declared.pop("writes_in_place", False)
        self.numbers_are_elements = declared.pop("numbers_are_elements", False)
        super().__init__(infer, **declared)

    def updates(self, plan: Plan) -> dict[int, int]:
        return {0: 0} if self.writes_in_place else {}

    def lower(self, plan: Plan, inputs: Sequence[Slot | Number], outputs: Sequence[Slot]) -> Iterable[Launch]:
        halves = [x for x in (*inputs, *outputs) if isinstance(x, Slot) and x.dtype == FLOAT16 and not self.takes_half]
        wide: dict[Any, Slot] = {x: x.temporary(*x.shape, dtype=FLOAT32) for x in halves}
        yield from (convert_launch(x, copy) for x, copy in wide.items() if x in inputs)
        absent = [None] * (len(self.positional) - len(inputs))
        lowering = self.cuda if self.cuda and outputs[0].on_gpu else self.lowering
        launches = lowering(*(wide.get(x, x) for x in (*inputs, *absent, *outputs)), **plan.attributes)
        yield from [launches] if isinstance(launches, Launch) else launches
        yield from (convert_launch(copy, x) for x, copy in wide.items() if x in outputs)


def kernel(lowering: Lower, **declared: Unpack[KernelDeclaration]) -> Callable[[Infer], Kernel]:
    """Declare an operator by its shape inference and a function that gives its launches."""
    return lambda infer: Kernel(infer, lowering, **declared)


def indexed(
    body: Callable[..., Any], cost: float | Callable[..., float] = 1, **declared: Unpack[KernelDeclaration]
) -> Callable[[Infer], Kernel]:
    """Declare an operator by its shape inference and ``body(*index, *inputs, *attributes)``, one output element.

    The body takes the attributes that it names. ``cost`` is roughly its time in nanoseconds, or a function from the
    inputs to that.
    """

    def lowering(*slots: Any, **attributes: Any) -> Launch:
        *inputs, out = slots
        names = body.__code__.co_varnames[out.ndim + len(inputs) : body.__code__.co_argcount]
        arguments = [*inputs, *(attributes[name] for name in names)]
        loop = (_indexed_item if out.on_gpu else _indexed_loop)(body, out.ndim, len(arguments))
        real = next((x.dtype for x in (out, *inputs) if isinstance(x, Slot) and x.dtype.kind == "f"), out.dtype)
        return Launch(
            loop, Write(out), *arguments, over=out.size, cost=cost(*inputs) if callable(cost) else cost, real=real
        )

    return kernel(lowering, **declared)


@functools.cache
def _indexed_loop(element: Callable[..., Any], ndim: int, count: int) -> Callable[..., None]:
    """Runs of the last axis are done in a loop that can vectorise."""
    arguments, index = ", ".join(f"a{n}" for n in range(count)), "".join(f"i{axis}, " for axis in range(ndim - 1))
    lines = [
        f"def body(start, stop, out, {arguments}):",
        "    while start < stop:",
        f"        rest, first = start // out.shape[{ndim - 1}], start % out.shape[{ndim - 1}]",
        *(f"        rest, i{n} = rest // out.shape[{n}], rest % out.shape[{n}]" for n in reversed(range(ndim - 1))),
        f"        last = min(out.shape[{ndim - 1}], first + stop - start)",
        "        for i in range(first, last):",
        f"            out[{index}i] = element({index}i, {arguments})",
        "        start += last - first",
    ]
    return _defined(lines, element)


@functools.cache
def _indexed_item(element: Callable[..., Any], ndim: int, count: int) -> Callable[..., None]:
    """A GPU thread's one element."""
    arguments, index = ", ".join(f"a{n}" for n in range(count)), ", ".join(f"i{axis}" for axis in range(ndim))
    lines = index_lines("start", [f"out.shape[{axis}]" for axis in range(1, ndim)])
    lines.append(f"out[{index}] = element({index}, {arguments})")
    return _defined([f"def body(start, stop, out, {arguments}):", *indent(lines)], element)


def _defined(lines: list[str], element: Callable[..., Any]) -> Callable[..., None]:
    scope: dict[str, Any] = {"element": element, "quotient": quotient, "__name__": __name__}
    exec("\n".join(lines), scope)
    return scope["body"]


class OnHost(Primitive):
    """Waits for its inputs and runs a NumPy function on the calling thread, whichever device they are on."""

    runs_in_python = True

    def __init__(self, infer: Infer, compute: Callable[..., Any], **declared: Unpack[GradientDeclaration]) -> None:
        super().__init__(infer, **declared)
        self.compute = compute

    def compile(self, plan: Plan, aliases: Sequence[int] | None = None) -> Callable[..., Any]:
        def run(*values: Any) -> Any:
            inputs = [
                _looked_at(x, of) if isinstance(of, Spec) else x for x, of in zip(values, plan.inputs, strict=True)
            ]
            results = self.compute(*inputs, **plan.attributes)
            pairs = zip([results] if len(plan.outputs) == 1 else results, plan.outputs, strict=True)
            buffers = tuple([as_buffer(result, spec) for result, spec in pairs])
            return buffers[0] if len(buffers) == 1 else buffers

        return run


def _looked_at(buffer: Buffer, spec: Spec) -> npt.NDArray[Any]:
    """A buffer's values, which must not be written or kept."""
    if spec.context.is_gpu or spec.nbytes < _WORTH_NOT_COPYING:
        return spec.context.backend.download(buffer, spec.shape, spec.dtype)
    host.wait(buffer)
    values = host.as_numpy(buffer, spec.shape, spec.dtype)
    values.flags.writeable = False
    return values


def as_buffer(result: npt.ArrayLike, spec: Spec) -> Buffer:
    """Values that nothing else will use. Large ones are not copied."""
    values = np.asarray(result, spec.dtype, order="C")
    assert values.size == spec.size, f"{values.shape} is not {spec.shape}"
    is_new = values.flags.owndata and values.flags.writeable
    if is_new and not spec.context.is_gpu and spec.nbytes >= _WORTH_NOT_COPYING:
        return host.take_over(values)
    return spec.context.backend.upload(values)


def on_host(compute: Callable[..., Any], **declared: Unpack[GradientDeclaration]) -> Callable[[Infer], OnHost]:
    """Declare an operator by its shape inference and a NumPy function, for work that is a host library's."""
    return lambda infer: OnHost(infer, compute, **declared)
