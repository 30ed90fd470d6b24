"""A symbol as one operator on arrays."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from gradloom import graph
from gradloom._support.symbols.internal_names import spelling
from gradloom.engine.errors import BadType, BadValue
from gradloom.ops.core import NDArray, store
from gradloom.sym.symbol import Symbol

# They tune MXNet's memory and scheduling. Plans here are always static, and results never depend on them.
_FLAGS = (
    *("static_alloc", "static_shape", "inline_limit", "forward_bulk_size", "backward_bulk_size"),
    *("data_indices", "param_indices", "is_dynamic"),
)


def _positions(flag: Any) -> Iterable[int]:
    """MXNet takes a list, or the text of one."""
    return map(int, re.findall(r"\d+", str(flag or "")))


class CachedOp:
    """Called with an array for each of ``sym.list_inputs()``, it replays the graph's fused plan for their shapes.

    Autograd records it as one step, which can be differentiated to any order.
    """

    def __init__(self, sym: Symbol, flags: Iterable[tuple[str, Any]] | Mapping[str, Any] = ()) -> None:
        if not isinstance(sym, Symbol):
            raise BadType(f"sym must be a Symbol, not {type(sym).__name__}", "CachedOp")
        for flag in dict(flags).keys() - _FLAGS:
            raise BadValue(f"there is no flag {flag!r}; there are {', '.join(_FLAGS)}", "CachedOp")
        self._interpreter = sym._interpreter()
        self._cached = graph.CachedFunction(self._interpreter, parameters=_positions(dict(flags).get("param_indices")))
        self._run: Callable[[Sequence[NDArray]], list[Any]] = self._cached.on

    def __call__(self, *args: NDArray, out: Any = None, name: str | None = None) -> Any:
        """The output, or the list of them if there are several."""
        outputs = self._run(args)
        if out is not None:
            return store(outputs, out)
        return outputs[0] if len(outputs) == 1 else outputs

    def describe(self, *args: NDArray) -> str:
        """The plan for these inputs in the current mode, as text."""
        return self._cached.describe(*args)

    def _register_op_hook(self, callback: Callable[[str, str, NDArray], None], monitor_all: bool = False) -> None:
        """Run operator by operator from now on, and call ``callback(name, operator, array)`` on each result."""

        def watch(name: str, node: Any, array: Any) -> None:
            callback(name, spelling(node.op), array)

        self._run = lambda arrays: self._interpreter(*arrays, watch=watch, watch_inputs=monitor_all)
