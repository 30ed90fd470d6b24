"""Further samplers."""

from gradloom.gluon._errors import Refused
from gradloom.gluon.data import SequentialSampler


class IntervalSampler(SequentialSampler):
    """Every ``interval``-th position from 0; and with ``rollover``, then those from 1, and so on."""

    def __init__(self, length: int, interval: int, rollover: bool = True) -> None:
        if not 0 < interval <= length:
            raise Refused(f"interval must be from 1 to the length, {length}, not {interval}")
        self._positions = [i for start in range(interval if rollover else 1) for i in range(start, length, interval)]
