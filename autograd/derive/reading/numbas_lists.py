"""Lists that only Numba's code can look into, since they are handed to some that may change them, as ``heapq`` does.

A list starts as one of ours, which gradients flow through. If the function cannot be read for want of handing it
over, it is read again, and the list becomes Numba's where it is made.
"""

import ast
from collections.abc import Callable

from gradloom.engine.procedures.building import cast, for_each
from gradloom.engine.procedures.syntax import BUFFER, F64, NO_BUFFER

from .context import reading
from .joining import form_of, with_atoms
from .outlining import call_numba, outlined
from .sequences import items_of
from .values import UNSET, ListOf, Method, Value

_REFUSAL = "no gradient is known through a list that is handed to code which may change it"


def give_up_lists() -> bool:
    """Leave to Numba the list that could not be handed to it last. Says whether that changes anything."""
    state = reading()
    if state.withheld is None or state.withheld in state.numbas_lists:
        return False
    _give_up(state.withheld)
    state.lists.clear()  # the forms that hold such lists are out of date
    return True


def _give_up(origin: object) -> None:
    shared = form_of(origin)
    for each, form in list(reading().lists.items()):
        if form is shared:
            reading().numbas_lists[each] = shared.form
    with_atoms(shared.form, lambda x: x, lambda part: _give_up(part.origin) if isinstance(part, ListOf) else None)


def _given_up(value: Value) -> Value:
    return _filled(value) if isinstance(value, ListOf) and value.origin in reading().numbas_lists else None


def with_numbas_lists(value: Value) -> Value:
    """A value, with each list in it that has been given up as one of Numba's."""
    is_concerned = reading().numbas_lists and isinstance(value, ListOf | tuple)
    if is_concerned and isinstance(value, tuple):
        return tuple.__new__(type(value), map(with_numbas_lists, value))
    return (is_concerned and _given_up(value)) or value


def _filled(items: ListOf) -> Value:
    made, source = _empty(items), items_of(items)
    append = Method(made, "append")
    for_each([source.count], lambda at: call_numba(append, with_numbas_lists(source.at(at[0])), refusal=_REFUSAL))
    return made


def _empty(like: ListOf) -> Value:
    """Numba takes a list's type from its items, so it has one for a moment."""
    form = reading().numbas_lists[like.origin]
    sample = with_atoms(
        cast(0, F64) if form is UNSET else form,
        lambda x: NO_BUFFER if x.type == BUFFER else cast(0, x.type),
        lambda part: _empty(part) if isinstance(part, ListOf) else None,
    )

    def body(syntax: Callable[[Value], ast.expr]) -> list[ast.stmt]:
        one = ast.List([syntax(sample)], ast.Load())
        return [ast.Return(ast.Subscript(one, ast.Slice(upper=ast.Constant(0)), ast.Load()))]

    return outlined(body, _REFUSAL)
