"""The kernel of a routine, which runs other launches. ``protocol.py`` has the form of its code."""

from .. import protocol
from ..protocol import BLOCKS, CALL_HEADER, COUNT, DECIDER, INSTRUCTION_WORDS, OPERAND_WORDS
from .language import inline
from .queues import log_chunk, now
from .records import TASK_BYTES, Engine, Task, Workspace
from .sharing import share_task
from .stopping import must_stop
from .system import call_kernel, calloc, first_byte, free, high_half, words

_FAILED = -1  # as a block's outcome: the workspace has the report. Any other but 0 is what Numba has raised
_SPREAD, _SPREAD_AGAIN = protocol.KEY_FACTORS


@inline
def key_of_turn(key: int, turn: int) -> int:
    """As ``gradloom.engine.routines.key_of_turn``."""
    bits = key ^ (turn + 1) * _SPREAD
    bits = (bits ^ high_half(bits)) * _SPREAD_AGAIN
    return bits ^ high_half(bits)


def call_shared(engine: int, instruction: int, arguments: int, workspace: int) -> None:
    code, task = words(instruction), calloc(1, TASK_BYTES)
    if not task:
        Workspace(workspace).reason = protocol.NO_SCRATCH
        return
    t = Task(task)
    t.kernel, t.items, t.grain, t.scratch_bytes, t.words = code[1], code[2], code[3], code[4], arguments
    t.serial = Task(Workspace(workspace).task).serial
    share_task(engine, task, workspace)
    free(task)


def log_call(engine: int, task: int, label: int, began: int) -> None:
    """Note a launch for a profile, as if it had been a task of its own."""
    t = Task(task)
    own_label, own_serial = t.label, t.serial
    t.label, t.serial = t.label if label == protocol.NO_LABEL else label, began
    log_chunk(engine, task, began, True)
    t.label, t.serial, t.created = own_label, own_serial, 0


def run_block(registers: int, block: int, turn: int, workspace: int) -> int:
    held, s = words(registers), Workspace(workspace)
    engine, start = held[protocol.ENGINE_AT], registers + held[protocol.CODE_AT]
    instruction = start + 8 * words(start)[BLOCKS + block]
    is_profiled = Task(s.task).call and words(start)[protocol.FORM] == protocol.SEQUENCE
    while True:
        code = words(instruction)
        if code[0] == protocol.CALL:
            operands_end = CALL_HEADER + code[6] * OPERAND_WORDS
            arguments, raised, began = instruction + 8 * operands_end, 0, now() if is_profiled else 0
            for i in range(CALL_HEADER, operands_end, OPERAND_WORDS):
                words(arguments)[code[i + 1]] = held[code[i]] + code[i + 2]
            if code[3] < code[2] and Engine(engine).threads > 1:
                call_shared(engine, instruction, arguments, workspace)
            else:
                raised = call_kernel(code[1], arguments, 0, code[2], s.scratch, workspace)
            if is_profiled:
                log_call(engine, s.task, code[5], began)
            if raised or s.reason:
                if code[5] != protocol.NO_LABEL:
                    Task(s.task).label = code[5]
                return raised if raised else _FAILED
            instruction = arguments + 8 * code[7]
            continue
        if code[0] == protocol.END:
            return 0
        if code[0] == protocol.POINT:
            held[code[1]] = held[code[2]] + code[3] + turn * code[4]
        elif code[0] == protocol.MIX:
            held[code[1]] = key_of_turn(held[code[2]], turn)
        else:
            held[code[1]], held[code[2]] = held[code[2]], held[code[1]]
        instruction += 8 * INSTRUCTION_WORDS


def run_loop(registers: int, workspace: int) -> int:
    held, s = words(registers), Workspace(workspace)
    engine, header = held[protocol.ENGINE_AT], words(registers + held[protocol.CODE_AT])
    is_while, count = header[protocol.FORM] == protocol.WHILE, header[COUNT]
    outcome = run_block(registers, 0, 0, workspace)
    done, until_poll, began, next_look = 0, header[protocol.POLL_EVERY], 0, 0
    while not outcome and (first_byte(held[header[DECIDER]]) != 0 if is_while else done < count):
        outcome = run_block(registers, 1, count - 1 - done if header[protocol.IS_REVERSED] else done, workspace)
        done, until_poll = done + 1, until_poll - 1
        if not until_poll and not outcome:
            s.began, s.next_look = began, next_look  # a user's kernel in the loop keeps its own times there
            outcome = _FAILED if must_stop(engine, workspace) else 0
            began, next_look, until_poll = s.began, s.next_look, header[protocol.POLL_EVERY]
    if is_while:
        words(held[header[protocol.COUNTER]])[0] = done
    return outcome if outcome else run_block(registers, 2, 0, workspace)


def run_routine(registers: int, start: int, stop: int, scratch: int, workspace: int) -> int:
    """It is called as any kernel is."""
    held = words(registers)
    header = words(registers + held[protocol.CODE_AT])
    if header[protocol.FORM] == protocol.SEQUENCE:
        outcome = run_block(registers, 0, 0, workspace)
        Task(Workspace(workspace).task).call = 0  # a profile has had its parts
    elif header[protocol.FORM] == protocol.CHOICE:
        case = min(max(words(held[header[DECIDER]])[0], 0), header[COUNT] - 1)
        outcome = run_block(registers, case, 0, workspace)
    else:
        outcome = run_loop(registers, workspace)
    return 0 if outcome == _FAILED else outcome
