"""The environment variables that the engine reads."""

import os
from pathlib import Path

from .errors import BadValue
from .limits import usable_cpus, usable_memory


def _whole_number(name: str, default: int, least: int) -> int:
    text = os.environ.get(name)
    if not text:
        return default
    if not text.strip().isdecimal() or int(text) < least:
        raise BadValue(f"{name} must be a whole number of at least {least}, not {text!r}")
    return int(text)


def _megabytes(usual: int, share: int) -> int:
    """The usual amount, or where memory is short a share of it."""
    return min(usual, usable_memory() // share >> 20)


def is_serial() -> bool:
    """Whether every task runs on the thread that pushes it."""
    kind = os.environ.get("GRADLOOM_ENGINE") or "threaded"
    if kind not in ("serial", "threaded"):
        raise BadValue(f"GRADLOOM_ENGINE must be 'serial' or 'threaded', not {kind!r}")
    return kind == "serial"


def num_threads() -> int:
    """How many threads run kernels, counting the caller."""
    return 1 if is_serial() else _whole_number("GRADLOOM_NUM_THREADS", usable_cpus(), 1)


def pool_limit() -> int:
    """The most bytes of freed storage that are kept for reuse."""
    return _whole_number("GRADLOOM_POOL_MB", _megabytes(1024, 8), 0) << 20


def pending_limit() -> int:
    """The bytes that queued tasks may use before a caller waits for some of them."""
    return _megabytes(256, 8) << 20


def tape_limit() -> int:
    """The bytes of tape after which a derived gradient recomputes its loop's turns, and keeps no more of them."""
    return _whole_number("GRADLOOM_TAPE_MB", _megabytes(128, 8), 0) << 20


def cache_limit() -> int:
    """The most bytes of compiled kernels that are kept on disk."""
    return _whole_number("GRADLOOM_CACHE_MB", 512, 0) << 20


def cache_folder() -> Path:
    """Where compiled kernels are kept."""
    if chosen := os.environ.get("GRADLOOM_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "gradloom"


def checks_bounds() -> bool:
    """Whether Numba's own switch for bounds checks is on."""
    return os.environ.get("NUMBA_BOUNDSCHECK", "0") not in ("", "0")
