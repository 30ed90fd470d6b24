"""Forward-mode differentiation of scalar programs."""

from collections.abc import Sequence

from gradloom.autograd.rules import BoundRules
from gradloom.engine.devices import cpu
from gradloom.ops.core import NO_GRADIENT, Array, Spec, dtypes, modes, ops
from gradloom.ops.core.record import Argument, Graph, Value
from gradloom.ops.core.trace import Trace
from gradloom.ops.families import elementwise
from gradloom.ops.families.scalar_functions import Elementwise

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


class _Deriver:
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
        atoms = [*operands, target, *map(self.tangent, operands)]
        trace, count = Trace(), len(operands)
        arrays = [trace.variable(_SCALAR) for _ in atoms]
        plan, saved, tangents = op.plan([_SCALAR] * count, {}), dict(enumerate(arrays)), arrays[count + 1 :]
        shares: list[Array] = []
        with modes(tracer=trace, recorder=None, operator=op.name):
            for i in (i for i, atom in enumerate(operands) if self.moves(atom)):
                share = BoundRules(plan, op.grad, tuple(j == i for j in range(count)))([tangents[i]], saved)[i]
                if isinstance(share, Array):
                    shares.append(share if op in _FINITE_SLOPES else _unless_idle(share, tangents[i]))
            graph = trace.graph([sum(shares[1:], shares[0])] if shares else [])
        return self.emit(graph, atoms) if shares else 0.0

    def emit(self, graph: Graph, inputs: Sequence[Atom]) -> Atom:
        """Add a graph's steps as statements, and give its output."""
        if len(graph.inputs) > len(inputs):
            raise TypeError("a gradient rule that is used inside another function can only read its arguments")
        atoms: dict[Argument, Atom] = dict(zip(graph.inputs, inputs, strict=True))
        for step in graph.pruned().steps:
            if step.op is ops._full_like:
                atoms[step.outputs[0]] = float(step.plan.attributes["value"])
            elif isinstance(step.op, Elementwise):
                operands = tuple(atoms[x] if isinstance(x, Value) else float(x) for x in step.inputs)  # type: ignore[arg-type]
                self.emitted.append(Assign(self.variables, step.op, operands))
                atoms[step.outputs[0]], self.variables = self.variables, self.variables + 1
            else:
                name = step.op.label
                raise TypeError(
                    f"a gradient rule that is used inside another function must be elementwise, unlike {name}"
                )
        return atoms[graph.outputs[0]]
