"""The loop of a fixed number of turns, which reads and fills stacks of rows.

A recorded scan keeps each turn's carries. Its gradient is a scan the other way, which runs each turn again from those.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gradloom.autograd import batching
from gradloom.autograd.batching import batched
from gradloom.autograd.closures import Function, pulled
from gradloom.autograd.tally import copy_in
from gradloom.engine import routines
from gradloom.engine.launch import Launch, Slot
from gradloom.ops.core import Array, NDArray, Spec, state
from gradloom.ops.core.batching import Batched, repeated
from gradloom.ops.core.body import Body, Flags
from gradloom.ops.core.plan import Attributes, Plan
from gradloom.ops.core.primitive import as_list, is_recorded
from gradloom.ops.core.window import Window
from gradloom.ops.shape.creation import filled
from gradloom.ops.shape.movement import axis_moved

from .carries import needed_by, places_of, settled, traced_turn
from .lowering import Control, loop_of, replay_of, updated_carries


class Form(NamedTuple):
    """A scan's operands are so many carries and stacks, then what all turns share, and last so many random keys."""

    length: int
    reverse: bool
    carried: int
    scanned: int
    keys: int
    history: tuple[int, ...] = ()  # if it is recorded, the outputs that hold each turn's carries

    def split(self, operands: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any], list[Any]]:
        first_shared, first_key = self.carried + self.scanned, len(operands) - self.keys
        listed = list(operands)
        return (
            listed[: self.carried],
            listed[self.carried : first_shared],
            listed[first_shared:first_key],
            listed[first_key:],
        )


def scan(
    function: Function,
    carries: Sequence[Array],
    stacks: Sequence[Array],
    shared: Sequence[Any] = (),
    keys: Sequence[Any] = (),
    *,
    length: int,
    reverse: bool = False,
) -> list[Array]:
    """The last carries, and the stacks of the rows that a function gives after its carries. See ``traced_turn``."""
    turn = traced_turn(function, carries, stacks, shared, keys)
    body, count = turn.body, len(turn.body.specs)
    if not (length and count):
        return [*(x.copy() for x in carries), *(filled(of.like((0, *of.shape))) for of in body.specs[turn.carried :])]
    history = []
    if state.recorder is not None and (state.tracer is not None or is_recorded(turn.operands)):
        graph, outputs = body.graph, list(body.graph.outputs)
        for carry in graph.inputs[: turn.carried]:
            outputs += [carry] if carry not in outputs[turn.carried :] else []  # type: ignore[list-item]
            history.append(outputs.index(carry, turn.carried))  # type: ignore[arg-type]
        body = Body(graph.inputs, graph.steps, outputs)
    form = Form(length, reverse, turn.carried, len(stacks), turn.keys, tuple(history))
    return turn.finish(as_list(_scan.apply(turn.operands, {"body": body, "form": form}))[:count])


def _specs(*operands: Spec, body: Body, form: Form) -> list[Spec]:
    return [*body.specs[: form.carried], *(of.like((form.length, *of.shape)) for of in body.specs[form.carried :])]


def _gradients(
    present: Sequence[Array | None], operands: Sequence[Any], out: Any, wanted: Flags, body: Body, form: Form
) -> list[Array | None]:
    carried, first_shared = form.carried, form.carried + form.scanned
    varies = settled(wanted, carried, lambda flags: body.following(flags, by_gradient=True))
    matters, _ = needed_by(body, [g is not None for g in present], carried, by_gradient=True)
    is_active = list(map(min, varies, matters))
    flowing, rowed, summed = (
        [i for i in places_of(is_active) if start <= i < stop]
        for start, stop in ((0, carried), (carried, first_shared), (first_shared, len(operands)))
    )
    headed = [i for i, g in enumerate(present) if i >= carried and g is not None]

    def turn_back(given: Sequence[Any]) -> list[Array]:
        rest = iter(given)
        to_carries, totals, to_rows = ([next(rest) for _ in places] for places in (flowing, summed, headed))
        inputs, heads = list(rest), dict(zip([*flowing, *headed], [*to_carries, *to_rows], strict=True))
        found = pulled(body, inputs, [heads.get(i) for i in range(len(present))], is_active)
        whole = {i: filled(inputs[i].spec.like()) if (g := found[i]) is None else g for i in (*flowing, *rowed)}
        totals = [total if (g := found[i]) is None else total + g for i, total in zip(summed, totals, strict=True)]
        return [*(whole[i] for i in flowing), *totals, *(whole[i] for i in rowed)]

    _, stacks, shared, keys = form.split(operands)
    starts = [
        filled(operands[i].spec.like()) if i >= carried or present[i] is None else present[i]
        for i in (*flowing, *summed)
    ]
    stacks = [*(present[i] for i in headed), *(as_list(out)[i] for i in form.history), *stacks]
    results = scan(turn_back, starts, stacks, shared, keys, length=form.length, reverse=not form.reverse)  # type: ignore[arg-type]
    gradients = dict(zip([*flowing, *summed, *rowed], results, strict=True))
    return [gradients.get(i) for i in range(len(operands))]


def _batch(call: Batched) -> list[Array]:
    body, form, size = call.attributes["body"], call.attributes["form"], call.size
    mapped = settled(call.mapped, form.carried, body.following)
    varies = [*mapped[: form.carried], *body.following(mapped)[form.carried :]]

    def turn(given: Sequence[Any]) -> list[Array]:
        items = batched(body, given, mapped, size)
        return [item.for_all(size) if flag else item.array for item, flag in zip(items, varies, strict=True)]

    carries, stacks, shared, keys = form.split(call.inputs)
    carries = [call.whole(i) if mapped[i] else x for i, x in enumerate(carries)]
    stacks = [axis_moved(x, 0, 1) if mapped[i] else x for i, x in enumerate(stacks, form.carried)]
    results = scan(turn, carries, stacks, shared, keys, length=form.length, reverse=form.reverse)
    return [
        repeated(y, size) if not varies[i] else y if i < form.carried else axis_moved(y, 1, 0)
        for i, y in enumerate(results)
    ]


def _by_loop(call: Batched) -> list[Array]:
    """The batching rule for any primitive."""
    stacked = [i for i in places_of(call.mapped) if isinstance(call.inputs[i], Array)]
    keys = [i for i in places_of(call.mapped) if i not in stacked]
    shared = [i for i, is_mapped in enumerate(call.mapped) if not is_mapped]
    step = Body.of_call(call.plan, state.operator or call.plan.op.label, getattr(state.tracer, "place", ""))

    def turn(given: Sequence[Any]) -> list[Array]:
        by_place = dict(zip([*stacked, *shared, *keys], given, strict=True))
        return step([by_place[i] for i in range(len(given))])

    return scan(turn, [], *([call.inputs[i] for i in places] for places in (stacked, shared, keys)), length=call.size)


class _Scan(Control):
    def behind(self, plan: Plan, outputs: Flags, by_gradient: bool) -> list[bool]:
        return needed_by(plan.attributes["body"], outputs, plan.attributes["form"].carried, by_gradient)[0]

    def narrowing(self, plan: Plan, outputs: Flags) -> tuple[Flags, Flags, Attributes]:
        body, form = plan.attributes["body"], plan.attributes["form"]
        inputs, outputs = needed_by(body, outputs, form.carried)
        carried, scanned, _, keys = map(sum, form.split(inputs))
        narrower = Form(form.length, form.reverse, carried, scanned, keys)
        return inputs, outputs, {"body": body.narrowed(inputs, outputs), "form": narrower}

    def updates(self, plan: Plan) -> dict[int, int]:
        return updated_carries(plan, range(plan.attributes["form"].carried))

    def lower(self, plan: Plan, inputs: Sequence[Any], outputs: Sequence[Slot]) -> Iterable[Launch]:
        form = plan.attributes["form"]
        loop, arguments = loop_of(plan.attributes["body"], inputs, outputs, form.carried, form.scanned, form.keys)
        return [routines.counted(loop, form.length, form.reverse, arguments)]

    def drive(self, plan: Plan, values: Sequence[Any]) -> Sequence[Any]:
        body, form = plan.attributes["body"], plan.attributes["form"]
        (carries, stacks, shared, keys), replay = form.split(values), replay_of(body)
        stacked = list(zip(stacks, form.split(plan.inputs)[1], strict=True))
        results = list(map(filled, plan.outputs[form.carried :]))
        for turn in range(form.length)[:: -1 if form.reverse else 1]:
            rows = [of.context.backend.view(stack, turn * (of.nbytes // form.length)) for stack, of in stacked]
            outputs = replay.run(*carries, *rows, *shared, *[routines.key_of_turn(key, turn) for key in keys])
            carries = outputs[: form.carried]
            for result, row, of in zip(results, outputs[form.carried :], body.specs[form.carried :], strict=True):
                if of.size:
                    copy_in(result, Window.whole(of.shape)._replace(offset=turn * of.size), NDArray.wrap(row, of))
        return [*carries, *(result._data for result in results)]


_scan = _Scan(_specs, name="_scan", grad=_gradients, batch=_batch, register=False)
batching.by_loop = _by_loop
