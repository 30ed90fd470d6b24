"""Writing a file so that a failure leaves the old one whole."""

import contextlib
import fcntl
import os
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_PREFIX = ".gradloom-"
_DRAFT = re.compile(re.escape(_PREFIX) + r"(?P<host>[0-9a-f]{8})-[0-9a-f]{16}\.tmp")
_FOREIGN_SECONDS = 24 * 3600  # another host's lock may not be seen from here, so its draft must have lain so long
_NAMES_PER_SAVE = 1000  # a larger folder is not read at every save, or filling it would take quadratic time

_looks_to_skip: dict[Path, int] = {}


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A binary file that takes the place of ``path`` once the block has ended well. A link's target is replaced."""
    if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe cannot be replaced
        with open(path, "wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    _clear_abandoned(target.parent)
    draft = None
    try:
        while True:
            draft = target.with_name(f"{_PREFIX}{_this_host()}-{secrets.token_hex(8)}.tmp")
            with open(draft, "xb") as file:
                with contextlib.suppress(OSError):  # where there are no locks, no draft is taken to be abandoned
                    fcntl.flock(file, fcntl.LOCK_EX)
                if not draft.exists():  # another save cleared it before it was locked
                    continue
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
                os.replace(draft, target)
                return
    except OSError as error:
        if error.filename == str(draft):
            error.filename = os.fspath(path)
        raise
    finally:
        if draft:
            draft.unlink(missing_ok=True)


def _this_host() -> str:
    return f"{zlib.crc32(os.fsencode(os.uname().nodename)):08x}"


def _clear_abandoned(folder: Path) -> None:
    """Delete the drafts of saves that were killed. A running save holds a lock on its own."""
    if skips := _looks_to_skip.pop(folder, 0):
        _looks_to_skip[folder] = skips - 1
        return
    try:
        names = os.listdir(folder)
    except OSError:
        return
    if len(names) >= _NAMES_PER_SAVE:
        _looks_to_skip[folder] = len(names) // _NAMES_PER_SAVE
    for match in filter(None, map(_DRAFT.fullmatch, names)):
        with contextlib.suppress(OSError):
            descriptor = os.open(folder / match[0], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                if match["host"] == _this_host() or time.time() - os.fstat(descriptor).st_mtime > _FOREIGN_SECONDS:
                    os.unlink(folder / match[0])
            finally:
                os.close(descriptor)
