"""Gluon's own errors."""

from gradloom.engine.errors import BadValue, MXNetError


class Refused(BadValue, AssertionError):
    """A wrong argument or file. It is an AssertionError too, which is what programs written for MXNet catch."""


class DeferredInitializationError(MXNetError):
    """A parameter was read before a first forward pass settled its shape."""


def check_choice(name: str, value: object, *choices: object) -> None:
    """Raise unless an option has one of its allowed values."""
    if value not in choices:
        raise Refused(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
