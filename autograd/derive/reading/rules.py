"""Reads a call of a function that has a rule of its own, from ``custom_vjp``."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from gradloom.engine.procedures.building import builder, call, cast, equal, fold_over, for_each, store, whole
from gradloom.engine.procedures.syntax import TRUE, Atom, Block, Compute, Rule, Var

from .arrays import check_fits, computed, seen_in, settled, stored
from .calls import Path, read_call
from .context import Unreadable, reading
from .values import Array, Lazy, ListOf, Position, Value, View, like_tuple

Function = Callable[..., object]


def _with_floats(value: Value, change: Callable[[Value], Value]) -> Value:
    """A value with a function applied to its floats and its arrays of floats."""
    if isinstance(value, tuple):
        return like_tuple(value, [_with_floats(item, change) for item in value])
    if isinstance(value, ListOf):
        raise Unreadable("a function with a rule of its own takes and gives numbers, arrays and tuples, and no lists")
    return change(value) if _is_float(value) else value


def _is_float(value: Value) -> bool:
    return value.is_float if isinstance(value, Atom) else isinstance(value, Array) and value.dtype.kind == "f"


def _paired(value: Value, gradient: Value) -> Iterator[tuple[Atom | View, Value]]:
    """Each argument's floats, with what the rule has given for them."""
    if isinstance(value, tuple) and gradient is not None:
        if not isinstance(gradient, tuple) or len(gradient) != len(value):
            raise Unreadable(f"the backward function must give a tuple of {len(value)} gradients")
        for pair in zip(value, gradient, strict=True):
            yield from _paired(*pair)
    elif _is_float(value) and gradient is not None:
        check_fits(gradient, value.shape if isinstance(value, View) else ())
        yield value, gradient


def _apart(name: str, x: Atom) -> Var:
    builder().add(Compute((out := Var(x.type),), (x,), name))
    return out


def _stopped(x: Atom | Array) -> Atom | View:
    """A copy through which no gradient flows."""
    return (
        _apart("stop", x)
        if isinstance(x, Atom)
        else stored(Lazy(x.shape, x.dtype, lambda index: call("stop", x.at(index)), ()))
    )


@contextlib.contextmanager
def _with_orders(tangents: int, order: int) -> Iterator[None]:
    state = reading()
    outer, (state.tangents, state.order) = (state.tangents, state.order), (tangents, order)
    try:
        yield
    finally:
        state.tangents, state.order = outer


def read_with_rule(
    function: Function, forward: Function, backward: Function, arguments: Sequence[Value], path: Path
) -> Value:
    """The function's result, whose gradient is the rule's."""
    state, arguments = (
        reading(),
        _with_floats(tuple(arguments), lambda x: replace(x, is_writable=False) if isinstance(x, View) else x),
    )
    path = (path, state.order)  # the forward function may call the function again
    if not state.order:
        return read_call(function, arguments, {}, path)
    if state.tangents:
        return _with_slopes(forward, backward, arguments, path)
    with _with_orders(0, 0):
        result, residuals = _forward(forward, _with_floats(arguments, _stopped), path)
        result = _with_floats(result, _stopped)
        targets: list[Var] = []
        _with_floats(result, lambda y: targets.append(y if isinstance(y, Var) else y.buffer))
        with builder().within(Block(), is_loop=True) as block:
            gradients = read_call(backward, [residuals, _with_floats(result, _gradient_of)], {}, path)
            pairs = list(_paired(arguments, gradients))
            block.yields = tuple(cast(seen_in(g, ())(()), x.type) for x, g in pairs if isinstance(x, Atom))
            for x, g in pairs:
                if isinstance(x, View):
                    _add_to_shadow(x, g)
    builder().add(Rule((), tuple(x if isinstance(x, Atom) else x.buffer for x, _ in pairs), tuple(targets), block))
    return result


def _forward(forward: Function, arguments: Sequence[Value], path: Path) -> tuple[Value, Value]:
    pair = settled(read_call(forward, arguments, {}, path))
    if not isinstance(pair, tuple) or len(pair) != 2:
        raise Unreadable("the forward function must give the result and the residuals")
    return pair


def _gradient_of(y: Atom | View) -> Atom | View:
    return _apart("adjoint", y) if isinstance(y, Atom) else stored(replace(y, buffer=_apart("shadow", y.buffer)))


def _add_to_shadow(x: View, gradient: Value) -> None:
    shadow, element = _apart("shadow", x.buffer), seen_in(gradient, x.shape)
    for_each(x.shape, lambda index: store(shadow, x.place(index), cast(element(index), x.dtype), adds=True))


def _with_slopes(forward: Function, backward: Function, arguments: tuple[Value, ...], path: Path) -> Value:
    """For a forward derivative, the rule gives each result's slopes. They may be differentiated in their turn."""
    level, order = reading().tangents, reading().order
    with _with_orders(level - 1, order - 1):
        result, residuals = _forward(forward, arguments, path)
        result = _with_floats(result, lambda y: _apart("copy", y) if isinstance(y, Atom) else stored(y))

        def with_change(chosen: Atom | View, position: Position) -> Atom:
            def unit(y: Atom | View) -> Value:
                if isinstance(y, Atom):
                    return cast(y is chosen, y.type)
                return stored(
                    computed(y.shape, y.dtype, lambda index: _is_at(index, position) if y is chosen else whole(0))
                )

            value = chosen if isinstance(chosen, Atom) else chosen.at(position)
            change = cast(0, value.type)
            for x, slope in _paired(arguments, read_call(backward, [residuals, _with_floats(result, unit)], {}, path)):
                shape = x.shape if isinstance(x, View) else ()
                slopes, elements = seen_in(slope, shape), seen_in(x, shape)

                def add(index: Position, total: Atom) -> list[Atom]:
                    factors = cast(slopes(index), total.type), cast(elements(index), total.type)  # noqa: B023
                    return [total + builder().compute("pushed", (*factors, whole(level)), total.type)]

                (change,) = fold_over(shape, [change], add)
            return builder().compute("along", (value, change, whole(level)), value.type)

        def with_changes(y: Atom | View) -> Atom | View:
            return (
                with_change(y, ())
                if isinstance(y, Atom)
                else stored(computed(y.shape, y.dtype, lambda index: with_change(y, index)))
            )

        return _with_floats(result, with_changes)


def _is_at(index: Position, position: Position) -> Atom:
    holds: Atom = TRUE
    for pair in zip(index, position, strict=True):
        holds &= equal(*pair)
    return holds
