"""Lets a running kernel share a piece of its work with the other threads, and wait for it."""

from .failures import mark_seen, swap_error
from .queues import lock, run_chunk, unlock
from .records import TASK_BYTES, Engine, Error, Task, Workspace
from .system import calloc, free, pause, yield_cpu


def share_task(engine: int, task: int, helper: int) -> None:
    """Run a task that has no variables. ``helper`` is this thread's workspace, where a failure is left."""
    e, t, s = Engine(engine), Task(task), Workspace(helper)
    own_task = s.task
    t.back = (t.items + t.grain - 1) // t.grain
    t.unfinished = t.back + 1  # one more, so that no other thread finishes it
    lock(engine)
    if not e.first_ready:
        e.last_ready = task
    t.next_ready, e.first_ready = e.first_ready, task  # ahead of the rest, so only shared work comes before it
    while t.front < t.back:
        run_chunk(engine, helper, 0)
    while t.unfinished > 1:
        unlock(engine)
        pauses = 0
        while t.unfinished > 1:
            pause()
            pauses += 1
            if pauses % 256 == 0:
                yield_cpu()
        lock(engine)
    if t.error:
        s.reason, s.first, s.second = Error(t.error).reason, Error(t.error).first, Error(t.error).second
        mark_seen(engine, t.error)
        swap_error(engine, t.error, 0)
    unlock(engine)
    s.task = own_task


def share(engine: int, kernel: int, arguments: int, items: int, scratch_bytes: int, helper: int) -> int:
    """For a derived procedure's products. Each item is a chunk. Gives 0 if there was no memory."""
    task = calloc(1, TASK_BYTES)
    if not task:
        return 0
    t = Task(task)
    t.kernel, t.words, t.items, t.grain, t.scratch_bytes = kernel, arguments, items, 1, scratch_bytes
    share_task(engine, task, helper)
    has_failed, Workspace(helper).reason = t.error != 0, 0
    free(task)
    return 0 if has_failed else 1
