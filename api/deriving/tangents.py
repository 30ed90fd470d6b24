"""Forward-mode differentiation of scalar programs."""

from collections.abc import Sequence
from typing import Any

from gradloom.engine.devices import cpu
from gradloom.ops.core import NO_GRADIENT, Array, NDArray, Spec, dtypes, elementwise, ops, state
from gradloom.ops.core.elementwise import Elementwise
from gradloom.ops.core.gradient import Backward
from gradloom.ops.core.primitive import Plan
from gradloom.ops.core.state import Tracer

from .program import Assign, Atom, Block, If, Loop, Program, Return, Statement, statements

_SCALAR = Spec((), dtypes.FLOAT64, cpu())


@elementwise(grad=(lambda g, change, tangent: ops._keep(g, (tangent != 0) + (change == change)), None), register=False)
def _unless_idle(change: float, tangent: float) -> float:
    """What does not move passes nothing on, even through an infinite slope: ``sqrt(max(x, 0))`` is flat below 0."""
    return 0 if (tangent == 0) & (change != change) else change


_FINITE_SLOPES = {ops.broadcast_add, ops.broadcast_sub, ops.negative, ops._keep, _unless_idle}


def partial_derivative(program: Program, argument: int) -> Program:
    """The program for the derivatives of a program's results with respect to one argument."""
    deriver = _Deriver(program, argument)
    seeds = [Assign(program.variables + i, None, (float(i == argument),)) for i in range(program.arity)]
    body = deriver.block(program.body)
    return Program(program.arity, deriver.variables, [*seeds, *body])


class _Deriver(Tracer):
    """The tangent of a variable is the one whose number is higher by the program's count."""

    def __init__(self, program: Program, argument: int) -> None:
        self.shift, self.variables, self.moving = program.variables, 2 * program.variables, {argument}
        self.emitted: Block = []
        flows = [
            s for s in statements(program.body) if isinstance(s, Assign) and not (s.op and s.op.grad is NO_GRADIENT)
        ]
        while more := {s.target for s in flows if any(map(self.moves, s.operands))} - self.moving:
            self.moving |= more

    def moves(self, atom: Atom) -> bool:
        return isinstance(atom, int) and atom in self.moving

    def tangent(self, atom: Atom) -> Atom:
        return atom + self.shift if self.moves(atom) else 0.0

    def block(self, block: Block) -> Block:
        return [new for statement in block for new in self.statement(statement)]

    def statement(self, statement: Statement) -> Block:
        match statement:
            case Assign(target, op, operands) if self.moves(target):
                self.emitted = [statement]
                change = self.change(target, op, operands) if op else self.tangent(operands[0])
                return [*self.emitted, Assign(target + self.shift, None, (change,))]
            case If(condition, then, otherwise):
                return [If(condition, self.block(then), self.block(otherwise))]
            case Loop(counter, bounds, body):
                return [Loop(counter, bounds, self.block(body))]
            case Return(values):
                return [Return(tuple(map(self.tangent, values)))]
        return [statement]

    def change(self, target: int, op: Elementwise, operands: Sequence[Atom]) -> Atom:
        """An elementwise gradient rule is linear, so given an operand's tangent it gives its share of the result's."""
        values = [Array.wrap(atom, _SCALAR) for atom in (*operands, target)]
        plan, total = op.plan(values[:-1], {}), None
        outer = state.tracer, state.recorder, state.operator
        state.tracer, state.recorder, state.operator = self, None, op.name
        try:
            for i in (i for i, atom in enumerate(operands) if self.moves(atom)):
                tangent = Array.wrap(self.tangent(operands[i]), _SCALAR)
                share = Backward(plan, op.grad, tuple(j == i for j in range(len(operands))))(tangent, values)[i]
                if share is not None:
                    share = share if op in _FINITE_SLOPES else _unless_idle(share, tangent)
                    total = share if total is None else total + share
        finally:
            state.tracer, state.recorder, state.operator = outer
        return 0.0 if total is None else total._data

    def trace(self, plan: Plan, inputs: Sequence[Any]) -> Sequence[Array]:
        """See ``Tracer``."""
        if plan.op is ops._full_like:
            return [Array.wrap(float(plan.attributes["value"]), _SCALAR)]
        if not isinstance(plan.op, Elementwise) or any(isinstance(x, NDArray) for x in inputs):
            raise TypeError(
                f"a gradient rule that is used inside another function must be elementwise, unlike {plan.op.name}"
            )
        operands = tuple(x._data if isinstance(x, Array) else float(x) for x in inputs)
        self.emitted.append(Assign(self.variables, plan.op, operands))
        self.variables += 1
        return [Array.wrap(self.variables - 1, _SCALAR)]
