"""``mx.image`` and the operators of ``nd.image`` in one place. They take the arrays of ``mx.np`` too."""

from gradloom import image as _functions
from gradloom.nd import image as _operators

__all__ = [*_functions.__all__, *_operators.__all__]
globals().update({name: getattr(module, name) for module in (_functions, _operators) for name in module.__all__})
