"""What ``njit`` was told about a user's helper, as far as that changes its results."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from numba.core.registry import CPUDispatcher
    from numba.core.types import Type
    from numba.core.typing import Signature


class Declarations(NamedTuple):
    """With no signatures, a helper takes any types."""

    signatures: list["Signature"]
    locals: dict[str, "Type"]
    options: dict[str, object]

    @staticmethod
    def of(dispatcher: "CPUDispatcher") -> "Declarations":
        signatures = [] if dispatcher._can_compile else dispatcher.nopython_signatures
        options = {name: x for name, x in dispatcher.targetoptions.items() if name in ("error_model", "fastmath")}
        return Declarations(signatures, dict(dispatcher.locals), options)
