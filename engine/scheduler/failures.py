"""How a failure travels from a task to its variables. All of this runs under the mutex."""

from ..protocol import KEEPS, MARKS, READS, UNSEEN_ERRORS, WRITES
from .language import inline
from .records import ERROR_BYTES, TASK_BYTES, UNSEEN, USE_BYTES, Block, Engine, Error, Task, Use
from .system import calloc, words


@inline
def use_of(task: int, index: int) -> int:
    return task + TASK_BYTES + index * USE_BYTES


@inline
def swap_error(engine: int, old: int, new: int) -> int:
    """Move a reference from one error to another, and return the new one."""
    if new:
        Error(new).references += 1
    if old:
        Error(old).references -= 1
        if not Error(old).references:
            Error(old).next = Engine(engine).dead_errors
            Engine(engine).dead_errors = old
    return new


def fail_task(engine: int, task: int) -> int:
    """Give a task a blank error, and log that until someone sees it."""
    e, error = Engine(engine), calloc(1, ERROR_BYTES)
    Error(error).label = Task(task).label
    Task(task).error = swap_error(engine, 0, error)
    if e.unseen_count < UNSEEN_ERRORS:
        words(engine + UNSEEN)[e.unseen_count] = swap_error(engine, 0, error)
        e.unseen_count += 1
    return error


def mark_seen(engine: int, error: int) -> None:
    e, unseen, kept = Engine(engine), words(engine + UNSEEN), 0
    Error(error).seen = 1
    for i in range(e.unseen_count):
        if unseen[i] == error:
            swap_error(engine, error, 0)
        else:
            unseen[kept] = unseen[i]
            kept += 1
    e.unseen_count = kept


@inline
def inherit_failure(engine: int, task: int) -> None:
    """A task fails with the first of its inputs that has failed."""
    t = Task(task)
    for i in range(t.use_count):
        use = Use(use_of(task, i))
        if use.mode & READS and Block(use.block).error and not t.error:
            t.error = swap_error(engine, 0, Block(use.block).error)


def pass_failure_on(engine: int, task: int) -> None:
    """Mark what a finished task wrote, or clear the marks of what it replaced."""
    t = Task(task)
    for i in range(t.use_count):
        use = Use(use_of(task, i))
        b = Block(use.block)
        if not use.mode & WRITES or use.mode & MARKS:
            continue
        if t.error and use.mode & KEEPS:
            b.skipped = swap_error(engine, b.skipped, 0 if b.error else t.error)
        elif t.error or not use.mode & READS:
            if not b.data and b.error and not Error(b.error).seen:  # a bare variable does not hide what it missed
                b.skipped = swap_error(engine, b.skipped, b.error)
            elif b.data and not use.mode & KEEPS:  # the block has a new owner
                b.skipped = swap_error(engine, b.skipped, 0)
            b.error = swap_error(engine, b.error, t.error)
    t.error = swap_error(engine, t.error, 0)
