"""Checks derivatives at an operator's special values, where it may have a kink, a jump or a pole."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from gradloom.engine.launch import Shape
from gradloom.ops.core import Draw

from .calls import Function, Values, float_outputs
from .dialects import Dialect
from .subject import Subject

_STEPS = (1e-4, 1e-5)  # wide, since formulas tend to cancel near these points
_TINY_STEP = 1e-100  # from 0, where it leaves nothing of the smooth terms' curvature
_TOLERANCE = 1e-3
_ROUNDING = 1e-14


class NotingDraw(Draw):
    """Draws ordinary float64 arrays, and notes the special values that each was declared with."""

    def __init__(self, integer: Callable[[int, int], int]) -> None:
        super().__init__(integer, np.dtype("float64"), "gradients")
        self.noted: list[tuple[Values, Sequence[float]]] = []

    def array(self, shape: Shape, low: float = -3, high: float = 3, special: Sequence[float] = ()) -> Values:
        self.noted.append((super().array(shape, low, high), special))
        return self.noted[-1][0]

    def special_values(self, array: Values) -> list[float]:
        """Those of an array that it drew. At NaN, any gradient will do."""
        return [x for drawn, special in self.noted if drawn is array and array.size for x in special if x == x]


class _Probe:
    """A function at a point. Its outputs are weighted by random heads and summed."""

    def __init__(self, subject: Subject, points: list[Values]) -> None:
        self.points, self.evaluate, rng = points, subject.evaluate, np.random.default_rng(0)
        self.values = self.evaluate(points)
        self.heads = [np.asarray(rng.standard_normal(y.shape)) for y in self.values]


def check_special_values(
    function: Function, points: list[Values], specials: list[list[float]], order: int, training: bool
) -> None:
    """Put each special value first in its input, alone and in all inputs that have it, and check the derivatives."""
    subject = Subject(Dialect(training), lambda arrays: float_outputs(function, arrays, training), 0)
    for value, chosen in _placements(specials):
        moved, differentiated = [x.copy() for x in points], subject
        for position in chosen:
            moved[position].flat[0] = value
        for level in range(1, order + 1 if math.isfinite(value) else 2):
            probe = _Probe(differentiated, moved)
            if not all(np.isfinite(y).all() for y in probe.values):
                break
            gradients = differentiated.gradients(moved, probe.heads)
            for position in chosen:
                found, slopes = float(gradients[position].flat[0]), _one_sided_slopes(probe, position)
                if not _is_plausible(found, slopes) and not _creeps_toward(found, probe, position):
                    raise AssertionError(
                        f"the derivative of order {level} with respect to input {position} is wrong at the special"
                        f" value {value}, where the inputs begin with {[float(x.flat[0]) for x in moved if x.size]}\n"
                        f"expected: {' or '.join(f'{slope:.6g}' for slope, _ in slopes)}\nfound:    {found:.6g}"
                    )
            differentiated, moved = differentiated.derivative(len(moved)), [*moved, *probe.heads]


def _placements(specials: list[list[float]]) -> Iterator[tuple[float, list[int]]]:
    for value in dict.fromkeys(value for each in specials for value in each):
        owners = [position for position, each in enumerate(specials) if value in each]
        yield from ((value, [position]) for position in owners)
        if len(owners) > 1:
            yield value, owners


def _slope(probe: _Probe, position: int, step: float) -> tuple[float, float]:
    """From the point to one side along an input's first element, with the error that it may hold."""
    moved = [x.copy() for x in probe.points]
    start = float(moved[position].flat[0])
    step *= max(abs(start) * 1e-4, 1) if math.isfinite(start) else 1
    moved[position].flat[0] += step
    rise = size = 0.0
    with np.errstate(all="ignore"):
        for head, here, there in zip(probe.heads, probe.values, probe.evaluate(moved), strict=True):
            rise += float(np.sum(head * (there - here)))
            size += float(np.sum(np.abs(head * here), where=there != here))
    return rise / step, _TOLERANCE * (1 + abs(rise / step)) + _ROUNDING * size / abs(step)


def _one_sided_slopes(probe: _Probe, position: int) -> list[tuple[float, float]]:
    """The slope and its error on each side that is in the domain; or none, if the function jumps or is too steep."""
    slopes = []
    for side in (-1, 1):
        (coarse, _), (fine, error) = (_slope(probe, position, side * step) for step in _STEPS)
        if math.isnan(fine):
            continue
        if not abs(coarse - fine) <= error < math.inf:
            return []
        slopes.append((fine, error))
    return slopes


def _creeps_toward(found: float, probe: _Probe, position: int) -> bool:
    """Whether an infinite derivative is where the slope is heading, however slowly, as that of ``x**0.999`` at 0.

    Each tenth of the step then adds a little more than the last. A slope that has a limit would add less, and
    rounding ten times as much.
    """
    if not math.isinf(found):
        return False
    for step in (_STEPS[0], -_STEPS[0], _TINY_STEP, -_TINY_STEP):
        coarse, fine, finest = (_slope(probe, position, step / divisor)[0] for divisor in (1, 10, 100))
        first, second = (math.copysign(1, found) * gain for gain in (fine - coarse, finest - fine))
        if 0 < first <= second < 2 * first:
            return True
    return False


def _is_plausible(found: float, slopes: list[tuple[float, float]]) -> bool:
    """Where the two sides agree it must be their slope. At a kink or at the domain's edge, it must be finite."""
    if len(slopes) == 2:
        (left, left_error), (right, right_error) = slopes
        if abs(left - right) <= left_error + right_error:
            return abs(found - (left + right) / 2) <= left_error + right_error
    return not slopes or math.isfinite(found)
