"""The choice of one body among several, by an index. Its gradient runs the chosen body again."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from gradloom.autograd.batching import batched
from gradloom.autograd.closures import Closure, Function, closure_of, pulled
from gradloom.engine import routines
from gradloom.engine.launch import Launch, Number, Slot, Update, Write
from gradloom.ops.core import Array, NDArray, Spec, dtypes, ops, store
from gradloom.ops.core.batching import Batched
from gradloom.ops.core.body import Body, Flags, input_for
from gradloom.ops.core.plan import Attributes, Plan
from gradloom.ops.core.primitive import as_list
from gradloom.ops.core.record import Input, Value
from gradloom.ops.core.unknown import traced_number
from gradloom.ops.indexing.selection import checked_indices
from gradloom.ops.shape.creation import filled

from .carries import places_of
from .lowering import Control, case_launches, replay_of, updated_by
from .masking import any_of, merged, where_active


def branch(index: Array, functions: Sequence[Function], operands: Sequence[Any]) -> list[Array]:
    """The results of the function that one integer or boolean names, or of the nearest. All give the same specs."""
    closures = [closure_of(function, list(map(input_for, operands))) for function in functions]
    frees = [[*closure.free, *closure.new_keys()] for closure in closures]
    outer = {id(x): x for free in frees for x in free}
    written = (
        free[i - len(operands)]
        for each, free in zip(closures, frees, strict=True)
        for i in each.written
        if i >= len(operands)
    )
    targets = {id(x): x for x in written}
    bodies = [_widened(*pair, len(operands), outer, targets) for pair in zip(closures, frees, strict=True)]
    if not bodies[0].specs:
        return []
    index = ops._cast(index, dtype=dtypes.INT64)
    outputs = list(as_list(_branch.apply([index, *operands, *outer.values()], {"bodies": tuple(bodies)})))
    count = len(outputs) - len(targets)
    if targets:
        store(outputs[count:], list(targets.values()))
    return outputs[:count]


def _widened(closure: Closure, free: Sequence[Any], given: int, outer: dict[int, Any], targets: dict[int, Any]) -> Body:
    """A body that takes all that any branch takes from outside, and gives the contents of all that any writes."""
    graph, count = closure.body.graph, len(closure.body.specs) - len(closure.written)
    own: dict[int, Input] = dict(zip(map(id, free), graph.inputs[given:], strict=True))
    for key, x in outer.items():
        if key not in own:
            own[key] = Value(of) if isinstance(of := input_for(x), Spec) else traced_number(of)
    changed = {graph.inputs[i]: value for i, value in zip(closure.written, graph.outputs[count:], strict=True)}
    contents: list[Any] = [changed.get(own[key], own[key]) for key in targets]
    return Body([*graph.inputs[:given], *map(own.__getitem__, outer)], graph.steps, [*graph.outputs[:count], *contents])


def _specs(index: Spec, *operands: Spec, bodies: tuple[Body, ...]) -> list[Spec]:
    return bodies[0].specs


def _behind(bodies: Sequence[Body], outputs: Flags, by_gradient: bool) -> list[bool]:
    return list(map(any, zip(*(body.behind(outputs, by_gradient) for body in bodies), strict=True)))


def _gradients(
    present: Sequence[Array | None], index: Array, operands: Sequence[Any], wanted: Flags, bodies: Sequence[Body]
) -> list[Array | None]:
    is_active = list(map(min, wanted[1:], _behind(bodies, [g is not None for g in present], True)))
    active, count = places_of(is_active), len(operands)

    def pull(body: Body, given: Sequence[Any]) -> list[Array]:
        heads = iter(given[count:])
        found = pulled(body, given[:count], [g if g is None else next(heads) for g in present], is_active)
        return [filled(given[i].spec.like()) if (g := found[i]) is None else g for i in active]

    functions = [functools.partial(pull, body) for body in bodies]
    results = branch(index, functions, [*operands, *(g for g in present if g is not None)])
    gradients = dict(zip(active, results, strict=True))
    return [None, *map(gradients.get, range(count))]


def _batch(call: Batched) -> list[Array]:
    """If the items choose differently, each body that some item chooses is run for all."""
    (index, *operands), mapped, size = call.inputs, call.mapped[1:], call.size
    bodies = call.attributes["bodies"]

    def for_all(body: Body, given: Sequence[Any]) -> list[Array]:
        return [item.for_all(size) for item in batched(body, given, mapped, size)]

    if not call.mapped[0]:
        return branch(index, [functools.partial(for_all, body) for body in bodies], operands)

    def in_turn(body: Body, given: Sequence[Any]) -> list[Array]:
        is_active, *rest = given
        inputs, earlier = rest[: len(operands)], rest[len(operands) :]
        return merged(is_active, where_active(body, is_active, inputs, mapped), earlier)

    chosen = checked_indices(call.whole(0, (size,)), len(bodies), "clip")
    results = [filled(of.like((size, *of.shape))) for of in call.plan.outputs]
    for number, body in enumerate(bodies):
        is_active = ops._cast(chosen == number, dtype=dtypes.BOOL)
        cases: list[Function] = [lambda given: given[1 + len(operands) :], functools.partial(in_turn, body)]
        results = branch(any_of(is_active), cases, [is_active, *operands, *results])
    return results


class _Branch(Control):
    def bodies(self, plan: Plan) -> Sequence[Body]:
        return plan.attributes["bodies"]

    def behind(self, plan: Plan, outputs: Flags, by_gradient: bool) -> list[bool]:
        return [not by_gradient, *_behind(self.bodies(plan), outputs, by_gradient)]

    def narrowing(self, plan: Plan, outputs: Flags) -> tuple[Flags, Flags, Attributes]:
        inputs = self.behind(plan, outputs, False)
        return inputs, outputs, {"bodies": tuple([body.narrowed(inputs[1:], outputs) for body in self.bodies(plan)])}

    def updates(self, plan: Plan) -> dict[int, int]:
        by_output = [] if plan.runs_in_python else zip(*map(updated_by, self.bodies(plan)), strict=True)
        return {j: 1 + i for j, (i, *others) in enumerate(by_output) if i is not None and set(others) <= {i}}

    def lower(self, plan: Plan, inputs: Sequence[Any], outputs: Sequence[Slot]) -> Iterable[Launch]:
        own: list[Slot | Number] = plan.input_slots()
        results = [spec.slot() for spec in plan.outputs]
        arguments = dict(zip(map(routines.name_of, (*own, *results)), (*inputs, *map(Write, outputs)), strict=True))
        for j, i in self.updates(plan).items():
            if inputs[i] == outputs[j] and isinstance(operand := own[i], Slot):
                del arguments[results[j].region]
                results[j], arguments[operand.region] = operand, Update(outputs[j])
        cases = [case_launches(body, own[1:], results) for body in self.bodies(plan)]
        assert isinstance(own[0], Slot)
        return [routines.choice(cases, own[0].region, arguments)]

    def drive(self, plan: Plan, values: Sequence[Any]) -> Sequence[Any]:
        bodies, spec = self.bodies(plan), plan.inputs[0]
        assert isinstance(spec, Spec)
        chosen = min(max(int(NDArray.wrap(values[0], spec)), 0), len(bodies) - 1)
        return replay_of(bodies[chosen]).run(*values[1:])


_branch = _Branch(_specs, name="_cond", grad=_gradients, batch=_batch, register=False)
