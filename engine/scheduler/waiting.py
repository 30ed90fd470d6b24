"""How a thread that holds the GIL waits: it lets go of it, runs chunks, and comes back often to look for Ctrl-C."""

from .language import inline
from .queues import call_for_help, lock, now, run_chunk, spin, unlock
from .records import MUTEX, WAITER_CONDITION, WORKSPACE_BYTES, Block, Engine, Task, Workspace
from .system import (
    calloc,
    check_signals,
    condition_wait_until,
    raise_class,
    release_gil,
    take_gil,
    this_thread,
    two_words,
    words,
)

_SECOND = 1_000_000_000
SLICE_NANOSECONDS = 50_000_000
PATIENCE_NANOSECONDS = 500_000_000  # a user's loop is not stopped before it has run for so long
MOST_PENDING = 1 << 14

# What to wait for. A positive goal is a block, whose finished writes must reach the mark.
EARLIER_TASKS, ROOM, NOTHING_READY = -1, -2, -3


@inline
def take_workspace(engine: int) -> int:
    e = Engine(engine)
    workspace = e.free_workspaces
    if not workspace:
        return calloc(1, WORKSPACE_BYTES)
    e.free_workspaces = Workspace(workspace).next
    return workspace


@inline
def leave_workspace(engine: int, workspace: int) -> None:
    Workspace(workspace).next = Engine(engine).free_workspaces
    Engine(engine).free_workspaces = workspace


@inline
def is_full(engine: int) -> bool:
    e = Engine(engine)
    return e.pending >= MOST_PENDING or (e.pending_bytes > e.pending_limit and e.pending > 4)


@inline
def is_reached(engine: int, goal: int, mark: int) -> bool:
    e = Engine(engine)
    if goal == EARLIER_TASKS:
        return not e.oldest or Task(e.oldest).serial > mark
    if goal == ROOM:
        return not is_full(engine)
    if goal == NOTHING_READY:
        return not e.first_ready
    return Block(goal).writes_done >= mark


@inline
def interrupt(engine: int) -> None:
    """Have the users' loops stopped that were pushed before now and do not end soon."""
    e = Engine(engine)
    e.patience, e.interrupted_at = PATIENCE_NANOSECONDS, e.clock


def wait_for(engine: int, goal: int, mark: int) -> bool:
    """Returns False, with Python's exception set, if a signal handler raised."""
    e, workspace, alarm, reached = Engine(engine), take_workspace(engine), two_words(), False
    while not reached:
        thread = release_gil()
        deadline = now() + SLICE_NANOSECONDS
        lock(engine)
        while True:
            reached = is_reached(engine, goal, mark)
            if reached or Workspace(workspace).has_raised or not 0 < deadline - now() <= SLICE_NANOSECONDS:
                break
            if e.first_ready:
                run_chunk(engine, workspace, 0)
            elif not spin(engine, e.pending) and not e.first_ready and not is_reached(engine, goal, mark):
                words(alarm)[0], words(alarm)[1] = deadline // _SECOND, deadline % _SECOND
                e.sleeping_waiters += 1
                condition_wait_until(engine + WAITER_CONDITION, engine + MUTEX, alarm)
                e.sleeping_waiters -= 1
        if e.first_ready:
            call_for_help(engine)
        unlock(engine)
        take_gil(thread)
        if Workspace(workspace).has_raised:
            Workspace(workspace).has_raised, reached = 0, False
            break
        if not reached and check_signals():
            interrupt(engine)
            break
        if not reached and e.in_handler == this_thread() and not e.first_ready:
            raise_class(e.stuck_handler)
            break
    leave_workspace(engine, workspace)
    return reached
