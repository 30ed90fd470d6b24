"""Reads expressions. One that has no gradient here is left to Numba, with its operands already read."""

from __future__ import annotations

import ast
import copy
import enum
import types
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from gradloom.engine.procedures.building import builder, for_each, larger, when
from gradloom.engine.procedures.syntax import BOOL, FALSE, TRUE, Atom

from .arrays import applied, constant_array, settled
from .context import Unreadable, reading
from .frames import Closure, Frame
from .indexing import get_item
from .library import ATTRIBUTES, METHODS
from .library.linear import matrix_product
from .names import read_in
from .numbas_lists import with_numbas_lists
from .numbers import OPERATORS, as_integer, number
from .outlining import outlined
from .sequences import append, as_array, extend, is_true, items_of, list_item, new_list, tuple_item
from .values import UNSET, Array, Held, Lazy, ListOf, Maybe, Method, Unusable, Value, described, is_known, like_tuple

Caller = Callable[[Value, Sequence[Value], dict[str, Value], tuple[Any, ...]], Value]


class _StaleOperand(Exception):
    """An operand's elements were still to be computed when a later operand wrote to an array."""


def from_python(value: Any) -> Value:
    """A global or a default as a value."""
    if isinstance(value, enum.IntEnum):
        value = value.value
    if isinstance(value, int | float | np.integer | np.float32 | np.bool_):
        return number(value)
    if isinstance(value, tuple) or (isinstance(value, list) and reading().is_elementwise):
        return like_tuple(value if isinstance(value, tuple) else (), list(map(from_python, value)))
    is_real_array = isinstance(value, np.ndarray) and value.dtype.kind in "biuf"
    return constant_array(value) if is_real_array else value


class ExpressionReader:
    """``call`` reads a call of anything, given its path."""

    def __init__(self, frame: Frame, call: Caller) -> None:
        self.frame, self.call = frame, call
        self.is_library = frame.function.__module__.startswith("gradloom.") if frame.function.__module__ else False

    def bind(self, target: ast.expr, value: Value) -> None:
        raise NotImplementedError

    def value(self, node: ast.expr) -> Value:
        found = self._optional(node)
        return found.value if isinstance(found, Maybe) else found

    def argument(self, node: ast.expr) -> Value:
        """A list that is written out and only read may as well be a tuple."""
        return tuple(map(self.argument, node.elts)) if isinstance(node, ast.List) else self.value(node)

    def truth(self, node: ast.expr) -> Atom:
        if isinstance(node, ast.BoolOp):
            return self._short_circuit(node, self.truth)
        value = self.value(node)
        return self._by_numba(ast.Call, bool, value) if isinstance(value, Held) else is_true(value)

    def values(
        self, nodes: Sequence[ast.expr], as_keys: int | None = None, read: Callable[[ast.expr], Value] | None = None
    ) -> list[Value]:
        """Operands, from left to right. The one at ``as_keys`` is a subscript."""

        def in_turn(finish: Callable[[Value], Value]) -> list[Value]:
            found: list[Value] = []
            for i, node in enumerate(nodes):
                writes = reading().writes
                if isinstance(node, ast.Starred):
                    items = self.value(node.value)
                    if not isinstance(items, tuple):
                        raise Unreadable("only a tuple can follow *")
                else:
                    items = (self._key(node) if i == as_keys else (read or self.value)(node),)
                if reading().writes != writes and any(isinstance(x, Lazy) for x in found):
                    raise _StaleOperand
                found += map(finish, items)
            return found

        try:
            with builder().attempt():
                return in_turn(lambda value: value)
        except _StaleOperand:
            return in_turn(settled)

    def _key(self, node: ast.expr) -> Value:
        key = self.value(node)
        parts = key if isinstance(key, tuple) else (key,)
        parts = tuple(as_array(part) if isinstance(part, ListOf | tuple) else part for part in parts)
        return parts if isinstance(key, tuple) else parts[0]

    def _optional(self, node: ast.expr) -> Value:
        return with_numbas_lists(self._read(node))

    def _read(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value=value):
                return from_python(value)
            case ast.Name(id=name):
                owner = self.frame.owner_of(name)
                return owner.variable(name) if owner else from_python(self.frame.outer(name))
            case ast.Tuple(elts=items):
                return tuple(settled(item) if len(items) > 1 else item for item in self.values(items))
            case ast.List(elts=items):
                found = self.values(items)
                return tuple(found) if reading().is_elementwise else new_list((*self.frame.path, node), found)
            case ast.Slice(lower=lower, upper=upper, step=step):
                return slice(*(part and self.value(part) for part in (lower, upper, step)))
            case ast.Attribute(value=owner, attr=name):
                return self.attribute(self.value(owner), name)
            case ast.Subscript(value=owner, slice=key):
                return self.item(*self.values([owner, key], as_keys=1))
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return ~self.truth(operand)
            case ast.UnaryOp(op=operator, operand=operand):
                found = self.value(operand)
                if isinstance(found, Atom | Array):
                    return applied(OPERATORS[type(operator)], found)
                return self._by_numba(lambda x: ast.UnaryOp(operator, x), found)
            case ast.BinOp(left=left, op=operator, right=right):
                first, second = self.values([left, right])
                return self.binary(operator, first, second, origin=node)
            case ast.Compare(left=left, ops=tests, comparators=others):
                return self._comparison(self._optional(left), list(zip(tests, others, strict=True)))
            case ast.BoolOp():
                return self._short_circuit(node, self.value)
            case ast.IfExp(test=test, body=chosen, orelse=other):
                return self._choice(self.truth(test), lambda: self.value(chosen), lambda: self.value(other))
            case ast.Call():
                return self._call(node)
            case ast.NamedExpr(target=target, value=value):
                self.bind(target, found := settled(self.value(value)))
                return found
            case ast.Lambda():
                return self.closure(node)
            case ast.ListComp() | ast.GeneratorExp() if not reading().is_elementwise:
                return self._comprehension(node)
        return self._whole_by_numba(node)

    def _call(self, node: ast.Call) -> Value:
        function = self._callee(node.func)
        if any(keyword.arg is None for keyword in node.keywords):
            raise Unreadable("** cannot be used in a call")
        is_numpys = str(getattr(function, "__module__", "")).startswith("numpy") or isinstance(function, np.ufunc)
        is_users = hasattr(function, "py_func") or isinstance(function, Closure | types.FunctionType)
        read = self.argument if is_numpys else self._optional if is_users else None
        found = self.values([*node.args, *(keyword.value for keyword in node.keywords)], read=read)
        count = len(found) - len(node.keywords)
        keywords = {str(keyword.arg): value for keyword, value in zip(node.keywords, found[count:], strict=True)}
        place = builder().place
        try:
            return self.call(function, found[:count], keywords, (*self.frame.path, node))
        finally:
            builder().place = place

    def _callee(self, node: ast.expr) -> Value:
        if not isinstance(node, ast.Attribute):
            return self.value(node)
        owner = self.value(node.value)
        has_methods = isinstance(owner, Atom | Array | ListOf | Held | str) or (
            isinstance(owner, tuple) and node.attr not in getattr(owner, "_fields", ())
        )
        return Method(owner, node.attr) if has_methods else self.attribute(owner, node.attr)

    def closure(self, node: ast.FunctionDef | ast.Lambda) -> Closure:
        names = [each.arg for each in (*node.args.posonlyargs, *node.args.args)]
        defaults = zip(names[::-1], map(self.value, node.args.defaults[::-1]), strict=False)
        return Closure(node, self.frame, {name: settled(value) for name, value in defaults})

    def attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, tuple) and name in getattr(owner, "_fields", ()):
            return getattr(owner, name)
        if isinstance(owner, Array | Atom) and name in ATTRIBUTES:
            return ATTRIBUTES[name](owner)
        if is_known(owner) and not isinstance(owner, np.ndarray | complex | str):
            if not hasattr(owner, name):
                raise Unreadable(f"{described(owner)} has no attribute {name}")
            reading().attributes.append((owner, name, found := getattr(owner, name)))
            return from_python(found)
        if isinstance(owner, Array | ListOf) and name in METHODS:
            return Method(owner, name)
        return self._by_numba(lambda x: ast.Attribute(x, name, ast.Load()), owner)

    def item(self, owner: Value, key: Value) -> Value:
        if isinstance(owner, Array):
            return get_item(owner, key)
        if isinstance(owner, Atom) and key == ():  # an argument with no axes is read as a number
            return owner
        if isinstance(owner, ListOf | tuple):
            return list_item(owner, key) if isinstance(owner, ListOf) else tuple_item(owner, key)
        return self._by_numba(lambda x, y: ast.Subscript(x, y, ast.Load()), owner, key)

    def binary(self, operator: ast.operator, left: Value, right: Value, origin: ast.expr | None = None) -> Value:
        match left, operator, right:
            case _, ast.MatMult(), _ if isinstance(left, Array) and isinstance(right, Array):
                return matrix_product(left, right)
            case _ if isinstance(left, Atom | Array) and isinstance(right, Atom | Array):
                return applied(OPERATORS[type(operator)], left, right)
            case tuple(), ast.Add(), tuple():
                return (*left, *right)
            case ListOf(), ast.Add(), ListOf():
                return extend(extend(new_list((*self.frame.path, origin)), left), right)
            case (ListOf() as items, ast.Mult(), Atom() as count) | (Atom() as count, ast.Mult(), ListOf() as items):
                repeated = new_list(items.origin)
                for_each([larger(as_integer(count, "a count"), 0)], lambda index: extend(repeated, items))
                return repeated
        return self._by_numba(lambda x, y: ast.BinOp(x, operator, y), left, right)

    def _comparison(self, left: Value, links: list[tuple[ast.cmpop, ast.expr]]) -> Value:
        test, right = links[0][0], self._optional(links[0][1])
        holds = self._compared(test, left, right)
        return (
            self._choice(is_true(holds), lambda: self._comparison(right, links[1:]), lambda: FALSE)
            if links[1:]
            else holds
        )

    def _compared(self, test: ast.cmpop, left: Value, right: Value) -> Value:
        is_equality = isinstance(test, ast.Eq | ast.NotEq)
        if (left is None or right is None) and (is_equality or isinstance(test, ast.Is | ast.IsNot)):
            other = right if left is None else left
            if not isinstance(other, Held):
                return _unless_negated(test, ~other.is_there if isinstance(other, Maybe) else _truth(other is None))
        left, right = (x.value if isinstance(x, Maybe) else x for x in (left, right))
        if type(test) in OPERATORS and isinstance(left, Atom | Array) and isinstance(right, Atom | Array):
            return applied(OPERATORS[type(test)], left, right)
        if is_equality and is_known(left) and is_known(right) and not isinstance(left, np.ndarray):
            holds = _truth(left == right)
        elif is_equality and isinstance(left, tuple) and isinstance(right, tuple):
            holds = _truth(len(left) == len(right))
            for x, y in zip(left, right, strict=False):
                holds &= is_true(self._compared(ast.Eq(), x, y))
        elif isinstance(test, ast.In | ast.NotIn) and isinstance(right, tuple):
            holds = FALSE
            for y in right:
                holds |= is_true(self._compared(ast.Eq(), left, y))
        else:
            return self._by_numba(lambda x, y: ast.Compare(x, [test], [y]), left, right)
        return _unless_negated(test, holds)

    def _short_circuit(self, node: ast.BoolOp, read: Callable[[ast.expr], Value]) -> Value:
        first, rest = read(node.values[0]), node.values[1:]
        later = rest[0] if len(rest) == 1 else ast.copy_location(ast.BoolOp(node.op, rest), node)
        is_and = isinstance(node.op, ast.And)
        decided = _truth(not is_and) if isinstance(first, Atom) and first.type == BOOL else first
        options = (lambda: read(later)), (lambda: decided)
        return self._choice(is_true(first), *(options if is_and else options[::-1]))

    def _choice(self, condition: Atom, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        """One of two values, of which only the chosen one is computed."""

        def taking(option: Callable[[], Value]) -> Callable[[], None]:
            def take() -> None:
                value = settled(option())
                self.frame.variables["#choice"] = value

            return take

        self.frame.branch(condition, taking(then), taking(otherwise), self.frame.own_names)
        chosen = self.frame.variables.pop("#choice")
        if isinstance(chosen, Unusable):
            raise Unreadable(f"this expression {chosen.reason}")
        return chosen

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp) -> ListOf:
        made, outer = new_list((*self.frame.path, node)), self.frame.variables

        def clause(rest: Sequence[ast.AST]) -> None:
            if not rest:
                append(made, self.value(node.elt))
            elif isinstance(first := rest[0], ast.expr):
                when(self.truth(first), lambda: clause(rest[1:]))
            elif isinstance(first, ast.comprehension):
                items = items_of(self.argument(first.iter))
                for_each([items.count], lambda i: (self.bind(first.target, items.at(i[0])), clause(rest[1:])))  # type: ignore[func-returns-value]

        self.frame.variables = dict(outer)
        try:
            clause([part for generator in node.generators for part in (generator, *generator.ifs)])
        finally:
            self.frame.variables = outer
        return made

    def variables_among(self, names: Collection[str]) -> dict[str, Value]:
        """The values of those names that are variables here, and are set."""
        found = {
            name: owner.variables.get(name, UNSET) for name in sorted(names) if (owner := self.frame.owner_of(name))
        }
        return {name: value for name, value in found.items() if not isinstance(value, Unusable)}

    def _by_numba(self, form: Any, *operands: Value) -> Value:
        """An operation on values, of which one at least is neither a number nor an array."""

        def body(syntax: Callable[[Value], ast.expr]) -> list[ast.stmt]:
            parts = list(map(syntax, operands))
            return [ast.Return(ast.Call(parts[0], parts[1:], []) if form is ast.Call else form(*parts))]

        kinds = " and ".join(str(x.kind) if isinstance(x, Held) else described(x) for x in operands)
        return outlined(body, f"no gradient is known for this operation on {kinds}", only_reads=True)

    def _whole_by_numba(self, node: ast.expr) -> Value:
        def body(syntax: Callable[[Value], ast.expr]) -> list[ast.stmt]:
            given = self.variables_among(read_in(node)).items()
            taken = [ast.Assign([ast.Name(name, ast.Store())], syntax(value)) for name, value in given]
            return [*taken, ast.Return(copy.deepcopy(node))]

        refusal = f"this expression ({type(node).__name__}) has no gradient"
        if isinstance(node, ast.Yield | ast.YieldFrom):
            raise Unreadable(refusal)
        return outlined(body, refusal, self.frame.outer_scope(), only_reads=True)


def _unless_negated(test: ast.cmpop, holds: Atom) -> Atom:
    return ~holds if isinstance(test, ast.IsNot | ast.NotEq | ast.NotIn) else holds


def _truth(value: object) -> Atom:
    return TRUE if value else FALSE
