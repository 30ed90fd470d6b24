"""Where a loop keeps values for the way back.

Each turn has a frame, with a slot for each value. A loop that always makes all its turns reserves their frames at once,
slot by slot, so that it still vectorises. Any other links each frame to the one before.
"""

from gradloom.engine.procedures.building import assign, builder, call, for_each, load, serve, smaller, store
from gradloom.engine.procedures.syntax import I64, ZERO, Atom, Command, Load, Loop, Var

_MOST_TURNS = 1 << 46  # more could not be reserved, and their bytes might overflow
_MOST_AHEAD = 512  # words


class Frames:
    """``whole`` is the address of all of a loop's frames, or of the last one."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.slots: dict[Var, int] = {}
        self.whole, self.own = Var(I64), Var(I64, "links")

    def _place(self, var: Var) -> tuple[Var, Atom]:
        slot, base = self.slots.setdefault(var, len(self.slots)), Var(I64, ("tape", var))
        if self.loop.is_counted:
            assign(base, self.whole + self.loop.args[0] * (8 * slot))
            return base, self.loop.counter
        assign(base, self.own + 8 * (slot + 1))
        return base, ZERO

    def save(self, var: Var) -> None:
        """In a turn."""
        store(*self._place(var), var)

    def recall(self, var: Var) -> None:
        """In a turn of the way back."""
        builder().add(Load((var,), self._place(var)))

    def begin(self) -> None:
        """Before the loop."""
        nbytes = smaller(self.loop.args[0], _MOST_TURNS) * (8 * len(self.slots))
        assign(self.whole, serve(Command.RESERVE, nbytes) if self.loop.is_counted else ZERO)

    def look_ahead(self) -> None:
        """Before the loop's way back. What lies before its frames is read next, which no processor foresees."""
        if self.loop.is_counted:
            lines = call("quotient", smaller(self.loop.args[0] * len(self.slots), _MOST_AHEAD), 8)
            for_each([lines], lambda line: serve(Command.PREFETCH, self.whole - 64 * (lines - line[0])))

    def begin_turn(self) -> None:
        if not self.loop.is_counted:
            assign(self.own, serve(Command.RESERVE, 8 * (len(self.slots) + 1)))
            store(self.own, 0, self.whole)
            assign(self.whole, self.own)

    def step_back(self, cursor: Var) -> None:
        """At the start of a turn of the way back. The cursor begins as ``whole``."""
        if not self.loop.is_counted:
            assign(self.own, cursor)
            assign(cursor, load(self.own, 0, I64))
