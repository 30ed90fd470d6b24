"""The memory of running procedures. A thread's workspace has one heap, which keeps freed memory for the next call.

A buffer is a record. All that are alive are in one list by their age, so a failure leaks nothing, and the tape of a
stretch of turns can be dropped at once. The tape's small pieces are cut from the end of a buffer.
"""

from ..scheduler.language import inline, record_of
from ..scheduler.records import SIZE_CLASSES, Workspace
from ..scheduler.sizes import capacity_of, new_memory, size_class_of
from ..scheduler.system import (
    call_kernel,
    calloc,
    ensure_gil,
    free_aligned,
    malloc,
    memmove,
    memset,
    now,
    repeat_ctrl_c,
    restore_gil,
    take_ctrl_c,
    words,
)
from .flags import EMPTY_OFFSET, HOLDS_BUFFERS, ZEROED
from .syntax import Command, Keeps

_MOST_KEPT = 320 << 20  # bytes
_TAPE_PIECE = 1 << 20  # aligning larger ones to huge pages would waste a third
_LARGEST = 1 << 50
_BETWEEN_LOOKS = 100_000_000  # nanoseconds
_KEEPS_RECORD, _KEEPS_DATA = int(Keeps.RECORD), int(Keeps.DATA)

# Compiled code reads the first two fields of each.
Buffer, _BUFFER_BYTES = record_of(
    "data", "nbytes", "references", "flags", "shadow", "size_class", "finalizer", "serial", "older", "newer"
)
Heap, _HEAP_BYTES = record_of(
    "tape_top",
    "tape_end",
    ("empty", _BUFFER_BYTES // 8),
    "newest",
    "serial",
    "spare_records",
    "live_bytes",
    "kept_bytes",
    "next_look",
    ("zeros", 4),  # what a list that was never set reads as its length
)


@inline
def free_list(heap: int, size_class: int) -> int:
    return heap + _HEAP_BYTES + 8 * size_class


@inline
def new_buffer(heap: int, data: int, nbytes: int) -> int:
    h = Heap(heap)
    buffer = h.spare_records
    if buffer:
        h.spare_records = Buffer(buffer).older
    else:
        buffer = malloc(_BUFFER_BYTES)
        if not buffer:
            return 0
    b = Buffer(buffer)
    h.serial += 1
    b.data, b.nbytes, b.references, b.serial, b.older = data, nbytes, 1, h.serial, h.newest
    b.flags = b.shadow = b.size_class = b.finalizer = b.newer = 0
    if h.newest:
        Buffer(h.newest).newer = buffer
    h.newest = buffer
    return buffer


@inline
def give_back(heap: int, nbytes: int) -> None:
    """Free some kept memory, which is of other sizes than the one that is wanted."""
    h = Heap(heap)
    for size_class in range(SIZE_CLASSES - 1, 0, -1):
        spare = words(free_list(heap, size_class))
        while spare[0] and nbytes > 0:
            data = spare[0]
            spare[0] = words(data)[0]
            free_aligned(data)
            h.kept_bytes -= capacity_of(size_class)
            nbytes -= capacity_of(size_class)


@inline
def allocate(heap: int, nbytes: int, flags: int) -> int:
    buffer = new_buffer(heap, 0, nbytes) if nbytes < _LARGEST else 0
    if not buffer:
        return 0
    h, b, size_class = Heap(heap), Buffer(buffer), size_class_of(nbytes)
    spare, capacity = words(free_list(heap, size_class)), capacity_of(size_class)
    if spare[0]:
        b.data, spare[0] = spare[0], words(spare[0])[0]
        h.kept_bytes -= capacity
    else:
        if h.kept_bytes and h.live_bytes + h.kept_bytes > _MOST_KEPT:
            give_back(heap, capacity)
        b.data = new_memory(capacity)
        if not b.data:
            return 0
    b.size_class, b.flags = size_class, flags
    h.live_bytes += capacity
    if flags & ZEROED:
        memset(b.data, 0, nbytes)
    return buffer


@inline
def free_data(heap: int, buffer: int) -> None:
    h, b = Heap(heap), Buffer(buffer)
    if b.finalizer:
        call_kernel(b.finalizer, b.data, 1, 0, 0, 0)
    if b.size_class:
        spare, capacity = words(free_list(heap, b.size_class)), capacity_of(b.size_class)
        h.live_bytes -= capacity
        if h.kept_bytes + capacity > _MOST_KEPT:
            free_aligned(b.data)
        else:
            words(b.data)[0], spare[0] = spare[0], b.data
            h.kept_bytes += capacity
    b.size_class = b.finalizer = 0


@inline
def destroy(heap: int, buffer: int) -> None:
    h, b = Heap(heap), Buffer(buffer)
    free_data(heap, buffer)
    if b.older:
        Buffer(b.older).newer = b.newer
    if b.newer:
        Buffer(b.newer).older = b.older
    else:
        h.newest = b.older
    b.older, h.spare_records = h.spare_records, buffer


@inline
def let_go(heap: int, buffer: int) -> None:
    """Free what the way back does not need of a buffer that has no references."""
    if not Buffer(buffer).flags & (_KEEPS_DATA | _KEEPS_RECORD):
        destroy(heap, buffer)
    elif not Buffer(buffer).flags & _KEEPS_DATA:
        free_data(heap, buffer)


@inline
def release(heap: int, buffer: int) -> None:
    b = Buffer(buffer)
    b.references -= 1
    if b.references:
        return
    for i in range(b.nbytes // 8 if b.flags & HOLDS_BUFFERS and not b.flags & _KEEPS_DATA else 0):
        held = words(b.data)[i]
        if held:  # what that holds in turn is freed when the call ends
            Buffer(held).references -= 1
            if not Buffer(held).references:
                let_go(heap, held)
    let_go(heap, buffer)


@inline
def drop(heap: int, mark: int, is_all: bool) -> None:
    """Destroy the buffers that are newer than a mark: all, or those that only the way back would need."""
    h = Heap(heap)
    buffer, h.tape_top, h.tape_end = h.newest, 0, 0
    while buffer and Buffer(buffer).serial > mark:
        older = Buffer(buffer).older
        if is_all or not Buffer(buffer).references:
            destroy(heap, buffer)
        buffer = older


@inline
def begin(workspace: int) -> int:
    w = Workspace(workspace)
    if not w.heap:
        w.heap = calloc(1, _HEAP_BYTES + 8 * SIZE_CLASSES)
        if w.heap:
            empty = Buffer(w.heap + EMPTY_OFFSET)
            empty.references, empty.data = 1 << 62, w.heap + _HEAP_BYTES - 32
    return w.heap


@inline
def is_interrupted(heap: int) -> bool:
    """For a call that one of Python's threads makes itself. Python runs the handler once that has returned."""
    time = now()
    if 0 < Heap(heap).next_look - time <= _BETWEEN_LOOKS:
        return False
    Heap(heap).next_look = time + _BETWEEN_LOOKS
    state = ensure_gil()
    has_come = take_ctrl_c() != 0
    if has_come:
        repeat_ctrl_c()
    restore_gil(state)
    return has_come


@inline
def without_allocating(heap: int, command: int, a: int, b: int) -> int:
    if command == Command.RETAIN:
        Buffer(a).references += 1
    elif command == Command.DESTROY:  # with its shadow
        if Buffer(a).shadow:
            destroy(heap, Buffer(a).shadow)
        destroy(heap, a)
    elif command == Command.LIVE_BYTES:
        return Heap(heap).live_bytes
    elif command == Command.BEGIN:
        return begin(heap)  # which is still a workspace
    elif command == Command.FINISH or command == Command.DROP:
        drop(heap, a, command == Command.FINISH)
    elif command == Command.MARK:
        return Heap(heap).serial
    elif command == Command.SET_SHADOW:
        Buffer(a).shadow = b
    elif command == Command.MOVE_SHADOW and a != b and Buffer(a).shadow:
        Buffer(b).shadow, Buffer(a).shadow = Buffer(a).shadow, 0
    elif command == Command.RESTORE:  # from a snapshot
        memmove(Buffer(a).data, Buffer(b).data, Buffer(b).nbytes)
    elif command == Command.FINALIZE_WITH:
        Buffer(a).finalizer = b
    elif command == Command.HAND_OUT:  # a buffer's memory, which the caller is to free
        Heap(heap).live_bytes -= capacity_of(Buffer(a).size_class)
        Buffer(a).size_class = 0
        return Buffer(a).data
    elif command == Command.IS_INTERRUPTED:
        return 1 if is_interrupted(heap) else 0
    return 0


def serve(heap: int, command: int, a: int, b: int, c: int) -> int:
    """Carry out a command. Those that allocate give 0 if they cannot."""
    nbytes, flags, source = a, b, 0
    if command == Command.RELEASE:
        release(heap, a)
        return 0
    if command == Command.BORROW:  # the address, the bytes, and whether to work on a copy
        if not c:
            return new_buffer(heap, a, b)
        nbytes, flags, source = b, 0, a
    elif command == Command.SHADOW:  # zeros for a buffer's gradient, which are made when they are first asked for
        if Buffer(a).shadow or a == heap + EMPTY_OFFSET:
            return Buffer(a).shadow or a
        nbytes, flags = Buffer(a).nbytes, ZEROED
    elif command == Command.SNAPSHOT:  # a copy of a buffer, if ``b``. Both are kept for the way back
        if not b:
            return heap + EMPTY_OFFSET
        Buffer(a).flags |= _KEEPS_DATA
        nbytes, flags, source = Buffer(a).nbytes, _KEEPS_DATA, Buffer(a).data
    elif command == Command.RESERVE:  # a piece of tape, for which the last buffer has no room
        nbytes, flags = max(a, _TAPE_PIECE), _KEEPS_DATA
    elif command != Command.ALLOCATE:
        return without_allocating(heap, command, a, b)
    buffer = allocate(heap, nbytes, flags)
    if not buffer:
        return 0
    new = Buffer(buffer)
    if source:
        memmove(new.data, source, nbytes)
    if command == Command.SHADOW:
        Buffer(a).shadow = buffer
    elif command == Command.SNAPSHOT:
        new.references = 0
    elif command == Command.RESERVE:
        new.references, Heap(heap).tape_top, Heap(heap).tape_end = 0, new.data + a, new.data + nbytes
        return new.data
    return buffer
