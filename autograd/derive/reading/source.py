"""Finds a function's syntax tree, and points at its lines in errors."""

import ast
import dis
import functools
import inspect
import sys
import types
from typing import Any

from gradloom.ops.core import Op

from .context import UnsupportedCode

_INCIDENTAL = ("PUSH_NULL", "PRECALL", "EXTENDED_ARG", "NOP")


def without_wrappers(called: Any) -> Any:
    """What is behind the wrappers that change no result: a cache's, and that of an operator in ``nd``.

    Any other decorator is part of the function.
    """
    while (inner := getattr(called, "__wrapped__", None)) is not None:
        home = getattr(called, "__globals__", {}).get("__name__", "")
        if not (hasattr(called, "cache_info") or (isinstance(inner, Op) and home.startswith("gradloom."))):
            break
        called = inner
    return called


@functools.lru_cache(maxsize=8)
def _definitions(text: str) -> list[ast.FunctionDef | ast.Lambda]:
    tree = compile(text, "<source>", "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda)]


def definition_of(function: types.FunctionType) -> ast.FunctionDef | ast.Lambda:
    """The ``def`` or ``lambda`` that made a function."""
    code = function.__code__
    try:
        text = _command_that_made(code) if code.co_filename == "<string>" else "".join(inspect.findsource(code)[0])
    except OSError:
        text = ""
    spans = [place for place in code.co_positions() if None not in place and place[2:] != (0, 0)]
    for node in reversed(_definitions(text)):  # the innermost first, since a lambda may be within another
        first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
        if (first, getattr(node, "name", "<lambda>")) != (code.co_firstlineno, code.co_name):
            continue
        # Several lambdas may share a line.
        if isinstance(node, ast.FunctionDef) or any(_is_within(node.body, *span) for span in spans):
            if _outline_of(code) not in _outlines(text, first) and "@py_assert" not in str(code.co_varnames):
                raise UnsupportedCode("its file has changed since it was defined; import it again", function.__name__)
            return node
    raise UnsupportedCode("its source cannot be found; define it in a file or a notebook", function.__name__)


def _outline_of(code: types.CodeType) -> tuple[object, ...]:
    """What some code does, less the instructions that depend on what else was compiled with it."""
    steps: list[object] = []
    for step in dis.get_instructions(code):
        if isinstance(step.argval, types.CodeType):
            steps.append(_outline_of(step.argval))
        elif step.opname not in _INCIDENTAL:
            steps.append((step.opname.replace("METHOD", "ATTR"), step.opcode in dis.hasjrel or repr(step.argval)))
    return tuple(steps)


@functools.lru_cache(maxsize=8)
def _compiled(text: str) -> list[types.CodeType]:
    found = [compile(text, "<source>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)]
    for code in found:  # which grows meanwhile
        found += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
    return found


def _outlines(text: str, line: int) -> list[tuple[object, ...]]:
    return [_outline_of(code) for code in _compiled(text) if code.co_firstlineno == line]


def _command_that_made(code: types.CodeType) -> str:
    """The text of ``python -c``, which Python keeps nowhere else, if it is this code's source."""

    def holds(outer: Any) -> bool:
        return isinstance(outer, types.CodeType) and (outer == code or any(map(holds, outer.co_consts)))

    text = sys.orig_argv[-len(sys.argv)] if sys.argv[:1] == ["-c"] else ""
    return text if holds(compile(text, "<string>", "exec")) else ""


def _is_within(node: ast.expr, line: int | None, _: int | None, column: int | None, __: int | None) -> bool:
    return (node.lineno, node.col_offset) <= (line, column) <= (node.end_lineno, node.end_col_offset)
