"""The loop that goes on while its first carry, a boolean, is true.

Its gradient needs room for each turn's carries, and so waits for the count of turns. It is then the gradient of a
scan that is long enough, and whose spare turns do nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from gradloom.autograd.batching import batched, for_each
from gradloom.autograd.closures import Closure, Function, closure_of, pulled
from gradloom.engine import routines
from gradloom.engine.launch import Launch, Slot, Write
from gradloom.ops.core import Array, NDArray, Spec, dtypes, ops
from gradloom.ops.core.batching import Batched, repeated
from gradloom.ops.core.body import Body, Flags
from gradloom.ops.core.plan import Attributes, Plan
from gradloom.ops.core.primitive import as_list
from gradloom.ops.shape.creation import filled

from .branches import branch
from .carries import needed_by, places_of, settled, traced_turn
from .lowering import Control, loop_of, replay_of, updated_carries
from .masking import any_of, merged, where_active
from .scans import scan

_LEAST_ROOM = 4  # turns

OfLength = Callable[[int, Sequence[Any]], Sequence[Array]]
"""A function of some inputs, which is right for any number of turns that is large enough. It can be a key."""


def while_loop(
    function: Function, carries: Sequence[Array], shared: Sequence[Any] = (), keys: Sequence[Any] = ()
) -> list[Array]:
    """The last carries, and then the number of turns. The first has no axes. See ``traced_turn``."""
    turn = traced_turn(function, carries, (), shared, keys)
    return turn.finish(_while.apply(turn.operands, {"body": turn.body, "keys": turn.keys}))


def _specs(*operands: Spec, body: Body, keys: int) -> list[Spec]:
    return [*body.specs, operands[0].like((), dtypes.INT64)]


@dataclass(frozen=True)
class _Bounded:
    """The loop's last carries, by a scan."""

    body: Body
    keys: int

    def __call__(self, length: int, operands: Sequence[Any]) -> list[Array]:
        carried, first_key = len(self.body.specs), len(operands) - self.keys

        def turn(given: Sequence[Any]) -> list[Array]:
            return branch(given[0], [lambda same: same[:carried], self.body], given)

        return scan(turn, operands[:carried], (), operands[carried:first_key], operands[first_key:], length=length)


@dataclass(frozen=True)
class _Pulled:
    """The wanted gradients of a function's inputs, from those and the gradients that are present of its outputs."""

    function: OfLength
    wanted: tuple[bool, ...]
    present: tuple[bool, ...]

    def __call__(self, length: int, operands: Sequence[Any]) -> list[Array]:
        inputs, given = operands[: len(self.wanted)], iter(operands[len(self.wanted) :])
        heads = [next(given) if is_present else None for is_present in self.present]
        found = pulled(functools.partial(self.function, length), inputs, heads, self.wanted)
        return [filled(inputs[i].spec.like()) if (g := found[i]) is None else g for i in places_of(self.wanted)]


@dataclass(frozen=True)
class _ForEach:
    """A function's results for each of some items."""

    function: OfLength
    mapped: tuple[bool, ...]
    size: int

    def __call__(self, length: int, operands: Sequence[Any]) -> list[Array]:
        return for_each(functools.partial(self.function, length), operands, self.mapped, self.size)


def _gradients_through(
    function: OfLength, count: Array, operands: Sequence[Any], heads: Sequence[Array | None], wanted: Flags
) -> list[Array | None]:
    places, present = places_of(wanted), [g for g in heads if g is not None]
    if not (places and present):
        return [None] * len(operands)
    attributes = {
        "function": _Pulled(function, tuple(wanted), tuple([g is not None for g in heads])),
        "results": tuple([operands[i].spec.like() for i in places]),
    }
    gradients = dict(zip(places, as_list(_with_room.apply([count, *operands, *present], attributes)), strict=True))
    return [gradients.get(i) for i in range(len(operands))]


def _gradients(
    present: Sequence[Array | None], operands: Sequence[Any], out: Sequence[Array], wanted: Flags, body: Body, keys: int
) -> list[Array | None]:
    matters, _ = needed_by(body, [g is not None for g in present[:-1]], len(body.specs), by_gradient=True)
    return _gradients_through(_Bounded(body, keys), out[-1], operands, present[:-1], list(map(min, wanted, matters)))


def _batch(call: Batched) -> list[Array]:
    """If the items disagree, the loop goes on while any of them does, and the others keep their carries."""
    body, size, first_key = call.attributes["body"], call.size, len(call.inputs) - call.attributes["keys"]
    carried = len(body.specs)
    mapped = settled(call.mapped, carried, body.following)
    mapped[:carried] = [flag or mapped[0] for flag in mapped[:carried]]
    carries = [call.whole(i) if mapped[i] else call.inputs[i] for i in range(carried)]
    others = call.inputs[carried:first_key], call.inputs[first_key:]

    def all_together(given: Sequence[Any]) -> list[Array]:
        items = batched(body, given, mapped, size)
        return [item.for_all(size) if flag else item.array for item, flag in zip(items, mapped, strict=False)]

    def each_to_its_end(given: Sequence[Any]) -> list[Array]:
        inputs = given[1:]
        following = merged(inputs[0], where_active(body, inputs[0], inputs, mapped), inputs[:carried])
        return [any_of(following[0]), *following]

    if mapped[0]:
        _, *results, count = while_loop(each_to_its_end, [any_of(carries[0]), *carries], *others)
    else:
        *results, count = while_loop(all_together, carries, *others)
    return [
        *(y if flag else repeated(y, size) for y, flag in zip(results, mapped, strict=False)),
        repeated(count, size),
    ]


class _While(Control):
    def _needs(self, plan: Plan, outputs: Flags, by_gradient: bool) -> tuple[list[bool], list[bool]]:
        body = plan.attributes["body"]
        return needed_by(body, [not by_gradient, *outputs[1:-1]], len(body.specs), by_gradient)

    def behind(self, plan: Plan, outputs: Flags, by_gradient: bool) -> list[bool]:
        return self._needs(plan, outputs, by_gradient)[0]

    def narrowing(self, plan: Plan, outputs: Flags) -> tuple[Flags, Flags, Attributes]:
        inputs, outputs = self._needs(plan, outputs, False)
        keys = sum(inputs[len(inputs) - plan.attributes["keys"] :])
        return inputs, [*outputs, True], {"body": plan.attributes["body"].narrowed(inputs, outputs), "keys": keys}

    def updates(self, plan: Plan) -> dict[int, int]:
        return updated_carries(plan, range(1, len(plan.attributes["body"].specs)))  # the first is the condition

    def lower(self, plan: Plan, inputs: Sequence[Any], outputs: Sequence[Slot]) -> Iterable[Launch]:
        body, counter = plan.attributes["body"], plan.outputs[-1].slot().region
        loop, arguments = loop_of(body, inputs, outputs[:-1], len(body.specs), 0, plan.attributes["keys"], True)
        return [routines.conditional(loop, counter, {**arguments, counter: Write(outputs[-1])})]

    def drive(self, plan: Plan, values: Sequence[Any]) -> Sequence[Any]:
        body, first_key = plan.attributes["body"], len(values) - plan.attributes["keys"]
        replay, shared, count = replay_of(body), values[len(body.specs) : first_key], 0
        carries = [NDArray.wrap(x, of).copy()._data for x, of in zip(values, body.specs, strict=False)]
        while NDArray.wrap(carries[0], body.specs[0]):
            keys = [routines.key_of_turn(key, count) for key in values[first_key:]]
            carries, count = list(replay.run(*carries, *shared, *keys)), count + 1
        return [*carries, filled(plan.outputs[-1], count)._data]


_while = _While(_specs, name="_while_loop", grad=_gradients, batch=_batch, register=False)


def _results(count: Spec, *operands: Spec, function: OfLength, results: tuple[Spec, ...]) -> Sequence[Spec]:
    return results


def _batch_with_room(call: Batched) -> Any:
    count = ops._max(call.inputs[0], axes=(0,), shape=()) if call.mapped[0] else call.inputs[0]
    function = _ForEach(call.attributes["function"], tuple(call.mapped[1:]), call.size)
    results = tuple([of.like((call.size, *of.shape)) for of in call.plan.outputs])
    return call.again(count, *call.inputs[1:], function=function, results=results)


@functools.lru_cache(maxsize=256)
def _closure_for(plan: Plan, length: int) -> Closure:
    inputs = [of if isinstance(of, Spec) else plan.number_kind(i) for i, of in enumerate(plan.inputs)]
    return closure_of(functools.partial(plan.attributes["function"], length), inputs[1:])


class _WithRoom(Control):
    """Calls a function for at least a count of turns. A power of two serves, so that there are few plans."""

    def needs_python(self, plan: Plan) -> bool:
        return True

    def drive(self, plan: Plan, values: Sequence[Any]) -> Sequence[Any]:
        count = int(NDArray.wrap(values[0], plan.inputs[0]))  # type: ignore[arg-type]
        closure = _closure_for(plan, 1 << (max(count, _LEAST_ROOM) - 1).bit_length())
        return replay_of(closure.body).run(*values[1:], *[constant._data for constant in closure.free])


_with_room = _WithRoom(
    _results,
    name="_while_loop",
    grad=lambda present, count, operands, wanted, function: [
        None,
        *_gradients_through(function, count, operands, present, wanted[1:]),
    ],
    batch=_batch_with_room,
    register=False,
)
