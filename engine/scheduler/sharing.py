"""Lets a running kernel share a piece of its work with the other threads, and wait for it."""

from .queues import lock, run_chunk, unlock
from .records import TASK_BYTES, Engine, Task, Workspace
from .system import calloc, free, pause, yield_cpu


def share(engine: int, kernel: int, arguments: int, items: int, scratch_bytes: int, helper: int) -> int:
    """Each item is a chunk. ``helper`` is this thread's workspace. Gives 0 if there was no memory."""
    task = calloc(1, TASK_BYTES)
    if not task:
        return 0
    e, t, own_task = Engine(engine), Task(task), Workspace(helper).task
    t.kernel, t.words, t.items, t.grain, t.scratch_bytes = kernel, arguments, items, 1, scratch_bytes
    t.back, t.unfinished = items, items + 1  # one more, so that no other thread finishes it
    lock(engine)
    if not e.first_ready:
        e.last_ready = task
    t.next_ready, e.first_ready = e.first_ready, task  # ahead of the rest, so only shared work comes before it
    while t.front < t.back:
        run_chunk(engine, helper, 0)
    while t.unfinished > 1:
        unlock(engine)
        for _ in range(64):
            pause()
        yield_cpu()
        lock(engine)
    unlock(engine)
    has_failed, Workspace(helper).task = t.error != 0, own_task
    free(task)
    return 0 if has_failed else 1
