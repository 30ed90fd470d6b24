"""The scheduler's data. ``Task(address)`` sees the memory at an address as a record; links are addresses, or 0."""

from ..protocol import ENGINE_BYTES, UNSEEN_ERRORS
from .language import record_of

SIZE_CLASSES = 512
MOST_WORKERS = 1024

# The engine begins with room for a pthread mutex and three condition variables, then tables of words.
MUTEX, WORK_CONDITION, WAITER_CONDITION, HOST_CONDITION, UNSEEN = 0, 128, 256, 384, 512
FREE_BLOCKS = UNSEEN + 8 * UNSEEN_ERRORS
LAST_FREED = FREE_BLOCKS + 8 * SIZE_CLASSES
WORKER_IDS = LAST_FREED + 8 * SIZE_CLASSES
_FIELDS = WORKER_IDS + 8 * MOST_WORKERS

Engine, _engine_bytes = record_of(
    ("reserved", _FIELDS // 8),
    # Under the mutex.
    "first_ready",
    "last_ready",
    "first_host",
    "last_host",
    "oldest",  # unfinished tasks, in push order
    "newest",
    "pending",
    "pending_bytes",
    "pending_host",
    "spinning_workers",
    "sleeping_workers",
    "sleeping_waiters",
    "stopping",
    "dead_errors",  # their exceptions wait for the GIL to be released
    "unseen_count",
    "events",  # a growing array of them
    "event_count",
    "event_capacity",
    # Under the GIL.
    "clock",
    "threads",
    "cpus",
    "workers",
    "halted_by",  # the thread that is about to fork
    "host_key",  # thread-local: set on the threads that run Python callables
    "call_key",  # thread-local: the call that a profile puts new tasks down to
    "workspace_key",  # thread-local: the workspace of the stoppable kernel that is running
    "in_handler",  # the thread that runs a signal handler from inside a kernel
    "interrupted_at",  # the clock at the last Ctrl-C; users' loops read this and the next without the GIL
    "patience",  # how long a chunk from before then may run
    "profiling",
    "worker_entry",
    "destructor",
    "out_of_memory",  # exception classes
    "read_only",
    "stuck_handler",
    "free_workspaces",
    "live_bytes",
    "peak_bytes",
    "kept_bytes",
    "keep_limit",
    "pending_limit",  # in bytes
    "doomed",  # blocks to free once their tasks are over
    polled=(
        *("first_ready", "pending", "pending_bytes", "pending_host"),
        *("dead_errors", "unseen_count", "interrupted_at", "patience"),
    ),
)
assert _engine_bytes <= ENGINE_BYTES

# An engine variable and, unless it is a bare one, its storage.
Block, BLOCK_BYTES = record_of(
    "first_use",  # the uses that have not been admitted yet
    "last_use",
    "readers",
    "writing",
    "uses",  # unfinished
    "writes_pushed",
    "writes_done",
    "error",  # every read raises this
    "skipped",  # the next wait raises this
    "engine",
    "handles",
    "version",
    "data",
    "nbytes",
    "size_class",  # 0 for memory that is not the pool's
    "owner",  # the Python object that owns such memory
    "shared",  # unless it is PRIVATE, work on it is finished before a call returns
    "checksum",  # of the pool's memory that is shared, so that another library's writes are noticed
    "next",
    polled=("uses", "writes_done", "error", "skipped"),
)

# A task is followed by its uses, then by its kernel's words.
Task, TASK_BYTES = record_of(
    "kernel",  # 0 for a Python callable
    "callable",
    "words",
    "items",
    "grain",
    "scratch_bytes",
    "label",
    "front",  # the chunks in [front, back) are unclaimed
    "back",
    "unfinished",
    "blockers",
    "error",
    "use_count",
    "nbytes",
    "serial",
    "call",  # 0 unless it is profiled
    "created",  # bytes
    "next_ready",
    "older",
    "newer",
    polled=("unfinished",),
)

Use, USE_BYTES = record_of("block", "task", "mode", "next")

# A workspace is what a thread needs to run chunks. The report is a fault's flag and its two values.
Workspace, WORKSPACE_BYTES = record_of(
    "reason",
    "first",
    "second",
    "scratch",
    "scratch_bytes",
    "next",
    "heap",  # of the procedures that run in it
    # For stopping a user's loop.
    "task",
    "landing",
    "began",
    "next_look",
    "has_raised",  # a signal handler has, and Python's exception is set
)

# Python reads the first four fields.
Error, ERROR_BYTES = record_of("reason", "first", "second", "label", "exception", "references", "seen", "next")

# A chunk in a profile, which Python reads too.
Event, EVENT_BYTES = record_of("label", "call", "serial", "thread", "start", "stop", "created")
