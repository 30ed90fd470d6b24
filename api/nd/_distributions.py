"""The functions of ``nd.random`` and ``sym.random``, which choose an operator by the kind of their parameters."""

import math
from collections.abc import Callable
from typing import Any

from gradloom.engine.errors import BadType, BadValue
from gradloom.ops.core.dtypes import REAL


class Distributions:
    """Draws through ``operator(name)``, a namespace's function for an operator. Other keywords go to that function."""

    def __init__(self, operator: Callable[[str], Callable[..., Any]]) -> None:
        self._operator = operator

    def _call(self, operator: str, *inputs: Any, **options: Any) -> Any:
        return self._operator(operator)(*inputs, **{key: value for key, value in options.items() if value is not None})

    def _draw(self, family: str, parameters: dict[str, Any], ctx: Any, **options: Any) -> Any:
        are_numbers = {isinstance(value, REAL) for value in parameters.values()}
        if len(are_numbers) > 1:
            raise BadValue("the parameters must all be numbers or all be arrays", f"random.{family}")
        if are_numbers == {True}:
            return self._call(f"random_{family}", **parameters, ctx=ctx, **options)
        for value in parameters.values():
            if ctx not in (None, getattr(value, "context", ctx)):
                raise BadValue(f"ctx is {ctx}, but the parameters are on {value.context}", f"random.{family}")
        return self._call(f"sample_{family}", *parameters.values(), **options)

    def uniform(
        self,
        low: Any = 0,
        high: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Any = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Numbers drawn evenly from ``[low, high)``. Arrays of parameters put their shape before ``shape``."""
        return self._draw("uniform", {"low": low, "high": high}, ctx, shape=shape, dtype=dtype, out=out, **kwargs)

    def normal(
        self,
        loc: Any = 0,
        scale: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Any = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Normal numbers with mean ``loc`` and standard deviation ``scale``, which are numbers or arrays."""
        return self._draw("normal", {"loc": loc, "scale": scale}, ctx, shape=shape, dtype=dtype, out=out, **kwargs)

    def randn(self, *shape: int, loc: Any = 0, scale: Any = 1, **kwargs: Any) -> Any:
        """Like ``normal``, with the sizes as separate arguments."""
        return self.normal(loc, scale, shape or None, **kwargs)

    def exponential(
        self, scale: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None, **kwargs: Any
    ) -> Any:
        """Exponential numbers with mean ``scale``, which is a number or an array."""
        if isinstance(scale, REAL) and not scale > 0:
            raise BadValue(f"scale must be positive, but is {scale}", "random.exponential")
        if isinstance(scale, list | tuple | str | None):
            raise BadType(f"scale must be a number or an array, not {type(scale).__name__}", "random.exponential")
        return self._draw("exponential", {"lam": 1.0 / scale}, ctx, shape=shape, dtype=dtype, out=out, **kwargs)

    def gamma(
        self,
        alpha: Any = 1,
        beta: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Any = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Gamma numbers with shape parameter ``alpha`` and scale ``beta``, which are numbers or arrays."""
        return self._draw("gamma", {"alpha": alpha, "beta": beta}, ctx, shape=shape, dtype=dtype, out=out, **kwargs)

    def poisson(
        self, lam: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None, **kwargs: Any
    ) -> Any:
        """Poisson counts with mean ``lam``, which is a number or an array."""
        return self._draw("poisson", {"lam": lam}, ctx, shape=shape, dtype=dtype, out=out, **kwargs)

    def negative_binomial(
        self,
        k: Any = 1,
        p: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Any = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Counts of failures before the ``k``-th success, whose chance is ``p``. Both are numbers or arrays."""
        return self._draw("negative_binomial", {"k": k, "p": p}, ctx, shape=shape, dtype=dtype, out=out, **kwargs)

    def generalized_negative_binomial(
        self,
        mu: Any = 1,
        alpha: Any = 1,
        shape: Any = None,
        dtype: Any = None,
        ctx: Any = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Counts with mean ``mu`` and variance ``mu + alpha * mu**2``. Both are numbers or arrays."""
        parameters = {"mu": mu, "alpha": alpha}
        return self._draw("generalized_negative_binomial", parameters, ctx, shape=shape, dtype=dtype, out=out, **kwargs)

    def randint(
        self, low: int, high: int, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None, **kwargs: Any
    ) -> Any:
        """Integers drawn evenly from ``[low, high)``, int32 by default."""
        return self._call("random_randint", low=low, high=high, shape=shape, dtype=dtype, ctx=ctx, out=out, **kwargs)

    def multinomial(
        self, data: Any, shape: Any = None, get_prob: bool = False, out: Any = None, dtype: Any = "int32", **kwargs: Any
    ) -> Any:
        """Positions drawn with the probabilities in the last axis and, with ``get_prob``, their log-probabilities."""
        return self._call("sample_multinomial", data, shape=shape, get_prob=get_prob, dtype=dtype, out=out, **kwargs)

    def shuffle(self, data: Any, **kwargs: Any) -> Any:
        """The array with its first axis in a random order."""
        return self._call("shuffle", data, **kwargs)

    def _rand_zipfian(
        self, true_classes: Any, num_sampled: int, range_max: int, ctx: Any = None
    ) -> tuple[Any, Any, Any]:
        """Classes below ``range_max``, drawn with the chance ``log((class + 2) / (class + 1)) / log(range_max + 1)``.

        It also gives how often each of ``true_classes`` is expected among them, and how often each of those drawn is.
        """
        span = math.log(range_max + 1)
        drawn = (self.uniform(0, span, (num_sampled,), "float64", ctx).exp() - 1).astype("int64") % range_max

        def expected(classes: Any) -> Any:
            return (1 / (classes.astype("float64") + 1)).log1p() * (num_sampled / span)

        return drawn, expected(true_classes if ctx is None else true_classes.as_in_context(ctx)), expected(drawn)

    def functions(self) -> dict[str, Callable[..., Any]]:
        """What a ``random`` module holds, but for the ``_like`` operators."""
        return {name: getattr(self, name) for name in vars(Distributions) if name[0] != "_" and name != "functions"}
