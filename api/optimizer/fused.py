"""Optimizers whose step is an elementwise rule. Any number of weights are updated by one call to the engine."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

from gradloom.engine.errors import BadType, BadValue
from gradloom.engine.launch import Number, Program, Slot, named
from gradloom.ops import core
from gradloom.ops.codegen.loops import convert_launch, formula_launch
from gradloom.ops.core import Array, NDArray, Spec, modes, store
from gradloom.ops.core.gradient import parameter_names
from gradloom.ops.core.primitive import as_list
from gradloom.ops.core.thread_state import Tracer
from gradloom.ops.families import Fused
from gradloom.ops.update_rules import as_limit, at_least_float32

from .optimizer import Optimizer
from .precision import state_spec, up_to_date, zero_state

# By the names of a rule's parameters: one number for all weights, or a list with one for each.
Numbers = dict[str, Any]


class FusedOptimizer(Optimizer):
    """A subclass gives its rules and their numbers. The numbers may change at any step without a new kernel."""

    _rules: ClassVar[Mapping[int, Fused]]  # by how many states they take

    def _state_count(self) -> int:
        return max(self._rules)

    def _numbers(self, indices: Sequence[Any], lr: list[float]) -> Numbers:
        """The numbers beyond ``lr``, ``wd``, ``scale`` and ``limit``, or in their place."""
        raise NotImplementedError

    def _counts(self, indices: Sequence[Any]) -> list[int]:
        return list(map(self._index_update_count.__getitem__, indices))

    def create_state(self, index: Any, weight: NDArray) -> Any:
        states = tuple(zero_state(weight) for _ in range(self._state_count()))
        return states if len(states) > 1 else states[0] if states else None

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        if isinstance(weight, list | tuple):
            Batch(self, index, weight, grad, state, has_masters=False).step()
            return
        with self._rows_to_update(weight, grad, state) as (weight, grad, state):
            Batch(self, [index], [weight], [grad], [state], has_masters=False).step()

    def can_batch(self) -> bool:
        """Whether a ``Batch`` does just what ``update_multi_precision`` would: nothing on the way is overridden."""
        return self._inherits("update", "update_multi_precision")

    def _inherits(self, *names: str) -> bool:
        return all(getattr(getattr(self, name), "__func__", None) is getattr(FusedOptimizer, name) for name in names)


class Batch:
    """The update of some weights on one device, checked once and then pushed at every step."""

    def __init__(
        self,
        optimizer: FusedOptimizer,
        indices: Sequence[Any],
        weights: Sequence[NDArray],
        grads: Sequence[NDArray],
        states: Sequence[Any],
        has_masters: bool = True,
    ) -> None:
        self.optimizer, self.indices, self.arrays = optimizer, list(indices), list(grads)
        self.layout: list[tuple[Fused, Spec, int, bool]] = []
        self.run: Callable[..., Any] | None = None
        self.replica, self.asks_for_each = optimizer._device, not optimizer._inherits("_get_lr", "_get_wd")
        for index, weight, grad, state in zip(indices, weights, grads, states, strict=True):
            self._check(index, "the weight", weight)
            self._check(index, "the gradient", grad, weight.spec)
            has_master = has_masters and optimizer._has_master(weight)
            master, state = optimizer._swap(state) if has_master else (None, state)
            held = [] if state is None else list(state) if isinstance(state, list | tuple) else [state]
            if len(held) not in optimizer._rules:
                raise BadValue(f"the state of weight {index!r} is not from create_state", type(optimizer).__name__)
            kept = [*held, master] if has_master else held
            for array in kept:
                self._check(index, "a state", array, state_spec(weight.spec))
            self.layout.append((optimizer._rules[len(held)], weight.spec, len(held), has_master))
            self.arrays += [weight, *kept]

    def _check(self, index: Any, role: str, array: object, wanted: Spec | None = None) -> None:
        name = type(self.optimizer).__name__
        if not isinstance(array, Array) or array.spec.dtype.kind != "f":
            raise BadType(f"for weight {index!r}, {role} must be an NDArray of floats", name)
        found, wanted = array.spec, wanted or array.spec
        if (found.shape, found.dtype, found.context.backend) != (wanted.shape, wanted.dtype, wanted.context.backend):
            raise BadValue(f"for weight {index!r}, {role} is {found} but must be {wanted}", name)

    def _next_numbers(self) -> Numbers:
        """Count an update, and give its numbers."""
        optimizer, indices = self.optimizer, self.indices
        optimizer._set_current_context(self.replica)
        optimizer._update_count(indices)
        if self.asks_for_each:
            lr, wd = list(map(optimizer._get_lr, indices)), list(map(optimizer._get_wd, indices))
        else:
            lr, wd = optimizer._get_lrs(indices), optimizer._get_wds(indices)
        limit = as_limit(optimizer.clip_gradient or None)
        return {"lr": lr, "wd": wd, "scale": optimizer.rescale_grad, "limit": limit} | optimizer._numbers(indices, lr)

    def _trace(self, tracer: Tracer) -> None:
        """The update as operators, on numbers that are worked out at each run."""
        names = [_number_names(rule, count) for rule, _, count, _ in self.layout]

        def source() -> list[float]:
            numbers = self._next_numbers()
            return [x[i] if type(x := numbers[name]) is list else x for i, own in enumerate(names) for name in own]

        numbers = iter(tracer.numbers(source, [float] * sum(map(len, names))))
        arrays = iter(self.arrays[len(self.layout) :])
        with modes(recorder=None):
            for (rule, spec, count, has_master), grad, own in zip(self.layout, self.arrays, names, strict=False):
                weight, *held = itertools.islice(arrays, 1 + count + has_master)
                operands = [*map(at_least_float32, (weight, grad)), *held[:count], *itertools.islice(numbers, len(own))]
                if has_master:
                    rule, operands = (
                        _through_master(rule),
                        [held[-1], at_least_float32(held[-1].astype(spec.dtype)), *operands],
                    )
                new, *states = as_list(rule(*operands))
                store([new.astype(spec.dtype, copy=False), *states], [weight, *held])

    def step(self) -> None:
        """Count an update and push it."""
        if core.state.tracer is not None:
            self._trace(core.state.tracer)
            return
        numbers, values = self._next_numbers(), []
        for number in numbers.values():
            if type(number) is list:
                values += number
            else:
                values.append(number)
        if self.run is None:
            self.run = _compile(tuple(self.layout), tuple((name, type(x) is list) for name, x in numbers.items()))
        self.run(*values, *[array._data for array in self.arrays])


def _number_names(rule: Fused, state_count: int) -> Sequence[str]:
    return parameter_names(rule.function)[2 + state_count :]


@functools.cache
def _through_master(rule: Fused) -> Fused:
    """A rule that takes a master weight and its rounded value first, and gives the new master last."""

    def step(master: Array, rounded: Array, weight: Array, *rest: Array) -> list[Array]:
        new, *states = rule.function(up_to_date(master, rounded, weight), *rest)
        return [new, *states, new]

    return Fused(step)


@functools.lru_cache(maxsize=1024)
def _compile(layout: tuple[tuple[Fused, Spec, int, bool], ...], names: tuple[tuple[str, bool], ...]) -> Any:
    """A function of the numbers, the gradients, and then each weight's arrays in the order of ``Batch.arrays``."""
    numbers = {name: [Number(float) for _ in (layout if is_list else [0])] for name, is_list in names}
    grads, targets, launches = [], [], []
    for i, (rule, spec, state_count, has_master) in enumerate(layout):
        wide = state_spec(spec)
        grad, weight, states = spec.slot(), spec.slot(), [wide.slot() for _ in range(state_count)]
        used = [numbers[name][i % len(numbers[name])] for name in _number_names(rule, state_count)]
        operands: list[Slot | Number] = [weight, grad, *states, *used]
        outputs, steps = [weight, *states], []
        if has_master:
            master, rounded = wide.slot(), spec.slot()
            rule, operands, outputs = _through_master(rule), [master, rounded, *operands], [*outputs, master]
            steps.append(convert_launch(master, rounded))
        kernel = rule.primitive(wide.dtype, len(operands))
        if spec.size:
            launches += [*steps, formula_launch(kernel.formula(wide.dtype), [*operands, *kernel.constants], outputs)]
        grads.append(grad)
        targets += outputs
    inputs: list[Any] = [*(number for each in numbers.values() for number in each), *grads]
    return layout[0][1].context.backend.compile(Program(named("optimizer update", launches), inputs, targets, []))
