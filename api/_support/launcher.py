"""What the launcher says of this process, and how a rank ends the whole job, before MPI has started or after."""

import contextlib
import os
import stat
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType

from gradloom.engine.errors import MXNetError

# The variables in which launchers give the number of processes.
_OF_MPI = {"PMI_SIZE": "an MPI launcher", "OMPI_COMM_WORLD_SIZE": "Open MPI", "MV2_COMM_WORLD_SIZE": "MVAPICH"}
_OF_OTHERS = {"DMLC_NUM_WORKER": "MXNet's launcher", "HOROVOD_SIZE": "horovodrun", "WORLD_SIZE": "torchrun or the like"}
# mpiexec may itself run under these, so they count only where MPI has found no other rank.
_OF_CLUSTERS = {"SLURM_STEP_NUM_TASKS": "srun", "JSM_NAMESPACE_SIZE": "jsrun"}
_RANKS = ("PMIX_RANK", "PMI_RANK", "PMI_ID")  # some give only this
_WAY_OUT = "Start the job with the mpiexec of mpi4py's MPI, as in 'mpiexec -n 4 python train.py'"

_pid = os.getpid()  # a forked child is not the rank


def _number(variable: str) -> int:
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else 0


def is_one_of_several() -> bool:
    """Whether an MPI launcher has started other processes with this one."""
    return any(_number(variable) > 1 for variable in _OF_MPI)


def check_role() -> None:
    """Refuse to train in a process that MXNet's launcher meant to be something else."""
    role = os.environ.get("DMLC_ROLE")
    if role in ("server", "scheduler"):
        raise MXNetError(f"DMLC_ROLE is {role}, but gradloom has no parameter servers. {_WAY_OUT}", "kvstore")


def check_size(size: int) -> None:
    """Refuse to go on with fewer ranks than were launched, since each group would train a model of its own."""
    launchers = _OF_MPI | _OF_OTHERS | (_OF_CLUSTERS if size == 1 else {})
    excess = [(variable, name) for variable, name in launchers.items() if _number(variable) > size]
    excess += [(variable, "an MPI launcher") for variable in _RANKS if _number(variable) >= size]
    for variable, name in excess:
        raise MXNetError(
            f"{variable}={os.environ[variable]} says that {name} has started more processes than the {size} that MPI"
            f" has joined, and they would train apart. {_WAY_OUT}, or unset {variable} if that is meant",
            "kvstore",
        )


class _Hook:
    def __init__(self) -> None:
        self.outer = sys.excepthook

    def __call__(self, kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if os.getpid() == _pid and _can_end_job():
            end_job(error)
        else:
            self.outer(kind, error, trace)


def end_job_on_exception() -> None:
    """From now on, an uncaught exception ends all ranks, which might otherwise wait for this one for ever."""
    if not isinstance(sys.excepthook, _Hook):
        sys.excepthook = _Hook()


def _line_to_launcher() -> int | None:
    """The socket on which MPICH's launcher listens. A rank's subprocess inherits only the variable."""
    with contextlib.suppress(KeyError, ValueError, OSError):
        descriptor = int(os.environ["PMI_FD"])
        if stat.S_ISSOCK(os.fstat(descriptor).st_mode) and os.get_inheritable(descriptor):
            return descriptor
    return None


def _can_end_job() -> bool:
    mpi = sys.modules.get("mpi4py.MPI")
    return not mpi.Is_finalized() if mpi and mpi.Is_initialized() else _line_to_launcher() is not None


def end_job(error: BaseException) -> None:
    """Report an error and have every rank killed."""
    mpi = sys.modules.get("mpi4py.MPI")
    world = mpi.COMM_WORLD if mpi and hasattr(mpi, "Is_initialized") and mpi.Is_initialized() else None
    try:
        rank, report = world.rank if world else _number("PMI_RANK"), "".join(traceback.format_exception(error))
        print(f"gradloom: rank {rank} ends the job:\n{report}", end="", file=sys.stderr, flush=True)
        sys.stdout.flush()
        time.sleep(0.2)  # the launcher drops the output that it has not yet passed on
    finally:
        if world:
            world.Abort(1)
        elif (line := _line_to_launcher()) is not None:
            # MPI cannot be started without the others. This is what its Abort would send.
            os.write(line, b"cmd=abort exitcode=1\n")


@contextlib.contextmanager
def watching_neighbours() -> Iterator[None]:
    """A scope that starts MPI. MPICH would wait there for ever, holding the GIL, for a rank that has exited.

    So another process counts those on this host meanwhile. Open MPI sees to that itself.
    """
    line = _line_to_launcher()
    if line is None or sys.platform != "linux":
        yield
        return
    import subprocess  # which few programs need

    script = Path(__file__).with_name("neighbours.py")
    command = [sys.executable, "-I", "-S", str(script), str(line), str(_number("MPI_LOCALNRANKS"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[line]):
        yield
