"""Compiled code on disk. An entry that is missing, damaged or someone else's is simply a miss."""

import contextlib
import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from .. import settings
from .fingerprint import is_local

_SUFFIX = ".kernel"
_TRIM_EVERY = 200  # writes
_writes = 0


class Compiled(NamedTuple):
    """Object files and what the linker needs to know of them."""

    objects: list[bytes]
    entry: str  # the symbol to export
    imports: list[str]
    is_portable: bool = True  # False if it holds addresses of this process, or code that its key does not cover


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.blake2b(key.encode() + content, digest_size=16).digest()


def read(key: str) -> Compiled | None:
    """The entry for a key, if there is a sound one."""
    if is_local(key):
        return None
    try:
        with open(settings.cache_folder() / (key + _SUFFIX), "rb") as file:
            status = os.fstat(file.fileno())
            checksum, content = file.read(16), file.read()
    except OSError:
        return None
    # This is machine code that is about to run: nobody else may have been able to write it.
    if status.st_uid not in (os.geteuid(), 0) or status.st_mode & 0o022 or checksum != _checksum(key, content):
        return None
    header, _, rest = content.partition(b"\n")
    entry, imports, sizes = json.loads(header)
    objects = []
    for size in sizes:
        objects.append(rest[:size])
        rest = rest[size:]
    return Compiled(objects, entry, imports)


def write(key: str, compiled: Compiled) -> None:
    """Keep an entry, atomically. Where the disk cannot be written, the code lives in memory alone."""
    global _writes
    if is_local(key):
        return
    header = json.dumps([compiled.entry, compiled.imports, [len(part) for part in compiled.objects]])
    content = b"".join([header.encode(), b"\n", *compiled.objects])
    folder = settings.cache_folder()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=folder, prefix=".draft-", suffix=_SUFFIX)
        try:
            with open(descriptor, "wb") as file:
                file.write(_checksum(key, content) + content)
            os.replace(draft, folder / (key + _SUFFIX))
        finally:
            Path(draft).unlink(missing_ok=True)
        if _writes % _TRIM_EVERY == 0:
            _trim(folder)
        _writes += 1


def _trim(folder: Path) -> None:
    """Drop the entries that were read longest ago until the rest fit the limit."""
    entries = [(path.stat(), path) for path in folder.glob("*" + _SUFFIX)]
    room = settings.cache_limit()
    for status, path in sorted(entries, key=lambda entry: -max(entry[0].st_atime, entry[0].st_mtime)):
        room -= status.st_size
        if room < 0:
            path.unlink(missing_ok=True)
