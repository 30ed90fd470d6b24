"""Storage and programs on one GPU.

One stream orders all the work, so memory can be reused as soon as its last launch has been queued. A launch that can
fail is waited for, so the host always knows which arrays have failed.
"""

import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import OutOfMemory
from ..launch import DType, Program, Shape, Slot
from ..liveness import stages_of
from ..runtime import native
from .device import Device
from .steps import DeviceCall, Failure, operands_of, prepare

_MOST_UNSEEN = 64


class _Storage:
    __slots__ = ("error", "memory", "nbytes", "skipped", "version")

    def __init__(self, device: Device, nbytes: int) -> None:
        try:
            self.memory = device.allocate(nbytes)
        except MemoryError:
            raise OutOfMemory(f"cannot allocate {nbytes:,} bytes on the GPU") from None
        self.nbytes, self.version = nbytes, native.tick()
        self.error: Failure | None = None  # raised by every read
        self.skipped: Failure | None = None  # of an update that was left out, and raised once


class Buffer:
    """A handle on a GPU's storage."""

    __slots__ = ("address", "storage")

    def __init__(self, storage: _Storage, address: int) -> None:
        self.storage, self.address = storage, address


class _Task(NamedTuple):
    """A launch in a program. Regions and numbers go by their places in the program's list of values."""

    step: DeviceCall
    operands: list[int]
    creates: list[tuple[int, int]]  # with the bytes
    reads: list[int]  # it fails if one of these has
    writes: list[tuple[int, int, bool]]  # with the bytes, and whether a failure leaves the old contents standing
    releases: list[int]


def _tasks(program: Program, device: Device, places: dict[Any, int]) -> list[_Task]:
    """``places`` starts with the arguments, and gains the regions that the tasks create."""
    tasks = []
    for stage in stages_of(program):
        creates = [(places.setdefault(region, len(places)), region.nbytes) for region in stage.creates]
        reads = [places[x.slot.region] for x in stage.accesses if x.inherits]
        writes = [(places[x.slot.region], x.slot.region.nbytes, x.keeps) for x in stage.accesses if x.writes]
        operands = [places[x.region if isinstance(x, Slot) else x] for x in operands_of(stage.launch)]
        releases = [places[region] for region in stage.releases]
        tasks.append(_Task(prepare(stage.launch, device), operands, creates, reads, writes, releases))
    return tasks


class CudaBackend:
    """See ``Backend``."""

    def __init__(self, device: Device) -> None:
        self.device, self.lock = device, threading.RLock()
        self.unseen: list[Failure] = []

    def compile(self, program: Program) -> Callable[..., Any]:
        arguments = (*program.inputs, *program.targets)
        places: dict[Any, int] = {x.region if isinstance(x, Slot) else x: i for i, x in enumerate(arguments)}
        with self.lock, self.device.selected():
            tasks = _tasks(program, self.device, places)
        outputs = [(places[output.region], output.offset) for output in program.outputs]
        room = [None] * (len(places) - len(arguments))

        def run(*given: Any) -> Any:
            values: list[Any] = [*given, *room]
            with self.lock, self.device.selected():
                for task in tasks:
                    self._carry_out(task, values)
            made = tuple([self.view(values[place], offset) for place, offset in outputs])
            return made[0] if len(made) == 1 else made

        return run

    def _carry_out(self, task: _Task, values: list[Any]) -> None:
        for place, nbytes in task.creates:
            values[place] = self._allocate(nbytes)
        # A write to a view leaves the rest of the storage as it was, failure and all.
        reads = task.reads + [place for place, nbytes, _ in task.writes if nbytes < values[place].storage.nbytes]
        error = next(filter(None, [values[place].storage.error for place in reads]), None)
        if not error:
            operands: Sequence[Any] = [values[place] for place in task.operands]
            error = task.step([x.address if isinstance(x, Buffer) else x for x in operands])
            if error and len(self.unseen) < _MOST_UNSEEN:
                self.unseen.append(error)
        for place, _, keeps in task.writes:
            storage = values[place].storage
            storage.version = native.tick()
            if error and keeps:
                storage.skipped = None if storage.error else error
            elif error or place not in reads:
                storage.error, storage.skipped = error, storage.skipped if keeps else None
        for place in task.releases:
            values[place] = None

    def _allocate(self, nbytes: int) -> Buffer:
        storage = _Storage(self.device, nbytes)
        return Buffer(storage, storage.memory.ptr)

    def upload(self, values: NDArray[Any]) -> Buffer:
        with self.lock, self.device.selected():
            buffer = self._allocate(values.nbytes)
            self.device.write(buffer.address, values)
        return buffer

    def download(self, buffer: Buffer, shape: Shape, dtype: DType) -> NDArray[Any]:
        values = np.empty(shape, dtype)
        with self.lock, self.device.selected():
            self._raise_failure(buffer.storage)
            self.device.read(buffer.address, values)
        return values

    def view(self, buffer: Buffer, offset: int) -> Buffer:
        return Buffer(buffer.storage, buffer.address + offset)

    def version(self, buffer: Buffer) -> int:
        return int(buffer.storage.version)

    def is_sole(self, buffer: Buffer, nbytes: int) -> bool:
        # Only handles refer to storage, and the call's own argument is the other reference.
        return buffer.storage.nbytes == nbytes and sys.getrefcount(buffer.storage) == 2

    def overlaps(self, buffer: Buffer, other: Buffer) -> bool:
        return buffer.storage is other.storage

    def wait(self, buffer: Buffer, for_readers: bool = False) -> None:
        with self.lock, self.device.selected():
            self.device.synchronise()
            self._raise_failure(buffer.storage)

    def _raise_failure(self, storage: _Storage) -> None:
        error, storage.skipped = storage.error or storage.skipped, None
        if error:
            self.unseen = [other for other in self.unseen if other is not error]
            raise error()

    def wait_all(self) -> Failure | None:
        """Wait for the device, and give the first failure that nothing has seen. The others then count as seen."""
        with self.lock, self.device.selected():
            self.device.synchronise()
            unseen, self.unseen = self.unseen, []
        return unseen[0] if unseen else None

    def memory_info(self) -> tuple[int, int]:
        """The free and the total bytes."""
        with self.device.selected():
            return self.device.memory_info()

    def empty_pool(self) -> None:
        """Give unused memory back to the driver."""
        with self.lock, self.device.selected():
            self.device.empty_pool()
