"""One call of a function that is being read: its variables, and how they pass through branches and loops.

``break``, ``continue`` and ``return`` set flags, which are variables too, and what follows them becomes a branch.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import linecache
import types
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from gradloom.engine.procedures.building import builder, choose
from gradloom.engine.procedures.syntax import FALSE, I64, TRUE, Atom, Block, Const, If, Loop, Var

from .context import NeverReturns, Unreadable
from .joining import Joining, with_atoms
from .names import Liveness, assigned_in
from .values import UNSET, Unusable, Value

SKIPS, LEAVES, RETURNS, RESULT = "#skips", "#leaves", "#returns", "#result"  # the rest of a turn, a loop, the function
GOING_ON = {SKIPS: FALSE, LEAVES: FALSE, RETURNS: FALSE}


@dataclass(frozen=True, eq=False)
class Closure:
    """A function that is defined inside the one that is being read."""

    node: ast.FunctionDef | ast.Lambda
    frame: Frame
    defaults: dict[str, Value]


class Frame:
    """``path`` tells this call from all others, and is the same whenever the function is read again."""

    def __init__(
        self,
        function: types.FunctionType,
        node: ast.FunctionDef | ast.Lambda,
        arguments: dict[str, Value],
        path: tuple[Hashable, ...],
        parent: Frame | None = None,
    ) -> None:
        self.function, self.arguments, self.path, self.parent = function, arguments, path, parent
        self.body = node.body if isinstance(node.body, list) else [ast.copy_location(ast.Return(node.body), node.body)]
        self.own_names = assigned_in(self.body) | arguments.keys()
        self.live = Liveness(self.body).after
        self.variables: dict[str, Value] = {**arguments, **GOING_ON}
        self.declared: dict[str, Any] = {}  # the dtypes that ``locals=`` gives

    def place_of(self, node: ast.stmt | ast.expr) -> str:
        """A line, as a traceback shows it."""
        code = self.function.__code__
        line = linecache.getline(code.co_filename, node.lineno).strip()
        return f'  File "{code.co_filename}", line {node.lineno}\n    {line}'

    def owner_of(self, name: str) -> Frame | None:
        """The call whose variable a name is."""
        if name in self.own_names or name in self.variables:
            return self
        return self.parent and self.parent.owner_of(name)

    def variable(self, name: str) -> Value:
        value = self.variables.get(name, UNSET)
        if isinstance(value, Unusable):
            raise Unreadable(f"{name} {value.reason}")
        return value

    def outer_scope(self) -> dict[str, Any]:
        """The function's globals and what it has captured."""
        scope = dict(self.function.__globals__)
        for name, cell in zip(self.function.__code__.co_freevars, self.function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # it is not set yet
                scope[name] = cell.cell_contents
        return scope

    def outer(self, name: str) -> Any:
        """The object that a name from outside stands for."""
        scope = self.outer_scope() if name in self.function.__code__.co_freevars else self.function.__globals__
        if name not in scope and not hasattr(builtins, name):
            raise Unreadable(f"{name} is not defined yet")
        return scope[name] if name in scope else getattr(builtins, name)

    def branch(
        self, condition: Atom, then: Callable[[], None], otherwise: Callable[[], None], live: Collection[str]
    ) -> None:
        """Read both ways, and join the variables that are ``live`` afterwards."""
        if isinstance(condition, Const):
            (then if condition.value else otherwise)()
            return
        before, blocks = self.variables, (Block(), Block())
        ends: dict[Block, dict[str, Value]] = {}
        try:
            for block, read in zip(blocks, (then, otherwise), strict=True):
                self.variables = dict(before)
                with builder().within(block), contextlib.suppress(NeverReturns):
                    read()
                    ends[block] = self.variables
        finally:
            self.variables = before
        if len(ends) == 2:
            self._join(condition, ends, live)
            return
        builder().add(If((), (condition,), *(Block() if block in ends else block for block in blocks)))
        if not ends:
            raise NeverReturns
        ((block, self.variables),) = ends.items()
        for statement in block.statements:
            builder().add(statement)

    def _join(self, condition: Atom, ends: dict[Block, dict[str, Value]], live: Collection[str]) -> None:
        joining, (first, second) = Joining(shares=True), ends.values()
        forms = {name: value for name, value in first.items() if second.get(name, UNSET) is value}
        differing = [name for name in {**first, **second} if name not in forms and (name in live or name[0] == "#")]
        joined = {}
        for name in differing:
            options = [end.get(name, UNSET) for end in ends.values()]
            if options in ([TRUE, FALSE], [FALSE, TRUE]):
                forms[name] = condition if options[0] is TRUE else ~condition
                continue
            if name[0] != "#" and isinstance(Joining().value(*options), Unusable):  # a path that has returned is over
                options = [UNSET if end[RETURNS] is TRUE else x for end, x in zip(ends.values(), options, strict=True)]
            forms[name], joined[name] = joining.value(*options), options
        for side, block in enumerate(ends):
            with builder().within(block):
                pairs = {var: x for name in joined for var, x in joining.pairs(forms[name], joined[name][side]).items()}
                block.yields = tuple(pairs.values())
        builder().add(If(tuple(pairs), (condition,), *ends))
        self.variables = forms

    def unless(self, flag: str, read: Callable[[], None], live: Collection[str]) -> None:
        """Read code that runs only while a flag is down."""
        raised = self.variables[flag]
        implied = {name: TRUE for name in GOING_ON if self.variables[name] is raised}

        def going_on() -> None:
            self.variables |= GOING_ON
            read()

        self.branch(raised, lambda: self.variables.update(implied), going_on, live)

    def loop(
        self, count: Atom, turn: Callable[[Atom], None], names: Sequence[str], test: Callable[[], Atom] | None = None
    ) -> None:
        """Read a turn until the forms of the variables that it passes on stop changing."""
        before, joining = self.variables, Joining()
        forms = {name: before.get(name, UNSET) for name in names}
        forms = {name: joining.atom(x, None) if isinstance(x, Atom) else x for name, x in forms.items()}
        try:
            while (loop := self._read_turn(before, forms, joining, turn, test)) is None:
                pass
        finally:
            self.variables = before
        counter, body = loop
        initial = {var: x for name in names for var, x in joining.pairs(forms[name], before.get(name, UNSET)).items()}
        outs: dict[Atom, Atom] = {var: Var(var.type) for var in initial}
        builder().add(Loop((Var(I64), *outs.values()), (count, *initial.values()), counter, tuple(initial), body))  # type: ignore[arg-type]
        self.variables = before | {name: with_atoms(form, lambda x: outs.get(x, x)) for name, form in forms.items()}

    def _read_turn(
        self,
        before: dict[str, Value],
        forms: dict[str, Value],
        joining: Joining,
        turn: Callable[[Atom], None],
        test: Callable[[], Atom] | None,
    ) -> tuple[Var, Block] | None:
        """Gives ``None`` if it has had to widen the forms."""
        self.variables, counter = before | forms | GOING_ON, Var(I64)
        with builder().within(Block(), is_loop=True) as body:
            try:
                turn(counter)
                goes_on = ~self.variables[LEAVES]
                if test:
                    (goes_on,) = choose(goes_on, lambda: [test()], lambda: [FALSE])
            except NeverReturns:
                self.variables, goes_on = dict(forms), FALSE
            joining.has_changed = False
            last = {name: self.variables.get(name, UNSET) for name in forms}
            forms |= {name: joining.value(form, last[name]) for name, form in forms.items()}
            if joining.has_changed:
                return None
            following = (x for name, form in forms.items() for x in joining.pairs(form, last[name]).values())
            body.yields = (goes_on, *following)
        return counter, body
