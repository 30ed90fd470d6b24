"""Errors that name the file."""

import contextlib
from collections.abc import Iterator

from gradloom.engine.errors import BAD_INPUT, BadValue, MXNetError, Unsupported


class Unreadable(MXNetError, OSError):
    """A file that cannot be opened or read."""


class Missing(Unreadable, FileNotFoundError):
    """A file that is not there."""


@contextlib.contextmanager
def reading(source: object) -> Iterator[None]:
    """Restate what goes wrong with a file as an ``MXNetError`` that begins with its name."""
    try:
        yield
    except OSError as error:
        kind = Missing if isinstance(error, FileNotFoundError) else Unreadable
        raise kind(error.strerror or str(error), str(source)) from None
    except BAD_INPUT as error:
        raise (Unsupported if isinstance(error, NotImplementedError) else BadValue)(str(error), str(source)) from None
