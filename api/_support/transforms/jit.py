"""``gradloom.jit``: a function that is traced once for each kind of call, and replayed from then on."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
from collections.abc import Hashable, Iterable
from types import MethodType
from typing import Any

import numpy as np

from gradloom.engine.devices import current_context
from gradloom.engine.errors import BadValue
from gradloom.graph.allowance import Allowance
from gradloom.graph.numbers import NUMBER_CLASSES
from gradloom.graph.places import MISSING, Place
from gradloom.graph.surroundings import Surroundings
from gradloom.ops.core import Spec, state
from gradloom.ops.core.caching import Cache
from gradloom.ops.core.nesting import flatten, leaves_of, mapped
from gradloom.ops.core.unknown import NeedsValues, NotYet

from .adopting import OURS, Company, Function, is_numpys, on_our_arrays, warn_not_compiled
from .arguments import Arguments, Static
from .compiled import Compiled, Moves

_MOST_KINDS = 128
_MOST_PLANS = 32  # for one kind of call


class _Kind:
    """The plans for one kind of arguments.

    A place outside the function is **moving** once its arrays or numbers have been seen to change. It is then treated
    as one more argument, so that the next change needs no new plan.
    """

    __slots__ = ("failure", "moving", "plans")

    def __init__(self) -> None:
        self.moving: list[Place] = []
        self.plans: list[tuple[Hashable, Compiled]] = []  # the newest first, each with the key of what is moving
        self.failure: str | None = None  # why it cannot be traced

    def move(self, places: Iterable[Place]) -> bool:
        """Gives whether there were any."""
        new = [place for place in places if not any(map(place.is_at, self.moving))]
        if new:
            self.moving, self.plans = [*self.moving, *new], []
        return bool(new)


def _can_move(place: Place) -> bool:
    leaves = leaves_of(place.get())
    is_data = [isinstance(x, OURS) or type(x) in NUMBER_CLASSES or is_numpys(x) for x in leaves]
    return bool(leaves) and all(is_data) and place.can_be_set


def _mode(key: tuple[Any, ...]) -> Hashable:
    """A kind of call but for its shapes."""
    return *[x.dtype if type(x) is Spec else x for x in key[0]], *key[1:]


class Jitted:
    """See ``jit``."""

    def __init__(self, function: Function, static_argnums: Iterable[int], static_argnames: Iterable[str]) -> None:
        self._function = on_our_arrays(function, "jit")
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__, self._name = function, getattr(function, "__name__", type(function).__name__)
        self._positions, self._keywords = _both_ways(function, set(static_argnums), set(static_argnames))
        self._captured: list[Any] = []  # NumPy's arrays that it was last seen to reach
        self._kinds: Cache[Hashable, _Kind] = Cache(_MOST_KINDS)
        self._allowance = Allowance()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...] | str:
        """As a decorator it has taken its function's name."""
        name = getattr(self, "__qualname__", "")
        is_named = getattr(inspect.getmodule(self.__wrapped__), name, None) is self
        return name if is_named else (Jitted, (self.__wrapped__, self._positions, self._keywords))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        active = state.__dict__
        if active["tracer"] is None and not (active["observer"] and active["observer"].sees_primitives):
            compiled, arguments, numbers = self._prepared(args, kwargs)
            if type(compiled) is Compiled and (not compiled.plan.written or compiled.can_run(arguments)):
                result = compiled.run(arguments, numbers, (args, kwargs))
                return Company(leaves_of((args, kwargs))).handed_out(result) if arguments.has_numpys else result
            if not arguments.has_numpys:  # so there is nothing to convert
                return self._function(*args, **kwargs)
        return self._plainly(args, kwargs)

    def _marked(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """The arguments, with the static ones as single leaves."""
        positions = {i + len(args) * (i < 0) for i in self._positions}
        return (
            tuple([Static(x) if i in positions else x for i, x in enumerate(args)]),
            {name: Static(x) if name in self._keywords else x for name, x in kwargs.items()},
        )

    def _plainly(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call the function itself, on the kinds of array that a trace would give it."""
        given = self._marked(args, kwargs)
        leaves = leaves_of(given)
        numpys = list(filter(is_numpys, leaves))
        if not numpys:
            return self._function(*args, **kwargs)
        company = Company(leaves)
        pairs = itertools.chain(itertools.combinations(numpys, 2), itertools.product(numpys, self._captured))
        if state.tracer is None and any(itertools.starmap(np.shares_memory, pairs)):  # which copies of them would not
            return company.handed_out(self._function(*args, **kwargs))
        ours = {id(x): company.adopted(x) for x in leaves if is_numpys(x)}
        args, kwargs = mapped(lambda x: x.value if type(x) is Static else ours.get(id(x), x), given)
        result = self._function(*args, **kwargs)
        for x in leaves if state.tracer is None else ():
            if is_numpys(x) and x.flags.writeable:
                x[...] = ours[id(x)].asnumpy()
        return company.handed_out(result)

    def _prepared(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], insists: bool = False
    ) -> tuple[Compiled | str, Arguments, list[Any]]:
        """The plan for a call, or why there is none; and the arguments and numbers that it takes."""
        given = self._marked(args, kwargs) if self._positions or self._keywords else (args, kwargs)
        while True:
            arguments, active = Arguments(), state.__dict__
            key = (
                arguments.add(given if kwargs else given[0]),
                not kwargs,
                active["training"],
                active["recorder"] is None,
                current_context(),
            )
            if (kind := self._kinds.get(key)) is None:
                if not (self._allowance.allows_a_plan(key, _mode(key)) or insists):
                    return "it would not pay yet", arguments, []
                kind = self._kinds.keep(key, _Kind())
            moving = kind.moving
            held = arguments.add([place.get() for place in moving]) if moving else None
            for its_key, compiled in kind.plans:
                if its_key == held and (numbers := compiled.numbers_for(arguments)) is not None:
                    self._allowance.replays += 1
                    return compiled, arguments, numbers
            if kind.failure:
                return kind.failure, arguments, []
            changed = [place for _, newest in kind.plans[:1] for place, _ in newest.surroundings.changed()]
            if kind.move(filter(_can_move, changed)):
                continue
            try:
                compiled = self._compiled(arguments, [flatten(given, []), *(held or ())[:1]], moving)
            except Moves as moves:
                kind.move(moves.places)
            except NotYet as reason:
                return reason.args[0], arguments, []
            except NeedsValues as reason:
                kind.failure = reason.args[0]
                warn_not_compiled("jit", self.__wrapped__, reason)
            else:
                if not kind.plans:
                    self._allowance.pay_for(compiled.plan, _mode(key))
                kind.plans = [(held, compiled), *kind.plans[: _MOST_PLANS - 1]]
                return compiled, arguments, compiled.ledger.values

    def _compiled(self, arguments: Arguments, nestings: list[Any], moving: list[Place]) -> Compiled:
        """Some code cannot take a stand-in for a number. It then gets the number, and a plan for each value."""
        objects = [x.value if type(x) is Static else x for x in arguments.leaves if not isinstance(x, OURS)]
        roots = [self.__wrapped__, *(x for x in objects if x is not MISSING and not is_numpys(x))]

        def attempt(numbers_vary: bool) -> Compiled:
            surroundings = Surroundings(roots, moving)
            self._captured = surroundings.numpys_arrays
            try:
                return Compiled(self._function, self._name, arguments, nestings, moving, surroundings, numbers_vary)
            except BaseException:
                surroundings.undo_changes()
                raise

        if arguments.numbers:
            with contextlib.suppress(Exception):
                return attempt(True)
        return attempt(False)

    def describe(self, *args: Any, **kwargs: Any) -> str:
        """The plan that such a call would run, with a line for each kernel. Nothing is run."""
        compiled, _, _ = self._prepared(args, kwargs, insists=True)
        return compiled.plan.describe() if isinstance(compiled, Compiled) else f"no plan: {compiled}"

    def clear_cache(self) -> None:
        """Drop the plans, and the arrays that they hold."""
        self._kinds.clear()
        self._captured, self._allowance = [], Allowance()


def _both_ways(function: Function, positions: set[int], keywords: set[str]) -> tuple[set[int], set[str]]:
    """A static argument may be passed by position or by name."""
    if not positions and not keywords:
        return positions, keywords
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    kinds = {each.kind for each in parameters}
    unknown: set[Any] = (
        set() if inspect.Parameter.VAR_KEYWORD in kinds else keywords - {each.name for each in parameters}
    )
    unknown |= set() if inspect.Parameter.VAR_POSITIONAL in kinds else positions - set(range(-len(names), len(names)))
    if unknown:
        raise BadValue(f"the function has no argument {unknown.pop()!r} to make static", "jit")
    keywords = keywords | {names[i] for i in positions if -len(names) <= i < len(names)}
    return positions | {i for i, name in enumerate(names) if name in keywords}, keywords


def jit(
    fun: Function | None = None,
    /,
    *,
    static_argnums: int | Iterable[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    donate_argnums: int | Iterable[int] | None = None,
    donate_argnames: str | Iterable[str] | None = None,
) -> Any:
    """Compile a function of arrays and numbers, which may be in lists, tuples and dicts. It may be a decorator.

    It is traced for each kind of call: the arrays' shapes and dtypes, and the values of all else but numbers. A static
    argument counts by its value, even if it is a number or a list. Donating is a hint, which changes nothing.
    """
    positions = [static_argnums] if isinstance(static_argnums, int) else static_argnums or ()
    keywords = [static_argnames] if isinstance(static_argnames, str) else static_argnames or ()
    if fun is None:
        return functools.partial(jit, static_argnums=positions, static_argnames=keywords)
    return Jitted(fun, positions, keywords)
