"""Where the time goes: a table for each operator, and a trace that Perfetto opens."""

from __future__ import annotations

import contextlib
import json
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from gradloom._support.lazy import lazy_attributes
from gradloom.engine import profile as collector
from gradloom.engine.errors import BAD_INPUT, BadType, Unsupported, blame
from gradloom.engine.runtime import native
from gradloom.ops.core import state as thread_state
from gradloom.ops.core.spec import one_of
from gradloom.ops.core.thread_state import State

from ._support.files.atomic import replacing

__all__ = ["Profile", "dump", "dumps", "pause", "profile", "resume", "scope", "set_config", "set_state"]

# MXNet's choices of what to collect. All of it always is.
_ALWAYS_ON = {
    "profile_all",
    "profile_symbolic",
    "profile_imperative",
    "profile_memory",
    "profile_api",
    "aggregate_stats",
}
_COLUMNS = {
    "count": "Calls",
    "total": "Total (ms)",
    "avg": "Mean (ms)",
    "min": "Min (ms)",
    "max": "Max (ms)",
    "memory": "Memory (MB)",
}


class _NamingState(State):
    """Stands in for the threads' state during a profile, so that no call pays for a check at other times."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "operator":
            collector.name_call(value)


class Profile:
    """The events of a profile."""

    def __init__(self) -> None:
        self.events: list[collector.Event] = []

    def statistics(self) -> dict[str, dict[str, dict[str, float]]]:
        """For each category and name: calls, milliseconds summed over threads, and megabytes allocated."""
        calls: dict[tuple[str, str], dict[Any, float]] = defaultdict(lambda: defaultdict(float))
        memory: dict[tuple[str, str], float] = defaultdict(float)
        latest: dict[tuple[str, str], Any] = {}
        for event in sorted(self.events, key=lambda event: event.start):
            key = event.category, event.name
            latest[key] = event.call or latest.get(key)
            calls[key][latest[key]] += (event.stop - event.start) / 1e6
            memory[key] += event.nbytes / 1e6
        found: dict[str, dict[str, dict[str, float]]] = {}
        for key, durations in calls.items():
            times = list(durations.values())
            figures = len(times), sum(times), sum(times) / len(times), min(times), max(times), memory[key]
            found.setdefault(key[0], {})[key[1]] = dict(zip(_COLUMNS, figures, strict=True))
        return found

    def table(self, sort_by: str = "total", ascending: bool = False) -> str:
        """The statistics as text."""
        one_of(sort_by, "sort_by", *_COLUMNS)
        lines = []
        for category, rows in sorted(self.statistics().items()):
            lines.append("".join(f"{title:>13}" for title in _COLUMNS.values()) + f"  {category.capitalize()}")
            for name, row in sorted(rows.items(), key=lambda item: item[1][sort_by], reverse=not ascending):
                lines.append(
                    "".join(f"{x:13d}" if key == "count" else f"{x:13.3f}" for key, x in row.items()) + f"  {name}"
                )
        return "\n".join(lines)

    __str__ = table

    def save(self, filename: str | os.PathLike[str]) -> None:
        """Write a trace in Chrome's JSON format, with a lane for each thread."""
        names = {thread.ident: thread.name for thread in threading.enumerate()}
        lanes = {thread: lane for lane, thread in enumerate(dict.fromkeys(event.thread for event in self.events), 1)}
        origin, process = min((event.start for event in self.events), default=0), os.getpid()
        records: list[dict[str, Any]] = [
            {
                "ph": "M",
                "name": "thread_name",
                "pid": process,
                "tid": lane,
                "args": {"name": names.get(thread, f"worker {lane}")},
            }
            for thread, lane in lanes.items()
        ]
        for event in self.events:
            place = {"pid": process, "tid": lanes[event.thread], "ts": (event.start - origin) / 1e3}
            details = {"name": event.name, "cat": event.category, "args": {"bytes": event.nbytes}}
            records.append({"ph": "X", **place, "dur": (event.stop - event.start) / 1e3, **details})
        with replacing(filename) as file:
            file.write(json.dumps({"traceEvents": records, "displayTimeUnit": "ms"}).encode())


class _Current:
    """What MXNet's functions work on."""

    profile = Profile()
    filename: str | os.PathLike[str] = "profile.json"
    is_running = False
    listeners: tuple[Profile, ...] = ()


def _switch(on: bool) -> None:
    thread_state.__class__ = _NamingState if on else State
    collector.switch(on)


def _collect() -> None:
    """Wait for the work that has been pushed, and hand its events out. Its errors stay for whoever reads it."""
    native.drain()
    events = collector.take_events()
    for listener in _Current.listeners:
        listener.events += events


def _listen(listener: Profile, on: bool) -> None:
    _collect()
    _Current.listeners = (*(other for other in _Current.listeners if other is not listener), *[listener] * on)
    _switch(bool(_Current.listeners))


def set_config(filename: str | os.PathLike[str] | None = None, **options: Any) -> None:
    """Choose the file that ``dump`` writes. Whatever MXNet's switches ask to be collected always is."""
    for name, value in options.items():
        if name not in {*_ALWAYS_ON, "continuous_dump", "dump_period", "profile_process"}:
            raise BadType(f"there is no option {name!r}", "profiler.set_config")
        if name not in _ALWAYS_ON and value and value != "worker":
            raise Unsupported(
                f"{name}={value!r} is not supported; call dump() to write the file", "profiler.set_config"
            )
    _Current.filename = filename or _Current.filename


def set_state(state: str = "stop") -> None:
    """Start ("run") or end ("stop") collecting."""
    try:
        _Current.is_running = one_of(state, "state", "run", "stop") == "run"
    except BAD_INPUT as error:
        raise blame("profiler.set_state", error) from None
    _listen(_Current.profile, _Current.is_running)


def pause() -> None:
    """Leave out what runs until ``resume``."""
    _listen(_Current.profile, False)


def resume() -> None:
    """Go on after ``pause``."""
    _listen(_Current.profile, _Current.is_running)


def dump(finished: bool = True) -> None:
    """Write the trace, and stop unless ``finished`` is false."""
    set_state("stop") if finished else _collect()
    _Current.profile.save(_Current.filename)


def dumps(reset: bool = False, format: str = "table", sort_by: str = "total", ascending: bool = False) -> str:
    """The statistics as a "table" or as "json". ``reset`` forgets the events so far."""
    _collect()
    try:
        table = _Current.profile.table(sort_by, ascending)
        text = (
            json.dumps(_Current.profile.statistics()) if one_of(format, "format", "table", "json") == "json" else table
        )
    except BAD_INPUT as error:
        raise blame("profiler.dumps", error) from None
    if reset:
        _Current.profile.events = []
    return text


@contextlib.contextmanager
def scope(name: str) -> Iterator[None]:
    """Time a named stretch of the program. During a profile it waits for the work pushed before and in it."""
    if collector.is_on():
        native.drain()
    start = time.time_ns()
    try:
        yield
    finally:
        if collector.is_on():
            native.drain()
            collector.add_span(name, "scope", start)


@contextlib.contextmanager
def profile(filename: str | os.PathLike[str] | None = None) -> Iterator[Profile]:
    """Profile a ``with`` block. Afterwards its ``Profile`` prints as a table, and the file, if any, has the trace."""
    result = Profile()
    _listen(result, True)
    try:
        yield result
    finally:
        _listen(result, False)
    if filename is not None:
        result.save(filename)


_MARKS = ("Counter", "Domain", "Event", "Frame", "Marker", "Task")
__getattr__ = lazy_attributes(__name__, {}, dict.fromkeys(_MARKS, "marks of a program's own in a profile"))
