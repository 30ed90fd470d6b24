"""Reads a function's source into a scalar program. None of it is evaluated."""

from __future__ import annotations

import ast
import builtins
import functools
import inspect
import math
import types
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from gradloom.ops.core import dtypes, ops
from gradloom.ops.families.scalar_functions import Elementwise

from .library import FOLDING, FUNCTIONS, floor_divide, remainder
from .program import Assign, Atom, Block, If, Jump, Loop, Program, Return
from .source import definition_of, refusal, without_wrappers

Value = Atom | tuple[Atom, ...]

_OPERATORS: dict[type, Elementwise] = {
    ast.Add: ops.broadcast_add,
    ast.Sub: ops.broadcast_sub,
    ast.Mult: ops.broadcast_mul,
    ast.Div: ops.broadcast_div,
    ast.FloorDiv: floor_divide,
    ast.Mod: remainder,
    ast.Pow: ops.broadcast_power,
    ast.Eq: ops.broadcast_equal,
    ast.NotEq: ops.broadcast_not_equal,
    ast.Lt: ops.broadcast_lesser,
    ast.LtE: ops.broadcast_lesser_equal,
    ast.Gt: ops.broadcast_greater,
    ast.GtE: ops.broadcast_greater_equal,
}


class Reader:
    """``resolve`` gives the operators for the results of a function that is called, and whether it returns a tuple."""

    def __init__(
        self, function: types.FunctionType, resolve: Callable[[Any], tuple[Sequence[Elementwise], bool] | None]
    ) -> None:
        self.function, self.resolve = function, resolve
        self.attributes: list[tuple[Any, str, Any]] = []  # the objects' attributes that were taken as constants
        self.width: int | None = None  # of the tuple that it returns, or 0 for a number
        node, code = definition_of(function), function.__code__
        if node.args.vararg or node.args.kwarg:
            self.refuse(node, "each parameter must have a name of its own")
        arity = code.co_argcount + code.co_kwonlyargcount
        self.locals: dict[str, Value] = {name: i for i, name in enumerate(code.co_varnames[:arity])}
        self.variables, self.block = arity, Block()
        body = node.body if isinstance(node.body, list) else [ast.copy_location(ast.Return(node.body), node)]
        block = self.nested(body)
        if _may_fall_through(block):
            self.refuse(body[-1], "every path must end in a return")
        self.program = Program(arity, self.variables, block)

    def refuse(self, node: ast.stmt | ast.expr, reason: str) -> NoReturn:
        raise refusal(self.function, node, reason)

    def new(self) -> int:
        self.variables += 1
        return self.variables - 1

    def emit(self, op: Elementwise | None, *operands: Atom) -> int:
        self.block.append(Assign(target := self.new(), op, operands))
        return target

    def within(self, read: Callable[[], Any]) -> Block:
        """The statements that something emits, as a block of their own."""
        outer, self.block = self.block, []
        read()
        inner, self.block = self.block, outer
        return inner

    def nested(self, body: Sequence[ast.stmt]) -> Block:
        return self.within(lambda: list(map(self.statement, body)))

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Pass() | ast.Expr(value=ast.Constant()):
                pass
            case ast.Assign(targets=targets, value=value):
                found = self.value(value)
                found = tuple(self.emit(None, atom) for atom in found) if isinstance(found, tuple) else found
                for target in targets:
                    self.bind(target, found)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self.bind(target, self.number(value))
            case ast.AugAssign(target=ast.Name() as target, op=operator, value=value):
                self.bind(target, self.number(ast.copy_location(ast.BinOp(target, operator, value), node)))
            case ast.If(test=test, body=body, orelse=otherwise):
                condition = self.number(test)
                self.block.append(If(condition, self.nested(body), self.nested(otherwise)))
            case ast.While(test=test, body=body, orelse=[]):
                is_endless = isinstance(test, ast.Constant) and test.value
                check = [] if is_endless else self.within(lambda: self.leave_unless(self.number(test)))
                self.block.append(Loop(self.new(), (), check + self.nested(body)))
            case ast.For(target=target, iter=ast.Call(func=called, args=bounds, keywords=[]), body=body, orelse=[]) if (
                self.captured(called) is range and 0 < len(bounds) < 4
            ):
                limits, counter = tuple(map(self.number, bounds)), self.new()
                first = self.within(lambda: self.bind(target, counter))
                self.block.append(Loop(counter, limits, first + self.nested(body)))
            case ast.For() | ast.While():
                self.refuse(node, "a loop must be a while, or a for over range(), with no else")
            case ast.Break() | ast.Continue():
                self.block.append(Jump(type(node).__name__.lower()))
            case ast.Return(value=ast.expr() as value):
                found = self.value(value)
                width = len(found) if isinstance(found, tuple) else 0
                if self.width not in (None, width):
                    self.refuse(node, "every return must give as many values as the others")
                self.width = width
                self.block.append(Return(found if isinstance(found, tuple) else (found,)))
            case _:
                self.refuse(node, f"this statement ({type(node).__name__}) is not supported")

    def leave_unless(self, condition: Atom) -> None:
        self.block.append(If(condition, [], [Jump("break")]))

    def bind(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Tuple | ast.List) and isinstance(value, tuple) and len(value) == len(target.elts):
            for part, atom in zip(target.elts, value, strict=True):
                self.bind(part, atom)
            return
        if not isinstance(target, ast.Name):
            self.refuse(target, "only a name, or as many names as there are values, can be assigned")
        if target.id not in self.locals:
            self.locals[target.id] = tuple(self.new() for _ in value) if isinstance(value, tuple) else self.new()
        places = self.locals[target.id]
        if np.shape(places) != np.shape(value):
            self.refuse(target, f"{target.id} must always hold as many values")
        pairs = (
            zip(places, value, strict=True)
            if isinstance(places, tuple) and isinstance(value, tuple)
            else [(places, value)]
        )
        self.block += [Assign(place, None, (atom,)) for place, atom in pairs]  # type: ignore[arg-type]

    def number(self, node: ast.expr) -> Atom:
        found = self.value(node)
        if isinstance(found, tuple):
            self.refuse(node, "a number is needed here, not a tuple")
        return found

    def value(self, node: ast.expr) -> Value:
        match node:
            case ast.Name(id=name) if name in self.locals:
                return self.locals[name]
            case ast.Subscript(value=whole, slice=index) if self.is_local(whole):
                items = self.value(whole)
                return self.item(items if isinstance(items, tuple) else None, index)
            case ast.Constant() | ast.Name() | ast.Attribute() | ast.Subscript():
                found = self.captured(node)
                if isinstance(found, tuple) and found and all(isinstance(item, dtypes.REAL) for item in found):
                    return tuple(map(float, found))
                if not isinstance(found, dtypes.REAL):
                    self.refuse(node, f"a constant must be a real number, not {type(found).__name__}")
                return float(found)
            case ast.Tuple(elts=[_, *_] as items):
                return tuple(map(self.number, items))
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self.number(operand)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                atom = self.number(operand)
                return -atom if isinstance(atom, float) else self.emit(ops.negative, atom)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return self.emit(ops.broadcast_equal, self.number(operand), 0.0)
            case ast.BinOp(left=left, op=operator, right=right):
                return self.binary(node, operator, self.number(left), self.number(right))
            case ast.Compare(left=left, ops=tests, comparators=others):
                return self.comparison(node, self.number(left), list(zip(tests, others, strict=True)))
            case ast.BoolOp(op=operator, values=[first, *rest]):
                atom = self.number(first)
                more = rest[0] if len(rest) == 1 else ast.copy_location(ast.BoolOp(operator, rest), node)
                options = (lambda: self.number(more), lambda: atom)
                return self.choice(node, atom, *(options if isinstance(operator, ast.And) else options[::-1]))
            case ast.IfExp(test=test, body=chosen, orelse=other):
                return self.choice(node, self.number(test), lambda: self.value(chosen), lambda: self.value(other))
            case ast.Call():
                return self.call(node)
        self.refuse(node, f"this expression ({type(node).__name__}) is not supported")

    def binary(self, node: ast.expr, operator: ast.AST, left: Atom, right: Atom) -> int:
        if type(operator) not in _OPERATORS:
            self.refuse(node, f"this operator ({type(operator).__name__}) is not supported")
        return self.emit(_OPERATORS[type(operator)], left, right)

    def comparison(self, node: ast.expr, left: Atom, links: list[tuple[ast.cmpop, ast.expr]]) -> Value:
        right = self.number(links[0][1])
        holds = self.binary(node, links[0][0], left, right)
        return (
            self.choice(node, holds, lambda: self.comparison(node, right, links[1:]), lambda: 0.0)
            if links[1:]
            else holds
        )

    def choice(self, node: ast.expr, condition: Atom, *options: Callable[[], Value]) -> Value:
        """One of two values, of which only the chosen one is computed."""
        result = ast.copy_location(ast.Name(f"choice {self.new()}"), node)
        then, otherwise = (self.within(lambda o=option: self.bind(result, o())) for option in options)  # type: ignore[misc]
        self.block.append(If(condition, then, otherwise))
        return self.locals[result.id]

    def call(self, node: ast.Call) -> Value:
        called = self.captured(node.func)
        arguments, keywords = [*map(self.number, node.args)], {str(k.arg): self.number(k.value) for k in node.keywords}
        if called is math.log and len(arguments) == 2:
            return self.emit(ops.broadcast_div, *(self.emit(ops.log, atom) for atom in arguments))
        if called is np.clip and len(arguments) == 3 and not keywords:
            return self.emit(ops.broadcast_minimum, self.emit(ops.broadcast_maximum, *arguments[:2]), arguments[2])
        if called is np.where and len(arguments) == 3 and not keywords:
            return self.choice(node, arguments[0], lambda: arguments[1], lambda: arguments[2])
        if known := next((op for function, op in FUNCTIONS.items() if function is called), None):
            if called in FOLDING and len(arguments) > 1 and not keywords:
                return functools.reduce(lambda a, b: self.emit(known, a, b), arguments)
            if len(arguments) != len(known.inputs) or keywords:
                self.refuse(node, f"{called.__name__} takes {len(known.inputs)} arguments here, by position")
            return self.emit(known, *arguments)
        resolved = self.resolve(called)
        if resolved is None:
            self.refuse(node, f"{ast.unparse(node.func)} cannot be called; use math, or another such function")
        try:
            bound = inspect.signature(without_wrappers(called), follow_wrapped=False).bind(*arguments, **keywords)
        except TypeError as error:
            self.refuse(node, f"{ast.unparse(node.func)}: {error}")
        parameters = list(bound.signature.parameters.values())[: len(resolved[0][0].inputs)]
        operands = [bound.arguments[p.name] if p.name in bound.arguments else float(p.default) for p in parameters]
        results = tuple(self.emit(op, *operands) for op in resolved[0])
        return results if resolved[1] else results[0]

    def is_local(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Call) or (isinstance(node, ast.Name) and node.id in self.locals)

    def item(self, items: Any, index: ast.expr) -> Any:
        position = self.number(index)
        if (
            not isinstance(items, tuple)
            or not isinstance(position, float)
            or position not in range(-len(items), len(items))
        ):
            self.refuse(index, "only a tuple can be indexed, by a constant that is in range")
        return items[int(position)]

    def captured(self, node: ast.expr) -> Any:
        """The object that a literal, or a name from outside the function, stands for."""
        code = self.function.__code__
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name) if name in code.co_varnames:
                self.refuse(node, f"{name} is a local variable that is not set yet, or is not used as a number")
            case ast.Name(id=name):
                cells = dict(zip(code.co_freevars, self.function.__closure__ or (), strict=True))
                try:
                    return (
                        cells[name].cell_contents
                        if name in cells
                        else (vars(builtins) | self.function.__globals__)[name]
                    )
                except (KeyError, ValueError):
                    self.refuse(node, f"{name} is not defined yet, and a function cannot call itself")
            case ast.Attribute(value=owner, attr=name) if hasattr(found := self.captured(owner), name):
                self.attributes.append((found, name, getattr(found, name)))
                return self.attributes[-1][2]
            case ast.Subscript(value=whole, slice=index):
                return self.item(self.captured(whole), index)
        self.refuse(node, f"{ast.unparse(node)} is not a known constant or function")


def _may_fall_through(block: Block) -> bool:
    for statement in block:
        if isinstance(statement, Return):
            return False
        if isinstance(statement, If) and not any(map(_may_fall_through, (statement.then, statement.otherwise))):
            return False
        if isinstance(statement, Loop) and not statement.bounds and not _breaks(statement.body):
            return False
    return True


def _breaks(block: Block) -> bool:
    return any(s == Jump("break") or (isinstance(s, If) and _breaks(s.then + s.otherwise)) for s in block)
