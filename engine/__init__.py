"""Compiles kernels and runs them in the order that their reads and writes require."""

import contextlib
from typing import NamedTuple

from . import protocol
from .devices import wait_all
from .runtime import native
from .settings import num_threads
from .tasks import Var, push, wait

__all__ = ["Statistics", "Var", "bulk", "num_threads", "push", "statistics", "wait", "wait_all"]


class Statistics(NamedTuple):
    """The state of the CPU's storage pool and task queue."""

    live_bytes: int
    peak_bytes: int
    kept_bytes: int
    pending_tasks: int


def statistics() -> Statistics:
    """How much storage arrays hold now and at most, how much the pool keeps, and how many tasks are unfinished."""
    fields = protocol.LIVE_BYTES, protocol.PEAK_BYTES, protocol.KEPT_BYTES, protocol.PENDING_TASKS
    return Statistics(*map(native.statistic, fields))


def bulk(size: int) -> contextlib.nullcontext[None]:
    """MXNet's hint to push small operators in groups. It has no effect, since they run inline here."""
    return contextlib.nullcontext()


def set_bulk_size(size: int) -> int:
    """The same hint as ``bulk``. It gives the earlier size, which is always 0."""
    return 0
