"""Where paths meet, the values that a name has on each become one, with new variables for the atoms that differ."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import numpy as np

from gradloom.engine.procedures.building import cast
from gradloom.engine.procedures.syntax import BUFFER, FALSE, NO_BUFFER, TRUE, Atom, Const, Var, constant

from .context import reading
from .values import UNSET, Held, ListOf, Maybe, Position, Unusable, Value, View, described, is_known, like_tuple


class Joining:
    """``own`` are the variables that it has made. With ``shares``, equal pairs of atoms get one of them."""

    def __init__(self, shares: bool = False) -> None:
        self.own: dict[Var, None] = {}
        self.has_changed = False
        self._shared: dict[tuple[Atom | None, Atom | None], Var] | None = {} if shares else None

    def value(self, a: Value, b: Value) -> Value:
        """A form that both fit. A side that is not set fits any."""
        if a is b:
            return a
        if a is UNSET or b is UNSET:
            return self._loosened(b if a is UNSET else a, b is UNSET)
        if a is None or b is None or isinstance(a, Maybe) or isinstance(b, Maybe):
            (ours, x), (theirs, y) = _as_maybe(a), _as_maybe(b)
            joined = self.value(x, y)
            return joined if isinstance(joined, Unusable) else Maybe(self.atom(ours, theirs), joined)
        if isinstance(a, Atom) and isinstance(b, Atom):
            return self.atom(a, b)
        if type(a) is type(b) and (joined := self._alike(a, b)) is not None:
            return joined
        if isinstance(a, Unusable):
            return a
        self.has_changed = True
        return (
            b if isinstance(b, Unusable) else Unusable(f"is {described(a)} on one path and {described(b)} on another")
        )

    def _alike(self, a: Value, b: Value) -> Value:
        if isinstance(a, tuple) and len(a) == len(b):
            items = list(map(self.value, a, b))
            return next((item for item in items if isinstance(item, Unusable)), like_tuple(a, items))
        if isinstance(a, slice):
            return slice(*map(self.value, (a.start, a.stop, a.step), (b.start, b.stop, b.step)))
        if isinstance(a, View) and (a.dtype, len(a.shape)) == (b.dtype, len(b.shape)):
            self.has_changed |= (a.steps is None and b.steps is not None) or a.is_writable > b.is_writable
            if a.steps is None and b.steps is None:
                steps = None
            else:  # strides that must be computed are computed on their own path
                steps = self._atoms(_strides_or_unknown(a), _strides_or_unknown(b))
            place = self.atom(a.buffer, b.buffer), self.atom(a.offset, b.offset), self._atoms(a.shape, b.shape)
            return View(*place, a.dtype, steps, a.is_writable and b.is_writable)
        if isinstance(a, ListOf):
            share_form(a.origin, b.origin)
            return ListOf(self.atom(a.sizes, b.sizes), self._atoms(a.cells, b.cells), a.origin)
        if isinstance(a, Held) and a.kind == b.kind:
            return Held(self.atom(a.cell, b.cell), self.atom(a.offset, b.offset), a.kind)
        return a if is_known(a) and isinstance(a, str | np.dtype) and a == b else None

    def atom(self, a: Atom | None, b: Atom | None) -> Atom:
        """``None`` is an atom that is not set."""
        types = [x.type for x in (a, b) if x is not None]
        type = types[0] if len(set(types)) == 1 else np.result_type(*types)
        if a is not None and (a is b or (a in self.own and a.type == type)):
            return a
        if self._shared is not None and (a, b) in self._shared:
            return self._shared[a, b]
        self.own[made := Var(type)], self.has_changed = None, True
        if self._shared is not None:
            self._shared[a, b] = made
        return made

    def _atoms(self, ours: Position, theirs: Position) -> Position:
        return tuple(map(self.atom, ours, theirs))

    def _loosened(self, value: Value, is_first: bool) -> Value:
        """The form of a value that only one side has. An array keeps its constant sizes, but for the first."""
        self.has_changed |= not is_first

        def loose(x: Atom) -> Atom:
            return self.atom(x, None) if is_first else self.atom(None, x)

        def with_kept_sizes(x: Value) -> Value:
            if not isinstance(x, View):
                return None
            shape = tuple(
                size if axis and isinstance(size, Const) else loose(size) for axis, size in enumerate(x.shape)
            )
            offset, *steps = (y if isinstance(y, Const) else loose(y) for y in (x.offset, *(x.steps or ())))
            return replace(x, buffer=loose(x.buffer), offset=offset, shape=shape, steps=x.steps and tuple(steps))

        return with_atoms(value, loose, with_kept_sizes)

    def pairs(self, form: Value, value: Value) -> dict[Var, Atom]:
        """What each of the form's own variables gets from a value. It may add statements to convert them."""
        return {var: _filler(var) if x is None else cast(x, var.type) for var, x in _pairs(form, value, self.own)}


def _as_maybe(value: Value) -> tuple[Atom, Value]:
    if isinstance(value, Maybe):
        return value.is_there, value.value
    return (FALSE, UNSET) if value is None else (TRUE, value)


def _strides_or_unknown(view: View) -> Position:
    if view.steps is not None or not view.shape:
        return view.steps or ()
    return *(Var(size.type) for size in view.shape[1:]), constant(1, view.offset.type)


def _filler(var: Var) -> Atom:
    """Python would raise where a variable has not been set on the path that was taken. Here it is NaN or empty."""
    return NO_BUFFER if var.type == BUFFER else constant(np.nan if var.is_float else 0, var.type)


def _pairs(form: Value, value: Value, own: Collection[Var]) -> Iterator[tuple[Var, Atom | None]]:
    if isinstance(form, Atom):
        if isinstance(form, Var) and form in own:
            yield form, value if isinstance(value, Atom) else None
        return
    parts: tuple[Value, ...]
    if isinstance(form, Maybe):
        parts = _as_maybe(value) if not isinstance(value, Unusable) else (UNSET, UNSET)
    elif isinstance(form, View) and isinstance(value, View):
        parts = (value.buffer, value.offset, *value.shape, *(value.strides if form.steps else ()))
    else:
        parts = _parts(value) if type(value) is type(form) else ()
    ours = _parts(form)
    for part, theirs in zip(ours, parts if len(parts) == len(ours) else [UNSET] * len(ours), strict=True):
        yield from _pairs(part, theirs, own)


def _parts(value: Value) -> tuple[Value, ...]:
    match value:
        case tuple():
            return value
        case slice():
            return value.start, value.stop, value.step
        case View():
            return value.buffer, value.offset, *value.shape, *(value.steps or ())
        case ListOf():
            return value.sizes, *value.cells
        case Held():
            return value.cell, value.offset
        case Maybe():
            return value.is_there, value.value
    return ()


def with_atoms(
    value: Value, change: Callable[[Atom], Atom], first_try: Callable[[Value], Value] | None = None
) -> Value:
    """A value with a function applied to its atoms, except in the parts for which ``first_try`` gives something."""
    if first_try and (tried := first_try(value)) is not None:
        return tried
    if isinstance(value, Atom):
        return change(value)
    parts = [with_atoms(part, change, first_try) for part in _parts(value)]
    match value:
        case tuple():
            return like_tuple(value, parts)
        case slice():
            return slice(*parts)
        case View():
            shape, steps = tuple(parts[2 : 2 + len(value.shape)]), tuple(parts[2 + len(value.shape) :])
            return replace(value, buffer=parts[0], offset=parts[1], shape=shape, steps=value.steps and steps)
        case ListOf():
            return ListOf(parts[0], tuple(parts[1:]), value.origin)
        case Held():
            return Held(parts[0], parts[1], value.kind)
        case Maybe():
            return Maybe(*parts)
    return value if is_known(value) else Unusable(f"is {described(value)}, which cannot outlast its branch or loop")


class ItemForm:
    """The form of a list's items, which every item that is put into it widens."""

    def __init__(self) -> None:
        self.joining, self.form, self.is_used = Joining(), UNSET, False

    def widen(self, value: Value) -> None:
        self.joining.has_changed = False
        self.form = self.joining.value(self.form, self.joining.value(UNSET, value) if self.form is UNSET else value)
        reading().must_repeat |= self.joining.has_changed and self.is_used

    def variables(self) -> list[Var]:
        self.is_used = True
        return list(dict(_pairs(self.form, UNSET, self.joining.own)))


def form_of(origin: object) -> ItemForm:
    """That of the lists which are made at one place."""
    return reading().lists.setdefault(origin, ItemForm())


def share_form(first: object, second: object) -> None:
    """Give the lists from two places one form."""
    ours, theirs = form_of(first), form_of(second)
    if ours is not theirs:
        if theirs.form is not UNSET:
            ours.widen(theirs.form)
        reading().must_repeat |= theirs.is_used
        reading().lists.update({origin: ours for origin, form in reading().lists.items() if form is theirs})
