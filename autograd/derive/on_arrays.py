"""Calls a function on gradloom's arrays: on the engine, recorded, and with its writes as updates in place."""

from __future__ import annotations

import ast
import contextlib
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gradloom.engine.devices import cpu
from gradloom.engine.errors import BAD_INPUT, BadType, BadValue, blame
from gradloom.engine.procedures.syntax import F32, F64, I64
from gradloom.ops.core import Array, Spec, dtypes, modes, ops, state, store
from gradloom.ops.core.caching import Cache
from gradloom.ops.core.nesting import flatten, leaves_of, regroup
from gradloom.ops.core.unknown import NeedsValues, TracedFloat
from gradloom.ops.core.wrapper import Wrapper, call_unwrapped
from gradloom.ops.families.composites import Composite
from gradloom.ops.random.keys import random_key
from gradloom.ops.shape.creation import moved

from .direct import outputs_of, rebuilt, words_of
from .operators import Job, run
from .reading.names import own_nodes
from .reading.source import definition_of
from .signature import InWord, Kind, Known, Nest, Same, in_memory, is_compiled_in
from .variants import Derivable, Variant

_shapes: Cache[tuple[object, ...], list[tuple[int, ...]]] = Cache(1024)


def has_arrays(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether a call is on gradloom's arrays or on symbols."""
    for x in (*args, *kwargs.values()) if kwargs else args:
        if type(x) in _PLAIN:
            continue
        if (
            isinstance(x, Array)
            or hasattr(type(x), "__apply_operator__")
            or (isinstance(x, tuple | list) and has_arrays(x, {}))
        ):
            return True
    return False


_PLAIN = {np.ndarray, float, int}


class EngineCall:
    """A call's arguments. Its ``inputs`` are arrays on the CPU, floats and integers."""

    def __init__(self, derivable: Derivable, args: Sequence[Any], kwargs: dict[str, Any], merges: bool = True) -> None:
        """If it ``merges``, an array that is passed twice is one input, so that writes show under both names."""
        derivable.refresh()
        if state.tracer is not None:
            state.tracer.depends_on(derivable.snapshot.is_current)
        self.derivable, self.merges = derivable, merges
        self.inputs: list[Any] = []
        self.given: dict[int, Array] = {}  # the caller's arrays, by their inputs
        self.variant = Variant(tuple(map(self._kind, (*args, *kwargs.values()))), tuple(kwargs), "engine")

    def _kind(self, value: Any) -> Kind:
        if isinstance(value, Array | np.ndarray):
            for i, earlier in self.given.items():
                if self.merges and earlier is value and earlier.ndim:
                    return Same(i)
            if isinstance(value, Array):
                self.given[len(self.inputs)] = value
            self.inputs.append(
                array := self.wide(value if isinstance(value, Array) else ops._array(value, cpu(), value.dtype))
            )
            return in_memory(array.shape, array.spec.dtype)
        if isinstance(value, (TracedFloat, *dtypes.REAL)):
            dtype = F64 if type(value) is TracedFloat else np.dtype(value.__class__)
            self.inputs.append(value if dtype.kind == "f" else int(value))  # type: ignore[arg-type]
            return InWord(dtype)
        if isinstance(value, tuple | list):
            return Nest(list if isinstance(value, list) else type(value), tuple(map(self._kind, value)))
        if not is_compiled_in(value):
            raise BadType(
                f"beside NDArrays it takes numbers, tuples, lists, strings and functions, not {type(value).__name__}"
            )
        return Known(value)

    @staticmethod
    def wide(array: Array) -> Array:
        """As a procedure can take it: on the CPU, and not in float16."""
        array = moved(array, cpu())
        return array.astype(F32) if array.spec.dtype == dtypes.FLOAT16 else array

    def job(self, outputs: Sequence[Spec], **more: Any) -> Job:
        integers = tuple([(i, x) for i, x in enumerate(self.inputs) if type(x) is int])
        return Job(
            self.derivable,
            self.variant,
            self.derivable.version,
            len(self.inputs),
            tuple(outputs),
            len(outputs),
            integers,
            **more,
        )

    @property
    def operands(self) -> list[Any]:
        return [x for x in self.inputs if type(x) is not int]

    def _output_shapes(self, key: Any) -> list[tuple[int, ...]]:
        derivable, procedure = self.derivable, self.derivable.procedure(self.variant._replace(way="shapes"))
        if procedure.description["needs_values"]:
            return self._shapes_by_running(key)
        words = [
            word
            for x in self.inputs
            for word in ((0, *x.shape) if isinstance(x, Array) else (x if type(x) is int else 0,))
        ]
        known = (procedure, *words)
        return _shapes.get(known) or _shapes.keep(known, outputs_of(procedure, words, derivable.name, only_shapes=True))

    def _shapes_by_running(self, key: Any) -> list[tuple[int, ...]]:
        """They depend on what is in an array, so the call waits, and the function runs once more."""
        if state.tracer is not None:
            raise NeedsValues(f"the shape of a result of {self.derivable.name} depends on the values of its arguments")
        arrays = [x.asnumpy() if isinstance(x, Array) else x for x in self.inputs]
        numbers = [
            np.array(x, F64 if isinstance(x, float | np.floating) else I64).view(I64).item()
            if not isinstance(x, np.ndarray)
            else x
            for x in arrays
        ]
        words = [word for x in numbers for word in (words_of([x]) if isinstance(x, np.ndarray) else [x])]
        procedure = self.derivable.procedure(self.variant._replace(way="keyed"))
        return [y.shape for y in outputs_of(procedure, [key, *words], self.derivable.name)]

    def result(self) -> Any:
        description = self.derivable.procedure(self.variant._replace(way="shapes")).description
        updated, home = description["updated"], next(iter(self.given.values())).context
        for i in updated:
            if i not in self.given:
                raise BadType("it writes to an argument that is a NumPy array; pass an NDArray")
            if any(j != i and self.given[i]._overlaps(other) for j, other in self.given.items()):
                raise BadValue(
                    "it writes to an argument that shares its storage with another; pass that array twice, or a copy"
                )
        key = random_key() if description["draws"] else 0
        kinds = [dtypes.as_dtype(dtype) for dtype, _ in description["outputs"]]
        specs = [Spec(shape, dtype, cpu()) for shape, dtype in zip(self._output_shapes(key), kinds, strict=True)]
        outputs = [moved(y, home) for y in run(key, self.job(specs), self.operands)] if specs else []
        is_half = {x.spec.dtype for x in self.given.values() if x.spec.dtype.kind == "f"} == {dtypes.FLOAT16}
        outputs = [y.astype(dtypes.FLOAT16) if is_half and y.spec.dtype == F32 else y for y in outputs]
        for i, value in zip(updated, outputs[len(outputs) - len(updated) :], strict=True):
            store(moved(value, self.given[i].context).astype(self.given[i].dtype, copy=False), self.given[i])
        return rebuilt(description["result"], iter(outputs), lambda form, y: y, self.derivable.classes)


def call_on_arrays(derivable: Derivable, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The function's result, as arrays or as symbols."""
    leaves: list[Any] = []
    nesting = flatten((tuple(args), kwargs), leaves)
    if any(isinstance(x, Wrapper) for x in leaves):
        with named_after(derivable.name):
            return call_unwrapped(lambda *given, **named: call_on_arrays(derivable, given, named), args, kwargs, True)
    places = [i for i, x in enumerate(leaves) if isinstance(x, Array) or hasattr(type(x), "__apply_operator__")]
    arrays, others = [leaves[i] for i in places], [None if i in places else x for i, x in enumerate(leaves)]

    def call(given: Sequence[Array]) -> Any:
        rest = iter(given)
        return EngineCall(
            derivable, *regroup(nesting, (next(rest) if i in places else x for i, x in enumerate(others)))
        ).result()

    if all(isinstance(x, Array) for x in arrays):
        with named_after(derivable.name):
            return call(arrays)
    count = _result_count(derivable.function)

    def apply(*given: Array) -> list[Array]:
        return leaves_of(call(given)) or [given[0]]

    # That it may draw keeps its node in the graph, in the program's order, even if only its writes matter.
    symbol = Composite(apply, name=derivable.name, register=False, outputs=max(count or 0, 1), draws=True)(*arrays)
    return symbol if count is None else tuple(symbol._outputs()) if count else None


@contextlib.contextmanager
def named_after(name: str) -> Iterator[None]:
    """A scope whose errors are those of an operator."""
    try:
        with modes(operator=state.operator or name):
            yield
    except BAD_INPUT as error:
        raise blame(name, error) from None


def _result_count(called: Any) -> int | None:
    """How many results a function has in a tuple, by its last ``return``; 0 for none at all, and ``None`` for one."""
    function = inspect.unwrap(called)
    node = definition_of(function)
    returned = (
        [each.value for part in node.body for each in own_nodes(part) if isinstance(each, ast.Return)]
        if isinstance(node.body, list)
        else [node.body]
    )
    value = next(
        (each for each in reversed(returned) if each and not (isinstance(each, ast.Constant) and each.value is None)),
        None,
    )
    if isinstance(value, ast.Call) and isinstance(value.func, ast.Name):
        callee = function.__globals__.get(value.func.id)
        return _result_count(callee) if hasattr(callee, "py_func") and callee is not called else None
    return 0 if value is None else len(value.elts) if isinstance(value, ast.Tuple) else None
