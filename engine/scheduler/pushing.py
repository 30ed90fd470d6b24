"""Runs programs: allocates, and runs or queues each launch. The GIL is held, so pushes have one order."""

from .. import protocol
from ..protocol import LAUNCH_HEADER, MARKS, OPERAND_WORDS, READS, WRITES
from .failures import pass_failure_on, use_of
from .language import inline
from .pool import allocate, new_handle, release, sweep, trim
from .queues import call_for_help, enqueue, execute, finish, lock, report, unlock
from .records import MOST_WORKERS, TASK_BYTES, USE_BYTES, WORKER_IDS, Block, Engine, Task, Use, Workspace
from .system import (
    calloc,
    capsule_context,
    capsule_pointer,
    check_signals,
    decref,
    error_is_set,
    float_bits,
    free,
    from_int,
    key_get,
    malloc,
    new_tuple,
    raise_no_memory,
    raise_object,
    release_gil,
    sleep_microseconds,
    take_gil,
    this_thread,
    thread_create,
    to_int,
    tuple_set,
    words,
)
from .waiting import EARLIER_TASKS, NOTHING_READY, ROOM, is_full, leave_workspace, take_workspace, wait_for

# A slot is three words: its block, its address or number, and whether it covers only a part of the block.
SLOT_WORDS = 3


def make_room(engine: int) -> bool:
    """Hold a push back while the queue is full or another thread forks. Tasks' own pushes must go through."""
    e = Engine(engine)
    if e.doomed or e.dead_errors:
        sweep(engine)
    if (is_full(engine) or e.halted_by) and not key_get(e.host_key):
        if not wait_for(engine, ROOM, 0):
            return False
        while e.halted_by and e.halted_by != this_thread():
            thread = release_gil()
            sleep_microseconds(200)
            take_gil(thread)
            if check_signals():
                return False
    return True


def ensure_progress(engine: int) -> bool:
    """Start the workers if they are not running. With none, the caller runs what is ready."""
    e = Engine(engine)
    while e.workers < min(e.threads - 1, MOST_WORKERS) and not e.halted_by:
        if thread_create(engine + WORKER_IDS + 8 * e.workers, 0, e.worker_entry, engine):
            e.threads = e.workers + 1
        else:
            e.workers += 1
    return e.workers > 0 or wait_for(engine, NOTHING_READY, 0)


def allocate_or_raise(engine: int, nbytes: int, must_be_idle: bool) -> int:
    e = Engine(engine)
    for attempt in range(2):
        block = allocate(engine, nbytes, must_be_idle)
        if block:
            return block
        if not attempt and not e.pending_host and not wait_for(engine, EARLIER_TASKS, e.clock):
            return 0
        trim(engine, 0)
        sweep(engine)
    size = from_int(nbytes)
    raise_object(e.out_of_memory, size)
    decref(size)
    return 0


@inline
def new_task(engine: int, uses: int, word_count: int) -> int:
    task = malloc(TASK_BYTES + uses * USE_BYTES + 8 * word_count)
    if task:
        for i in range(TASK_BYTES // 8):
            words(task)[i] = 0
        Engine(engine).clock += 1
        Task(task).serial = Engine(engine).clock
        Task(task).words = use_of(task, uses)
    return task


@inline
def add_use(task: int, block: int, mode: int) -> None:
    """A variable that is named twice is used once, in both modes."""
    t = Task(task)
    if mode & WRITES:
        Block(block).version = t.serial
    for i in range(t.use_count):
        if Use(use_of(task, i)).block == block:
            Use(use_of(task, i)).mode |= mode
            return
    use = Use(use_of(task, t.use_count))
    use.block, use.task, use.mode, use.next = block, task, mode, 0
    t.use_count += 1


@inline
def is_unblocked(task: int) -> bool:
    for i in range(Task(task).use_count):
        use = Use(use_of(task, i))
        b = Block(use.block)
        busy = b.uses if use.mode & WRITES else b.writes_pushed - b.writes_done
        if busy or b.error or b.skipped:
            return False
    return True


def finish_overdue(engine: int, task: int, workspace: int) -> int:
    """Finish a small task that ran for so long that it joined the queue (see ``stopping``). Returns as ``launch``."""
    s = Workspace(workspace)
    lock(engine)
    if s.reason:
        report(engine, task, workspace)
    finish(engine, task)
    call_for_help(engine)
    unlock(engine)
    outcome, s.has_raised = -1 if s.has_raised else 1, 0
    leave_workspace(engine, workspace)
    return outcome


def launch(engine: int, instruction: int, slots: int, created: int) -> int:
    """Returns 1 if the task was queued, 0 if it has been run, and -1 with Python's exception set."""
    code, slot = words(instruction), words(slots)
    operands, word_count = code[7], code[8]
    task = new_task(engine, operands, word_count)
    if not task:
        raise_no_memory()
        return -1
    t = Task(task)
    t.kernel, t.items, t.grain, t.scratch_bytes, t.label = code[1], code[2], code[3], code[5], code[6]
    if Engine(engine).profiling:
        t.call, t.created = max(key_get(Engine(engine).call_key), 1), created
    for i in range(word_count):
        words(t.words)[i] = code[LAUNCH_HEADER + operands * OPERAND_WORDS + i]
    for i in range(LAUNCH_HEADER, LAUNCH_HEADER + operands * OPERAND_WORDS, OPERAND_WORDS):
        at, mode = SLOT_WORDS * code[i], code[i + 1]
        words(t.words)[code[i + 2]] += slot[at + 1]
        if mode:
            # A write to a view leaves the rest of the block as it was, failure and all.
            add_use(task, slot[at], mode | READS if mode & WRITES and slot[at + 2] else mode)
            t.nbytes += Block(slot[at]).nbytes
    if not (code[4] and is_unblocked(task)):
        t.back = t.unfinished = max((t.items + t.grain - 1) // t.grain, 1)
        enqueue(engine, task)
        return 1
    workspace = take_workspace(engine)
    if t.items:
        execute(engine, task, 0, t.items, workspace)
    if t.unfinished:
        return finish_overdue(engine, task, workspace)
    if Workspace(workspace).reason:
        lock(engine)
        report(engine, task, workspace)
        pass_failure_on(engine, task)
        unlock(engine)
    leave_workspace(engine, workspace)
    free(task)
    return 0


def gather_outputs(instruction: int, count: int, slots: int) -> int:
    """One buffer, or else a tuple of them."""
    code, slot = words(instruction), words(slots)
    result = new_tuple(count) if count != 1 else 0
    for i in range(count):
        at = SLOT_WORDS * code[1 + 2 * i]
        handle = new_handle(slot[at], slot[at + 1] + code[2 + 2 * i])
        if count == 1:
            return handle
        tuple_set(result, i, handle)
    return result


def settle(engine: int, block: int) -> bool:
    """Wait for all that has been pushed on a variable, readers too, by waiting for a write that does nothing."""
    b = Block(block)
    if not b.uses:
        return True
    task = new_task(engine, 1, 0)
    if not task:
        return raise_no_memory() != 0
    t, version = Task(task), b.version
    t.kernel, t.back, t.unfinished = -1, 1, 1
    add_use(task, block, WRITES | MARKS)
    b.version = version
    enqueue(engine, task)
    return wait_for(engine, block, b.writes_pushed)


def run(engine: int, program: int, arguments: int) -> int:
    """Push a whole program; returns its outputs, or 0 with Python's exception set."""
    if not make_room(engine):
        return 0
    argument_count, slot_count, output_count = words(program)[0], words(program)[1], words(program)[2]
    slots = calloc(slot_count + 1, 8 * SLOT_WORDS)
    if not slots:
        return raise_no_memory()
    slot, instruction, queued, shared, failed = words(slots), program + 24, 0, 0, False
    created = 0  # bytes, since the last launch
    while words(instruction)[0] != protocol.RETURN and not failed:
        code = words(instruction)
        if code[0] == protocol.LAUNCH:
            outcome, created = launch(engine, instruction, slots, created), 0
            queued |= outcome
            failed = outcome < 0
            instruction += 8 * (LAUNCH_HEADER + code[7] * OPERAND_WORDS + code[8])
            continue
        at = SLOT_WORDS * code[1]
        if code[0] == protocol.TAKE_BUFFER or code[0] == protocol.TAKE_TARGET:
            slot[at] = capsule_pointer(words(arguments)[code[1]], 0)
            failed = slot[at] == 0
            if not failed:
                slot[at + 1] = capsule_context(words(arguments)[code[1]])
                slot[at + 2] = code[2] < Block(slot[at]).nbytes
                shared |= Block(slot[at]).shared
                failed = code[0] == protocol.TAKE_TARGET and Block(slot[at]).shared == protocol.READ_ONLY
                if failed:
                    raise_object(Engine(engine).read_only, 0)
        elif code[0] == protocol.CREATE:
            created += code[2]
            slot[at] = allocate_or_raise(engine, code[2], False)
            failed = slot[at] == 0
            if not failed:
                slot[at + 1] = Block(slot[at]).data
        elif code[0] == protocol.RELEASE:
            release(slot[at])
            slot[at] = 0
        else:
            number = words(arguments)[code[1]]
            slot[at + 1] = to_int(number) if code[0] == protocol.TAKE_INT else float_bits(number)
            failed = error_is_set() != 0
        instruction += 24
    if queued and not failed:
        failed = not ensure_progress(engine)
    if queued and shared and not failed:
        for i in range(argument_count):
            if slot[SLOT_WORDS * i] and Block(slot[SLOT_WORDS * i]).shared and not failed:
                failed = not settle(engine, slot[SLOT_WORDS * i])
    result = 0 if failed else gather_outputs(instruction, output_count, slots)
    for i in range(argument_count, slot_count):
        if slot[SLOT_WORDS * i]:
            release(slot[SLOT_WORDS * i])
    free(slots)
    return result
