"""The seed, and the distributions of ``nd.random``."""

from typing import Any

from gradloom.engine.errors import BadType, BadValue
from gradloom.ops.random import keys as random_keys

from .nd.random import *  # noqa: F403


def seed(seed_state: int, ctx: Any = "all") -> None:
    """Fix the random numbers from here on. One stream serves all devices and thread counts."""
    if not hasattr(seed_state, "__index__"):
        raise BadType(f"the seed must be an integer, not {seed_state!r}", "random.seed")
    if ctx != "all" and not hasattr(ctx, "device_type"):
        raise BadValue(f"ctx must be 'all' or a Context, not {ctx!r}", "random.seed")
    random_keys.seed(seed_state)
