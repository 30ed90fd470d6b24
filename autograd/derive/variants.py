"""The procedures of one function: for its value, its derivatives and its results' shapes, for each kind of call.

Their words are the inputs; the tangents of each forward derivative; for a gradient, the seeds and an array of zeros
for each wanted input; and then where the outputs go.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from gradloom.engine import settings
from gradloom.engine.compiler.fingerprint import digest, fingerprint
from gradloom.engine.compiler.references import reachable
from gradloom.engine.compiler.snapshot import Snapshot
from gradloom.engine.compiler.toolchain import source_digest
from gradloom.engine.procedures.building import (
    builder,
    building,
    cast,
    equal,
    fold_over,
    for_each,
    product_of,
    require,
    serve,
    store,
    whole,
)
from gradloom.engine.procedures.pruning import OUTSIDE, pruned
from gradloom.engine.procedures.running import Description, Procedure
from gradloom.engine.procedures.syntax import (
    BUFFER,
    F64,
    I64,
    START,
    WORDS,
    Atom,
    Block,
    Command,
    Compute,
    Fail,
    Foreign,
    Index,
    Load,
    Store,
    Var,
    walk,
)
from gradloom.ops.core.caching import Cache

from .differentiating.finishing import borrow_without_copying, drop_needless_checks, written_regions
from .differentiating.flow import region_of, shadow_region
from .differentiating.gradient import add_with_gradient
from .differentiating.stretches import generator_states
from .differentiating.tangents import add_with_tangents
from .differentiating.way_there import WayThere
from .keys import seed_generators
from .reading.arrays import new_array, settled, stored
from .reading.calls import read_natively
from .reading.context import NeverReturns, Reading, Unreadable, UnsupportedCode, reading, reading_with
from .reading.library.builtin import add_numbas_own
from .reading.numbas_lists import give_up_lists, with_numbas_lists
from .reading.sequences import as_array
from .reading.values import ListOf, Value, View, described
from .signature import InMemory, Kind, Words

Driver = Callable[[Any, Sequence[Value], dict[str, Value]], Value]  # reads the calls of a function on its arguments
_MOST_VARIANTS = 256


def call_once(function: Any, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
    """The usual driver."""
    return read_natively(function, arguments, keywords, ())


class Variant(NamedTuple):
    """One procedure of a function.

    A forward derivative adds an input for each one that it names, and an output for each output of floats.
    """

    kinds: tuple[Kind, ...]
    names: tuple[str, ...] = ()  # of the last arguments, which go by keyword
    way: str = "direct"  # "direct", "engine", "keyed" (direct, but with the engine's words), or only for "shapes"
    tangents: tuple[tuple[int, ...], ...] = ()
    wanted: tuple[int, ...] | None = None  # the inputs of a gradient
    seeded: tuple[int, ...] = ()  # the outputs that it is taken of
    has_seeds: bool = True  # or else they are ones
    bases: int = 0  # how many of the first kinds are no arguments, but memory that some of those share
    apart: tuple[int, ...] = ()  # the wanted inputs with an array for each item of the launch, to be added up later


@functools.cache
def _sources() -> str:
    return source_digest(*sorted(Path(__file__).parent.rglob("*.py")))


def snapshot_of(*functions: Any) -> tuple[Snapshot, list[Any]]:
    """What some functions depend on, through rules and our own operators too; and all that they lead to."""
    roots, reached = list(functions), []
    for root in roots:  # which grows meanwhile
        for value, _ in reachable(root):
            reached.append(value)
            parts = value.rule_parts if hasattr(type(value), "rule_parts") else ()  # type: ignore[attr-defined]
            roots += [part for part in parts if not any(part is known for known in roots)]
    snapshot = Snapshot(*roots)
    snapshot.attributes += [(value, "rule", value.rule) for value in reached if hasattr(type(value), "defvjp")]  # type: ignore[attr-defined]
    return snapshot, reached


class Derivable:
    """A function with its procedures, which are made anew if anything that it refers to is redefined."""

    def __init__(
        self, function: Any, driver: Driver = call_once, is_elementwise: bool = False, about: Hashable = ()
    ) -> None:
        """``about`` is whatever else the driver depends on."""
        self.function, self.driver, self.is_elementwise, self.about = function, driver, is_elementwise, about
        self.name: str = getattr(function, "__name__", "a function")
        self.primitive: Any = None  # the operator that runs its procedures
        self.version = 0
        self._look()

    def _look(self) -> None:
        self.snapshot, self._reached = snapshot_of(self.function)
        self.has_rules = any(hasattr(type(value), "rule_parts") for value in self._reached)
        self.classes = [value for value in self._reached if isinstance(value, type) and hasattr(value, "_fields")]
        self.version += 1
        self._procedures: Cache[Variant, Procedure] = Cache(_MOST_VARIANTS)

    def refresh(self) -> None:
        if not self.snapshot.is_current():
            self._look()

    def procedure(self, variant: Variant) -> Procedure:
        if (found := self._procedures.get(variant)) is not None:
            return found
        codes = [value.__code__ for value in self._reached if isinstance(value, types.FunctionType)]
        places = [(code.co_filename, code.co_firstlineno, code.co_linetable) for code in codes]  # for messages
        about = fingerprint((self.function, variant, self.driver.__qualname__, self.is_elementwise, self.about, codes))
        parts = digest(_sources(), about, places, settings.tape_limit())
        try:
            made = Procedure(parts, lambda: self._made(variant), variant.way == "engine")
        except UnsupportedCode as error:
            error.operator = self.name
            raise
        return self._procedures.keep(variant, made)

    def _made(self, variant: Variant) -> tuple[Block, Description]:
        add_numbas_own()
        order = len(variant.tangents) + (variant.wanted is not None)
        lists: dict[Hashable, Any] = {}
        numbas_lists: dict[Hashable, Any] = {}
        while True:
            state = Reading(len(variant.tangents), order, order > 1, self.is_elementwise, lists, numbas_lists)
            with building(), reading_with(state):
                try:
                    maker = _Maker(self, variant)
                except UnsupportedCode:
                    if give_up_lists():
                        continue
                    raise
                if not state.must_repeat:
                    self.snapshot.attributes += [
                        each for each in state.attributes if not isinstance(each[0], types.ModuleType)
                    ]
                    return maker.finished()
            for form in lists.values():
                form.is_used = False


def _with_checks(block: Block) -> Block:
    """What the stores to the caller need, with the checks that keep that from going astray."""
    needed = pruned(block, is_root=lambda statement: False)
    every = list(walk(needed.statements))
    if not any(isinstance(each, Store) and region_of(each.args[0]) != OUTSIDE for each in every):
        return needed
    return pruned(block, is_root=lambda statement: isinstance(statement, Fail | Index))


class _Maker:
    """It reads the function when it is made. Each later stage takes the statements so far, and adds its own."""

    def __init__(self, derivable: Derivable, variant: Variant) -> None:
        self.variant, self.words, self.outputs = variant, Words(), list[View]()
        self.has_key = variant.way in ("engine", "keyed")
        reading().key = self.words.next() if self.has_key else reading().key
        try:
            values = [with_numbas_lists(self.words.value(kind, i)) for i, kind in enumerate(variant.kinds)][
                variant.bases :
            ]
            count = len(values) - len(variant.names)
            result = derivable.driver(
                derivable.function, values[:count], dict(zip(variant.names, values[count:], strict=True))
            )
            self.result = self._noted(settled(result))
        except NeverReturns:
            self.result = self._noted(cast(0, F64))
        except Unreadable as error:
            raise UnsupportedCode(f"{error}\n{error.place}".strip()) from None
        self.is_kernel = any(isinstance(kind, InMemory) and kind.is_output for kind in variant.kinds)
        builder().block.statements[:0] = reading().prologue.statements

    def _noted(self, value: Value) -> Any:
        """Add a result's arrays and numbers to the outputs, and give its form as JSON can hold it."""
        if value is None or isinstance(value, tuple):
            return value and {
                "class": type(value).__name__,
                "fields": getattr(value, "_fields", None),
                "items": list(map(self._noted, value)),
            }
        if isinstance(value, Atom):
            self.outputs.append(output := new_array((), value.type))
            store(output.buffer, 0, value, is_first=True)
            return "number"
        if not isinstance(value, View | ListOf):
            raise Unreadable(
                f"it returns {described(value)}; it can return numbers, arrays, and tuples or lists of them"
            )
        self.outputs.append(settled(as_array(value)))
        return "array" if isinstance(value, View) else "list"

    def finished(self) -> tuple[Block, Description]:
        variant, inputs = self.variant, self.words.inputs
        drop_needless_checks(builder().block)
        written = written_regions(builder().block)
        updated = [i for i, view in enumerate(inputs) if view and view.shape and region_of(view.buffer) in written]
        if variant.way != "direct" and not self.is_kernel:
            self.outputs += [inputs[i] for i in updated]  # type: ignore[misc]
        description = {"result": self.result, "updated": updated, "draws": reading().draws}
        description["outputs"] = [(view.dtype.str, len(view.shape)) for view in self.outputs]
        if variant.way == "shapes":
            return self._for_shapes(description)
        for taken, moving in enumerate(variant.tangents):
            self._add_tangents(moving, len(variant.tangents) - taken)
        description["outputs"] = [(view.dtype.str, len(view.shape)) for view in self.outputs]
        return self._whole(), description

    def _add_tangents(self, moving: Sequence[int], level: int) -> None:
        block, inputs = builder().take(), self.words.inputs
        floats = [view for view in self.outputs if view.dtype.kind == "f"]
        twins: dict[Atom, Atom] = {}
        given = [(inputs[i], False) for i in moving] + [(view, True) for view in floats if self.is_kernel]
        for view, is_output in given:
            assert view
            inputs.append(twin := self.words.array(InMemory(view.dtype, (False,) * len(view.shape), is_output)))
            twins[view.buffer] = twin.buffer
        (direction,) = add_with_tangents(block, [twins], [view.buffer for view in floats], level)
        for view in floats:
            twin_buffer = direction.tangents.get(view.buffer)
            self.outputs.append(
                new_array(view.shape, view.dtype, True) if twin_buffer is None else replace(view, buffer=twin_buffer)
            )

    def _whole(self) -> Block:
        variant, visible = self.variant, list[Atom]()
        results = [] if variant.wanted is None else self._seeded_results()
        wanted = [self._with_shadow(self.words.inputs[i], i in variant.apart) for i in variant.wanted or ()]
        if variant.way != "engine":
            self._hand_out()
        elif variant.wanted is None and self.is_kernel:
            visible = [view.buffer for view in self.outputs]
        elif variant.wanted is None:
            self._copy_out()
        block = builder().take()
        borrow_without_copying(block)
        useful = [region_of(x) for x in (*visible, *results) if x.type == BUFFER]
        block = pruned(Block(block.statements, (*results, *wanted)), useful)
        with building() as built:
            saved = self._seed() if self.has_key and reading().draws else {}
            if variant.wanted is None:
                WayThere().add(block.statements)
            else:
                add_with_gradient(block, wanted, results)
            for pair in saved.items():
                serve(Command.RESTORE, *pair)
        return pruned(built.block, [*map(region_of, visible), *map(shadow_region, wanted)])

    def _seed(self) -> dict[Atom, Atom]:
        """On the engine, draws follow the key. The thread may be one that runs the user's own Numba code."""
        saved: dict[Atom, Atom] = {
            state: serve(Command.SNAPSHOT, state, 1, gives=BUFFER) for state in generator_states()
        }
        seed_generators(Words().next(), whole(0))
        return saved

    def _seeded_results(self) -> list[Atom]:
        """The sum of the outputs times their seeds. A kernel's outputs get their seeds as their shadows."""
        chosen = [self.outputs[i] for i in self.variant.seeded if -len(self.outputs) <= i < len(self.outputs)]
        if self.is_kernel:
            return [self._with_shadow(view, False) for view in chosen]
        total = cast(0, F64)
        for view in chosen:
            seed = (
                self.words.array(InMemory(view.dtype, (False,) * len(view.shape))) if self.variant.has_seeds else None
            )
            for ours, theirs in zip(view.shape, seed.shape if seed else view.shape, strict=True):
                require(equal(ours, theirs), ValueError, "a result of size {} has a gradient of size {}", ours, theirs)

            def add(index: tuple[Atom, ...], so_far: Atom) -> list[Atom]:
                term = view.at(index) * seed.at(index) if seed else view.at(index)  # noqa: B023
                return [so_far + cast(term, F64)]

            (total,) = fold_over(view.shape, [total], add)
        return [total]

    def _with_shadow(self, view: View | None, is_apart: bool) -> Atom:
        assert view
        nbytes = product_of(view.shape) * view.dtype.itemsize
        address, _ = self.words.address(1)
        shadow = serve(Command.BORROW, address + START * nbytes if is_apart else address, nbytes, 0, gives=BUFFER)
        serve(Command.SET_SHADOW, view.buffer, shadow)
        return view.buffer

    def _outside(self, ndim: int) -> tuple[Var, list[Atom]]:
        address, sizes = self.words.address(ndim)
        builder().add(Compute((outside := Var(I64, OUTSIDE),), (address,), "copy"))
        return outside, sizes

    def _hand_out(self, only_shapes: bool = False) -> None:
        """A table gets each output's address, which the caller frees, and its sizes."""
        table, _ = self._outside(0)
        copies = [] if only_shapes else [stored(view) for view in self.outputs]
        words: list[Atom] = []
        for i, view in enumerate(self.outputs):
            words += [whole(0) if only_shapes else serve(Command.HAND_OUT, copies[i].buffer), *view.shape]
        for i, word in enumerate(words):
            store(table, i, word)

    def _copy_out(self) -> None:
        for view in self.outputs:
            outside, sizes = self._outside(len(view.shape))
            for ours, theirs in zip(view.shape, sizes, strict=True):
                require(equal(ours, theirs), ValueError, "a result's size has changed from {} to {}", theirs, ours)
            target = replace(view, offset=whole(0), steps=None)
            for_each(view.shape, lambda index: store(outside, target.place(index), view.at(index)))  # noqa: B023

    def _for_shapes(self, description: Description) -> tuple[Block, Description]:
        """Only what the outputs' sizes depend on. It must not run if that includes what is in an array."""
        self._hand_out(only_shapes=True)
        block = builder().take()
        borrow_without_copying(block)
        block = _with_checks(block)
        given = {region_of(view.buffer) for view in self.words.inputs if view}

        def needs_values(statement: object) -> bool:
            if isinstance(statement, Load):
                return region_of(statement.args[0]) in given or (statement.args[0] is WORDS and statement.out.is_float)
            return isinstance(statement, Foreign)

        description["needs_values"] = any(map(needs_values, walk(block.statements)))
        with building() as built:
            WayThere().add([] if description["needs_values"] else block.statements)
        return built.block, description


def derivable_of(function: Any) -> Derivable:
    """That of a Numba function, or of one with a rule."""
    return vars(function).get("_derivable") or vars(function).setdefault("_derivable", Derivable(function))
