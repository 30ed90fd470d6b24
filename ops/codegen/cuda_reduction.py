"""The GPU's kernel for one pass of a reduction."""

import functools
from collections.abc import Callable
from typing import Any

from gradloom.engine.compiler.builtin import Scalar
from gradloom.engine.cuda.teams import UNROLL, folding, quotient

from .formula import Formula, indent
from .rescue import rescue_lines


@functools.lru_cache(maxsize=4096)
def segment_body(
    combine: Callable[..., Any],
    merge: Callable[..., Any],
    finish: Callable[..., Any],
    rescue: Callable[[float], float] | None,
    formula: Formula,
    is_array: tuple[bool, ...],
) -> Callable[..., None]:
    """A team reduces a segment. Along any axis but the last it has one lane, and its neighbours the next columns."""
    arrays = [n for n, answer in enumerate(is_array) if answer]
    numbers = [n for n, answer in enumerate(is_array) if not answer]

    def loop(count: int) -> list[str]:
        lines = [f"v{n}_{k} = x{n}[at{n} + (i + {k} * lanes) * row{n}]" for k in range(count) for n in arrays]
        for k in range(count):
            lines += [*(f"v{n} = v{n}_{k}" for n in arrays), *formula.lines()]
            lines.append(f"total = real(combine(total, v{formula.results[0]}))")
        return [f"while i + {count - 1} * lanes < reach:", *indent([*lines, f"i += {count} * lanes"])]

    parameters = [*(f"x{n}" for n in arrays), *(f"v{n}" for n in numbers), *(f"row{n}, step{n}" for n in arrays)]
    lines = [
        "item, lane = quotient(start, lanes), start & lanes - 1",
        "reach = min(segment, length - origin(layout, int64(0), item))",
        *(f"at{n} = origin(layout, int64({i}), item)" for i, n in enumerate(arrays, 3)),
        "total, i = real(identity), lane",
        *loop(UNROLL),
        *loop(1),
        "total = fold(total, lane, lanes, cells)",
        "if lane == 0:",
        "    out[item] = finish(total, real(count))",
        *indent(rescue_lines(formula, arrays, "item") if rescue else []),
    ]
    rest = "out, layout, length, segment, columns, count, identity, lanes, cells"
    names = {"combine": Scalar(combine), "finish": finish, "fold": folding(Scalar(merge)), "quotient": quotient}
    header = f"def body(start, stop, {', '.join(parameters)}, {rest}):"
    return formula.define([header, *indent(lines)], rescue=rescue, **names)
