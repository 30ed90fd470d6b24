"""Collects timed events while a profile runs: chunks from the native scheduler, and spans from Python."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

import numpy as np

from .runtime import labelled, native


class Event(NamedTuple):
    """Something that ran on one thread."""

    name: str
    category: str
    thread: int  # as threading.get_ident gives it
    start: int  # nanoseconds, as time.time_ns gives them
    stop: int
    call: tuple[int, ...] | None  # equal for the events of one call; None if it continues the one before
    nbytes: int  # of the arrays that were allocated for it


class _Profile:
    is_on = False
    spans: ClassVar[list[Event]] = []
    calls: ClassVar[dict[int, str]] = {}  # by the clock time at which each began


def is_on() -> bool:
    """Whether events are being collected."""
    return _Profile.is_on


def switch(on: bool) -> None:
    """Start or stop collecting. A task counts if it is pushed while this is on."""
    _Profile.is_on = on
    if not on:
        _Profile.calls.clear()
    native.profile(on)


def name_call(name: str | None) -> None:
    """Put the tasks that this thread pushes next down to one call of an operator, or with ``None`` to their own."""
    call = 0 if name is None else native.tick()
    if name is not None:
        _Profile.calls[call] = name
    native.name_call(call)


def add_span(name: str, category: str, start: int) -> None:
    """Note something that this thread has done in Python since a time."""
    if _Profile.is_on:
        _Profile.spans.append(Event(name, category, threading.get_ident(), start, time.time_ns(), (native.tick(),), 0))


@contextlib.contextmanager
def span(name: str, category: str = "operator") -> Iterator[None]:
    """A scope whose time is noted."""
    start = time.time_ns()
    try:
        yield
    finally:
        add_span(name, category, start)


def take_events() -> list[Event]:
    """The events that have ended since the last time."""
    events, _Profile.spans = _Profile.spans, []
    for label, call, serial, thread, start, stop, nbytes in (
        np.frombuffer(native.take_events(), "i8").reshape(-1, 7).tolist()
    ):
        name, _, continues, _ = labelled[label]
        identity = (call,) if call in _Profile.calls else None if continues else (serial,)
        events.append(Event(_Profile.calls.get(call, name), "operator", thread % 2**64, start, stop, identity, nbytes))
    return events
