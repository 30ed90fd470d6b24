"""Makes the loops of a user's function stoppable: now and then they call the scheduler, which may not return.

The calls are put into LLVM's code after it has been optimised, so they keep no loop from being vectorised. A turn
costs a subtraction and a branch, and vector loops over memory, which end with their arrays, are left as they are.
"""

import re

import llvmlite.binding as llvm
from llvmlite import ir

from .internals import CPUDispatcher, cgutils, rewrite_when_optimised
from .loader import ENGINE_SYMBOL, SHARED_PREFIX, WATCH_SYMBOL, finished
from .span import WORD

_TURNS = 1 << 16  # between two calls
_LONG_TURN = 1 << 9  # what one counts as if it may take any time
_LANDING_WORDS = 64  # room for a jmp_buf

_COUNT_TURN = f"""
@{ENGINE_SYMBOL} = external global i8
declare i64 @{WATCH_SYMBOL}(ptr, i64, i64) cold

define internal void @gradloom.turn(ptr %turns, i64 %weight) alwaysinline {{
  %before = load i64, ptr %turns
  %left = sub i64 %before, %weight
  store i64 %left, ptr %turns
  %is_due = icmp slt i64 %left, 0
  br i1 %is_due, label %due, label %done, !prof !{{!"branch_weights", i32 1, i32 {_TURNS}}}
due:
  %nothing = call i64 @{WATCH_SYMBOL}(ptr @{ENGINE_SYMBOL}, i64 0, i64 0)
  store i64 {_TURNS}, ptr %turns
  br label %done
done:
  ret void
}}
"""

_NAME = r'"[^"]*"|[-\w$.]+'
_FUNCTION = re.compile(r"^(define [^\n]*\{\n)(.*?)^\}", re.MULTILINE | re.DOTALL)
_BRANCH = re.compile(r"^(?=  (?:br|switch) )", re.MULTILINE)
_SLOW_CALL = re.compile(r"\bcall [^@\n]*(@(?!llvm\.(?!mem))|%\S+\()")

Edges = dict[str, list[str]]


def make_stoppable(dispatcher: CPUDispatcher) -> CPUDispatcher:
    """Have a new dispatcher compile with the calls, in its helpers too. Its entry must begin with ``emit_landing``."""
    rewrite_when_optimised(dispatcher, _with_calls)
    return dispatcher


def emit_landing(builder: ir.IRBuilder, workspace: ir.Value) -> None:
    """Give the scheduler a place to jump to, from which the entry returns."""
    pointer = cgutils.voidptr_t
    set_jump = ir.Function(builder.module, ir.FunctionType(ir.IntType(32), [WORD]), "_setjmp")
    set_jump.attributes.add("returns_twice")
    watch = ir.Function(builder.module, ir.FunctionType(WORD, [pointer, WORD, WORD]), WATCH_SYMBOL)
    room = builder.alloca(WORD, _LANDING_WORDS)
    room.align = 16
    landing = builder.ptrtoint(room, WORD)
    with builder.if_then(cgutils.is_not_null(builder, builder.call(set_jump, [landing]))):
        builder.ret(WORD(0))
    builder.call(watch, [ir.GlobalVariable(builder.module, pointer.pointee, ENGINE_SYMBOL), workspace, landing])


def _with_calls(optimised: llvm.ModuleRef, builder: llvm.PassBuilder) -> llvm.ModuleRef:
    module = llvm.parse_assembly(_with_counting(str(optimised)))
    for function in module.functions:
        if function.name.startswith(SHARED_PREFIX):  # Numba links the code too, although it is not run from there
            llvm.add_symbol(function.name, finished(function.name.removeprefix(SHARED_PREFIX)))
        if function.linkage == llvm.Linkage.linkonce_odr:  # or Numba might link its own copy, which has no calls
            function.linkage = llvm.Linkage.internal
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.run(module, builder)
    return module


def _with_counting(module: str) -> str:
    vectorised = re.findall(r'^(!\d+) = !\{!"llvm\.loop\.isvectorized"', module, re.MULTILINE)
    loops = re.findall(r"^(!\d+) = distinct !\{(.*)\}", module, re.MULTILINE)
    marks = {name for name, notes in loops if set(notes.split(", ")).intersection(vectorised)}
    return _FUNCTION.sub(lambda match: f"{match[1]}{_counting(match[2], marks)}}}", module) + _COUNT_TURN


def _counting(body: str, vector_marks: set[str]) -> str:
    """A function's body, with the turns of its loops counted."""
    first, *labelled = re.split(rf"^({_NAME}):.*\n", body, flags=re.MULTILINE)
    blocks = ({"": first} if first else {}) | dict(zip(labelled[::2], labelled[1::2], strict=True))
    successors = {name: re.findall(rf"label %({_NAME})", text) for name, text in blocks.items()}
    ends = _back_edges(successors)
    weights: dict[str, int] = {}
    for last, head in ends:
        inside = _loop_blocks(successors, last, head)
        text = "".join(blocks[name] for name in inside)
        is_vector = vector_marks.intersection(re.findall(r"!llvm\.loop (!\d+)", blocks[last]))
        if not (is_vector and re.search(r"\b(load|store) ", text)):
            has_inner = any(other != head and other in inside for _, other in ends)
            weights[last] = _LONG_TURN if has_inner or _SLOW_CALL.search(text) else weights.get(last, 1)
    for name, weight in weights.items():
        blocks[name] = _BRANCH.sub(f"  call void @gradloom.turn(ptr %gradloom.turns, i64 {weight})\n", blocks[name])
    entry = next(iter(blocks))
    blocks[entry] = f"  %gradloom.turns = alloca i64\n  store i64 {_TURNS}, ptr %gradloom.turns\n{blocks[entry]}"
    return "".join(f"{name}:\n{text}" if name else text for name, text in blocks.items())


def _back_edges(successors: Edges) -> list[tuple[str, str]]:
    """The jumps to a block that is on the way to the jump. Every cycle has one."""
    entry = next(iter(successors))
    path, seen, found = {entry: iter(successors[entry])}, {entry}, []
    while path:
        block = next(reversed(path))
        target = next(path[block], None)
        if target is None:
            del path[block]
        elif target in path:
            found.append((block, target))
        elif target not in seen:
            seen.add(target)
            path[target] = iter(successors[target])
    return found


def _loop_blocks(successors: Edges, last: str, head: str) -> set[str]:
    """The blocks that lead to a loop's last one without passing its head, and those two."""
    inside, targets = {head, last}, {last} - {head}
    while targets:
        targets = {name for name, after in successors.items() if name not in inside and targets.intersection(after)}
        inside |= targets
    return inside
