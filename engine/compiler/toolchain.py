"""All but a function itself that decides what code comes out: versions, the processor and Numba's settings."""

import functools
import importlib.util
import os
import sys
from pathlib import Path

import llvmlite
import numpy as np

from . import host
from .fingerprint import content_digest, digest

_SETTINGS_FILE = Path(".numba_config.yaml")
# The settings that leave the CPU's code alone, by parts of their names. Any other counts, a new one too.
_HARMLESS = (
    "CUDA",
    "DISABLE_JIT",
    "CACHE",
    "THREAD",
    "WARNINGS",
    "COLOR_SCHEME",
    "SHOW_HELP",
    "FULL_TRACEBACKS",
    "GDB_BINARY",
)

_has_drifted = False


def source_digest(*paths: Path) -> str:
    """A hash of files' contents."""
    return digest([content_digest(path.read_bytes()) for path in paths])


def key_of(*parts: object) -> str:
    """The cache key for code that is described by these values."""
    return digest(_versions(), _keyed_settings(), parts)


@functools.cache
def _versions() -> str:
    numba = importlib.util.find_spec("numba")
    assert numba and numba.origin
    engine = Path(__file__).parents[1]
    ours = sorted([*engine.glob("compiler/*.py"), *engine.glob("simd/*.py")])
    sources = source_digest(Path(numba.origin).with_name("_version.py"), *ours)
    machine = (host.processor(), host.registers(), sys.platform, sys.version_info[:2])
    return digest(sources, llvmlite.__version__, np.__version__, machine)


def _counts(setting: str) -> bool:
    return not any(part in setting for part in _HARMLESS)


def _given_settings() -> str:
    """A hash of what Numba would read if it were imported now."""
    variables = sorted(pair for pair in os.environ.items() if pair[0].startswith("NUMBA_") and _counts(pair[0]))
    is_read = _SETTINGS_FILE.is_file() and importlib.util.find_spec("yaml")
    return digest(variables, _SETTINGS_FILE.read_bytes() if is_read else None)


_keyed_settings = functools.cache(_given_settings)


def is_as_keyed() -> bool:
    """Whether Numba has compiled with the settings that keys say, since a program can change them as it runs.

    Numba keeps the helpers that it has compiled, so changing them back does not help.
    """
    global _has_drifted
    from .internals import config, unchanged_config

    if _has_drifted or _given_settings() != _keyed_settings():
        _has_drifted = True
    else:
        expected = {name: x for name, x in vars(unchanged_config()).items() if name.isupper() and _counts(name)}
        _has_drifted = any(repr(getattr(config, name)) != repr(x) for name, x in expected.items())
    return not _has_drifted
