"""The storage pool, which the GIL guards.

A freed block keeps its variable, so its next user is ordered after its last one and freeing never waits.
Python holds a block through capsules, one for each view: the pointer is the block and the context is the address.
"""

from .failures import swap_error
from .language import inline
from .queues import lock, unlock
from .records import BLOCK_BYTES, FREE_BLOCKS, LAST_FREED, SIZE_CLASSES, Block, Engine, Error
from .sizes import capacity_of, new_memory, size_class_of
from .system import (
    calloc,
    capsule_pointer,
    capsule_set_context,
    decref,
    free,
    free_aligned,
    new_capsule,
    words,
)

SPARE_BYTES = 32 << 20


@inline
def new_block(engine: int) -> int:
    block = calloc(1, BLOCK_BYTES)
    if block:
        Block(block).engine = engine
    return block


def clear_errors(engine: int, block: int) -> None:
    b = Block(block)
    if b.error or b.skipped:
        lock(engine)
        b.error = swap_error(engine, b.error, 0)
        b.skipped = swap_error(engine, b.skipped, 0)
        unlock(engine)


def destroy(engine: int, block: int) -> None:
    """Free a block now, or leave it to ``sweep`` if tasks still use it."""
    b = Block(block)
    if b.uses:
        b.next = Engine(engine).doomed
        Engine(engine).doomed = block
        return
    clear_errors(engine, block)
    if b.size_class:
        free_aligned(b.data)
    owner = b.owner
    free(block)
    decref(owner)


def sweep(engine: int) -> None:
    """Free what was waiting for tasks to end, or for the GIL."""
    e = Engine(engine)
    block, e.doomed = e.doomed, 0
    while block:
        following = Block(block).next
        destroy(engine, block)
        block = following
    if e.dead_errors:
        lock(engine)
        error, e.dead_errors = e.dead_errors, 0
        unlock(engine)
        while error:
            following = Error(error).next
            decref(Error(error).exception)
            free(error)
            error = following


def trim(engine: int, limit: int) -> None:
    """Give memory back, first from the classes that have been idle longest."""
    e, blocks, freed = Engine(engine), words(engine + FREE_BLOCKS), words(engine + LAST_FREED)
    while e.kept_bytes > max(limit, 0):
        stalest = 0
        for size_class in range(1, SIZE_CLASSES):
            if blocks[size_class] and (not stalest or freed[size_class] < freed[stalest]):
                stalest = size_class
        while blocks[stalest] and e.kept_bytes > limit:
            block = blocks[stalest]
            blocks[stalest] = Block(block).next
            e.kept_bytes -= capacity_of(stalest)
            destroy(engine, block)


@inline
def reuse(engine: int, size_class: int, must_be_idle: bool) -> int:
    blocks = words(engine + FREE_BLOCKS)
    previous, block, tries = 0, blocks[size_class], 64
    while block and must_be_idle and Block(block).uses:
        tries -= 1
        previous, block = block, Block(block).next if tries else 0
    if previous and block:
        Block(previous).next = Block(block).next
    elif block:
        blocks[size_class] = Block(block).next
    return block


def allocate(engine: int, nbytes: int, must_be_idle: bool) -> int:
    """A block with one handle, or 0."""
    e, size_class = Engine(engine), size_class_of(nbytes)
    capacity = capacity_of(size_class)
    # A Python callable may take any time, so unrelated work must not come to wait behind one.
    block = reuse(engine, size_class, must_be_idle or e.pending_host > 0)
    if block:
        e.kept_bytes -= capacity
    else:
        trim(engine, 2 * max(e.peak_bytes, e.live_bytes + capacity) + SPARE_BYTES - e.live_bytes - capacity)
        data = new_memory(capacity)
        block = new_block(engine) if data else 0
        if not block:
            free_aligned(data)
            return 0
        Block(block).data, Block(block).size_class = data, size_class
    b = Block(block)
    e.clock += 1
    b.handles, b.nbytes, b.shared, b.version = 1, nbytes, 0, e.clock
    e.live_bytes += capacity
    e.peak_bytes = max(e.peak_bytes, e.live_bytes)
    return block


def release(block: int) -> None:
    """Drop one handle."""
    b = Block(block)
    engine, e = b.engine, Engine(b.engine)
    b.handles -= 1
    if b.handles:
        return
    capacity = capacity_of(b.size_class)
    e.live_bytes -= capacity
    if not b.size_class or capacity > e.keep_limit:
        destroy(engine, block)
        return
    blocks = words(engine + FREE_BLOCKS)
    b.next, blocks[b.size_class] = blocks[b.size_class], block
    words(engine + LAST_FREED)[b.size_class] = e.clock
    e.kept_bytes += capacity
    if e.kept_bytes > e.keep_limit:
        trim(engine, e.keep_limit)


@inline
def new_handle(block: int, address: int) -> int:
    capsule = new_capsule(block, 0, Engine(Block(block).engine).destructor)
    if capsule:
        Block(block).handles += 1
        capsule_set_context(capsule, address)
    return capsule


def drop_handle(capsule: int) -> int:
    """The capsules' destructor."""
    release(capsule_pointer(capsule, 0))
    return 0
