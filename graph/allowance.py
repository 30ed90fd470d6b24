"""When a new plan is worth making. Until then, a function runs operator by operator."""

from .planning import GraphPlan

# Rough times in nanoseconds. They depend on nothing but sizes, so a program makes the same plans in each run.
_PLANNING_A_STEP = 200_000
_CALLING_A_STEP = 4_000
_WRITING_A_BYTE = 0.3
_SHARE = 0.05  # of the time of calls without a plan, which planning may add
_MOST_SAVED_UP = 8  # plans


class Allowance:
    """A plan costs as much as dozens of calls, and its shapes may never come again. So calls pay for it beforehand.

    A call without a plan earns a share of its own time, and a replay half of what it spares Python.
    """

    __slots__ = ("_for_a_call", "_for_a_replay", "_free", "_saved", "replays")

    def __init__(self, free_plans: int = 0) -> None:
        self.replays = 0  # since it was last asked
        self._free = free_plans
        self._saved, self._for_a_call, self._for_a_replay = 0.0, 1.0, 1.0  # in plans

    def allows_a_plan(self) -> bool:
        """Asked by each call that finds none."""
        earned, self.replays = self._for_a_call + self.replays * self._for_a_replay, 0
        self._saved = min(self._saved + earned, _MOST_SAVED_UP)
        return self._free > 0 or self._saved >= 1

    def pay_for(self, plan: GraphPlan) -> None:
        """The next plan is taken to be like this one."""
        if self._free:
            self._free -= 1
        else:
            self._saved = max(self._saved - 1, 0)
        steps = plan.traced.steps
        written = sum(value.spec.nbytes for step in steps if not step.op.is_view for value in step.outputs)
        call = _CALLING_A_STEP + written * _WRITING_A_BYTE / max(len(steps), 1)
        self._for_a_call, self._for_a_replay = _SHARE * call / _PLANNING_A_STEP, _CALLING_A_STEP / 2 / _PLANNING_A_STEP
