"""The threads or processes that load batches ahead. Results are asked for in the order of the requests."""

import contextlib
import functools
import itertools
import multiprocessing
import os
import pickle
import queue
import random
import signal
import threading
import traceback
from collections.abc import Callable
from concurrent import futures
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from gradloom._support.threads import DaemonPool
from gradloom.engine.errors import MXNetError
from gradloom.ops.random import keys as random_keys

Load = Callable[[Any], Any]


class Late(MXNetError, TimeoutError, multiprocessing.TimeoutError):
    """A batch that did not come in time."""


def _late(timeout: float | None) -> Late:
    return Late(f"a worker gave no batch within {timeout} seconds; raise timeout if it needs longer", "DataLoader")


class Threads:
    """Threads share the process's random streams, so none repeats another's numbers."""

    def __init__(self, load: Load, count: int, timeout: float | None) -> None:
        self.load, self.timeout, self.pool = load, timeout, DaemonPool(count, "gradloom-loader")

    def submit(self, positions: Any) -> Any:
        return self.pool.submit(functools.partial(self.load, positions))

    def result(self, request: Any) -> Any:
        if not futures.wait([request], self.timeout).done:
            raise _late(self.timeout)
        return request.result()

    def close(self) -> None:
        self.pool.close()


class Processes:
    """Forked, so that the dataset and its transforms need not be pickled. They take the batches in turn."""

    def __init__(self, load: Load, count: int, timeout: float | None) -> None:
        self.load, self.count, self.timeout, self.owner = load, count, timeout, os.getpid()
        self.seeds, self.turns = random.Random(random_keys.random_key()), itertools.cycle(range(count))
        self.workers: list[tuple[Any, Connection]] = []

    def submit(self, positions: Any) -> Any:
        turn = next(self.turns)
        if turn == len(self.workers):
            ours, theirs = multiprocessing.Pipe()
            process = multiprocessing.get_context("fork").Process(
                target=_serve, args=(self.load, theirs, ours), name="gradloom-loader", daemon=True
            )
            with theirs:
                process.start()
            self.workers.append((process, ours))
        with contextlib.suppress(ConnectionError):  # a worker's death is reported when its batch is due
            self.workers[turn][1].send((self.seeds.getrandbits(64), positions))
        return self.workers[turn]

    def result(self, request: Any) -> Any:
        process, connection = request
        if not connection.poll(self.timeout):
            raise _late(self.timeout)
        try:
            batch, error = connection.recv()
        except (EOFError, OSError):
            process.join()
            raise MXNetError(f"a worker died with the exit code {process.exitcode}", "DataLoader") from None
        if error is not None:
            raise error
        return batch

    def close(self) -> None:
        if os.getpid() != self.owner:  # a worker's garbage collector may find another loader's iteration
            return
        for process, connection in self.workers:
            process.kill()
            process.join()
            connection.close()


def _serve(load: Load, connection: Connection, parents_end: Connection) -> None:
    parents_end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # with the parent's handler it might not end, and hold up its exit
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    # With a thread for each direction, a full pipe holds up neither the loading nor the parent.
    for ends in ((connection.recv, requests.put), (replies.get, connection.send_bytes)):
        threading.Thread(target=_relay, args=ends, daemon=True).start()
    while True:
        seed, positions = requests.get()
        random_keys.seed(seed)
        random.seed(f"loader {seed}")  # from a number, it would give the very stream that NumPy does
        np.random.seed(divmod(seed, 1 << 32))
        try:
            replies.put(pickle.dumps((load(positions), None), pickle.HIGHEST_PROTOCOL))
        except Exception as error:
            replies.put(_failure(error))


def _relay(take: Callable[[], Any], give: Callable[[Any], None]) -> None:
    try:
        while True:
            give(take())
    finally:
        os._exit(1)  # the parent has gone


def _failure(error: Exception) -> bytes:
    """The reply for an error: itself with its traceback as a note, or its text if it would not survive the trip."""
    report = "In a DataLoader worker:\n" + "".join(traceback.format_exception(error)).rstrip()
    error.add_note(report)
    try:
        pickle.loads(reply := pickle.dumps((None, error)))
    except Exception:
        return pickle.dumps((None, MXNetError(report)))
    return reply
