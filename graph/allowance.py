"""When a new plan is worth making. Until then, a function runs operator by operator."""

from collections import deque
from collections.abc import Hashable

from .planning import GraphPlan

# Rough times in nanoseconds. They depend on nothing but sizes, so a program makes the same plans in each run.
_PLANNING_A_STEP = 200_000
_CALLING_A_STEP = 4_000
_WRITING_A_BYTE = 0.3
_SHARE = 0.05  # of the time of calls without a plan, which planning may add
_MOST_SAVED_UP, _MOST_OWED = 8, 1  # plans
_FREE_MODES = 8
_LATELY = 32  # calls without a plan
_OFTEN = 2, 8, 8  # for each plan on credit in turn, how many of those must have had its shapes


class Allowance:
    """A plan costs as much as dozens of calls, and its shapes may never come again. So calls pay for it beforehand.

    A call without a plan earns a share of its own time, and a replay half of what it spares Python. The first plan
    of a **mode**, which is a kind of call but for its shapes, is free. A few frequent shapes get theirs on credit.
    """

    __slots__ = ("_for_a_call", "_for_a_replay", "_missed", "_modes", "_often", "_saved", "replays")

    def __init__(self) -> None:
        self.replays = 0  # since it was last asked
        self._modes: set[Hashable] = set()
        self._missed: deque[int] = deque(maxlen=_LATELY)
        self._often = deque(_OFTEN)
        self._saved = self._for_a_call = self._for_a_replay = 0.0  # in plans

    def allows_a_plan(self, kind: Hashable, mode: Hashable) -> bool:
        """Asked by each call that finds none."""
        earned, self.replays = self._for_a_call + self.replays * self._for_a_replay, 0
        self._saved = min(self._saved + earned, _MOST_SAVED_UP)
        if self._saved >= 1 or (len(self._modes) < _FREE_MODES and mode not in self._modes):
            return True
        self._missed.append(mark := hash(kind))
        if not self._often or self._missed.count(mark) < self._often[0]:
            return False
        self._often.popleft()
        return True

    def pay_for(self, plan: GraphPlan, mode: Hashable) -> None:
        """The next plan is taken to be like this one."""
        if len(self._modes) < _FREE_MODES and mode not in self._modes:
            self._modes.add(mode)
        else:
            self._saved = max(self._saved - 1, -_MOST_OWED)
        steps = plan.traced.steps
        written = sum(value.spec.nbytes for step in steps if not step.op.is_view for value in step.outputs)
        call = _CALLING_A_STEP + written * _WRITING_A_BYTE / max(len(steps), 1)
        self._for_a_call, self._for_a_replay = _SHARE * call / _PLANNING_A_STEP, _CALLING_A_STEP / 2 / _PLANNING_A_STEP
