"""Runs a function's procedures on NumPy arrays and numbers, on the caller's thread."""

from __future__ import annotations

import collections
import ctypes
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from gradloom.engine.errors import BadType, BadValue
from gradloom.engine.procedures.running import Description, Procedure
from gradloom.engine.procedures.syntax import I64

from .differentiating.stretches import GENERATOR_BYTES
from .results import new_result
from .signature import InMemory, Kind, Known, Nest, Numbers, Object, Within, in_memory, is_compiled_in, is_numbas_list
from .variants import Derivable, Variant

Values = npt.NDArray[Any]
_free = ctypes.pythonapi.free
_free.argtypes, _free.restype = [ctypes.c_void_p], None


def _is_real(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu" or dtype.char in "fd"


def words_of(arrays: Sequence[Values]) -> list[int]:
    return [word for x in arrays for word in (x.__array_interface__["data"][0], *x.shape)]


def outputs_of(procedure: Procedure, words: Sequence[int], name: str, only_shapes: bool = False) -> list[Any]:
    """Run a procedure that hands its outputs out, and give them or their shapes."""
    kinds = procedure.description["outputs"]
    table = np.zeros(sum(1 + ndim for _, ndim in kinds), I64)
    try:
        procedure([*words, table.ctypes.data], name)
        rest = iter(table.tolist())
        places = [(next(rest), tuple(itertools.islice(rest, ndim))) for _, ndim in kinds]
        if only_shapes:
            return [shape for _, shape in places]
        outputs = [new_result(shape, np.dtype(dtype)) for (dtype, _), (_, shape) in zip(kinds, places, strict=True)]
        for output, (address, _) in zip(outputs, places, strict=True):
            ctypes.memmove(output.ctypes.data, address, output.nbytes)
        return outputs
    finally:
        for start in itertools.accumulate((1 + ndim for _, ndim in kinds[:-1]), initial=0) if kinds else ():
            _free(int(table[start]))


def rebuilt(form: Any, outputs: Iterator[Any], leaf: Callable[[str, Any], Any], classes: Sequence[type] = ()) -> Any:
    """A result from its outputs. A named tuple gets the class that has its name and its fields, if one is known."""
    if not isinstance(form, dict):
        return leaf(form, next(outputs)) if isinstance(form, str) else None if form is None else ()
    items = [rebuilt(item, outputs, leaf, classes) for item in form["items"]]
    if not form["fields"]:
        return tuple(items)
    fitting = (each for each in classes if (each.__name__, list(each._fields)) == (form["class"], form["fields"]))  # type: ignore[attr-defined]
    return next(fitting, collections.namedtuple(form["class"], form["fields"]))(*items)


def as_python(form: str, values: Values) -> Any:
    """An output as Numba would return it."""
    if form == "number":
        return values[()] if values.dtype.kind == "f" else values.item()
    return list(values) if form == "list" else values


class DirectCall:
    """A call's arguments as ``inputs``, of which each argument has a range."""

    def __init__(self, derivable: Derivable, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        derivable.refresh()
        self.derivable, self.arguments = derivable, [*args, *kwargs.values()]
        self.inputs: list[Any] = []
        self.ranges: list[range] = []
        self.classes: list[type] = list(derivable.classes)
        self._given: dict[int, Values] = {}  # the arrays as the caller has them, by their inputs
        self.variant = Variant(self._kinds(), tuple(kwargs))

    def _kinds(self) -> tuple[Kind, ...]:
        kinds = []
        for value in self.arguments:
            first = len(self.inputs)
            kinds.append(self._kind(value))
            self.ranges.append(range(first, len(self.inputs)))
        return tuple(kinds)

    def _kind(self, value: Any) -> Kind:
        if isinstance(value, np.ndarray | np.generic | float | int) and _is_real((array := np.asarray(value)).dtype):
            if array.ndim:
                self._given[len(self.inputs)] = array
            self.inputs.append(np.require(array, array.dtype.newbyteorder("="), ["C", "A"]))
            return in_memory(array.shape, self.inputs[-1].dtype)
        if isinstance(value, list) or is_numbas_list(value):
            if all(isinstance(item, np.generic | float | int) for item in value) and _is_real(
                (array := np.array(value)).dtype
            ):
                self.inputs.append(array)
                return Numbers(InMemory(array.dtype, (False,)))
            return Nest(list, tuple(map(self._kind, value)))
        if isinstance(value, tuple):
            self.classes += [type(value)] * hasattr(value, "_fields")
            return Nest(type(value), tuple(map(self._kind, value)))
        if is_compiled_in(value):
            return Known(value)
        import numba

        self.inputs.append((value,))
        return Object(numba.typeof(value))

    def floats_of(self, positions: Sequence[int], caller: str) -> tuple[int, ...]:
        """The inputs of floats in some arguments."""
        found = []
        for position in positions:
            if not -len(self.ranges) <= position < len(self.ranges):
                raise BadValue(f"argument {position} is to be differentiated, but there are {len(self.ranges)}", caller)
            floats = [i for i in self.ranges[position] if self._is_float(i)]
            if not floats:
                value = self.arguments[position]
                kind = getattr(value, "dtype", type(value).__name__)
                raise BadType(
                    f"only float32 and float64 can be differentiated, and argument {position} is {kind}", caller
                )
            found += floats
        return tuple(dict.fromkeys(found))

    def like(self, position: int, arrays: dict[int, Values]) -> Any:
        """An argument's structure, with some arrays in its inputs' places. What is no float becomes ``None``."""
        return _nested(self.variant.kinds[position], map(arrays.get, self.ranges[position]))

    def leaves(self, position: int, value: Any, caller: str) -> dict[int, Values]:
        """The inverse of ``like``."""
        parts = zip(self.ranges[position], _parts(self.variant.kinds[position], value), strict=True)
        return {i: fitted(part, self.inputs[i], caller) for i, part in parts if self._is_float(i)}

    def _is_float(self, i: int) -> bool:
        return isinstance(self.inputs[i], np.ndarray) and self.inputs[i].dtype.kind == "f"

    def run(
        self,
        tangents: Sequence[dict[int, Values]] = (),
        wanted: Sequence[int] | None = None,
        seeds: dict[int, Values | None] | None = None,
    ) -> tuple[list[Values], dict[int, Values]]:
        """The outputs, and the gradients of the wanted inputs. A seed of ``None`` is ones."""
        given = [x for x in (seeds or {}).values() if x is not None]
        variant = self.variant._replace(
            tangents=tuple([tuple(each) for each in tangents]),
            wanted=wanted if wanted is None else tuple(wanted),
            seeded=tuple(seeds or ()),
            has_seeds=bool(given),
        )
        procedure = self.derivable.procedure(variant)
        self.description: Description = procedure.description
        if groups := self._overlapping(self.description["updated"]):
            return _Aliased(self, groups).run(variant, tangents, given)
        return self._run(procedure, self.inputs, [x for each in tangents for x in each.values()], given, wanted)

    def _run(
        self,
        procedure: Procedure,
        inputs: Sequence[Any],
        tangents: Sequence[Values],
        seeds: Sequence[Values],
        wanted: Sequence[int] | None,
    ) -> tuple[list[Values], dict[int, Values]]:
        gradients = {i: new_result(inputs[i].shape, inputs[i].dtype) for i in wanted or ()}
        for gradient in gradients.values():
            gradient.fill(0)
        rest = words_of([*tangents, *seeds, *(g.reshape(-1) for g in gradients.values())])
        return self._outputs(procedure, [], inputs, rest), gradients

    def _outputs(self, procedure: Procedure, words: list[int], inputs: Sequence[Any], rest: list[int]) -> list[Values]:
        """An object has an address only during a call of Numba's, within which the other inputs then follow."""
        for i, x in enumerate(inputs):
            if isinstance(x, tuple):
                from gradloom.engine.procedures.foreign import with_objects

                later = inputs[i + 1 :]
                return with_objects(x, lambda address: self._outputs(procedure, [*words, address], later, rest))  # noqa: B023
            words += words_of([x])
        return outputs_of(procedure, [*words, *rest], self.derivable.name)

    def _overlapping(self, updated: Sequence[int]) -> list[list[int]]:
        """The groups of arrays that share memory with one that is written."""
        groups: list[list[int]] = []
        for i, array in self._given.items() if updated else ():
            near = [group for group in groups if any(np.may_share_memory(array, self._given[j]) for j in group)]
            groups = [*(group for group in groups if group not in near), [*itertools.chain(*near), i]]
        return [group for group in groups if len(group) > 1 and not set(group).isdisjoint(updated)]

    def result(self, outputs: Sequence[Any], leaf: Callable[[str, Any], Any] = as_python) -> Any:
        """The function's result, from as many things as it has outputs."""
        return rebuilt(self.description["result"], iter(outputs), leaf, self.classes)

    def generators(self) -> Callable[[], None]:
        """A function that puts Numba's random generators back to where they are now."""
        from gradloom.engine.compiler.internals import generator_addresses

        states = [ctypes.string_at(address, GENERATOR_BYTES) for address in generator_addresses()]

        def restore() -> None:
            for address, state in zip(generator_addresses(), states, strict=True):
                ctypes.memmove(address, state, len(state))

        return restore


def _nested(kind: Kind, arrays: Iterator[Values | None]) -> Any:
    if isinstance(kind, Nest):
        items = [_nested(item, arrays) for item in kind.items]
        return items if kind.kind is list else tuple.__new__(kind.kind, items)
    if isinstance(kind, Known) or (found := next(arrays)) is None:
        return None
    if not isinstance(found, np.ndarray):  # a Hessian has a nest of blocks in each place
        return found
    return list(found) if isinstance(kind, Numbers) else found if found.ndim else found[()]


def _parts(kind: Kind, value: Any) -> Iterator[Any]:
    if isinstance(kind, Nest):
        for pair in zip(kind.items, value, strict=True):
            yield from _parts(*pair)
    elif not isinstance(kind, Known):
        yield value


def fitted(value: Any, like: Values, caller: str) -> Values:
    """A tangent or a seed, in the dtype of what it belongs to."""
    array = np.require(value, like.dtype, ["C", "A"])
    if array.shape != like.shape:
        raise BadValue(f"a vector has shape {array.shape}, but must have {like.shape}", caller)
    return array


class _Aliased:
    """A call in which a write to one array shows in another. Each such group becomes views of one more input."""

    def __init__(self, call: DirectCall, groups: Sequence[Sequence[int]]) -> None:
        self.call, self.bases, self.places = call, list[Values](), dict[int, tuple[int, list[int]]]()
        for number, group in enumerate(groups):
            arrays = [call._given[i] for i in group]
            bounds, dtype = [np.lib.array_utils.byte_bounds(x) for x in arrays], arrays[0].dtype
            first, last = min(low for low, _ in bounds), max(high for _, high in bounds)
            self.bases.append(np.zeros((last - first) // dtype.itemsize, dtype))
            for i, x in zip(group, arrays, strict=True):
                steps = x.ctypes.data - first, *x.strides
                if x.dtype != dtype or any(step % dtype.itemsize for step in steps):
                    raise BadValue("it writes to arguments that share memory but differ in dtype", call.derivable.name)
                offset, *strides = (step // dtype.itemsize for step in steps)
                self.places[i] = number, [offset, *x.shape, *strides]
                self._view(i, self.bases[-1])[...] = x

    def _view(self, i: int, base: Values) -> Values:
        return np.lib.stride_tricks.as_strided(
            base[self.places[i][1][0] :], self.call._given[i].shape, self.call._given[i].strides
        )

    def _input(self, i: int) -> int:
        return self.places[i][0] if i in self.places else i + len(self.bases)

    def run(
        self, variant: Variant, tangents: Sequence[dict[int, Values]], seeds: Sequence[Values]
    ) -> tuple[list[Values], dict[int, Values]]:
        counter = itertools.count()

        def rekind(kind: Kind) -> Kind:
            if isinstance(kind, Nest | Known):
                return Nest(kind.kind, tuple(map(rekind, kind.items))) if isinstance(kind, Nest) else kind
            i = next(counter)
            return Within(self.places[i][0], self.call._given[i].ndim) if i in self.places else kind

        moved: list[dict[int, Values]] = [{} for _ in tangents]
        for ours, theirs in zip(moved, tangents, strict=True):
            for i, tangent in theirs.items():
                if i in self.places:
                    self._view(i, ours.setdefault(self._input(i), np.zeros_like(self.bases[self._input(i)])))[...] = (
                        tangent
                    )
                else:
                    ours[self._input(i)] = tangent
        wanted = variant.wanted and tuple(dict.fromkeys(map(self._input, variant.wanted)))
        bases = tuple(in_memory((0,), base.dtype) for base in self.bases)
        new = variant._replace(
            kinds=(*bases, *map(rekind, variant.kinds)),
            tangents=tuple(map(tuple, moved)),
            wanted=wanted,
            bases=len(bases),
        )
        inputs = [np.array(self.places[i][1]) if i in self.places else x for i, x in enumerate(self.call.inputs)]
        flat = [x for each in moved for x in each.values()]
        outputs, found = self.call._run(self.call.derivable.procedure(new), [*self.bases, *inputs], flat, seeds, wanted)
        gradients = {i: found[self._input(i)] for i in variant.wanted or ()}
        return outputs, {i: self._view(i, g).copy() if i in self.places else g for i, g in gradients.items()}
