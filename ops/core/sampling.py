"""How an operator's declaration describes its valid calls, for the property tests to generate."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gradloom.engine.launch import DType, Shape

T = TypeVar("T")

_ROUND = (-2, -1, -0.5, 0, 0.5, 1, 1.5, 2)
_TINY = (1e-4, -1e-9, 1e-20)


class Fixed(NamedTuple):
    """An input that is not differentiated, such as indices, labels or running statistics."""

    values: NDArray[Any]


class Call:
    """Arguments for an operator. NumPy arrays and ``Fixed`` ones among them become its array inputs."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs

    def __repr__(self) -> str:
        return f"Call({', '.join([*map(repr, self.args), *(f'{k}={v!r}' for k, v in self.kwargs.items())])})"


class Draw:
    """Makes the random choices of one call, all through ``integer``, so that Hypothesis can shrink them.

    The purpose is "values", "gradients" (no ties or special points), "empty" (sizes may be 0) or "hostile" (indices
    may be anything).
    """

    def __init__(self, integer: Callable[[int, int], int], dtype: DType, purpose: str) -> None:
        self.integer, self.dtype, self.purpose = integer, dtype, purpose
        self.rng = np.random.default_rng(integer(0, 1 << 16))

    def choice(self, *options: T) -> T:
        """One of the options. The first is the simplest."""
        return options[self.integer(0, len(options) - 1)]

    def flag(self) -> bool:
        return self.choice(False, True)

    def number(self, low: float = -3, high: float = 3) -> float:
        """A scalar that suits the dtype."""
        if self.dtype.kind == "f":
            return float(np.float32(self.rng.uniform(low, high)))
        return int(self.array((), low, high))

    def size(self, most: int = 4) -> int:
        """The size of an axis that may be empty."""
        return self.integer(0, 2) if self.purpose == "empty" else self.choice(*range(2, most + 1), 1)

    def length(self) -> int:
        """The size of an axis that is sometimes long enough for vector loops and their remainders."""
        return self.integer(5, 70) if self.purpose == "values" and self.flag() else self.size()

    def shape(self, least: int = 1, most: int = 3) -> Shape:
        """A shape with a number of axes in a range."""
        ndim = self.integer(least, most)
        return tuple(self.length() if axis == ndim - 1 else self.size() for axis in range(ndim))

    def broadcastable(self, shape: Shape) -> Shape:
        """A shape that broadcasts to the given one."""
        return tuple(self.choice(size, size, 1) for size in shape[self.integer(0, max(len(shape) - 1, 0)) :])

    def axis(self, ndim: int) -> int:
        return self.integer(-ndim, ndim - 1)

    def axes(self, ndim: int) -> Any:
        """``None``, an axis or a tuple of axes."""
        return self.choice(None, self.axis(ndim), tuple(axis for axis in range(ndim) if self.flag()))

    def permutation(self, count: int) -> tuple[int, ...]:
        return tuple(self.rng.permutation(count).tolist())

    def array(self, shape: Shape, low: float = -3, high: float = 3, special: Sequence[float] = ()) -> NDArray[Any]:
        """Values in a range. Tests of values also get ties, whole numbers and the special points."""
        if self.dtype.kind != "f":
            least = int(np.ceil(low if self.dtype.kind == "i" else max(low, 0)))
            return np.asarray(self.rng.integers(least, max(int(high), least) + 1, shape)).astype(self.dtype)
        values = np.asarray(self.rng.uniform(low, high, shape))
        if self.purpose != "gradients" and self.flag():
            points = [*special, *(point for point in _ROUND if low < point < high), high]
            values = np.where(self.rng.random(shape) < 0.5, self.rng.choice(points, shape), values)
        with np.errstate(over="ignore"):
            return values.astype(self.dtype)

    def operand(self, shape: Shape, domain: "Real") -> NDArray[Any]:
        """Values of an elementwise function's domain. Tests of values also get some that are close to zero."""
        tiny = [point for point in _TINY if domain.low < point < domain.high and self.purpose == "values"]
        values = self.array(shape, domain.low, domain.high, [*domain.special, *tiny])
        if domain.is_mirrored and self.dtype.kind in "if":
            values *= self.rng.choice([-1, 1], shape).astype(self.dtype)
        return values

    def indices(self, shape: Shape, stop: int, start: int = 0) -> Fixed:
        """Positions, labels or lengths in ``[start, stop)``, as float32 or int32."""
        values = np.asarray(self.rng.integers(start, max(stop, start + 1), shape))
        if self.purpose != "hostile":
            return Fixed(values.astype(self.choice("float32", "int32")))
        wild: list[float] = [-1, -stop - 1, stop, stop + 1, 10**6, -(10**6), 2**31, -(2**63), 2**62]
        dtype = self.choice("float32", "int64")
        wild += [np.nan, np.inf, -np.inf, 1e30] if dtype == "float32" else []
        return Fixed(np.where(self.rng.random(shape) < 0.5, self.rng.choice(wild, shape), values).astype(dtype))


Sampler = Callable[[Draw], Call]


class Real(NamedTuple):
    """The domain of an elementwise operand: the range in which it is smooth, and points that are worth a look."""

    low: float = -3
    high: float = 3
    special: Sequence[float] = (np.nan, np.inf, -np.inf, 0.0, -100, 100, -20)
    is_mirrored: bool = False  # whether the negatives of these belong to it too
