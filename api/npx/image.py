"""``mx.image`` and the operators of ``nd.image`` in one place. They take the arrays of ``mx.np`` too."""

from gradloom import image as _functions
from gradloom.nd import image as _operators

_members = {name: getattr(module, name) for module in (_functions, _operators) for name in vars(module)["__all__"]}
globals().update(_members)
__all__ = list(_members)
