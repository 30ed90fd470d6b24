"""Reads statements."""

from __future__ import annotations

import ast
import builtins
import copy
import operator
from collections.abc import Callable, Sequence

from gradloom.engine.procedures.building import builder, equal, fail, require, select, whole
from gradloom.engine.procedures.syntax import ENDLESS, FALSE, TRUE, Atom, Const

from .arrays import settled, write_result
from .context import NeverReturns, Unreadable, reading
from .expressions import ExpressionReader
from .frames import GOING_ON, LEAVES, RESULT, RETURNS, SKIPS
from .indexing import set_item
from .names import assigned_in, contains, jumps_out_of, read_in
from .numbers import OPERATORS, converted
from .outlining import call_numba, numba_type, outlined
from .sequences import as_operand, extend, items_of, set_list_item
from .values import UNSET, Held, Items, ListOf, Maybe, Method, Unusable, Value, View, described

_MOST_UNROLLED = 32  # items of a tuple
_NOT_MOVABLE = ast.Yield, ast.Nonlocal, ast.Global, ast.Import, ast.ImportFrom


class StatementReader(ExpressionReader):
    def result(self) -> Value:
        """Read the whole body."""
        self.block(self.frame.body)
        variables = self.frame.variables
        if reading().is_elementwise and variables[RETURNS] is not TRUE and not _always_returns(self.frame.body):
            raise self.at(self.frame.body[-1], Unreadable("every path must end in a return"))
        result = variables.get(RESULT, UNSET)
        if isinstance(result, Unusable) and result is not UNSET:
            raise self.at(self.frame.body[-1], Unreadable(f"the result {result.reason}"))
        return None if result is UNSET else result.value if isinstance(result, Maybe) else result

    def at(self, node: ast.stmt, error: Unreadable) -> Unreadable:
        error.place = error.place or self.frame.place_of(node)
        return error

    def block(self, nodes: Sequence[ast.stmt]) -> None:
        for i, node in enumerate(nodes):
            if self.frame.variables[SKIPS] is not FALSE:
                self.frame.unless(SKIPS, lambda rest=nodes[i:]: self.block(rest), self.frame.live[nodes[-1]])  # type: ignore[misc]
                return
            self.statement(node)

    def statement(self, node: ast.stmt) -> None:
        if not self.is_library:
            builder().place = self.frame.place_of(node)
        before = dict(self.frame.variables)
        try:
            with builder().attempt():
                self._statement(node)
        except Unreadable as error:
            self.frame.variables = before
            if error.place or contains(node, _NOT_MOVABLE) or reading().is_elementwise:
                raise self.at(node, error) from None
            try:
                self._outline(node, str(error))
            except Unreadable as second:
                raise self.at(node, second if "Numba" not in str(error) else error) from None

    def _statement(self, node: ast.stmt) -> None:
        variables = self.frame.variables
        match node:
            case ast.Pass() | ast.AnnAssign(value=None):
                pass
            case ast.Delete(targets=targets) if all(isinstance(target, ast.Name) for target in targets):
                pass
            case ast.Expr(value=value):
                self.value(value)
            case ast.Assign(targets=[ast.Subscript() as item], value=value):
                found, owner, key = self.values([value, item.value, item.slice], as_keys=2)
                self.set_item(owner, key, found)
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Dict(keys=[])) if not reading().is_elementwise:
                variables[name] = self._empty_dict(name)
            case ast.Assign(targets=targets, value=value):
                found = settled(self.value(value))
                for target in targets:
                    self.bind(target, found)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self.bind(target, settled(self.value(value)))
            case ast.AugAssign():
                self._update(node)
            case ast.If(test=test, body=body, orelse=otherwise):
                live = self.frame.live[node]
                self.frame.branch(self.truth(test), lambda: self.block(body), lambda: self.block(otherwise), live)
            case ast.While(test=test):
                self._loop(node, select(self.truth(test), ENDLESS, 0), lambda i: None, lambda: self.truth(test))
            case ast.For():
                self._for(node)
            case ast.Continue():
                variables[SKIPS] = TRUE
            case ast.Break():
                variables |= {SKIPS: TRUE, LEAVES: TRUE}
            case ast.Return(value=value):
                result = value and settled(self.value(value))
                if reading().is_elementwise and not isinstance(result, Atom | tuple | View | None):
                    raise Unreadable(f"it must return numbers, not {described(result)}")
                self.frame.variables |= {SKIPS: TRUE, LEAVES: TRUE, RETURNS: TRUE, RESULT: result}
            case ast.Raise(exc=ast.expr() as raised):
                self._raise(node, raised)
            case ast.Assert(test=test, msg=None | ast.Constant() as message):
                require(self.truth(test), AssertionError, _literally(message.value if message else ""))
            case ast.FunctionDef(name=name, decorator_list=[]):
                variables[name] = self.closure(node)
            case _:
                raise Unreadable(f"this statement ({type(node).__name__}) has no gradient")

    def bind(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(id=name):
                declared = self.frame.declared.get(name)
                self.frame.variables[name] = (
                    converted(value, declared) if declared is not None and isinstance(value, Atom) else value
                )
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                for part, item in zip(parts, self._unpacked(value, len(parts)), strict=True):
                    self.bind(part, item)
            case ast.Subscript(value=owner, slice=key):
                container, position = self.values([owner, key], as_keys=1)
                self.set_item(container, position, value)
            case _:
                raise Unreadable(f"this target ({type(target).__name__}) has no gradient")

    def _unpacked(self, value: Value, count: int) -> Sequence[Value]:
        if isinstance(value, tuple):
            if len(value) != count:
                raise Unreadable(f"there are {count} names for {len(value)} values")
            return value
        items = items_of(value)
        require(equal(items.count, count), ValueError, "there are {} names for {} values", whole(count), items.count)
        return [items.at(whole(i)) for i in range(count)]

    def set_item(self, owner: Value, key: Value, value: Value) -> None:
        if isinstance(owner, View):
            set_item(owner, key, as_operand(value))
        elif isinstance(owner, ListOf):
            set_list_item(owner, key, value)
        elif isinstance(owner, Held):
            call_numba(operator.setitem, owner, key, value, refusal=f"no gradient is known through {owner.kind}")
        else:
            raise Unreadable(f"an item of {described(owner)} cannot be set")

    def _update(self, node: ast.AugAssign) -> None:
        target = node.target
        if isinstance(target, ast.Subscript):
            owner, key = map(settled, self.values([target.value, target.slice], as_keys=1))
            old = settled(self.item(owner, key))
        elif isinstance(target, ast.Name):
            old = self.value(ast.Name(target.id, ast.Load()))
        else:
            raise Unreadable("an attribute has no gradient")
        other = self.value(node.value)
        if isinstance(old, View) and type(node.op) in OPERATORS:
            new: Value = write_result(old, OPERATORS[type(node.op)], old, other)
        elif isinstance(old, ListOf) and isinstance(node.op, ast.Add):
            new = extend(old, other)
        else:
            new = self.binary(node.op, old, other)
        if isinstance(target, ast.Name):
            self.bind(target, settled(new))
        elif not (isinstance(old, View) and isinstance(owner, View) and old.buffer is owner.buffer):
            self.set_item(owner, key, new)

    def _for(self, node: ast.For) -> None:
        source = self._source(node)
        if isinstance(source, Held):
            held = call_numba(list, source, refusal=(refusal := f"no gradient is known through {source.kind}"))
            source = Items(call_numba(len, held), lambda i: call_numba(operator.getitem, held, i, refusal=refusal))
        if isinstance(source, Items) and source.count in map(whole, range(5)) and not contains_loop(node):
            source = tuple(source.at(whole(i)) for i in range(source.count.value)) if source.is_pure else source  # type: ignore[attr-defined]
        is_mixed = isinstance(source, tuple) and len({type(item) for item in source} - {Const}) > 1
        if isinstance(source, tuple) and (is_mixed or (len(source) <= _MOST_UNROLLED and not contains_loop(node))):
            self._unrolled(node, settled(source))
            return
        items = items_of(source)
        self._loop(node, items.count, lambda i: self.bind(node.target, settled(items.at(i))))

    def _source(self, node: ast.For) -> Value:
        """What a loop goes through. An ``nditer`` cannot outlive the code that makes it, so its items are listed."""
        is_call = isinstance(node.iter, ast.Call) and isinstance(node.iter.func, ast.Attribute | ast.Name)
        if not is_call or "nditer" not in ast.unparse(node.iter.func):  # type: ignore[attr-defined]
            return self.argument(node.iter)
        targets = assigned_in([node.target])
        stores = (x for x in ast.walk(node) if isinstance(x, ast.Subscript) and isinstance(x.ctx, ast.Store))
        if any(read_in(x.value) & targets for x in stores):
            raise Unreadable("no gradient is known for a loop that writes through nditer")
        clause = ast.comprehension(ast.Name("item_", ast.Store()), node.iter, [], 0)
        return self._whole_by_numba(ast.ListComp(ast.Name("item_", ast.Load()), [clause]))

    def _loop(
        self,
        node: ast.For | ast.While,
        count: Atom,
        begin: Callable[[Atom], None],
        test: Callable[[], Atom] | None = None,
    ) -> None:
        def turn(counter: Atom) -> None:
            begin(counter)
            self.block(node.body)
            builder().place = self.frame.place_of(node)

        changed = assigned_in([*node.body, *([node.target] if isinstance(node, ast.For) else [])])
        flags = [RETURNS, RESULT] * contains(node, ast.Return) + [LEAVES] * bool(node.orelse)
        self.frame.loop(count, turn, [*sorted(changed & self.frame.live[node]), *flags], test)
        self._after_loop(node)

    def _unrolled(self, node: ast.For, items: Sequence[Value]) -> None:
        def turn(item: Value) -> None:
            self.bind(node.target, item)
            self.block(node.body)

        for item in items:
            self.frame.unless(LEAVES, lambda item=item: turn(item), self.frame.live[node])  # type: ignore[misc]
        self._after_loop(node)

    def _after_loop(self, node: ast.For | ast.While) -> None:
        def leave() -> None:
            variables = self.frame.variables
            variables |= {SKIPS: variables[RETURNS], LEAVES: variables[RETURNS]}

        def otherwise() -> None:
            self.frame.variables |= GOING_ON
            self.block(node.orelse)

        self.frame.branch(
            self.frame.variables[LEAVES] if node.orelse else TRUE, leave, otherwise, self.frame.live[node]
        )

    def _raise(self, node: ast.Raise, raised: ast.expr) -> None:
        kind, arguments = (raised.func, raised.args) if isinstance(raised, ast.Call) else (raised, [])
        error, message = self.value(kind), arguments[0] if len(arguments) == 1 else ast.Constant("")
        is_builtin = getattr(builtins, getattr(error, "__name__", ""), None) is error
        if reading().is_elementwise or (is_builtin and len(arguments) < 2 and isinstance(message, ast.Constant)):
            fail(error, _literally(getattr(message, "value", "")))
        else:
            self._outline(node, "an exception has no gradient")
        raise NeverReturns

    def _outline(self, node: ast.stmt, refusal: str) -> None:
        """Have Numba run a statement on the variables that it reads, and say which jump out of it follows."""
        given = self.variables_among(read_in(node) | assigned_in([node]))
        given = {
            name: value for name, value in given.items() if name in read_in(node) or not isinstance(node, ast.Assign)
        }
        jumps, live = list(jumps_out_of(node)), self.frame.live[node]
        if node in jumps:
            raise Unreadable(refusal)
        needed = live.union(given, *map(read_in, jumps)) if jumps else live
        results = sorted(assigned_in([node]) & needed)

        def ending(way: int) -> ast.Return:
            names = [ast.Name(name, ast.Load()) for name in results]
            return ast.Return(ast.Tuple([*names, ast.Constant(way)], ast.Load()))

        def body(syntax: Callable[[Value], ast.expr]) -> list[ast.stmt]:
            taken = [ast.Assign([ast.Name(name, ast.Store())], syntax(value)) for name, value in given.items()]
            replaced = {id(jump): ending(way) for way, jump in enumerate(jumps, 1)}
            return [*taken, copy.deepcopy(node, replaced), ending(0)]

        values = outlined(body, refusal, self.frame.outer_scope(), only_reads=isinstance(node, ast.Raise | ast.Assert))
        self.frame.variables.update(zip(results, values or (), strict=False))  # there is no tuple if it always raises
        for way, jump in enumerate(jumps if values else (), 1):
            self.frame.branch(equal(values[-1], way), lambda jump=jump: self._statement(jump), lambda: None, needed)  # type: ignore[misc]

    def _empty_dict(self, name: str) -> Value:
        """Its type depends on what is put into it later, so Numba is asked about the whole function."""
        from numba.typed import Dict

        from gradloom.engine.procedures.foreign import variable_types

        kind = variable_types(self.frame.function, list(map(numba_type, self.frame.arguments.values()))).get(name)
        if kind is None or not hasattr(kind, "key_type"):
            raise Unreadable("Numba cannot tell the type of this dict")
        return call_numba(Method(Dict, "empty"), kind.key_type, kind.value_type, refusal="a dict has no gradient")


def contains_loop(node: ast.For) -> bool:
    return any(contains(inner, (ast.For, ast.While)) for inner in node.body)


def _literally(message: object) -> str:
    return str(message).replace("{", "{{").replace("}", "}}")


def _always_returns(body: Sequence[ast.stmt]) -> bool:
    for node in body:
        if isinstance(node, ast.Return | ast.Raise):
            return True
        if isinstance(node, ast.If) and _always_returns(node.body) and _always_returns(node.orelse):
            return True
        if isinstance(node, ast.While) and getattr(node.test, "value", None) in (True, 1) and not _breaks(node.body):
            return True
    return False


def _breaks(body: Sequence[ast.stmt]) -> bool:
    return any(isinstance(x, ast.Break) or (isinstance(x, ast.If) and _breaks(x.body + x.orelse)) for x in body)
