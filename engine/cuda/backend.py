"""Storage and programs on one GPU.

One stream orders all the work, so memory can be reused as soon as its last launch has been queued. A launch that can
fail is waited for, so the host always knows which arrays have failed.

Other libraries have other streams. So a program on memory that one can see waits for them all, and is waited for.
"""

import functools
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import cpu, dlpack
from ..launch import DType, Program, Shape, Slot
from ..liveness import stages_of
from ..protocol import PRIVATE, READ_ONLY, SHARED
from ..runtime import ReadOnly, native
from .checksums import Checksums
from .device import Device, Strided
from .steps import DeviceCall, Failure, operands_of, prepare
from .storage import Buffer, Storage, allocate

_MOST_UNSEEN = 64


class _Loan:
    """Lives for as long as another library holds some memory of ours."""


@dataclass
class _Foreign:
    """Another library's memory."""

    ptr: int
    owner: object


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
                is_exposed = cpu.has_shared and self._wait_for_others(given, len(program.inputs))
                for task in tasks:
                    self._carry_out(task, values)
                if is_exposed:
                    self.device.synchronise()
            made = tuple([self.view(values[place], offset) for place, offset in outputs])
            return made[0] if len(made) == 1 else made

        return run

    def _wait_for_others(self, arguments: Sequence[Any], first_target: int) -> bool:
        """Whether another library can see any of a program's arguments, in which case its work is now over."""
        if any(target.storage.sharing == READ_ONLY for target in arguments[first_target:]):
            raise ReadOnly
        if is_exposed := any(isinstance(x, Buffer) and x.storage.sharing != PRIVATE for x in arguments):
            self.device.synchronise_all()
        return is_exposed

    def _carry_out(self, task: _Task, values: list[Any]) -> None:
        for place, nbytes in task.creates:
            values[place] = allocate(self.device, nbytes)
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

    def upload(self, values: NDArray[Any]) -> Buffer:
        with self.lock, self.device.selected():
            buffer = allocate(self.device, values.nbytes)
            self.device.write(buffer.address, values)
        return buffer

    def download(self, buffer: Buffer, shape: Shape, dtype: DType) -> NDArray[Any]:
        values = np.empty(shape, dtype)
        with self.lock, self.device.selected():
            self._raise_failure(buffer.storage)
            self._wait_for_others([buffer], 1)
            self.device.read(buffer.address, values)
        return values

    def view(self, buffer: Buffer, offset: int) -> Buffer:
        return Buffer(buffer.storage, buffer.address + offset)

    def version(self, buffer: Buffer) -> int:
        storage = buffer.storage
        if storage.checksums is not None:
            with self.lock, self.device.selected():
                self.device.synchronise_all()
                old, storage.checksums = storage.checksums, self._checksums.of(storage)
                if self._checksums.differ(old, storage.checksums):
                    storage.version = native.tick()
        return int(storage.version)

    @functools.cached_property
    def _checksums(self) -> Checksums:
        return Checksums(self.device)

    def is_shared(self, buffer: Buffer) -> bool:
        return buffer.storage.sharing != PRIVATE

    def is_writable(self, buffer: Buffer) -> bool:
        return buffer.storage.sharing != READ_ONLY

    def lend(self, buffer: Buffer, elements: Strided, may_write: bool, options: dict[str, Any]) -> dlpack.Capsule:
        """A DLPack capsule on some elements, whose address is counted from the buffer's. ``options`` are DLPack's."""
        storage, loan = buffer.storage, _Loan()
        with self.lock, self.device.selected():
            self._raise_failure(storage)
            if storage.sharing == PRIVATE:
                cpu.has_shared, storage.sharing, storage.checksums = True, SHARED, self._checksums.of(storage)
            elements = elements._replace(address=buffer.address + elements.address, owner=loan)
            capsule = self.device.pack(elements, options)
        weakref.finalize(loan, self._end_loan, storage).atexit = False
        if not (may_write and storage.sharing == SHARED):
            dlpack.mark_read_only(capsule)
        return capsule

    def _end_loan(self, storage: Storage) -> None:
        """The other library may drop the memory with work still queued on it, and our pool would reuse it at once."""
        with self.device.selected():
            self.device.synchronise_all()

    def borrow(self, source: Any) -> tuple[Buffer, Strided]:
        """Storage that spans the elements of a capsule or of another library's array, and where they are in it."""
        with self.lock, self.device.selected():
            capsule = source if dlpack.is_capsule(source) else self.device.ask_for(source)
            # MXNet's bare capsules are of the older kind, and are meant for writing.
            may_write = dlpack.is_marked_writable(capsule) or (capsule is source and not dlpack.has_flags(capsule))
            elements = self.device.unpack(capsule)
        first, nbytes = elements.span
        cpu.has_shared = True
        storage = Storage(_Foreign(first, elements.owner), nbytes, SHARED if may_write else READ_ONLY)
        return Buffer(storage, first), elements._replace(address=elements.address - first)

    def is_sole(self, buffer: Buffer, nbytes: int) -> bool:
        # Only handles refer to storage, and the call's own argument is the other reference.
        return buffer.storage.nbytes == nbytes and not self.is_shared(buffer) and sys.getrefcount(buffer.storage) == 2

    def overlaps(self, buffer: Buffer, other: Buffer) -> bool:
        ours, theirs = buffer.storage, other.storage
        if ours is theirs or PRIVATE in (ours.sharing, theirs.sharing):
            return ours is theirs
        return ours.memory.ptr < theirs.memory.ptr + theirs.nbytes and theirs.memory.ptr < ours.memory.ptr + ours.nbytes

    def wait(self, buffer: Buffer, for_readers: bool = False) -> None:
        with self.lock, self.device.selected():
            self.device.synchronise()
            self._raise_failure(buffer.storage)

    def _raise_failure(self, storage: Storage) -> None:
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
