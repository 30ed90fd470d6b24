"""``detect_anomaly``: find where the first NaN comes from."""

import sys
import traceback
from collections.abc import Sequence
from typing import Any

import numpy as np

from gradloom.engine.errors import MXNetError
from gradloom.ops.core import Array, NDArray
from gradloom.ops.core.thread_state import Observer

from .pullback import array_of
from .walk import BACKWARD


class Anomaly(MXNetError, FloatingPointError):
    """An operator has produced NaN."""


def _has_nan(values: Sequence[Any]) -> bool:
    return any(isinstance(x, NDArray) and x.spec.dtype.kind == "f" and np.isnan(x.asnumpy()).any() for x in values)


def _users_line() -> str:
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "gradloom").partition(".")[0] == "gradloom":
        frame = frame.f_back
    return "".join(traceback.format_stack(frame, 1)).rstrip()


class detect_anomaly(Observer):
    """A ``with`` scope that raises at the first operator, forward or backward, whose result holds NaN.

    It waits for every result and turns fusion off, so it is for debugging.
    """

    sees_primitives = True

    def __init__(self) -> None:
        self.lines: dict[int, str] = {}  # by each node's clock

    def called(self, inputs: Sequence[Any], outputs: Sequence[Array], name: str) -> None:
        super().called(inputs, outputs, name)
        if entry := outputs[0]._node:
            self.lines[entry[0].clock] = _users_line()
        if not name.endswith(BACKWARD) and _has_nan(outputs):  # a rule may mask its own NaN, so it is judged whole
            origin = "passed on NaN from an input" if _has_nan(inputs) else "produced NaN"
            raise Anomaly(f"it {origin} in the forward pass, at\n{_users_line()}", name)

    def differentiated(self, node: Any, gradients: Sequence[Any]) -> None:
        super().differentiated(node, gradients)
        if _has_nan([array_of(g) for g in gradients if g is not None]):
            line = self.lines.get(node.clock, "  a line that ran outside detect_anomaly()")
            raise Anomaly(f"its gradient holds NaN in the backward pass. It was called at\n{line}", node.name)
