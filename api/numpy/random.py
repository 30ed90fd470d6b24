"""Random arrays, with NumPy's signatures but not its numbers. A seed gives the same on any device and thread count.

A draw has a gradient for the parameters that shift or scale it, and for others where it is a smooth function of a
uniform number. The shape of a gamma distribution, and those made from it, refuses one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import gradloom.numpy as xp
from gradloom.engine.devices import current_context
from gradloom.engine.errors import BAD_INPUT, GradientWouldBeLost, blame
from gradloom.engine.launch import Shape, as_word
from gradloom.ops.core import Spec, dtypes, ops, state
from gradloom.ops.core.spec import as_int, as_shape
from gradloom.ops.core.unknown import TracedNumber, latest
from gradloom.ops.random import keys
from gradloom.ops.shape.movement import check_broadcast, reshaped

from ._array import ArrayLike, as_scalar, has_history, ndarray, stored, wrap
from ._conversion import DTypeLike, as_dtype, assign, converted, into, is_weak, operand, written_through

Size = int | Sequence[int] | None


def _shape(size: Size, *parameters: ArrayLike) -> Shape:
    shape = np.broadcast_shapes(*map(np.shape, parameters))
    if size is not None:
        check_broadcast(shape, as_shape(size))
    return shape if size is None else as_shape(size)


def _checked(value: ArrayLike, name: str, demand: str, test: Callable[[Any], Any]) -> Any:
    """A parameter as a number or an array."""
    x = value if is_weak(value) else operand(value)
    if (state.tracer is None or is_weak(x)) and not np.all(test(x)):
        raise ValueError(f"{name} must be {demand}")
    return x


def _scale(value: ArrayLike, name: str = "scale") -> Any:
    return _checked(value, name, "at least 0", lambda x: x >= 0)


def _positive(value: ArrayLike, name: str) -> Any:
    return _checked(value, name, "positive", lambda x: x > 0)


def _number(value: ArrayLike) -> Any:
    return value if is_weak(value) else operand(value)


def _named(cls: type) -> Any:
    """Gives the errors of a class's public methods their names."""

    def named(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return method(*args, **kwargs)
            except BAD_INPUT as error:
                raise blame(f"random.{name}", error) from None

        return call

    for name, method in list(vars(cls).items()):
        if callable(method) and not name.startswith("_"):
            setattr(cls, name, named(name, method))
    return cls


@_named
class Generator:
    """A stream of random numbers. Make one with ``default_rng``."""

    def __init__(self, seed: ArrayLike | None = None) -> None:
        self._restart(seed)

    def _restart(self, seed: Any) -> None:
        seed = np.asarray(seed).tolist() if isinstance(seed, ndarray) else seed
        if state.tracer is not None:  # each run of the graph starts the stream anew
            state.tracer.effect(lambda: self._restart(latest(seed)))
        words = np.random.SeedSequence(None if isinstance(seed, TracedNumber) else seed)
        self._seed: bytes | None = words.generate_state(4).astype("<u4").tobytes()
        self._position = 0

    def _next_key(self) -> int:
        assert self._seed is not None
        self._position += 1
        return keys.key_at(self._seed, self._position)

    def _key(self) -> Any:
        return keys.random_key() if self._seed is None else keys.random_key(self._next_key)

    def _law(self, law: str, size: Size, first: ArrayLike, second: ArrayLike = 1.0, dtype: DTypeLike = None) -> ndarray:
        spec = Spec(_shape(size, first, second), as_dtype(dtype), current_context())
        if is_weak(first) and is_weak(second):
            parameters: list[Any] = [float(first), float(second)]  # type: ignore[arg-type]
        else:
            parameters = [stored(xp.broadcast_to(xp.asarray(x, np.float64), spec.shape)) for x in (first, second)]
        return wrap(ops._draw(self._key(), *parameters, law=law, spec=spec, operator=f"random.{law}"))

    def spawn(self, n_children: int) -> list[Generator]:
        """Independent generators."""
        return [Generator(self.integers(0, 1 << 63, 2)) for _ in range(n_children)]

    def random(self, size: Size = None, dtype: DTypeLike = None, out: ndarray | None = None) -> ndarray:
        """Floats drawn evenly from ``[0, 1)``."""
        return into(out, self._law("uniform", size if out is None else out.shape, 0.0, 1.0, dtype))

    def standard_normal(self, size: Size = None, dtype: DTypeLike = None, out: ndarray | None = None) -> ndarray:
        return into(out, self._law("normal", size if out is None else out.shape, 0.0, 1.0, dtype))

    def standard_exponential(
        self, size: Size = None, dtype: DTypeLike = None, *, out: ndarray | None = None
    ) -> ndarray:
        return into(out, self._law("exponential", size if out is None else out.shape, 1.0, 1.0, dtype))

    def standard_gamma(
        self, shape: ArrayLike, size: Size = None, dtype: DTypeLike = None, out: ndarray | None = None
    ) -> ndarray:
        alpha = _positive(shape, "shape")
        if isinstance(alpha, ndarray) and has_history(alpha) and alpha._memory()._node is not None:
            raise GradientWouldBeLost("a draw has no gradient for the shape of its distribution; detach that")
        return into(out, self._law("gamma", size if out is None else out.shape, alpha, 1.0, dtype))

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0, size: Size = None) -> ndarray:
        """Floats drawn evenly from ``[low, high)``."""
        return self.random(_shape(size, low, high)) * (_number(high) - _number(low)) + low

    def normal(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> ndarray:
        return self.standard_normal(_shape(size, loc, scale)) * _scale(scale) + loc

    def lognormal(self, mean: ArrayLike = 0.0, sigma: ArrayLike = 1.0, size: Size = None) -> ndarray:
        return xp.exp(self.normal(mean, sigma, size))

    def exponential(self, scale: ArrayLike = 1.0, size: Size = None) -> ndarray:
        return self.standard_exponential(_shape(size, scale)) * _scale(scale)

    def laplace(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> ndarray:
        shape = _shape(size, loc, scale)
        return (self.standard_exponential(shape) - self.standard_exponential(shape)) * _scale(scale) + loc

    def _inside(self, shape: Shape) -> ndarray:
        """Floats drawn evenly from between 0 and 1, without either."""
        return xp.clip(self.random(shape), 2.0**-54, None)

    def logistic(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> ndarray:
        return xp.special.logit(self._inside(_shape(size, loc, scale))) * _scale(scale) + loc

    def gumbel(self, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, size: Size = None) -> ndarray:
        return -xp.log(-xp.log(self._inside(_shape(size, loc, scale)))) * _scale(scale) + loc

    def rayleigh(self, scale: ArrayLike = 1.0, size: Size = None) -> ndarray:
        return xp.sqrt(2 * self.standard_exponential(_shape(size, scale))) * _scale(scale)

    def weibull(self, a: ArrayLike, size: Size = None) -> ndarray:
        return self.standard_exponential(_shape(size, a)) ** (1 / _positive(a, "a"))

    def pareto(self, a: ArrayLike, size: Size = None) -> ndarray:
        return xp.expm1(self.standard_exponential(_shape(size, a)) / _positive(a, "a"))

    def power(self, a: ArrayLike, size: Size = None) -> ndarray:
        return self._inside(_shape(size, a)) ** (1 / _positive(a, "a"))

    def triangular(self, left: ArrayLike, mode: ArrayLike, right: ArrayLike, size: Size = None) -> ndarray:
        share = self._inside(_shape(size, left, mode, right))
        rise, fall = (
            _scale(_number(mode) - _number(left), "mode - left"),
            _scale(_number(right) - _number(mode), "right - mode"),
        )
        width = _positive(rise + fall, "right - left")
        is_rising = share * width < rise
        distance = xp.sqrt(xp.where(is_rising, share * rise, (1 - share) * fall) * width)
        return xp.where(is_rising, distance + left, -distance + right)

    def standard_cauchy(self, size: Size = None) -> ndarray:
        return xp.tan(np.pi * (self.random(size) - 0.5))

    def gamma(self, shape: ArrayLike, scale: ArrayLike = 1.0, size: Size = None) -> ndarray:
        return self.standard_gamma(shape, _shape(size, shape, scale)) * _scale(scale)

    def chisquare(self, df: ArrayLike, size: Size = None) -> ndarray:
        return self.gamma(_positive(df, "df") / 2, 2.0, size)

    def standard_t(self, df: ArrayLike, size: Size = None) -> ndarray:
        return self.standard_normal(_shape(size, df)) / xp.sqrt(self.chisquare(df, size) / df)

    def f(self, dfnum: ArrayLike, dfden: ArrayLike, size: Size = None) -> ndarray:
        shape = _shape(size, dfnum, dfden)
        return self.chisquare(dfnum, shape) / dfnum / (self.chisquare(dfden, shape) / dfden)

    def _log_gamma(self, alpha: ArrayLike, shape: Shape) -> ndarray:
        """The logarithm of a gamma draw, which for a small shape would itself vanish."""
        return (
            xp.log(self.standard_gamma(_positive(alpha, "each parameter") + 1, shape))
            - self.standard_exponential(shape) / alpha
        )

    def beta(self, a: ArrayLike, b: ArrayLike, size: Size = None) -> ndarray:
        shape = _shape(size, a, b)
        return xp.special.expit(self._log_gamma(a, shape) - self._log_gamma(b, shape))

    def dirichlet(self, alpha: ArrayLike, size: Size = None) -> ndarray:
        return xp.special.softmax(self._log_gamma(alpha, _shape(size) + np.shape(alpha)), -1)

    def multivariate_normal(self, mean: ArrayLike, cov: ArrayLike, size: Size = None) -> ndarray:
        """Vectors with a mean and a covariance, which may be singular unless it is differentiated."""
        centre, matrix = operand(mean), xp.asarray(cov, np.float64)
        if centre.ndim != 1 or matrix.shape != centre.shape * 2:
            raise ValueError(f"a mean of shape {centre.shape} and a covariance of shape {matrix.shape} do not fit")
        matrix = (matrix + matrix.T) / 2
        try:
            factor = xp.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            values, vectors = xp.linalg.eigh(matrix)
            if has_history(matrix) or values[0] < -1e-8 * abs(values[-1]):
                raise
            factor = vectors * xp.sqrt(xp.clip(values, 0, None))
        return self.standard_normal(_shape(size) + centre.shape) @ factor.T + centre

    def poisson(self, lam: ArrayLike = 1.0, size: Size = None) -> ndarray:
        return converted(self._law("poisson", size, _scale(lam, "lam")), dtypes.INT64)

    def binomial(self, n: ArrayLike, p: ArrayLike, size: Size = None) -> ndarray:
        trials = _checked(n, "n", "whole and at least 0", lambda x: (x >= 0) & (x % 1 == 0))
        chance = _checked(p, "p", "from 0 to 1", lambda x: (x >= 0) & (x <= 1))
        return converted(self._law("binomial", size, trials, chance), dtypes.INT64)

    def negative_binomial(self, n: ArrayLike, p: ArrayLike, size: Size = None) -> ndarray:
        chance = _checked(p, "p", "above 0 and at most 1", lambda x: (x > 0) & (x <= 1))
        return converted(self._law("negative_binomial", size, _positive(n, "n"), chance), dtypes.INT64)

    def geometric(self, p: ArrayLike, size: Size = None) -> ndarray:
        chance = _checked(p, "p", "above 0 and at most 1", lambda x: (x > 0) & (x <= 1))
        return converted(self.standard_exponential(_shape(size, p)) / -xp.log1p(-chance), dtypes.INT64) + 1

    def multinomial(self, n: ArrayLike, pvals: ArrayLike, size: Size = None) -> ndarray:
        """How many of ``n`` trials have each outcome. The last has whatever chance is left."""
        chances = _checked(xp.asarray(pvals, np.float64), "pvals", "at least 0, with a sum of at most 1", _are_chances)
        shape = _shape(size, n, chances.sum(-1))
        if chances.shape[-1:] == (0,):
            return xp.zeros((*shape, 0), np.int64)
        counts, left, rest = [], xp.full(shape, n, np.int64), xp.ones(())
        for chance in xp.unstack(chances.detach(), axis=-1)[:-1]:
            counts.append(self.binomial(left, xp.where(chance >= rest, 1.0, chance / rest), shape))
            left, rest = left - counts[-1], rest - chance
        return xp.stack([*counts, left], -1)

    def integers(
        self,
        low: ArrayLike,
        high: ArrayLike | None = None,
        size: Size = None,
        dtype: DTypeLike = int,
        endpoint: bool = False,
    ) -> ndarray:
        """Integers drawn evenly from ``low`` up to ``high``, which is one of them only with ``endpoint``."""
        low, high = (0, low) if high is None else (low, high)
        shape, kind = _shape(size, low, high), as_dtype(dtype)
        if kind.kind not in "iub":
            raise TypeError(f"dtype {kind} is not supported; it takes integers and bool")
        if np.ndim(low) or np.ndim(high):
            counts = _positive(xp.asarray(high, np.int64) - xp.asarray(low, np.int64) + endpoint, "high - low")
            if xp.any(counts > 1 << 40):  # or the remainders below would be uneven
                raise ValueError("arrays of bounds may be at most 2**40 apart")
            return converted(self.integers(0, 1 << 63, shape) % counts + xp.asarray(low, np.int64), kind)
        first, last = int(low), int(high) - (not endpoint)  # type: ignore[arg-type]
        if first > last and 0 not in shape:
            raise ValueError(f"there is no integer from {low} up to {high}")
        spec = Spec(shape, kind if kind.kind != "b" else dtypes.INT64, current_context())
        ends = [as_word(dtypes.whole_number(end, kind)) for end in (first, max(first, last))]
        return converted(wrap(reshaped(ops._integers(self._key(), *ends, spec=spec), shape)), kind)

    def permutation(self, x: ArrayLike, axis: int = 0) -> ndarray:
        """An array with an axis in a random order, or the integers below a number in one."""
        if np.ndim(x):
            return xp.take(x, self.permutation(xp.size(x, axis)), axis)
        return wrap(ops._permutation(self._key(), spec=Spec(as_shape(as_int(x, "x")), dtypes.INT64, current_context())))

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Put an axis of an array, or a list, in a random order, in place."""
        if isinstance(x, list):
            x[:] = [x[i] for i in self.permutation(len(x)).tolist()]
            return
        with written_through(x) as array:
            assign(array, self.permutation(array, axis))

    def permuted(self, x: ArrayLike, *, axis: int | None = None, out: ndarray | None = None) -> ndarray:
        """Each line along an axis in a random order of its own; or all the elements in one."""
        order = xp.argsort(self.random(np.shape(x)), axis)
        return into(out, xp.take_along_axis(x, order, axis).reshape(np.shape(x)))

    def choice(
        self,
        a: ArrayLike,
        size: Size = None,
        replace: bool = True,
        p: ArrayLike | None = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> ndarray:
        """Slices of an array, or integers below a number, drawn evenly or with the chances ``p``."""
        count, shape = xp.size(a, axis) if np.ndim(a) else as_int(a, "a"), _shape(size)
        draws = int(np.prod(shape))
        if p is not None:
            chances = xp.asarray(p, np.float64).detach()
            _checked(
                chances,
                "p",
                f"{count} chances with a sum of 1",
                lambda x: x.shape == (count,) and (x >= 0) & (abs(x.sum() - 1) < 1e-4),
            )
        if not replace and draws > (count if p is None else xp.count_nonzero(chances)):
            raise ValueError(f"{draws} cannot be drawn without replacement from so few")
        if p is None:
            places = self.integers(0, count, draws) if replace else self.permutation(count)[:draws]
        elif replace:
            places = wrap(ops._choose(self._key(), stored(chances[None]), draws=draws))
        else:  # each waits for an exponential time at its own rate, and the earliest win
            places = xp.argsort(self.standard_exponential(count) / chances)[:draws]
        return as_scalar(xp.take(a, places.reshape(shape), axis) if np.ndim(a) else places.reshape(shape))


def _are_chances(x: ndarray) -> ndarray:
    return (x >= 0) & (x[..., :-1].sum(-1, keepdims=True) <= 1 + 1e-6)


@_named
class RandomState(Generator):
    """A generator with the methods of NumPy's older interface too."""

    def seed(self, seed: ArrayLike | None = None) -> None:
        """Fix the numbers from here on. This module's own ``seed`` is ``gradloom.random.seed``."""
        if state.tracer is not None:
            state.tracer.effect(lambda: self.seed(latest(seed)))  # type: ignore[arg-type]
            return
        is_global = self._seed is None
        self._restart(seed)
        if is_global:
            assert self._seed is not None
            keys.seed(seed if isinstance(seed, int) else int.from_bytes(self._seed))
            self._seed = None

    def rand(self, *shape: int) -> ndarray:
        return self.random(shape)

    def randn(self, *shape: int) -> ndarray:
        return self.standard_normal(shape)

    def random_sample(self, size: Size = None) -> ndarray:
        return self.random(size)

    def randint(
        self, low: ArrayLike, high: ArrayLike | None = None, size: Size = None, dtype: DTypeLike = int
    ) -> ndarray:
        return self.integers(low, high, size, dtype)


def default_rng(seed: ArrayLike | Generator | None = None) -> Generator:
    """A new generator from a seed, or from the system's randomness; or a generator itself."""
    return seed if isinstance(seed, Generator) else Generator(seed)


_shared = RandomState()
_shared._seed = None  # it draws from the stream of all other operators

seed, rand, randn, randint, random = _shared.seed, _shared.rand, _shared.randn, _shared.randint, _shared.random
random_sample = sample = ranf = _shared.random_sample
choice, permutation, shuffle = _shared.choice, _shared.permutation, _shared.shuffle
uniform, normal, lognormal, triangular = _shared.uniform, _shared.normal, _shared.lognormal, _shared.triangular
exponential, laplace, logistic, gumbel = _shared.exponential, _shared.laplace, _shared.logistic, _shared.gumbel
rayleigh, weibull, pareto, power = _shared.rayleigh, _shared.weibull, _shared.pareto, _shared.power
gamma, chisquare, f, beta, dirichlet = _shared.gamma, _shared.chisquare, _shared.f, _shared.beta, _shared.dirichlet
standard_normal, standard_exponential = _shared.standard_normal, _shared.standard_exponential
standard_gamma, standard_cauchy, standard_t = _shared.standard_gamma, _shared.standard_cauchy, _shared.standard_t
poisson, binomial, geometric = _shared.poisson, _shared.binomial, _shared.geometric
negative_binomial, multinomial = _shared.negative_binomial, _shared.multinomial
multivariate_normal = _shared.multivariate_normal
