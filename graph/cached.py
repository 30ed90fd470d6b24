"""Functions that are traced once for each kind of call, and replayed from then on."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from gradloom.engine.errors import BadType
from gradloom.ops.core import Array, NDArray, state
from gradloom.ops.core.caching import Cache
from gradloom.ops.core.unknown import NeedsValues, NotYet

from .allowance import Allowance
from .planning import Function, GraphPlan, lock, planned
from .running import can_replay, replayed

MOST_PLANS = 128

_PLACE = operator.attrgetter("dtype", "context")


class CachedFunction:
    """Wraps ``function(*arrays) -> arrays``. A call is one native replay and one node of the tape.

    A plan serves one set of specs, mode and choice of wanted gradients. It is made when the ``Allowance``
    permits. A function that reads values, as ``boolean_mask`` does, has no
    plan and is simply called. So is one that is given a sparse array.
    """

    def __init__(self, function: Function, name: str = "CachedOp", parameters: Iterable[int] = ()) -> None:
        """``parameters`` are the positions of arrays that seldom change, such as weights."""
        self.function, self.name, self.parameters = function, name, tuple(parameters)
        self._plans: Cache[tuple[Hashable, ...], GraphPlan | None] = Cache(MOST_PLANS)
        self._allowance = Allowance()
        self._untraceable: Cache[tuple[Hashable, ...], bool] = Cache(MOST_PLANS)  # keys without their shapes

    def __deepcopy__(self, memo: dict[int, Any]) -> CachedFunction:
        return CachedFunction(self.function, self.name, self.parameters)

    def _plan(self, arrays: Sequence[Any], insists: bool = False) -> GraphPlan | None:
        specs, wanted = [], []
        try:
            for x in arrays:
                if type(x) is not NDArray and x.stype != "default":
                    return None
                specs.append(x.spec)
                wanted.append(x._node and x._node[0].is_live)
        except AttributeError:
            raise BadType("every input must be an NDArray", self.name) from None
        tracked = None if state.recorder is None else tuple(wanted)
        key = state.training, tracked, tuple(specs)
        plan = self._plans.get(key)
        if plan is not None and (not (plan.conditions or plan.captured) or plan.is_current()):
            self._allowance.replays += 1
            return plan
        with lock:
            if key in self._plans and (plan is None or self._plans[key] is not plan):
                return self._plans[key]
            mode = state.training, tracked, *map(_PLACE, specs)
            if not insists and (mode in self._untraceable or not self._allowance.allows_a_plan(key, mode)):
                return None
            try:
                plan = planned(self.function, specs, tracked or [None] * len(specs), self.parameters)
            except NotYet:
                return None
            except NeedsValues:
                self._untraceable.keep(mode, True)
                return self._plans.keep(key, None)
            self._allowance.pay_for(plan, mode)
            return self._plans.keep(key, plan)

    def __call__(self, *arrays: Any) -> list[Any]:
        return self.on(arrays)

    def on(self, arrays: Sequence[Any]) -> list[Any]:
        """The same call, which is quicker without the star."""
        observer = state.observer
        plan = None if state.tracer is not None or (observer and observer.sees_primitives) else self._plan(arrays)
        if plan is None or (plan.written and not can_replay(plan, arrays)):
            return list(self.function(*arrays))
        return replayed(plan, arrays, (), self.name)

    def describe(self, *arrays: Array) -> str:
        """The plan that a call in the present mode would run, with a line for each kernel."""
        plan = self._plan(arrays, insists=True)
        return "no plan: the function needs its inputs' values" if plan is None else plan.describe()
