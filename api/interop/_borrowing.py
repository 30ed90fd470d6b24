"""Another library's function as an operator of ours.

On real arrays that library keeps what its gradient needs. In a graph, which can keep only arrays, the gradient runs the
function again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, NamedTuple, Protocol, cast

import numpy as np

import gradloom.numpy as xp
from gradloom._support.transforms.adopting import OURS, Company, is_numpys
from gradloom._support.transforms.arguments import Static
from gradloom.autograd.tape import TapeNode, is_live
from gradloom.engine.backend import Buffer
from gradloom.engine.devices import Context
from gradloom.engine.errors import BadType, BadValue, users_code
from gradloom.engine.launch import DType
from gradloom.graph.numbers import value_of
from gradloom.numpy._array import PART_OF
from gradloom.numpy._host import wrapped_as
from gradloom.ops.core import Array, Spec, modes, state
from gradloom.ops.core.caching import Cache
from gradloom.ops.core.gradient import Gradient
from gradloom.ops.core.ndarray import NDArray
from gradloom.ops.core.nesting import Nesting, regroup
from gradloom.ops.core.plan import Plan
from gradloom.ops.core.primitive import Primitive, as_list
from gradloom.ops.core.thread_state import for_real
from gradloom.ops.core.unknown import NeedsValues
from gradloom.ops.core.wrapper import unwrapped
from gradloom.ops.shape.movement import spread

from ._flat import Arguments, Flags, Function, Outline, Values, is_inexact, woven


class Linearised(Protocol):
    """A call that another library has made and can differentiate."""

    outputs: list[Values]

    def pulled(self, wanted: Flags, heads: Sequence[Values | None], nests: bool) -> Linearised:
        """The call that gives the wanted gradients, from the inputs and the heads that are present.

        It can be differentiated in turn if it ``nests``.
        """


class Library(NamedTuple):
    name: str
    call: Callable[[Function, Arguments, Sequence[Values], Flags], tuple[Nesting, Linearised]]
    """It takes arrays that are its own to keep, and which of them may be differentiated."""
    random_state: Callable[[], bytes]
    """Something that changes when it draws from a generator that is not among its arguments."""
    takes_gpu: bool = False

    def values(self, array: Array, dtype: DType) -> Values:
        """A copy that it can take."""
        x = wrapped_as(array, dtype)
        if not (self.takes_gpu and x.device.is_gpu):
            return x.asnumpy()
        with for_real():
            return xp.array(x, order="C")


def _real_spec(outline: Outline, like: Spec) -> Spec:
    shape, dtype = outline
    return like.like((*shape, 2), PART_OF[dtype]) if dtype.kind == "c" else like.like(shape, dtype)


def _arrays(values: Sequence[Values], like: Spec) -> list[Array]:
    with for_real():
        return [unwrapped(xp.array(y, device=like.context)) for y in values]


class _BorrowedNode(TapeNode):
    __slots__ = ("call", "library", "like")

    call: Linearised
    library: Library
    like: Spec  # of an input, for its device

    def free(self, clock: int) -> None:
        super().free(clock)
        del self.call

    def gradients(self, heads: list[Gradient], wanted: tuple[bool, ...], create_graph: bool) -> Sequence[Gradient]:
        if state.tracer is not None:
            raise NeedsValues(f"it differentiates a call of {self.name} that was made outside it")
        pairs = list(zip(heads, self.outputs, self.call.outputs, strict=True))
        seeds = [spread(g, spec.shape) if g is not None and is_inexact(y) else None for g, spec, y in pairs]
        seeded = zip(seeds, self.call.outputs, strict=True)
        values = [g if g is None else self.library.values(g, y.dtype) for g, y in seeded]
        with for_real(), users_code():
            call = self.call.pulled(wanted, values, create_graph)
        parents = (*self.parents, *(g._node for g in seeds if g is not None))
        found = _recorded(self.name, self.library, call, parents if create_graph else (), self.like)
        return woven(wanted, found, [None] * len(wanted))


def _recorded(name: str, library: Library, call: Linearised, parents: tuple[Any, ...], like: Spec) -> list[Any]:
    """A call's outputs, which are on the tape if any parent is."""
    outputs = _arrays(call.outputs, like)
    if any(parents):
        node = _BorrowedNode(name, parents, [y.spec for y in outputs])
        node.call, node.library, node.like = call, library, like
        for i, y in enumerate(outputs):
            y._node = node, i
    return outputs


@dataclass(frozen=True, eq=False)
class _Task:
    """What a step of a graph computes: a function, or a gradient of one to some order."""

    borrowed: Borrowed
    arguments: Arguments
    inputs: tuple[Outline, ...]
    outputs: tuple[Outline, ...]
    pulls: tuple[tuple[Flags, Flags], ...] = ()  # for each order, the wanted gradients and the heads that are present

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        rest = (self.borrowed.library.values(x, of.dtype) for x, of in zip(arrays, self.inputs, strict=True))
        own = [next(rest) for _ in range(sum(self.arguments.is_array))]
        # An input of one order may be wanted by any later one.
        varies = tuple([any(wanted[i] for wanted, _ in self.pulls) for i in range(len(own))])
        with for_real(), users_code():
            _, call = self.borrowed.call(self.arguments, own, varies)
            for order, (wanted, present) in enumerate(self.pulls, 1):
                call = call.pulled(wanted, [next(rest) if flag else None for flag in present], order < len(self.pulls))
        if (found := tuple([Outline(y.shape, y.dtype) for y in call.outputs])) != self.outputs:
            raise BadValue(f"in a graph its results must keep their shapes, {self.outputs}, but it gave {found}")
        return _arrays(call.outputs, arrays[0].spec)

    def gradient(self, wanted: Flags, present: Flags) -> _Task:
        inputs, outputs = (*self.inputs, *compress(self.outputs, present)), tuple(compress(self.inputs, wanted))
        return _Task(self.borrowed, self.arguments, inputs, outputs, (*self.pulls, (wanted, present)))


def _specs(*arrays: Spec, task: _Task) -> list[Spec]:
    return [_real_spec(outline, arrays[0]) for outline in task.outputs]


class _TaskCall(Primitive):
    runs_in_python = calls_user = True

    def compile(self, plan: Plan, aliases: Sequence[int] | None = None) -> Callable[..., Any]:
        def run(*buffers: Buffer) -> Any:
            with for_real():
                results = plan.attributes["task"].run(list(map(NDArray.wrap, buffers, cast(Any, plan.inputs))))
            return tuple([y._data for y in results]) if len(results) > 1 else results[0]._data

        return run


def _gradients(present: Sequence[Array | None], arrays: Sequence[Array], wanted: Flags, task: _Task) -> list[Any]:
    wanted = tuple([flag and is_inexact(of) for flag, of in zip(wanted, task.inputs, strict=True)])
    flags = tuple([g is not None and is_inexact(of) for g, of in zip(present, task.outputs, strict=True)])
    if not (any(wanted) and any(flags)):
        return [None] * len(wanted)
    found = _borrowed.apply([*arrays, *compress(present, flags)], {"task": task.gradient(wanted, flags)})
    return woven(wanted, as_list(found), [None] * len(wanted))


_borrowed = _TaskCall(_specs, name="_borrowed", grad=_gradients, any_dtype=["arrays"], register=False)


class Borrowed:
    """It takes and gives nests of arrays, of the kind that it is given. Other arguments are passed on."""

    def __init__(self, function: Function, library: Library) -> None:
        if not callable(function):
            raise BadType(f"it takes a function, not {type(function).__name__}", f"from_{library.name}")
        functools.update_wrapper(self, function, updated=())
        self.function, self.library = function, library
        self.name = getattr(function, "__name__", type(function).__name__)
        self._tasks: Cache[Any, tuple[Nesting, _Task]] = Cache(64)

    def call(self, arguments: Arguments, values: Sequence[Values], varies: Flags) -> tuple[Nesting, Linearised]:
        return self.library.call(self.function, arguments, values, varies)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments, given = Arguments.of(args, kwargs, lambda x: isinstance(x, OURS) or is_numpys(x))
        if not given:
            raise BadType("one argument at least must be an array", self.name)
        company = Company(given)
        given = list(map(company.adopted, given))
        arrays, outlines = list(map(unwrapped, given)), tuple([Outline(x.shape, np.dtype(x.dtype)) for x in given])
        if state.tracer is None:
            parents = tuple([x._node if state.recorder and is_inexact(x) else None for x in arrays])
            values = [self.library.values(x, of.dtype) for x, of in zip(arrays, outlines, strict=True)]
            with for_real(), users_code():
                nesting, call = self.call(arguments, values, tuple(map(is_live, parents)))
            outputs = _recorded(self.name, self.library, call, parents, arrays[0].spec)
            kinds = [y.dtype for y in call.outputs]
        else:
            nesting, task = self._task(arguments, outlines, arrays[0].context)
            with modes(operator=state.operator or self.name):
                outputs = list(as_list(_borrowed.apply(arrays, {"task": task}))) if task.outputs else []
            kinds = [of.dtype for of in task.outputs]
        pairs = zip(outputs, kinds, strict=True)
        results = (y if company.is_mxnets and kind.kind != "c" else wrapped_as(y, kind) for y, kind in pairs)
        return company.handed_out(regroup(nesting, results))

    def _task(self, arguments: Arguments, inputs: tuple[Outline, ...], device: Context) -> tuple[Nesting, _Task]:
        """Its results' shapes are found by a call on made-up values."""
        arguments = arguments._replace(others=tuple(map(value_of, arguments.others)))
        key = arguments[:2], tuple([Static(x) for x in arguments.others]), inputs, device
        if key not in self._tasks:
            before = self.library.random_state()
            try:
                with for_real(), np.errstate(all="ignore"):
                    arrays = [unwrapped(xp.asarray(_made_up(of), device=device)) for of in inputs]
                    values = [self.library.values(x, of.dtype) for x, of in zip(arrays, inputs, strict=True)]
                    nesting, call = self.call(arguments, values, (False,) * len(inputs))
            except Exception as error:
                raise NeedsValues(f"{self.name} needs real values to tell the shapes of its results") from error
            if self.library.random_state() != before:
                raise NeedsValues(f"{self.name} draws random numbers")
            outputs = tuple([Outline(y.shape, y.dtype) for y in call.outputs])
            self._tasks.keep(key, (nesting, _Task(self, arguments, inputs, outputs)))
        return self._tasks[key]


def _made_up(outline: Outline) -> Values:
    """Floats between 0 and 1, and integers that are valid as indices."""
    if not is_inexact(outline):
        return np.zeros(*outline)
    return np.asarray(np.random.default_rng(0).uniform(0.25, 0.75, outline.shape), outline.dtype)
