"""Finite differences that know their own errors, and so can tell a slope from a kink, a jump or noise."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .calls import Values

# No step is a multiple of another, or differences of a few units in the last place would seem to agree.
_LADDER = 1e-2 / 3.7 ** np.arange(11)
_AGREEING = 3  # successive steps
_SAFETY, _COARSE = 8, 1e-4
_SETTLED, _FLAT = 1e-2, 1e-5  # errors that make a slope usable, beside itself and beside the function's size
_JUMP = 0.05  # of a value: more than any format's rounding


class Slopes(NamedTuple):
    """Of each output along one direction, from the left and from the right."""

    left: Values
    right: Values
    error: Values  # of either, generously
    is_regular: Values  # whether both exist
    mean: Values
    error_of_mean: Values  # where the function is smooth

    @property
    def gap(self) -> Values:
        return np.abs(self.right - self.left)

    @property
    def is_straight(self) -> Values:
        return self.is_regular & (self.gap <= self.error)


class Neighbourhood(NamedTuple):
    """A function from a vector to a vector, around a point. A direction moves each element by about a unit."""

    function: Callable[[Values], Values]
    point: Values
    values: Values
    rounding: Values  # the least error of each value
    size: float  # below which a value may be a difference of larger ones

    def central(self, direction: Values, step: float) -> Values:
        return (self.function(self.point + step * direction) - self.function(self.point - step * direction)) / (
            2 * step
        )

    def slopes(self, direction: Values) -> Slopes:
        before, after = (
            np.array([(self.function(self.point + step * direction) - self.values) / step for step in steps])
            for steps in (-_LADDER, _LADDER)
        )
        (left, left_error), (right, right_error) = self._settled(before), self._settled(after)
        error, noise = left_error + right_error, self.rounding / _LADDER[len(_LADDER) // 2]
        is_regular = error <= _SETTLED * (np.abs(left) + np.abs(right)) + _FLAT * self.size + noise
        # Noisy values, such as float32's, need long steps, over which only a central difference is accurate.
        mean, (central, central_error) = (left + right) / 2, self._settled((before + after) / 2)
        is_better = (error > _COARSE * np.abs(mean)) & (central_error < error) & (np.abs(central - mean) <= error)
        mean, error_of_mean = np.where(is_better, central, mean), np.where(is_better, central_error, error)
        return Slopes(left, right, _SAFETY * error, is_regular & np.isfinite(error), mean, _SAFETY * error_of_mean)

    def _settled(self, quotients: Values) -> tuple[Values, Values]:
        """For each output, the slope on which some successive steps agree best, and how well."""
        best, least = np.zeros_like(self.values), np.full_like(self.values, np.inf)
        quotients = np.where(self._is_level_between_jumps(quotients), 0, quotients)
        has_moved = (np.abs(quotients) > 0).any(0)
        for first in range(len(_LADDER) - _AGREEING + 1):
            window = quotients[first : first + _AGREEING]
            error = np.ptp(window, axis=0) + self.rounding / _LADDER[first + _AGREEING - 1]
            # Steps that rounding swallows agree on 0 whatever the slope is.
            is_better = (error < least) & ((window != 0).any(0) | ~has_moved)
            best, least = np.where(is_better, window[1], best), np.where(is_better, error, least)
        is_still = np.isinf(least) & (quotients[-_AGREEING:] == 0).all(0)
        return best, np.where(is_still, np.nanmax(np.abs(quotients), 0, initial=0), least)

    def _is_level_between_jumps(self, quotients: Values) -> Values:
        """Which outputs do not move at all over the short steps, and over the long ones only by jumps."""
        changes = np.abs(quotients) * _LADDER[:, None]
        is_jump = changes >= _JUMP * (np.abs(self.values) + self.size)
        return ((changes == 0) | is_jump).all(0) & (changes[-_AGREEING:] == 0).all(0)

    def smoothness(self, first: Values, second: Values) -> tuple[Values, Values]:
        """Which outputs have slopes, and which are linear in two directions. A median of ties is only straight."""
        a, b, both = map(self.slopes, (first, second, first + second))
        is_additive = np.abs(a.mean + b.mean - both.mean) <= a.error + b.error + both.error
        is_regular = a.is_regular & b.is_regular & both.is_regular
        return is_regular, a.is_straight & b.is_straight & both.is_straight & is_additive
