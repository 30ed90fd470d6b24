"""Learning rates as functions of the number of updates so far, and of nothing else."""

import bisect
import itertools
import math
from collections.abc import Sequence

from gradloom.engine.errors import BadValue


class LRScheduler:
    """Called with the number of updates, gives the learning rate. A subclass defines ``__call__``.

    For the first ``warmup_steps``, the rate rises from ``warmup_begin_lr`` to ``base_lr`` (``linear``) or stays there
    (``constant``).
    """

    def __init__(
        self, base_lr: float = 0.01, warmup_steps: int = 0, warmup_begin_lr: float = 0, warmup_mode: str = "linear"
    ) -> None:
        self._require(warmup_steps >= 0, f"warmup_steps must not be negative, but is {warmup_steps}")
        self._require(warmup_begin_lr <= base_lr, f"warmup_begin_lr {warmup_begin_lr} is above base_lr {base_lr}")
        self._require(warmup_mode in ("linear", "constant"), f"warmup_mode {warmup_mode!r} is not linear or constant")
        self.base_lr = self.warmup_final_lr = base_lr
        self.warmup_steps, self.warmup_begin_lr, self.warmup_mode = warmup_steps, warmup_begin_lr, warmup_mode

    def _require(self, holds: bool, otherwise: str) -> None:
        if not holds:
            raise BadValue(otherwise, type(self).__name__)

    def get_warmup_lr(self, num_update: int) -> float:
        """The rate at an update within the warm-up."""
        if self.warmup_mode == "constant":
            return self.warmup_begin_lr
        return self.warmup_begin_lr + (self.warmup_final_lr - self.warmup_begin_lr) * num_update / self.warmup_steps

    def __call__(self, num_update: int) -> float:
        raise NotImplementedError(f"{type(self).__name__} must define __call__(num_update)")


class FactorScheduler(LRScheduler):
    """Multiplies the rate by ``factor`` after every ``step`` updates, down to ``stop_factor_lr``."""

    def __init__(
        self,
        step: int,
        factor: float = 1,
        stop_factor_lr: float = 1e-8,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self._require(step >= 1, f"step must be 1 or more, not {step}")
        self._require(factor <= 1, f"factor must be at most 1, not {factor}")
        self.step, self.factor, self.stop_factor_lr = step, factor, stop_factor_lr

    def __call__(self, num_update: int) -> float:
        if num_update < self.warmup_steps:
            return self.get_warmup_lr(num_update)
        times = math.ceil(num_update / self.step) - 1
        return max(self.base_lr * self.factor**times, self.stop_factor_lr) if times > 0 else self.base_lr


class MultiFactorScheduler(LRScheduler):
    """Multiplies the rate by ``factor`` after each of the updates that ``step`` lists."""

    def __init__(
        self,
        step: Sequence[int],
        factor: float = 1,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        rises = all(a < b for a, b in itertools.pairwise([0, *step]))
        self._require(rises and len(step) > 0, f"step must list rising, positive updates, not {step}")
        self._require(factor <= 1, f"factor must be at most 1, not {factor}")
        self.step, self.factor = step, factor

    def __call__(self, num_update: int) -> float:
        if num_update < self.warmup_steps:
            return self.get_warmup_lr(num_update)
        return self.base_lr * self.factor ** bisect.bisect_left(self.step, num_update)


class _Decay(LRScheduler):
    """Falls along a curve from the ``base_lr`` that it was made with to ``final_lr``, reached at ``max_update``."""

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(base_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self._require(max_update > warmup_steps, f"max_update {max_update} must exceed warmup_steps {warmup_steps}")
        self.base_lr_orig, self.max_update, self.final_lr = base_lr, max_update, final_lr
        self.max_steps = max_update - warmup_steps

    def _remaining(self, progress: float) -> float:
        raise NotImplementedError

    def __call__(self, num_update: int) -> float:
        if num_update < self.warmup_steps:
            return self.get_warmup_lr(num_update)
        progress = min((num_update - self.warmup_steps) / self.max_steps, 1)
        return self.final_lr + (self.base_lr_orig - self.final_lr) * self._remaining(progress)


class CosineScheduler(_Decay):
    """Falls along half a cosine from ``base_lr`` to ``final_lr``, reached at ``max_update``."""

    def _remaining(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


class PolyScheduler(_Decay):
    """Falls as ``(1 - progress) ** pwr`` from ``base_lr`` to ``final_lr``, reached at ``max_update``."""

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        pwr: float = 2,
        final_lr: float = 0,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        super().__init__(max_update, base_lr, final_lr, warmup_steps, warmup_begin_lr, warmup_mode)
        self.power = pwr

    def _remaining(self, progress: float) -> float:
        return (1 - progress) ** self.power
