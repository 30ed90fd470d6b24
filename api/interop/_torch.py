"""The bridge to PyTorch, both ways."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch

import gradloom.numpy as xp
from gradloom.engine.errors import BadType, BadValue, Unsupported
from gradloom.ops.core import dtypes
from gradloom.ops.core.nesting import Nesting, flatten, regroup

from ._borrowing import Library, Linearised
from ._flat import Arguments, Flags, Function, Outline, Values, woven
from ._lending import Job, Lent, LentCall, Mapped, Pulled, Pushed

Tensors = Sequence[torch.Tensor]

# An operator takes only tensors and numbers, so a job goes by its number.
_numbers = itertools.count()
_jobs: weakref.WeakValueDictionary[int, Job] = weakref.WeakValueDictionary()
_compiled: dict[int, tuple[Job, list[Outline]]] = {}  # those that a compiled graph may call at any time


def can_vary(x: torch.Tensor) -> bool:
    """Whether a tensor can have a gradient."""
    return x.is_floating_point() or x.is_complex()


def _numpys_dtype(x: torch.Tensor, caller: str) -> np.dtype[Any]:
    if x.device.type not in ("cpu", "cuda") or x.layout != torch.strided:
        raise BadValue(
            f"it takes dense tensors on the CPU or a CUDA device, not a {x.layout} one on {x.device}", caller
        )
    name = str(x.dtype).removeprefix("torch.")
    if name not in map(str, (*dtypes.ALL, *dtypes.COMPLEX)):
        raise BadType(f"dtype {name} is not supported", caller)
    return np.dtype(name)


def values_of(x: torch.Tensor, caller: str) -> Values:
    """A tensor's own memory, unless it is on a GPU and not contiguous."""
    _numpys_dtype(x, caller)
    x = x.detach().resolve_conj().resolve_neg()
    if not x.is_cuda:
        return np.from_dlpack(x)
    with torch.cuda.device(x.device):  # PyTorch exports only from its current device
        return xp.from_dlpack(x)


@torch.library.custom_op("gradloom::job", mutates_args=())
def _run(number: int, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
    outputs = _jobs[number]([values_of(x, "to_torch") for x in inputs])
    if number in _compiled:
        _jobs[number].check(outputs, [of.shape for of in _compiled[number][1]])
    return list(map(torch.from_dlpack, outputs))


@_run.register_fake
def _outlined(number: int, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
    """Taking each size as an int has the compiler make a graph for each shape."""
    job = _jobs[number]
    outlines = job.outlines([Outline(tuple(map(int, x.shape)), _numpys_dtype(x, "to_torch")) for x in inputs])
    _compiled[number] = job, outlines
    device = next((x.device for x in inputs if x.is_cuda), "cpu")
    return [torch.empty(shape, dtype=getattr(torch, dtype.name), device=device) for shape, dtype in outlines]


class _Differentiable(torch.autograd.Function):
    @staticmethod
    def forward(job: Job, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        _jobs[number := next(_numbers)] = job
        try:
            return tuple(_run(number, list(inputs)))
        finally:
            if number not in _compiled:
                del _jobs[number]

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], outputs: Tensors) -> None:
        context.job, context.has_tangent = inputs[0], list(map(can_vary, outputs))
        context.save_for_backward(*inputs[1:])
        context.save_for_forward(*inputs[1:])
        context.mark_non_differentiable(*[y for y in outputs if not can_vary(y)])
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, *heads: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        wanted = context.needs_input_grad[1:]
        present = tuple([g is not None and flag for g, flag in zip(heads, context.has_tangent, strict=True)])
        nothing = [None] * len(wanted)
        if not any(present):
            return None, *nothing
        job = context.job.then(Pulled(wanted, present))
        return None, *woven(
            wanted, _Differentiable.apply(job, *context.saved_tensors, *compress(heads, present)), nothing
        )

    @staticmethod
    def jvp(context: Any, _: None, *tangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        moving = tuple([tangent is not None for tangent in tangents])
        found = _Differentiable.apply(
            context.job.then(Pushed(moving, tuple(context.has_tangent))),
            *context.saved_tensors,
            *compress(tangents, moving),
        )
        return tuple(woven(context.has_tangent, found, itertools.repeat(None)))

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], job: Job, *inputs: torch.Tensor) -> tuple[Tensors, Sequence[int]]:
        moved = [x if axis is None else x.movedim(axis, 0) for x, axis in zip(inputs, axes[1:], strict=True)]
        outputs = _Differentiable.apply(job.then(Mapped(tuple([axis is not None for axis in axes[1:]]))), *moved)
        return outputs, (0,) * len(outputs)


def lent(f: Function) -> Function:
    """See ``to_torch``."""
    ours = Lent(f, "to_torch")

    @functools.wraps(f, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        arguments, tensors = Arguments.of(args, kwargs, torch.is_tensor)
        others = [
            int(x) if isinstance(x, torch.SymInt) else float(x) if isinstance(x, torch.SymFloat) else x
            for x in arguments.others
        ]
        job = Job(LentCall(ours, arguments._replace(others=tuple(others))))
        outputs = _Differentiable.apply(job, *tensors)
        return regroup(job.call.nesting, iter(outputs))

    del function.__wrapped__  # or the compiler would look into that
    return torch.compiler.allow_in_graph(function)


class Recorded:
    """A call with PyTorch's graph behind it."""

    def __init__(self, inputs: Tensors, outputs: Tensors) -> None:
        self.inputs, self.tensors = inputs, outputs
        self.outputs = [values_of(y, "from_torch") for y in outputs]

    def pulled(self, wanted: Flags, heads: Sequence[Values | None], nests: bool) -> Linearised:
        pairs = zip(heads, self.tensors, strict=True)
        seeds = [g if g is None else torch.from_dlpack(g).to(y.device).requires_grad_(nests) for g, y in pairs]
        found = gradients(self.tensors, list(compress(self.inputs, wanted)), seeds, nests)
        return Recorded([*self.inputs, *(g for g in seeds if g is not None)], found)


def gradients(
    outputs: Tensors, inputs: Tensors, heads: Sequence[torch.Tensor | None], nests: bool
) -> list[torch.Tensor]:
    """``torch.autograd.grad``, with zeros where it has nothing. It raises where that would pass over a refusal."""
    pairs = [(y, g) for y, g in zip(outputs, heads, strict=True) if g is not None and y.requires_grad]
    if not pairs:
        return list(map(torch.zeros_like, inputs))
    if _has_refusal([y for y, _ in pairs]):
        raise Unsupported("a backward method is marked once_differentiable, so there is no second derivative")
    with torch.enable_grad():
        ys, seeds = zip(*pairs, strict=True)
        return list(
            torch.autograd.grad(ys, inputs, seeds, retain_graph=True, create_graph=nests, materialize_grads=True)
        )


def _has_refusal(outputs: Tensors) -> bool:
    """Such a node does not lead to the inputs, so PyTorch would never run it."""
    pending = [y.grad_fn for y in outputs if y.grad_fn]
    seen = set(pending)
    for node in pending:  # which grows meanwhile
        if node.name() == "torch::autograd::Error":
            return True
        further = {parent for parent, _ in node.next_functions if parent} - seen
        seen |= further
        pending += further
    return False


def _call(
    function: Function, arguments: Arguments, values: Sequence[Values], varies: Flags
) -> tuple[Nesting, Linearised]:
    inputs = [torch.from_dlpack(x).requires_grad_(flag) for x, flag in zip(values, varies, strict=True)]
    results: list[Any] = []
    with torch.enable_grad():  # the function may take gradients itself
        nesting = flatten(arguments.call(function, inputs), results)
    for y in results:
        if not isinstance(y, (torch.Tensor, *dtypes.REAL)):
            raise BadType(f"the function must return tensors, not {type(y).__name__}", "from_torch")
    return nesting, Recorded(inputs, [y if torch.is_tensor(y) else torch.from_dlpack(np.array(y)) for y in results])


def _random_state() -> bytes:
    states = [torch.get_rng_state(), *(torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else ())]
    return b"".join(state.numpy().tobytes() for state in states)


TORCH = Library("torch", _call, _random_state, takes_gpu=True)
