"""``Function``: a computation whose gradient the user writes."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from gradloom.engine.errors import BadType, BadValue, Unsupported
from gradloom.ops.core import Array, NDArray, Spec, state
from gradloom.ops.core.gradient import Gradient
from gradloom.ops.core.ndarray import is_shared, safe_to_keep
from gradloom.ops.core.nesting import leaves_of, mapped
from gradloom.ops.core.primitive import symbol_among
from gradloom.ops.core.thread_state import as_user
from gradloom.ops.core.wrapper import Wrapper, call_unwrapped, has_wrapper, unwrapped
from gradloom.ops.families.composites import Composite

from .modes import pause
from .tape import TapeNode, is_live, read_only


class Function:
    """Subclasses define ``forward`` and ``backward``, and an instance is called on arrays.

    Neither method is recorded. To be called on symbols, one with several outputs must set ``num_outputs``.
    """

    num_outputs = 1
    saved_tensors: tuple[Any, ...] = ()

    def forward(self, *inputs: Any) -> Any:
        """An array, or a tuple of them."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def backward(self, *output_grads: Any) -> Any:
        """The gradient of each input, from that of each output."""
        raise NotImplementedError(f"{type(self).__name__} has no backward method")

    def save_for_backward(self, *args: Any) -> None:
        """Keep arrays as ``saved_tensors``. If one is overwritten, the backward pass raises."""
        self.saved_tensors = args

    def __call__(self, *inputs: Any) -> Any:
        name = type(self).__name__
        if has_wrapper(inputs):
            stand_in = type(name, (_OnWrappers,), {})(self, inputs)  # whose errors have this one's name
            return call_unwrapped(stand_in, inputs, {})
        if symbol_among(inputs, {}) is not None:

            def apply(*arrays: Array) -> Any:
                return self(*arrays)

            return Composite(apply, name=name, register=False, outputs=self.num_outputs)(*inputs)
        if state.tracer is not None:
            state.tracer.give_up(f"{name} runs in Python")
        nested = [item for x in inputs if isinstance(x, list | tuple) for item in x]
        if state.recorder is not None and any(getattr(item, "_node", None) for item in nested):
            raise BadType("arrays in a list would get no gradient; pass each as an argument", name)
        recorded = [x for x in inputs if state.recorder and is_live(getattr(x, "_node", None))]
        with read_only(recorded, name), as_user(name, state.training):
            result = self.forward(*inputs)
        outputs = _arrays(result, f"{name}.forward")
        parents = tuple(getattr(x, "_node", None) for x in inputs)
        if state.recorder is None or not any(parents):
            return result
        with pause():  # an output must not be an input, which has a history of its own
            outputs = [y.copy() if any(y is x for x in inputs) or y._node else y for y in outputs]
        function = self._as_it_is_now()
        node = _FunctionNode(name, parents, [y.spec for y in outputs])
        node.function, node.training = function, state.training
        node.inputs = [getattr(x, "spec", None) for x in inputs]
        recorded = [type(y).wrap(y._data, y.spec, (node, i)) for i, y in enumerate(outputs)]
        return recorded[0] if isinstance(result, Array) else rebuilt(result, recorded)

    def _as_it_is_now(self) -> Function:
        """A copy, so that the instance can be called again, and shared memory written, before the backward pass."""
        function = copy.copy(self)
        vars(function).update({name: _kept(value) for name, value in vars(self).items() if isinstance(value, NDArray)})
        function.saved_tensors = tuple(map(_kept, self.saved_tensors))
        return function


class _OnWrappers(Function):
    """One call of a function whose methods take and give arrays in NumPy's style."""

    def __init__(self, function: Function, inputs: Sequence[Any]) -> None:
        self.function, self.inputs = function, inputs
        self.rewrap = next(x for x in leaves_of(inputs) if isinstance(x, Wrapper))._rewrapper()

    def forward(self, *values: Any) -> Any:
        result = self.function.forward(*self.inputs)
        self.function = self.function._as_it_is_now()
        self.save_for_backward(*[x._memory() if isinstance(x, Wrapper) else x for x in self.function.saved_tensors])
        return mapped(unwrapped, result)

    def backward(self, *output_grads: Any) -> Any:
        return mapped(unwrapped, self.function.backward(*map(self.rewrap, output_grads)))


def _kept(x: Any) -> Any:
    is_exposed = isinstance(x, NDArray) and is_shared(x._data, x.spec)
    return NDArray.wrap(safe_to_keep(x._data, x.spec), x.spec) if is_exposed else x


def rebuilt(like: Any, items: list[Any]) -> Any:
    """A list, tuple or named tuple of the same class as another."""
    return getattr(like, "_make", type(like))(items)


def _arrays(result: Any, method: str) -> list[Any]:
    items = list(result) if isinstance(result, list | tuple) else [result]
    for item in items:
        if not isinstance(item, Array) and not (item is None and method.endswith("backward")):
            raise BadType(f"it must return NDArrays, not {type(item).__name__}", method)
    return items


class _FunctionNode(TapeNode):
    __slots__ = ("function", "inputs", "training")

    function: Any
    inputs: list[Any]
    training: bool

    def saved_arrays(self) -> Sequence[tuple[Any, Spec]]:
        return [(x._data, x.spec) for x in self.function.saved_tensors if isinstance(x, NDArray)]

    def free(self, clock: int) -> None:
        super().free(clock)
        self.function = None

    def gradients(self, heads: list[Gradient], wanted: tuple[bool, ...], create_graph: bool) -> Sequence[Gradient]:
        method, seeds = f"{self.name}.backward", self.as_arrays(heads)
        with as_user(method, self.training):
            # Copies both ways: it may edit what it is given, and keep what it returns.
            gradients = _arrays(self.function.backward(*[g.copy() for g in seeds]), method)
            gradients = [g if g is None else g.copy() for g in gradients]
        if len(gradients) != len(self.inputs):
            raise BadValue(f"it returned {len(gradients)} gradients for {len(self.inputs)} inputs", method)
        for g, spec, is_wanted in zip(gradients, self.inputs, wanted, strict=True):
            if is_wanted and g is not None and (g.shape, g.dtype) != (spec.shape, spec.dtype.type):
                raise BadValue(f"it returned a gradient of {g.spec} for an input of {spec}", method)
            if create_graph and g is not None:
                g._node = _Opaque(self.name, (*self.parents, *(seed._node for seed in seeds)), [g.spec]), 0
        return gradients


class _Opaque(TapeNode):
    """What ``forward`` kept has no history, so a second derivative would silently miss terms."""

    __slots__ = ()

    def gradients(self, heads: list[Gradient], wanted: tuple[bool, ...], create_graph: bool) -> Sequence[Gradient]:
        raise Unsupported("a Function's backward cannot be differentiated", self.name)
