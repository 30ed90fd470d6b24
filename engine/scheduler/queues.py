"""Orders tasks by the variables that they read and write, and runs their chunks. Nothing here needs the GIL."""

from ..protocol import EXCEPTION, FAULT, KEEPS, NO_SCRATCH, STOPPED, WRITES
from .failures import fail_task, inherit_failure, mark_seen, pass_failure_on, use_of
from .language import inline
from .records import (
    EVENT_BYTES,
    HOST_CONDITION,
    MUTEX,
    WAITER_CONDITION,
    WORK_CONDITION,
    WORKSPACE_BYTES,
    Block,
    Engine,
    Error,
    Event,
    Task,
    Use,
    Workspace,
)
from .system import (
    aligned_alloc,
    call_kernel,
    calloc,
    condition_wait,
    free,
    free_aligned,
    mutex_lock,
    mutex_try,
    mutex_unlock,
    now,
    pause,
    realloc,
    this_thread,
    wake_all,
    wake_one,
    yield_cpu,
)

SPIN_NANOSECONDS = 1_000_000  # which spans the Python between two calls of a large network


def lock(engine: int) -> None:
    """Spin a little, as the mutex is held briefly, then sleep, as its holder may have lost its core."""
    for _ in range(200):
        if not mutex_try(engine + MUTEX):
            return
        pause()
    mutex_lock(engine + MUTEX)


@inline
def unlock(engine: int) -> None:
    mutex_unlock(engine + MUTEX)


@inline
def call_for_help(engine: int) -> None:
    """Wake one worker unless one is looking already. It wakes the next if there is still work."""
    e = Engine(engine)
    if e.sleeping_workers and not e.spinning_workers:
        wake_one(engine + WORK_CONDITION)
    if e.sleeping_waiters:
        wake_all(engine + WAITER_CONDITION)


def unblock(engine: int, task: int) -> None:
    """Remove one of a task's blockers. With none left it is ready."""
    e, t = Engine(engine), Task(task)
    t.blockers -= 1
    if t.blockers:
        return
    inherit_failure(engine, task)
    if t.kernel:
        if e.first_ready:
            Task(e.last_ready).next_ready = task
        else:
            e.first_ready = task
        e.last_ready = task
    else:
        if e.first_host:
            Task(e.last_host).next_ready = task
        else:
            e.first_host = task
        e.last_host = task
        wake_one(engine + HOST_CONDITION)


def admit(engine: int, block: int) -> None:
    """Admit the uses at the head of a variable's queue: many readers, or one writer."""
    b = Block(block)
    while b.first_use and not b.writing:
        use = Use(b.first_use)
        if not use.mode & WRITES:
            b.readers += 1
        elif b.readers:
            break
        else:
            b.writing = 1
        b.first_use = use.next
        unblock(engine, use.task)


def enqueue(engine: int, task: int) -> None:
    e, t = Engine(engine), Task(task)
    lock(engine)
    t.older = e.newest
    if e.newest:
        Task(e.newest).newer = task
    else:
        e.oldest = task
    e.newest = task
    e.pending += 1
    e.pending_bytes += t.nbytes
    e.pending_host += t.kernel == 0
    t.blockers += t.use_count + 1
    for i in range(t.use_count):
        use = use_of(task, i)
        b = Block(Use(use).block)
        b.uses += 1
        b.writes_pushed += Use(use).mode & WRITES != 0
        if b.first_use:
            Use(b.last_use).next = use
        else:
            b.first_use = use
        b.last_use = use
        admit(engine, Use(use).block)
    unblock(engine, task)
    if e.first_ready:
        call_for_help(engine)
    unlock(engine)


def finish(engine: int, task: int) -> None:
    """Release a task's variables and free it. The mutex is held."""
    e, t = Engine(engine), Task(task)
    pass_failure_on(engine, task)
    for i in range(t.use_count):
        use = Use(use_of(task, i))
        b, wrote = Block(use.block), use.mode & WRITES != 0
        b.writing -= wrote
        b.readers -= not wrote
        admit(engine, use.block)
        b.writes_done += wrote
        b.uses -= 1  # last, since an unused block may be freed at once
    if t.older:
        Task(t.older).newer = t.newer
    else:
        e.oldest = t.newer
    if t.newer:
        Task(t.newer).older = t.older
    else:
        e.newest = t.older
    e.pending -= 1
    e.pending_bytes -= t.nbytes
    e.pending_host -= t.kernel == 0
    if e.sleeping_waiters:
        wake_all(engine + WAITER_CONDITION)
    free(task)


def log_chunk(engine: int, task: int, began: int, is_first: bool) -> None:
    e, t, ended = Engine(engine), Task(task), now()
    lock(engine)
    if e.event_count == e.event_capacity:
        grown = realloc(e.events, (2 * e.event_count + 1024) * EVENT_BYTES)
        if grown:
            e.events, e.event_capacity = grown, 2 * e.event_count + 1024
    if e.event_count < e.event_capacity:
        event = Event(e.events + e.event_count * EVENT_BYTES)
        event.label, event.call, event.serial, event.thread = t.label, t.call, t.serial, this_thread()
        event.start, event.stop, event.created = began, ended, t.created * is_first
        e.event_count += 1
    unlock(engine)


def execute(engine: int, task: int, start: int, stop: int, workspace: int) -> None:
    """Run a kernel on some items. A failure is left in the workspace."""
    t, s = Task(task), Workspace(workspace)
    if t.scratch_bytes > s.scratch_bytes:
        free_aligned(s.scratch)
        s.scratch = aligned_alloc(64, t.scratch_bytes)
        s.scratch_bytes = t.scratch_bytes if s.scratch else 0
        if not s.scratch:
            s.reason = NO_SCRATCH
            return
    began = now() if t.call else 0
    s.task = task
    exception = call_kernel(t.kernel, t.words, start, stop, s.scratch, workspace)
    if t.call:  # a routine may have cleared it
        log_chunk(engine, task, began, start == 0)
    if exception:
        s.reason, s.first, s.second = EXCEPTION, exception, t.serial
    elif s.reason and not 0 < s.reason <= STOPPED:  # a kernel's own flag is a float
        s.reason = FAULT


def report(engine: int, task: int, workspace: int) -> None:
    """Move a failure from a workspace to its task. The mutex is held."""
    s = Workspace(workspace)
    if not Task(task).error:
        error = Error(fail_task(engine, task))
        error.reason, error.first, error.second = s.reason, s.first, s.second
        if s.reason == STOPPED:
            mark_seen(engine, Task(task).error)  # as the KeyboardInterrupt
            for i in range(Task(task).use_count):
                Use(use_of(task, i)).mode &= ~KEEPS  # its targets are half written
    s.reason = 0


def run_chunk(engine: int, workspace: int, from_back: int) -> None:
    """Run a chunk of the oldest ready task. The mutex is held, except while the kernel runs.

    Workers take chunks from the back and callers from the front, so that a core tends to meet the same data again.
    """
    e = Engine(engine)
    task = e.first_ready
    t = Task(task)
    chunk = t.back - 1 if from_back else t.front
    t.back -= from_back
    t.front += 1 - from_back
    if t.front == t.back:
        e.first_ready = t.next_ready
    if e.first_ready:
        call_for_help(engine)
    if t.items and not t.error:
        unlock(engine)
        execute(engine, task, chunk * t.grain, min((chunk + 1) * t.grain, t.items), workspace)
        lock(engine)
        if Workspace(workspace).reason:
            report(engine, task, workspace)
    t.unfinished -= 1
    if not t.unfinished:
        finish(engine, task)


def spin(engine: int, pending: int) -> bool:
    """Poll briefly, without the mutex, until a task is ready or the count of pending ones changes (if it is given)."""
    e, news = Engine(engine), False
    unlock(engine)
    deadline, turn = now() + SPIN_NANOSECONDS, 0
    while not news:
        turn += 1
        pause()
        if turn % 128 == 0:
            yield_cpu()
            if not 0 < deadline - now() <= SPIN_NANOSECONDS:
                break
        news = e.first_ready != 0 or (pending >= 0 and e.pending != pending)
    lock(engine)
    return news


def work(engine: int) -> int:
    """A worker thread's life."""
    e, workspace = Engine(engine), calloc(1, WORKSPACE_BYTES)
    lock(engine)
    while not e.stopping:
        if e.first_ready:
            run_chunk(engine, workspace, 1)
            continue
        if e.spinning_workers < e.cpus - 1:
            e.spinning_workers += 1
            found = spin(engine, -1)
            e.spinning_workers -= 1
            if found:
                continue
        if not e.first_ready and not e.stopping:
            e.sleeping_workers += 1
            condition_wait(engine + WORK_CONDITION, engine + MUTEX)
            e.sleeping_workers -= 1
    unlock(engine)
    free_aligned(Workspace(workspace).scratch)
    free(workspace)
    return 0
