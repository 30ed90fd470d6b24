"""Finds a function's syntax tree, and points at its lines in errors."""

import ast
import functools
import inspect
import linecache
import sys
import types
from typing import Any

from gradloom.engine.errors import BadType
from gradloom.ops.core import Op


class UnsupportedCode(BadType):
    """A function holds something that cannot be compiled or differentiated."""


def without_wrappers(called: Any) -> Any:
    """What is behind the wrappers that change no result: Numba's, a cache's, and that of an operator in ``nd``.

    Any other decorator is part of the function.
    """
    while True:
        inner = getattr(called, "__wrapped__", None)
        is_numbas = type(called).__module__.startswith("numba.")
        if is_numbas and inner and _converts_to_integers(called):
            raise UnsupportedCode("its Numba signature has integers, but every value here is a float", inner.__name__)
        is_exported = isinstance(inner, Op) and getattr(called, "__globals__", {}).get("__name__", "").startswith(
            "gradloom."
        )
        if inner is None or not (is_numbas or is_exported or hasattr(called, "cache_info")):
            return called
        called = inner


def _converts_to_integers(wrapper: Any) -> bool:
    """Whether the types that were declared to ``njit`` or ``vectorize`` leave it no way to keep fractions."""
    if any("float" not in str(kind) for kind in getattr(wrapper, "locals", {}).values()):
        return True
    if hasattr(wrapper, "types"):  # a ufunc, whose loops are spelled like "dd->d"
        return bool(getattr(wrapper, "_frozen", False)) and not any(set(loop) <= set("fd?->") for loop in wrapper.types)
    is_declared = not getattr(wrapper, "_can_compile", True)
    return is_declared and all("int" in str(signature.return_type) for signature in wrapper.nopython_signatures)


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
            return node
    raise UnsupportedCode("its source cannot be found; define it in a file or a notebook", function.__name__)


def _command_that_made(code: types.CodeType) -> str:
    """The text of ``python -c``, which Python keeps nowhere else, if it is this code's source."""

    def holds(outer: Any) -> bool:
        return isinstance(outer, types.CodeType) and (outer == code or any(map(holds, outer.co_consts)))

    text = sys.orig_argv[-len(sys.argv)] if sys.argv[:1] == ["-c"] else ""
    return text if holds(compile(text, "<string>", "exec")) else ""


def _is_within(node: ast.expr, line: int | None, _: int | None, column: int | None, __: int | None) -> bool:
    return (node.lineno, node.col_offset) <= (line, column) <= (node.end_lineno, node.end_col_offset)


def refusal(function: types.FunctionType, node: ast.stmt | ast.expr, reason: str) -> UnsupportedCode:
    """The error for a piece of a function."""
    file = function.__code__.co_filename
    line = linecache.getline(file, node.lineno).strip()
    return UnsupportedCode(f'{reason}\n  File "{file}", line {node.lineno}\n    {line}', function.__name__)
