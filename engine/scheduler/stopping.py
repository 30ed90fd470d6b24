"""Stops a user's loop after Ctrl-C. Such a kernel calls ``watch`` as it starts, and then every so many turns."""

from ..protocol import STOPPED
from .language import inline
from .queues import enqueue, now
from .records import Engine, Task, Workspace
from .system import (
    check_signals,
    ensure_gil,
    key_get,
    key_set,
    long_jump,
    python_state,
    release_gil,
    repeat_ctrl_c,
    restore_gil,
    take_ctrl_c,
    take_gil,
    this_thread,
)
from .waiting import PATIENCE_NANOSECONDS, SLICE_NANOSECONDS, interrupt


@inline
def handler_raises(engine: int, workspace: int) -> bool:
    """On one of Python's threads: let the others run, and run the handlers if there has been a Ctrl-C."""
    e, task, state = Engine(engine), Workspace(workspace).task, ensure_gil()
    if not Task(task).unfinished:
        # It runs inside its call, where only the GIL keeps others off its variables. So it takes them, as a task that
        # never gets ready.
        Task(task).unfinished = Task(task).blockers = 1
        enqueue(engine, task)
    take_gil(release_gil())
    raises = False
    # Other signals wait for the kernel, whose results their handlers may need.
    if take_ctrl_c():
        repeat_ctrl_c()
        outer, e.in_handler = e.in_handler, this_thread()
        raises = check_signals() != 0
        e.in_handler = outer
        key_set(e.workspace_key, workspace)  # the handler may have run kernels
    if raises:
        interrupt(engine)
    restore_gil(state)
    return raises


def must_stop(engine: int, workspace: int) -> bool:
    """Whether the loop that runs in a workspace has been interrupted. If so, that is left there as its failure."""
    e, s, time = Engine(engine), Workspace(workspace), now()
    if not s.began or time < s.began:  # the clock may be set back
        s.began, s.next_look = time, time + PATIENCE_NANOSECONDS
    if time >= s.next_look and python_state():
        s.has_raised, s.next_look = handler_raises(engine, workspace), time + SLICE_NANOSECONDS
    if s.has_raised or (Task(s.task).serial <= e.interrupted_at and time - s.began >= e.patience):
        s.reason, e.patience = STOPPED, SLICE_NANOSECONDS  # those queued behind it are likely to be endless too
        return True
    return False


def watch(engine: int, new_workspace: int, landing: int) -> int:
    """A kernel that gives no place to jump to is told to stop by the answer 1."""
    e = Engine(engine)
    if new_workspace:
        key_set(e.workspace_key, new_workspace)
        Workspace(new_workspace).landing, Workspace(new_workspace).began = landing, 0
        return 0
    workspace = key_get(e.workspace_key)
    if not must_stop(engine, workspace):
        return 0
    if Workspace(workspace).landing:
        long_jump(Workspace(workspace).landing, 1)
    return 1
