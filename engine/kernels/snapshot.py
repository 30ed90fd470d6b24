"""Notices when a name that a user's function depends on is given a new meaning, as happens in a notebook."""

import types
from collections.abc import Callable
from typing import Any

import numpy as np

from .fingerprint import forget_all, global_names, is_foreign, members_used, modules_used, plain


class Snapshot:
    """What some functions, and all that they call, refer to at one moment."""

    def __init__(self, *functions: Callable[..., Any]) -> None:
        forget_all()
        self.names: list[tuple[dict[str, Any], str, Any]] = []
        self.attributes: list[tuple[Any, str, Any]] = []
        self.arrays: list[tuple[np.ndarray[Any, Any], bytes]] = []  # Numba freezes their contents
        self._seen: set[int] = set()
        for function in functions:
            self._visit(function)

    def is_current(self) -> bool:
        """Whether all of it still means the same."""
        return (
            all(scope.get(name) is value for scope, name, value in self.names)
            and all(getattr(owner, name) is value for owner, name, value in self.attributes)
            and all(array.tobytes() == content for array, content in self.arrays)
        )

    def _visit(self, value: Any) -> None:
        value = plain(value)
        if id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, np.ndarray):
            self.arrays.append((value, value.tobytes()))
        if not isinstance(value, types.FunctionType) or is_foreign(value):
            return
        code, scope = value.__code__, value.__globals__
        names = [(scope, name, scope[name]) for name in global_names(code) if name in scope]
        for _, module in modules_used([(name, found) for _, name, found in names], code):
            names += [(vars(module), name, member) for name, member in members_used(module, code).items()]
        cells = [(cell, "cell_contents", cell.cell_contents) for cell in value.__closure__ or ()]
        self.names += names
        self.attributes += [(value, "__code__", code), *cells]
        for _, _, found in (*names, *cells):
            self._visit(found)
