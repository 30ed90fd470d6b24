"""Notices when a name that a user's function depends on is given a new meaning, as happens in a notebook."""

from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from .references import globals_read, members_used, reachable


class Snapshot:
    """What some functions, and all that they call, refer to at one moment."""

    def __init__(self, *functions: Callable[..., Any]) -> None:
        self.names: list[tuple[dict[str, Any], str, Any]] = []
        self.attributes: list[tuple[Any, str, Any]] = []
        self.arrays: list[tuple[np.ndarray[Any, Any] | np.void, bytes]] = []  # Numba freezes their contents
        for value, user in reachable(*functions):
            if isinstance(value, FunctionType):
                self._note_function(value)
            elif isinstance(value, ModuleType) and user:
                self.names += [(vars(value), name, member) for name, member in members_used(value, user).items()]
            elif isinstance(value, np.ndarray | np.void):
                self.arrays.append((value, value.tobytes()))

    def is_current(self) -> bool:
        """Whether all of it still means the same."""
        # Plain loops, since this runs at every call and generators would double its time.
        for scope, name, value in self.names:
            if scope.get(name) is not value:
                return False
        for owner, name, value in self.attributes:
            if getattr(owner, name) is not value:
                return False
        return not self.arrays or all(array.tobytes() == content for array, content in self.arrays)

    def _note_function(self, function: FunctionType) -> None:
        scope, keywords = function.__globals__, function.__kwdefaults__ or {}
        # A name that is not there yet counts too, since it may come to hide a built-in.
        self.names += [(scope, name, scope.get(name)) for name in globals_read(function.__code__)]
        self.names += [(keywords, name, value) for name, value in keywords.items()]
        held = ("__code__", "__defaults__", "__kwdefaults__")
        self.attributes += [(function, name, value) for name in held if (value := getattr(function, name))]
        self.attributes += [(cell, "cell_contents", cell.cell_contents) for cell in function.__closure__ or ()]
