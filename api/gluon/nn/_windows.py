"""The options that convolutions and poolings share."""

from collections.abc import Sequence

import numpy as np

from gradloom.gluon._errors import Refused, check_choice

Sizes = int | Sequence[int]


def per_axis(name: str, sizes: Sizes, rank: int) -> tuple[int, ...]:
    """A size for each spatial axis, from one for all or from one for each."""
    spread = tuple(np.repeat(sizes, rank).tolist() if np.ndim(sizes) == 0 else np.ravel(sizes).tolist())
    if len(spread) != rank:
        raise Refused(f"{name} must be a number or {rank} of them, not {sizes!r}")
    return spread


def checked_layout(layout: str | None, rank: int) -> str:
    """A layout with the channels first, which is the default, or last."""
    spatial = "DHW"[-rank:]
    check_choice("layout", layout, None, f"NC{spatial}", f"N{spatial}C")
    return layout or f"NC{spatial}"
