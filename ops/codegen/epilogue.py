"""Runs an elementwise launch on each block of another launch's output, while the block is still in cache."""

import functools
from collections.abc import Callable
from typing import Any

from gradloom.engine.launch import Launch, Update, Write


def with_epilogue(head: Launch, loop: Launch) -> list[Launch]:
    """One launch that does both, if the first says what its items cover; the second updates its output in place."""
    if head.covers is None or not loop.over:
        return [head, loop]
    cover, *geometry = head.covers
    written = {arg.slot.region for arg in head.args if isinstance(arg, Write)}
    later = [Write(arg.slot) if isinstance(arg, Update) and arg.slot.region in written else arg for arg in loop.args]
    body = _body(head.body, len(head.args), loop.body, len(later), cover, len(geometry))
    cost = head.cost + loop.cost * loop.over / head.over
    return [Launch(body, *head.args, *later, *geometry, over=head.over, cost=cost, real=head.real)]


@functools.lru_cache(maxsize=1024)
def _body(
    first: Any, first_count: int, second: Any, second_count: int, cover: Any, cover_count: int
) -> Callable[..., None]:
    a, b, c = (
        ", ".join(f"{x}{i}" for i in range(n))
        for x, n in zip("abc", (first_count, second_count, cover_count), strict=True)
    )
    lines = [
        f"def body(start, stop, {a}, {b}, {c}):",
        "    for item in range(start, stop):",
        f"        first(item, item + 1, {a})",
        "        for piece in range(c0):",
        f"            at, rows, pitch, count = cover(item, piece, {c.removeprefix('c0, ')})",
        "            if pitch == count:",
        "                rows, count = min(rows, 1), rows * count",
        "            for row in range(rows):",
        f"                second(at + row * pitch, at + row * pitch + count, {b})",
    ]
    scope = {"first": first, "second": second, "cover": cover, "__name__": __name__}
    exec("\n".join(lines), scope)
    return scope["body"]
