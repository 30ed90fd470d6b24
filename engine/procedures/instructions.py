"""LLVM's instructions for the functions that a procedure computes."""

from collections.abc import Sequence
from typing import Protocol

from ..launch import DType
from .syntax import BOOL, BUFFER, F32, I64, Atom

# By the kind of their operands: floats, signed integers and unsigned ones.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "accumulate": ("fadd reassoc nsz contract", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "", ""),
    "quotient": ("", "sdiv", "udiv"),
    "rest": ("frem", "srem", "urem"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "at_most": ("fcmp ole", "icmp sle", "icmp ule"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "unequal": ("fcmp une", "icmp ne", "icmp ne"),
    **{name: ("", name, name) for name in ("and", "or", "xor")},
}
_INTRINSICS = {
    **{name: name for name in ("sqrt", "exp", "exp2", "log", "log2", "log10", "sin", "cos", "pow", "copysign")},
    **{"abs": "fabs", "floor": "floor", "ceil": "ceil", "trunc": "trunc", "rint": "roundeven"},
}
# These give their first operand, and differ only in their derivatives.
IDENTITIES = ("copy", "stop", "with_slope_of", "along")
RARELY = '!prof !{!"branch_weights", i32 1, i32 9999}'


class Output(Protocol):
    """Where instructions go."""

    def get(self, x: Atom) -> str: ...

    def value(self, text: str) -> str: ...

    def extern(self, name: str, result: str, types: Sequence[str], values: Sequence[str], notes: str = "") -> str: ...


def type_name(type: DType) -> str:
    """A type's name in a register."""
    if type.kind == "f":
        return "float" if type == F32 else "double"
    return "i1" if type == BOOL else "i64" if type == BUFFER else f"i{8 * type.itemsize}"


def expression(out: Output, name: str, args: Sequence[Atom], result: DType) -> str:
    """Write the instructions for a function, and give its value. Any other name is the C library's."""
    values, given = list(map(out.get, args)), args[0].type
    kind, first = type_name(given), values[0]
    if name in IDENTITIES:
        return first
    if name in _BINARY:
        return out.value(f"{_BINARY[name][{'f': 0, 'i': 1}.get(given.kind, 2)]} {kind} {first}, {values[1]}")
    match name:
        case "cast":
            return _cast(out, first, given, result)
        case "select":
            return out.value(f"select i1 {first}, {type_name(result)} {values[1]}, {type_name(result)} {values[2]}")
        case "negative":
            return out.value(f"fneg {kind} {first}" if given.kind == "f" else f"sub {kind} 0, {first}")
        case "wrap":
            is_negative, from_end = out.value(f"icmp slt i64 {first}, 0"), out.value(f"add i64 {first}, {values[1]}")
            return out.value(f"select i1 {is_negative}, i64 {from_end}, i64 {first}")
        case "spread":
            return out.value(f"select i1 {out.value(f'icmp eq i64 {values[1]}, 1')}, i64 0, i64 {first}")
        case "times":  # a rare case becomes a branch in scalar code, which keeps it off a recurrence's path
            product = out.value(f"fmul {kind} {first}, {values[1]}")
            is_nan = out.value(f"fcmp uno {kind} {product}, 0.0")
            is_spoiled = out.value(f"and i1 {is_nan}, {out.value(f'fcmp oeq {kind} {first}, 0.0')}")
            return out.value(f"select nsz i1 {is_spoiled}, {kind} 0.0, {kind} {product}, {RARELY}")
        case "pushed":
            return "0.0"
    if name in _INTRINSICS:
        return out.extern(f"llvm.{_INTRINSICS[name]}.f{8 * given.itemsize}", kind, [kind] * len(args), values)
    return out.extern(name + "f" * (given == F32), kind, [kind] * len(args), values, "willreturn memory(none)")


def _cast(out: Output, value: str, given: DType, wanted: DType) -> str:
    ours, theirs = type_name(given), type_name(wanted)
    if ours == theirs:
        return value
    if given.kind == "f" and wanted == I64:  # a plain conversion of NaN would let LLVM assume anything
        return out.value(f"freeze i64 {out.value(f'fptosi {ours} {value} to i64')}")
    if given.kind == "f" and wanted.kind != "f":
        name = f"llvm.fpto{'s' if wanted.kind == 'i' else 'u'}i.sat.{theirs}.f{8 * given.itemsize}"
        return out.extern(name, theirs, [ours], [value])
    is_wider, is_signed = wanted.itemsize >= given.itemsize, given.kind == "i"
    if given.kind == "f":
        instruction = "fpext" if is_wider else "fptrunc"
    elif wanted.kind == "f":
        instruction = "sitofp" if is_signed else "uitofp"
    else:
        instruction = "trunc" if not is_wider else "sext" if is_signed else "zext"
    return out.value(f"{instruction} {ours} {value} to {theirs}")
