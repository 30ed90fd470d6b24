"""The numbers that Python and the native scheduler agree on.

Every native function is a built-in that is bound to int64 words: the engine's address, a command and, for ``RUN``,
a program. A program is its counts of arguments, slots and outputs, then instructions up to ``RETURN``.
"""

(
    START,
    RUN,
    ALLOCATE,
    ADOPT,
    VIEW,
    ADDRESS,
    VERSION,
    TICK,
    IS_SOLE,
    SHARING,
    OVERLAPS,
    READ,
    WAIT,
    WAIT_ALL,
    PUSH_HOST,
    TAKE_HOST,
    FINISH_HOST,
    HALT,
    RESUME,
    STATISTIC,
    DRAIN,
    PROFILE,
    NAME_CALL,
    TAKE_EVENTS,
    INTERRUPT,
) = range(25)

# Instructions and their operands.
TAKE_BUFFER = 0  # slot, bytes
TAKE_INT = 1  # slot, unused
TAKE_FLOAT = 2  # slot, unused
CREATE = 3  # slot, bytes
RELEASE = 4  # slot, unused
LAUNCH = 5  # kernel, items, grain, is small, scratch bytes, label, counts of operands and words; operands; words
RETURN = 6  # then a slot and a byte offset for each output
TAKE_TARGET = 7  # slot, bytes: a buffer that the program writes
LAUNCH_HEADER = 9
OPERAND_WORDS = 3  # slot, mode, the index of the word that its address or value is added to

# The bits of a use's mode. A number has none.
READS = 1  # it fails if the variable has failed
WRITES = 2
KEEPS = 4  # on failure the variable keeps its value, and its next wait raises once
MARKS = 8  # only takes its turn, and changes nothing

# Whether another library sees a block's memory, and whether it forbids writing to it.
PRIVATE, SHARED, READ_ONLY = range(3)

# What kind of failure a wait reports.
FAULT, EXCEPTION, NO_SCRATCH, STOPPED = 1, 2, 3, 4

# Statistics.
LIVE_BYTES, PEAK_BYTES, KEPT_BYTES, PENDING_TASKS = range(4)

UNSEEN_ERRORS = 64  # how many are kept for waitall
ENGINE_BYTES = 1 << 15
