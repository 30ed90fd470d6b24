"""Nests that must have the same arrays each time, as a loop's carries and the results of branches must.

A number has no dtype of its own, so it is **loose**: it takes the form of the first array that turns up in its place.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

import gradloom.numpy as xp
from gradloom.engine.devices import Context, current_context
from gradloom.engine.errors import BadType
from gradloom.engine.launch import DType, Shape
from gradloom.numpy._array import weak
from gradloom.numpy._array import wrap as xp_wrap
from gradloom.numpy._conversion import weak_kind
from gradloom.ops.core import Array, dtypes
from gradloom.ops.core.nesting import Nesting, flatten, outline, regroup
from gradloom.ops.core.wrapper import rewrapper, unwrapped

from .adopting import OURS, Company, is_numpys

T = TypeVar("T")


class Form(NamedTuple):
    shape: Shape
    dtype: DType
    context: Context
    rewrap: Callable[[Array], Any]
    is_loose: bool = False

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


class _Widened(Exception):
    """A loose form has changed, so what was traced with it must be traced again."""


def until_settled(attempt: Callable[[], T]) -> T:
    """The result of the first attempt in which no form changes."""
    while True:
        try:
            return attempt()
        except _Widened:
            continue


class Forms:
    """The forms of one nest's leaves, which are those of the first nest that it is given."""

    def __init__(self, caller: str, what: str, company: Company) -> None:
        self.caller, self.what, self.company = caller, what, company
        self.nesting: Nesting = None
        self.forms: list[Form] | None = None

    def _adopted(self, x: Any) -> Any:
        if isinstance(x, OURS) or weak_kind(x):
            return x
        if not (is_numpys(x) or isinstance(x, np.number | np.bool_ | bool | complex)):
            raise BadType(f"{self.what} must be arrays and numbers, not {type(x).__name__}", self.caller)
        return (
            xp.asarray(x)[()]
            if isinstance(x, np.number) and not self.company.is_mxnets
            else self.company.adopted(np.asarray(x))
        )

    def _form_of(self, x: Any) -> Form:
        if (kind := weak_kind(x)) is None:
            return Form(x.shape, np.dtype(x.dtype), x.context, rewrapper(x))
        if not self.company.is_mxnets:
            return Form((), np.dtype(kind), current_context(), weak, True)
        floats = [each.spec.dtype for each in self.company.ndarrays if each.spec.dtype.kind == "f"]
        return Form((), (*floats, dtypes.FLOAT32)[0], self.company.ndarrays[0].context, rewrapper(None), True)

    def arrays_of(self, nest: Any) -> list[Array]:
        """A nest's values in these forms. Raises if it has others."""
        leaves: list[Any] = []
        nesting = flatten(nest, leaves)
        leaves = list(map(self._adopted, leaves))
        found = list(map(self._form_of, leaves))
        if self.forms is None:
            self.nesting, self.forms = nesting, found
        if outline(nesting) != outline(self.nesting):
            old, new = (regroup(*pair) for pair in ((self.nesting, map(str, self.forms)), (nesting, map(str, found))))
            raise BadType(f"{self.what} must keep one structure, but {old} has become {new}", self.caller)
        joined = list(map(self._joined, self.forms, found))
        if joined != self.forms:
            self.forms = joined
            raise _Widened
        return list(map(self._values, leaves, found, joined))

    def _joined(self, old: Form, new: Form) -> Form:
        if old.is_loose:
            return old if new.is_loose and np.can_cast(new.dtype, old.dtype, "same_kind") else new
        if not new.is_loose and (old.shape, old.dtype) != (new.shape, new.dtype):
            raise BadType(f"{self.what} must keep their shapes and dtypes, but {old} has become {new}", self.caller)
        return old

    def _values(self, x: Any, own: Form, form: Form) -> Array:
        if not own.is_loose:
            return unwrapped(x)
        if weak_kind(x) is float and form.dtype.kind not in "fc":
            raise BadType(f"{self.what} must keep their dtypes, but one is both a float and {form}", self.caller)
        return unwrapped(xp.broadcast_to(xp.asarray(x, form.dtype, device=form.context), form.shape).copy())

    def nest_of(self, arrays: Sequence[Array], is_final: bool = False) -> Any:
        """The nest with some values, which may have more axes. Once it is final, nothing in it is loose."""
        wrappers = [xp_wrap if is_final and form.rewrap is weak else form.rewrap for form in self.forms or ()]
        return regroup(self.nesting, iter([wrap(x) for wrap, x in zip(wrappers, arrays, strict=True)]))
