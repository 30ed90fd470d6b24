"""Reducing a segment again at another scale, when its total left the range of floats on the way.

This suits a sum whose result scales with its input. Its ``rescue`` maps a result to the power of two by which to
multiply the elements, which is 1 for a sound result. So ordinary data pays for one test for each segment.
"""

from collections.abc import Sequence

from .formula import Formula, indent


def rescue_lines(formula: Formula, arrays: Sequence[int], place: str, column: str = "0") -> list[str]:
    """Source that replaces ``out[place]``, the result of one column of the segment ``item``, if it is not sound."""
    loads = [f"v{n} = x{n}[at{n} + j * row{n} + {column} * step{n}]" for n in arrays]
    term = f"recent = real(combine(recent, v{formula.results[0]} * unit))"
    carry = ["if j & 63 == 63:", "    again, recent = real(again + recent), real(identity)"]  # one long sum would drift
    redo = [
        *(f"at{n} = origin(layout, int64({i}), item)" for i, n in enumerate(arrays, 3)),
        "again = recent = real(identity)",
        "for j in range(min(segment, length - origin(layout, int64(0), item))):",
        *indent([*loads, *formula.lines(), term, *carry]),
        f"out[{place}] = finish(real(again + recent), real(count)) / unit",
    ]
    return [f"unit = rescue(real(out[{place}]))", "if unit != 1:", *indent(redo)]


def rescue_loop(formula: Formula, arrays: Sequence[int], by_columns: bool) -> list[str]:
    """The same for the columns of an item, or else for all items. A loop that vectorises looks at them first."""
    loop, place, column = (
        ("for i in range(width):", "at + i", "i") if by_columns else ("for item in range(start, stop):", "item", "0")
    )
    look = ["unsound = False", loop, f"    unsound |= rescue(real(out[{place}])) != 1"]
    return [*look, "if unsound:", *indent([loop, *indent(rescue_lines(formula, arrays, place, column))])]
