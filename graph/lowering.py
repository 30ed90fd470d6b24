"""Turns fused groups into launches."""

from collections.abc import Sequence
from typing import Any

from gradloom.autograd.walk import BACKWARD
from gradloom.engine.launch import Launch, Shape, Slot, named
from gradloom.ops.codegen.epilogue import with_epilogue
from gradloom.ops.codegen.formula import Formula
from gradloom.ops.codegen.loops import map_launch
from gradloom.ops.core import ops
from gradloom.ops.core.lowering import Lowering
from gradloom.ops.core.record import Argument, Step, Value
from gradloom.ops.core.window import Window
from gradloom.ops.families.fused import formula_of
from gradloom.ops.families.reducing import Reduction, keeps_order

from .fusion import Group


def launches_of(group: Group, lowering: Lowering) -> list[Launch]:
    """Give a group's results their slots, and return what computes them. Its sources have slots."""
    if group.shape is None:
        launches = lowering.launches_of(group.steps[0])
    elif not (outputs := lowering.room_for(group.outputs))[0].size:
        launches = []
    elif group.reduces:
        launches = _reduction(group, group.shape, lowering, outputs[0])
    else:
        launches = _loop(group, group.shape, lowering, outputs)
    may_fail = next((step for step in group.steps if step.op.calls_user), group.steps[0])
    return named(name_of(group), launches, may_fail.place)


def _reduction(group: Group, shape: Shape, lowering: Lowering, out: Slot) -> list[Launch]:
    *steps, last = group.steps
    assert isinstance(last.op, Reduction)
    formula, inputs = formula_of(steps, last.arrays)
    operands, axes = [_operand(x, group, shape, lowering) for x in inputs], last.plan.attributes["axes"]
    if keeps_order(shape, operands, axes):
        return list(last.op.reduce(formula, shape, operands, axes, out))
    stored = [Window.over(last.source.spec.slot(), shape)]
    total = last.op.reduce(Formula.identity(formula.dtype), shape, stored, axes, out)
    return [map_launch(formula, shape, operands, stored), *total]


def _loop(group: Group, shape: Shape, lowering: Lowering, outputs: list[Slot]) -> list[Launch]:
    head = group.head
    if head and head.op is ops._convolve and [step.op for step in group.steps] == [ops.relu]:
        return _into(head, lowering, outputs[0], rectify=True)  # which is done in the registers
    if group.head_value:
        lowering.slots[group.head_value] = outputs[0]
    formula, inputs = formula_of(group.steps, group.outputs)
    operands = [_operand(x, group, shape, lowering) for x in inputs]
    loop = map_launch(formula, shape, operands, [Window.over(out, shape) for out in outputs])
    if head is None:
        return [loop]
    *before, last = _into(head, lowering, outputs[0])
    return [*before, *with_epilogue(last, loop)]


def _into(step: Step, lowering: Lowering, out: Slot, **changes: Any) -> list[Launch]:
    """A step's launches, which write to a slot of its output's size."""
    plan = step.op.plan(step.plan.inputs, {**step.plan.attributes, **changes}) if changes else step.plan
    return plan.launches(list(map(lowering.argument, step.inputs)), [out.reshape(*plan.outputs[0].shape)])


def _operand(x: Argument, group: Group, shape: Shape, lowering: Lowering) -> Any:
    """What a loop over a shape takes for a formula's input."""
    if not isinstance(x, Value):
        return lowering.argument(x)
    if x not in group.loads:
        return Window.over(lowering.slots[x], shape)
    load = group.loads[x]
    return load.plan.attributes["window"].broadcast_to(shape).on(lowering.slots[load.source])


def name_of(group: Group) -> str:
    """What errors, plans and profiles call a group."""
    return name_of_steps(([group.head] if group.head else []) + group.steps)


def name_of_steps(steps: Sequence[Step]) -> str:
    called = [step.name for step in steps]
    names = list(dict.fromkeys(name.removesuffix(BACKWARD) for name in called))
    suffix = BACKWARD if any(name.endswith(BACKWARD) for name in called) else ""
    return (names[0] if len(names) == 1 else f"fused({', '.join(names)})") + suffix
