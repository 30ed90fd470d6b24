"""What ``njit`` was told about a user's helper, as far as that changes its results."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from numba.types import Type

    from .internals import CPUDispatcher, Signature


class Declarations(NamedTuple):
    """With no signatures, a helper takes any types."""

    signatures: list["Signature"]
    locals: dict[str, "Type"]
    options: dict[str, object]

    @staticmethod
    def of(dispatcher: "CPUDispatcher") -> "Declarations":
        from .internals import declared_signatures, options_of

        options = {name: x for name, x in options_of(dispatcher).items() if name in ("error_model", "fastmath")}
        return Declarations(declared_signatures(dispatcher), dict(dispatcher.locals), options)
