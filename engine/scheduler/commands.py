"""The one function that Python calls, as a ``METH_FASTCALL`` built-in, and what each command does."""

from .. import protocol
from ..protocol import READS, WRITES
from .failures import fail_task, mark_seen, swap_error
from .language import inline
from .pool import clear_errors, new_block, new_handle, release, sweep
from .pushing import add_use, allocate_or_raise, ensure_progress, make_room, new_task, run, settle
from .queues import call_for_help, enqueue, finish, lock, unlock
from .records import (
    EVENT_BYTES,
    HOST_CONDITION,
    MUTEX,
    UNSEEN,
    WAITER_CONDITION,
    WORK_CONDITION,
    WORKER_IDS,
    Block,
    Engine,
    Error,
    Task,
)
from .system import (
    bytes_data,
    capsule_context,
    capsule_pointer,
    condition_init,
    condition_wait,
    free,
    from_int,
    incref,
    key_create,
    key_get,
    key_set,
    memmove,
    mutex_init,
    new_bytes,
    new_tuple,
    raise_no_memory,
    release_gil,
    take_gil,
    this_thread,
    thread_join,
    to_int,
    tuple_set,
    two_words,
    wake_all,
    words,
)
from .waiting import EARLIER_TASKS, interrupt, wait_for

_ODD = 0x2545F4914F6CDD1D  # a factor that spreads the bits of a word


def reset_locks(engine: int) -> None:
    mutex_init(engine + MUTEX, 0)
    condition_init(engine + WORK_CONDITION, 0)
    condition_init(engine + WAITER_CONDITION, 0)
    condition_init(engine + HOST_CONDITION, 0)
    Engine(engine).sleeping_waiters = 0


@inline
def new_key() -> int:
    key = two_words()
    words(key)[0] = 0
    key_create(key, 0)
    return words(key)[0]


def take_events(engine: int) -> int:
    e = Engine(engine)
    lock(engine)
    events, count = e.events, e.event_count
    e.events = e.event_count = e.event_capacity = 0
    unlock(engine)
    result = new_bytes(events, count * EVENT_BYTES)
    free(events)
    return result


def start(engine: int, arguments: int) -> int:
    e, given = Engine(engine), words(arguments)
    e.threads, e.cpus, e.keep_limit = to_int(given[0]), to_int(given[1]), to_int(given[2])
    e.worker_entry, e.destructor, e.out_of_memory = to_int(given[3]), to_int(given[4]), given[5]
    e.read_only = given[6]
    incref(e.out_of_memory)
    incref(e.read_only)
    e.stuck_handler, e.pending_limit = given[7], to_int(given[8])
    incref(e.stuck_handler)
    e.host_key, e.call_key, e.workspace_key = new_key(), new_key(), new_key()
    reset_locks(engine)
    return from_int(0)


@inline
def hand_over(block: int) -> int:
    """Turn the caller's own hold on a new block into a buffer."""
    handle = new_handle(block, Block(block).data)
    release(block)
    return handle


def allocate_copy(engine: int, source: int, nbytes: int) -> int:
    block = allocate_or_raise(engine, nbytes, True) if make_room(engine) else 0
    if not block:
        return 0
    clear_errors(engine, block)
    memmove(Block(block).data, source, nbytes)
    return hand_over(block)


def adopt(engine: int, data: int, nbytes: int, owner: int, sharing: int) -> int:
    block = new_block(engine)
    if not block:
        return raise_no_memory()
    b = Block(block)
    incref(owner)
    b.data, b.nbytes, b.owner, b.shared, b.handles = data, nbytes, owner, sharing, 1
    return hand_over(block)


def version(engine: int, block: int) -> int:
    """The clock at a block's last write. A write by another library counts from when it is first noticed."""
    b, e = Block(block), Engine(engine)
    if b.shared and b.size_class:
        checksum = 1
        for i in range((b.nbytes + 7) // 8):  # the pool's blocks are whole words
            word = words(b.data)[i]
            mixed = (word ^ (word >> 31)) * (_ODD + 2 * i)
            checksum += mixed ^ (mixed >> 29)
        if b.checksum and checksum != b.checksum:
            e.clock += 1
            b.version = e.clock
        b.checksum = checksum
    return b.version


def take_error(engine: int, block: int) -> int:
    """What a wait on a block (or on everything) raises: an exception, a kernel's report as bytes, or else 0."""
    e = Engine(engine)
    if not (Block(block).error | Block(block).skipped if block else e.unseen_count):
        return from_int(0)
    lock(engine)
    if block:
        b = Block(block)
        error = swap_error(engine, 0, b.error if b.error else b.skipped)
        b.skipped = swap_error(engine, b.skipped, 0)
    else:
        error = swap_error(engine, 0, words(engine + UNSEEN)[0])
        while e.unseen_count:
            mark_seen(engine, words(engine + UNSEEN)[0])
    if error:
        mark_seen(engine, error)
        swap_error(engine, error, 0)  # it is not freed before the next sweep
    unlock(engine)
    if not error:
        return from_int(0)
    incref(Error(error).exception)
    return Error(error).exception if Error(error).exception else new_bytes(error, 32)


def wait(engine: int, block: int, for_readers: int) -> int:
    b = Block(block)
    if for_readers:
        if not settle(engine, block):
            return 0
    elif b.writes_done < b.writes_pushed and not wait_for(engine, block, b.writes_pushed):
        return 0
    return take_error(engine, block)


def read(buffer: int, destination: int, nbytes: int) -> int:
    """Copy a buffer out, unless another thread has pushed a write since the caller's wait."""
    b = Block(capsule_pointer(buffer, 0))
    if b.writes_done < b.writes_pushed:
        return from_int(0)
    if not b.error:
        memmove(destination, capsule_context(buffer), nbytes)
    return from_int(not b.error)


def push_host(engine: int, arguments: int, count: int) -> int:
    """The arguments are a callable, how many buffers it reads, those buffers, and the ones that it writes."""
    if not make_room(engine):
        return 0
    given, task = words(arguments), new_task(engine, count, 0)
    if not task:
        return raise_no_memory()
    incref(given[0])
    Task(task).callable = given[0]
    for i in range(2, count):
        add_use(task, capsule_pointer(given[i], 0), READS if i - 2 < to_int(given[1]) else WRITES)
    enqueue(engine, task)
    return from_int(0)


def take_host(engine: int, may_sleep: int) -> int:
    """A ready Python task, its callable and whether an input has failed; or 0."""
    e, thread = Engine(engine), release_gil()
    lock(engine)
    while may_sleep and not e.first_host:
        condition_wait(engine + HOST_CONDITION, engine + MUTEX)
    task = e.first_host
    if task:
        e.first_host = Task(task).next_ready
    unlock(engine)
    take_gil(thread)
    if not task:
        return from_int(0)
    key_set(e.host_key, key_get(e.host_key) + 1)
    result = new_tuple(3)
    tuple_set(result, 0, from_int(task))
    tuple_set(result, 1, Task(task).callable)
    tuple_set(result, 2, from_int(Task(task).error != 0))
    return result


def finish_host(engine: int, task: int, exception: int) -> int:
    e = Engine(engine)
    key_set(e.host_key, key_get(e.host_key) - 1)
    incref(exception)
    lock(engine)
    if exception:
        Error(fail_task(engine, task)).exception = exception
    finish(engine, task)
    if e.first_ready:
        call_for_help(engine)
    unlock(engine)
    return from_int(0) if not e.first_ready or ensure_progress(engine) else 0


def halt(engine: int) -> int:
    """Hold other threads' pushes back, finish all work and end the workers."""
    e = Engine(engine)
    e.halted_by = this_thread()
    while e.pending and not key_get(e.host_key):
        if not wait_for(engine, EARLIER_TASKS, e.clock):
            return 0
    lock(engine)
    e.stopping = 1
    wake_all(engine + WORK_CONDITION)
    unlock(engine)
    for i in range(e.workers):
        thread_join(words(engine + WORKER_IDS)[i], 0)
    e.workers = e.stopping = 0
    return from_int(0)


@inline
def statistic(engine: int, which: int) -> int:
    e = Engine(engine)
    return e.live_bytes if which == 0 else e.peak_bytes if which == 1 else e.kept_bytes if which == 2 else e.pending


def dispatch(bound: int, arguments: int, count: int) -> int:
    header, given = bytes_data(bound), words(arguments)
    engine, command = words(header)[0], words(header)[1]
    e = Engine(engine)
    if command == protocol.RUN:
        return run(engine, header + 16, arguments)
    if command == protocol.TICK:
        e.clock += 1
        return from_int(e.clock)
    if command == protocol.START:
        return start(engine, arguments)
    if command == protocol.ALLOCATE:
        return allocate_copy(engine, to_int(given[0]), to_int(given[1]))
    if command == protocol.ADOPT:
        return adopt(engine, to_int(given[0]), to_int(given[1]), given[2], to_int(given[3]))
    if command == protocol.PROFILE:
        e.profiling = to_int(given[0])
        return from_int(0)
    if command == protocol.NAME_CALL:
        return from_int(key_set(e.call_key, to_int(given[0])))
    if command == protocol.TAKE_EVENTS:
        return take_events(engine)
    if command in (protocol.WAIT_ALL, protocol.DRAIN):
        if e.pending and not wait_for(engine, EARLIER_TASKS, e.clock):
            return 0
        sweep(engine)
        return take_error(engine, 0) if command == protocol.WAIT_ALL else from_int(0)
    if command == protocol.PUSH_HOST:
        return push_host(engine, arguments, count)
    if command == protocol.TAKE_HOST:
        return take_host(engine, to_int(given[0]))
    if command == protocol.FINISH_HOST:
        return finish_host(engine, to_int(given[0]), given[1] if count > 1 else 0)
    if command == protocol.HALT:
        return halt(engine)
    if command == protocol.INTERRUPT:
        interrupt(engine)
        return from_int(0)
    if command == protocol.RESUME:
        e.halted_by, e.threads = 0, to_int(given[0])
        if to_int(given[1]):
            reset_locks(engine)
        return from_int(0)
    if command == protocol.STATISTIC:
        return from_int(statistic(engine, to_int(given[0])))
    block = capsule_pointer(given[0], 0)
    if not block:
        return 0
    b = Block(block)
    if command == protocol.VIEW:
        return new_handle(block, capsule_context(given[0]) + to_int(given[1]))
    if command == protocol.VERSION:
        return from_int(version(engine, block) if b.shared else b.version)
    if command == protocol.SHARING:
        return from_int(b.shared)
    if command == protocol.IS_SOLE:
        return from_int(b.handles == 1 and not b.shared and b.nbytes == to_int(given[1]))
    if command == protocol.OVERLAPS:
        other = capsule_pointer(given[1], 0)
        o = Block(other if other else block)
        return from_int(b.data < o.data + o.nbytes and o.data < b.data + b.nbytes) if other else 0
    if command == protocol.WAIT:
        return wait(engine, block, to_int(given[1]))
    if command == protocol.READ:
        return read(given[0], to_int(given[1]), to_int(given[2]))
    if to_int(given[1]) and not b.shared:
        b.shared, b.checksum = protocol.SHARED, 0
    return from_int(capsule_context(given[0]))
