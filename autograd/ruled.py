"""A user's gradient rule within a trace, as a step that later transforms can follow."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gradloom.engine.launch import Launch, Slot
from gradloom.ops.codegen.loops import convert_launch
from gradloom.ops.core import Array, Spec
from gradloom.ops.core.batching import Batched
from gradloom.ops.core.body import Body, Holder, input_for
from gradloom.ops.core.plan import Plan
from gradloom.ops.core.primitive import as_list
from gradloom.ops.core.unknown import NeedsValues
from gradloom.ops.shape.creation import filled

from .batching import batched
from .closures import closure_of

Backward = Callable[[Sequence[Any], Sequence[Array]], Sequence[Array | None]]
"""From the arguments and the results' gradients, it gives the gradients of the first arguments."""


def with_rule(results: Sequence[Array], arguments: Sequence[Any], backward: Backward) -> list[Array]:
    """Copies of some results that have no history, whose gradient reaches their arguments by a function."""
    count = len(results)

    def gradients(given: Sequence[Any]) -> list[Array]:
        found = backward(given[count:], given[:count])
        return [filled(x.spec.like()) if g is None else g for g, x in zip(found, given[count:], strict=False)]

    closure = closure_of(gradients, [*(y.spec.like() for y in results), *map(input_for, arguments)])
    if closure.draws or any(i >= count + len(arguments) for i in closure.written):
        raise NeedsValues("a custom gradient rule draws random numbers or writes to an array")
    body = closure.body.selected(
        range(len(closure.body.graph.inputs)), range(len(closure.body.specs) - len(closure.written))
    )
    return list(as_list(ruled.apply([*results, *arguments, *closure.free], {"backward": body, "count": count})))


def _specs(*operands: Spec, backward: Body, count: int) -> Sequence[Spec]:
    """``backward`` takes the same operands, with the results' gradients in the results' places."""
    return operands[:count]


def _gradients(present: Sequence[Array | None], operands: Sequence[Any], backward: Body, count: int) -> list[Any]:
    heads = [filled(y.spec.like()) if g is None else g for g, y in zip(present, operands, strict=False)]
    found = [*[None] * count, *backward([*heads, *operands[count:]])]
    return found + [None] * (len(operands) - len(found))


def _batch(call: Batched) -> list[Array]:
    backward, count = call.attributes["backward"], call.attributes["count"]
    own = count + len(backward.specs)  # an argument has a gradient for each item, even if it is not mapped
    operands = [call.whole(i) if i < own else x for i, x in enumerate(call.inputs)]
    mapped = [i < own or is_mapped for i, is_mapped in enumerate(call.mapped)]

    def for_all(arguments: Sequence[Any], heads: Sequence[Array]) -> list[Array]:
        return [g.for_all(call.size) for g in batched(backward, [*heads, *arguments], mapped, call.size)]

    return with_rule(operands[:count], operands[count:], for_all)


class _Ruled(Holder):
    def lower(self, plan: Plan, inputs: Sequence[Any], outputs: Sequence[Slot]) -> Iterable[Launch]:
        return [convert_launch(x, out) for x, out in zip(inputs, outputs, strict=False) if out.size]


ruled = _Ruled(_specs, name="_custom_vjp", grad=_gradients, batch=_batch, register=False)
