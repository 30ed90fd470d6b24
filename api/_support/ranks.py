"""Sums and broadcasts over MPI's ranks, as engine tasks. Any rank that cannot play its part ends the whole job."""

import atexit
import functools
import itertools
import os
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gradloom import engine
from gradloom.engine import cpu as host
from gradloom.engine.devices import cpu
from gradloom.engine.errors import MXNetError
from gradloom.engine.launch import Program
from gradloom.engine.tasks import push_on_buffers
from gradloom.ops.codegen.loops import convert_launch
from gradloom.ops.core import NDArray, Spec, dtypes

from . import launcher

BUCKET_BYTES = 2 << 20  # large enough to hide a message's latency, and small enough to start early
_PAUSE = 50e-6  # seconds between looks for the other ranks
_LEAVING = -1  # in place of a checksum
_TOO_LATE = "MPI has ended; call MPI.Finalize() after the store's last use, or not at all"


class Ranks:
    """The processes of the job. Their exchanges run one at a time, in the order of the calls."""

    def __init__(self, mpi: Any) -> None:
        self.mpi, self.comm = mpi, mpi.COMM_WORLD.Dup()
        self.rank: int = self.comm.rank
        self.size: int = self.comm.size
        self.turn, self.pid, self.has_left = engine.Var(), os.getpid(), False
        if self.size > 1:
            launcher.end_job_on_exception()
            atexit.register(self._leave)
            # MPI_Finalize begins by deleting these attributes, while MPI still works.
            mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=lambda *_: self._leave()), True)

    def sum(self, keys: Sequence[Any], arrays: Sequence[NDArray]) -> None:
        """Replace each array by its sum over the ranks."""
        self._exchange("sum", lambda values: self.comm.Allreduce(self.mpi.IN_PLACE, values), keys, arrays)

    def broadcast(self, keys: Sequence[Any], arrays: Sequence[NDArray]) -> None:
        """Replace each array by rank 0's."""
        self._exchange("broadcast", self.comm.Bcast, keys, arrays)

    def _exchange(self, verb: str, collective: Callable[[Any], None], keys: Sequence[Any], arrays: Any) -> None:
        if self.mpi.Is_finalized():
            raise MXNetError(_TOO_LATE, "kvstore")
        if os.getpid() != self.pid and self.size > 1:
            raise MXNetError("a forked child is not a rank; use the store in the process that made it", "kvstore")
        for bucket in _buckets(arrays) if self.size > 1 else ():
            specs, buffers = tuple(arrays[i].spec for i in bucket), [arrays[i]._data for i in bucket]
            spec, pack, unpack = _packing(specs)
            flat = NDArray.wrap(pack(*buffers), spec).as_in_context(cpu())
            contents = ", ".join(f"{keys[i]!r} {arrays[i].shape}" for i in bucket)
            self._push(f"{verb} of the {spec.dtype} arrays {contents}", collective, flat)
            unpack(flat.as_in_context(spec.context)._data, *buffers)
        if engine.num_threads() == 1 and not any(array.context.is_gpu for array in arrays):
            # No worker could get ahead meanwhile, and queueing the next step behind this one doubles its storage.
            engine.wait(self.turn)

    def _push(self, what: str, collective: Callable[[Any], None], flat: NDArray) -> None:
        def exchange() -> None:
            self._meet(zlib.crc32(what.encode()), what)
            collective(host.as_numpy(flat._data, flat.shape, flat.spec.dtype))

        def check() -> None:
            try:
                flat.wait_to_read()
            except BaseException as error:
                launcher.end_job(error)

        push_on_buffers(exchange, [flat._data], [flat._data, self.turn._buffer])
        # If a gradient has failed, the engine skips the exchange, for which the other ranks would wait for ever.
        engine.push(check, writes=self.turn)

    def _meet(self, checksum: int, what: str) -> None:
        """Wait for all ranks, and raise unless they came for the same thing."""
        ours, theirs = np.array([checksum], np.int64), np.empty(self.size, np.int64)
        request = self.comm.Iallgather(ours, theirs)
        while not request.Test():  # MPI's own wait spins, on a core that a slower rank's kernels may need
            time.sleep(_PAUSE)
        for rank in np.flatnonzero(theirs != checksum):
            doing = "has ended" if theirs[rank] == _LEAVING else "is at another exchange"
            raise MXNetError(
                f"rank {self.rank} is at the {what}, but rank {rank} {doing}."
                " All ranks must take the same number of steps on the same model",
                "kvstore",
            )

    def _leave(self) -> None:
        """Finish the exchanges and tell the other ranks, at exit or as the program calls ``MPI.Finalize``."""
        if os.getpid() != self.pid or self.mpi.Is_finalized():
            return
        try:
            engine.wait(self.turn)
            if not self.has_left:
                self.has_left = True
                self._meet(_LEAVING, "end of the program")
        except BaseException as error:
            launcher.end_job(error)


def _buckets(arrays: Sequence[NDArray]) -> Iterator[list[int]]:
    """The positions of neighbouring arrays, of one dtype and device, that travel together."""
    for _, alike in itertools.groupby(range(len(arrays)), lambda i: (arrays[i].dtype, arrays[i].context.backend)):
        bucket, nbytes = [], 0
        for i in alike:
            bucket.append(i)
            nbytes += arrays[i].spec.nbytes
            if nbytes >= BUCKET_BYTES:
                yield bucket
                bucket, nbytes = [], 0
        if bucket:
            yield bucket


@functools.lru_cache(maxsize=1024)
def _packing(specs: tuple[Spec, ...]) -> tuple[Spec, Callable[..., Any], Callable[..., Any]]:
    """A flat array that holds all the given ones, and the programs that copy into it and out of it."""
    dtype = (
        dtypes.FLOAT32 if specs[0].dtype in (dtypes.FLOAT16, dtypes.BOOL) else specs[0].dtype
    )  # MPI cannot add those
    starts = [0, *itertools.accumulate(spec.size for spec in specs)]
    whole = specs[0].like((starts[-1],), dtype)
    flat, slots = whole.slot(), [spec.slot() for spec in specs]
    parts = [(slot, flat.part(start, slot.size)) for slot, start in zip(slots, starts, strict=False) if slot.size]
    pack = Program([convert_launch(slot, part) for slot, part in parts], slots, [], [flat])
    unpack = Program([convert_launch(part, slot) for slot, part in parts], [flat], slots, [], keeps=False)
    return whole, whole.context.backend.compile(pack), whole.context.backend.compile(unpack)


@functools.cache
def world() -> Ranks:
    """The job that this process is part of. Without ``mpiexec``, it is the only rank."""
    launcher.check_role()
    try:
        with launcher.watching_neighbours():
            from mpi4py import MPI
    except ImportError as error:
        raise MXNetError(
            "this store needs mpi4py and an MPI library: pip install 'gradloom[mpi]'", "kvstore"
        ) from error
    if MPI.Is_finalized():
        raise MXNetError(_TOO_LATE, "kvstore")
    if not MPI.Is_initialized():
        raise MXNetError("MPI has not been started; call MPI.Init_thread(), or leave mpi4py.rc alone", "kvstore")
    if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        raise MXNetError("MPI was started without support for threads; leave mpi4py.rc.thread_level alone", "kvstore")
    launcher.check_size(MPI.COMM_WORLD.size)
    return Ranks(MPI)
