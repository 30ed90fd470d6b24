"""The checks that every built-in operator passes, for yours too. Those that generate inputs need Hypothesis."""

from gradloom._support.lazy import lazy_attributes
from gradloom.ops.core import Call, Draw, Fixed, Real

from .gradients import check_gradients
from .references import assert_close, defined_gradient, judge

__all__ = ["Call", "Draw", "Fixed", "Real", "assert_close", "check_gradients", "defined_gradient", "judge"]

_PLACES = {
    "check_op": "gradloom.testing.operators:check_op",
    **{name: f"gradloom.testing.strategies:{name}" for name in ("arrays", "shapes", "broadcastable", "calls_of")},
}
__all__ += _PLACES
__getattr__ = lazy_attributes(__name__, _PLACES, {})
