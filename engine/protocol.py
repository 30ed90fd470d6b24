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

# A routine is a launch whose kernel runs other launches. Its words serve it as registers, and begin with these.
CODE_AT, ENGINE_AT = 0, 2  # the byte offset of its code from the first word, and the engine's address
# Its code is a header, then blocks of instructions.
(
    FORM,
    COUNT,  # of turns or of cases
    IS_REVERSED,
    DECIDER,  # the register that points to a while loop's flag, or to the index of a case
    COUNTER,  # the register that points to where a while loop's count of turns goes
    POLL_EVERY,  # so many turns
    BLOCKS,  # from here on, where each block begins: a sequence, the cases, or a loop's start, turn and end
) = range(7)
COUNTED, WHILE, CHOICE, SEQUENCE = range(4)
# The instructions of a block. All but CALL have four operands, some of them unused.
END = 0
CALL = 1  # kernel, items, grain, scratch bytes, label, counts of operands and words; operands; words
POINT = 2  # register, the register that it is set from, bytes to add, and bytes to add for each turn
MIX = 3  # register, the register of a random key: it gets that key's own for this turn
SWAP = 4  # two registers
CALL_HEADER, INSTRUCTION_WORDS = 8, 5  # a call's operand is a register, a word, and what is added to the register
KEY_FACTORS = 0x2545F4914F6CDD1D, 0x5851F42D4C957F2D  # odd numbers that spread the bits of a key
NO_LABEL = -1  # of a call that is a routine, which names the launch that failed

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
