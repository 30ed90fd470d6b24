"""Random arrays. ``gradloom.random.seed`` fixes them."""

from gradloom.ops import registry

from ._distributions import Distributions
from ._exports import export, operators_under

_functions = Distributions(registry.__getitem__).functions()
globals().update(_functions)

__all__ = export(globals(), {name: op for name, op in operators_under("random_").items() if name not in _functions})
__all__ += _functions
