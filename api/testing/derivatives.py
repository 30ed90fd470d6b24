"""Judges the gradients at one point against finite differences."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from .calls import Values
from .slopes import Neighbourhood
from .subject import Points, Subject, joined, largest, split

_STEPS = (1e-6, 1e-7)  # a kink may lie within one step of a point, but hardly within both
_ROUNDING = 4  # units in the last place
_MOST_NOISE = 10  # tolerances, if so short a step is to prove anything
_MOST_KINKS = 3  # elements that are moved alone
_CONFIRMATIONS = 7
_MOST_SHOWN = 64  # elements of a gradient


class Fault(NamedTuple):
    """A property that does not hold."""

    headline: str
    details: Callable[[], list[str]] = list


class Standard(NamedTuple):
    """What a point is held to."""

    tolerance: float = 1e-6
    size: float | None = None  # of the outputs at the user's own point, if this is another
    # Where kinks pile up, as in a ReLU network at 0, no convention keeps between the slopes.
    has_lone_kinks: bool = True


def _unit(x: Values) -> float:
    """How far an input is moved by a step of 1."""
    scale = largest(x)
    return 1.0 if scale == 0 or 1e-2 <= scale <= 1e4 else scale


def size_of(values: Values) -> float:
    return min(largest(values), 1) or 1.0


class Examination:
    """The outputs are weighted by random heads and summed. Most points cost one pair of calls for each input."""

    def __init__(
        self, subject: Subject, points: Points, names: list[str], standard: Standard, rng: np.random.Generator
    ) -> None:
        """``names`` are those of the derivatives with respect to each input."""
        self.subject, self.points, self.names, self.standard, self.rng = subject, points, names, standard, rng
        self.outputs = subject.evaluate(points)
        values = joined(self.outputs)
        size = standard.size or size_of(values)
        precision = joined([np.full(y.shape, np.finfo(y.dtype).eps) for y in self.outputs])
        rounding = _ROUNDING * precision * (np.abs(values) + size)
        self.around = Neighbourhood(self._values_at, joined(points), values, rounding, size)
        self.head = np.where(np.isfinite(values), rng.standard_normal(values.size), 0)
        self.units = joined([np.full(x.shape, _unit(x)) for x in points])
        self.owners = joined([np.full(x.shape, i) for i, x in enumerate(points)]).astype(int)

    @property
    def heads(self) -> list[Values]:
        return split(self.head, self.outputs)

    def _values_at(self, point: Values) -> Values:
        """NaN beyond the function's domain."""
        try:
            found = self.subject.evaluate(split(point, self.points))
        except Exception:
            found = []
        fits = [y.shape for y in found] == [y.shape for y in self.outputs]
        return joined(found) if fits else np.full_like(self.head, np.nan)

    def _gradient(self, head: Values) -> Values:
        found = self.subject.gradients(self.points, split(head, self.outputs))
        if [g.shape for g in found] != [x.shape for x in self.points]:
            raise ValueError(f"the gradients have the shapes {[g.shape for g in found]}")
        return joined(found)

    def _direction(self) -> Values:
        count = self.units.size
        return self.units * self.rng.choice([-1, 1], count) * self.rng.uniform(0.5, 1, count)

    def _direction_along_ties(self) -> Values:
        """Equal elements stay equal, and zeros stay zeros."""
        _, first, inverse = np.unique(self.around.point, return_index=True, return_inverse=True)
        return self._direction()[first][inverse] * (self.around.point != 0)

    @functools.cached_property
    def _smoothness(self) -> tuple[Values, Values]:
        return self.around.smoothness(self._direction(), self._direction())

    @functools.cached_property
    def _has_coincidences(self) -> bool:
        point = self.around.point
        return len(np.unique(np.abs(point))) < point.size or bool((point == np.round(point)).any())

    @property
    def is_regular(self) -> bool:
        """Whether the function is smooth here, or has no worse than kinks."""
        return bool(self._smoothness[0].all())

    def _is_plainly_right(self, gradient: Values, direction: Values) -> bool:
        terms, noise = gradient * direction, np.linalg.norm(self.head * self.around.rounding)
        allowed = Standard().tolerance * np.linalg.norm(terms)
        if noise / _STEPS[0] > _MOST_NOISE * self.standard.tolerance * (
            np.linalg.norm(terms) + self.around.size * np.linalg.norm(self.head)
        ):
            return False
        errors = ((abs(self.head @ self.around.central(direction, step) - terms.sum()), step) for step in _STEPS)
        return any(error <= allowed + noise / step < np.inf for error, step in errors)

    def fault(self, must_exist: bool) -> Fault | None:
        """If the derivative ``must_exist``, a point without any is a fault."""
        if must_exist and np.isnan(self.around.values).any():
            return Fault("the function is not finite there, so that may be outside its domain")
        gradient = self._gradient(self.head)
        directions = [self._direction() * (self.owners == i) for i, x in enumerate(self.points) if x.size]
        if self.standard.size is not None and self._is_plainly_right(gradient, np.sum(directions, 0)):
            return None
        if not (suspects := [each for each in directions if not self._is_plainly_right(gradient, each)]):
            return None
        is_regular, is_smooth = self._smoothness
        if must_exist and not is_regular.any():
            return Fault("the function has no derivative there, or is too noisy to measure one")
        if not np.isfinite(gradient).all() and is_regular.all():
            return self._wrong("is not finite", self.head, gradient, ~np.isfinite(gradient) * self.units)
        return next(filter(None, self._closer_looks(suspects, is_regular, is_smooth)), None)

    def _closer_looks(self, suspects: list[Values], is_regular: Values, is_smooth: Values) -> Iterator[Fault | None]:
        if self._has_coincidences and not self.standard.has_lone_kinks:
            # A kink may then hide in an output that looks smooth: relu(-relu(x)) is 0, whatever the chain rule gives.
            has_moved = self._values_at(self.around.point + _STEPS[0] ** 0.5 * self._direction()) != self.around.values
            is_smooth = is_smooth & has_moved & (is_smooth == is_regular).all()
        for direction in suspects:
            yield self._confirmed(direction, is_smooth, self._direction)
        if not (is_kinked := is_regular & ~is_smooth).any():
            return
        direction = self._direction_along_ties()
        if direction.any():
            yield self._confirmed(direction, is_kinked, self._direction_along_ties)
        for place in self._likely_kinks() if self.standard.has_lone_kinks else ():
            yield self._at_kink(place, is_kinked)

    def _confirmed(self, direction: Values, is_smooth: Values, draw: Callable[[], Values]) -> Fault | None:
        """A median of ties may look linear in some directions, so a fault stands only if it does in many."""
        rounds_left = _CONFIRMATIONS if self._has_coincidences else 0
        fault = self._along(direction, is_smooth)
        while fault and rounds_left:
            rounds_left -= 1
            if (is_smooth & ~(still := self.around.smoothness(draw(), draw())[1])).any():
                is_smooth, rounds_left = is_smooth & still, _CONFIRMATIONS
                fault = self._along(direction, is_smooth)
        return fault

    def _along(self, direction: Values, is_smooth: Values) -> Fault | None:
        """Only the outputs that are smooth take part."""
        if not is_smooth.any():
            return None
        slopes = self.around.slopes(direction)
        head = self.head * (counts := is_smooth & slopes.is_straight)
        gradient = self._gradient(head)
        terms = np.where(direction != 0, gradient * direction, 0)
        allowed = self.standard.tolerance * np.linalg.norm(terms) + np.linalg.norm(
            (head * slopes.error_of_mean)[counts]
        )
        is_wrong = abs((head * slopes.mean)[counts].sum() - terms.sum()) > allowed
        verdict = "is wrong" if counts.all() and self._smoothness[1].all() else "is wrong beside a kink or a tie"
        return self._wrong(verdict, head, gradient, direction) if is_wrong else None

    def _likely_kinks(self) -> Values:
        """The places of some elements that are 0, tied or whole."""
        point = self.around.point
        _, inverse, counts = np.unique(point, return_inverse=True, return_counts=True)
        ranks = 2.0 * (point == 0) + (counts[inverse] > 1) + (point == np.round(point))
        return np.argsort(-ranks - self.rng.uniform(0, 0.5, point.size))[:_MOST_KINKS]

    def _at_kink(self, place: int, is_kinked: Values) -> Fault | None:
        slopes = self.around.slopes(self.units * (np.arange(self.units.size) == place))
        if not (counts := is_kinked & slopes.is_regular & ~slopes.is_straight).any():
            return None
        head, unit = np.abs(self.head) * counts, self.units[place]
        sides = (head * np.array([slopes.left, slopes.right]))[:, counts] / unit
        low, high, found = sides.min(0).sum(), sides.max(0).sum(), self._gradient(head)[place]
        allowed = (head * slopes.error)[counts].sum() / unit + self.standard.tolerance * (high - low)
        if not (found < low - allowed or found > high + allowed):
            return None
        element = place - np.searchsorted(self.owners, self.owners[place])
        lines = [self._heads_line(head), f"element {element} in C order is at the kink"]
        lines += [f"expected: from {low:.6g} to {high:.6g}", f"found:    {found:.6g}"]
        return Fault(f"{self.names[self.owners[place]]} is not between the slopes on either side", lambda: lines)

    def _heads_line(self, head: Values) -> str:
        return f"with the head gradients {', '.join(map(str, split(head, self.outputs)))}"

    def _wrong(self, verdict: str, head: Values, gradient: Values, direction: Values) -> Fault:
        """Each element costs two calls, so a large gradient is narrowed by halving."""
        position = self.owners[np.flatnonzero(direction)[0]]
        own = np.flatnonzero(self.owners == position)

        def measured(places: Values | np.integer, weights: Values) -> float:
            moved = np.zeros_like(direction)
            moved[places] = weights
            return float(np.nansum(head * self.around.central(moved, _STEPS[0])))

        def error(places: Values) -> float:
            weights = direction[places]
            return np.nan_to_num(abs(measured(places, weights) - gradient[places] @ weights), nan=np.inf)

        def details() -> list[str]:
            places = own
            while len(places) > _MOST_SHOWN:
                places = max(np.array_split(places, 2), key=error)
            shape = self.points[position].shape if len(places) == len(own) else (len(places),)
            expected = [measured(i, self.units[i]) / self.units[i] for i in places]
            part = f"These are the elements {places[0] - own[0]} to {places[-1] - own[0]}, in C order."
            return [
                self._heads_line(head),
                *([] if len(places) == len(own) else [part]),
                f"expected: {np.reshape(expected, shape)}",
                f"found:    {gradient[places].reshape(shape)}",
            ]

        return Fault(f"{self.names[position]} {verdict}", details)
