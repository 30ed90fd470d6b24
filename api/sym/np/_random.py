"""``mx.np.random`` for symbols."""

import inspect
from typing import Any

from gradloom import np
from gradloom._support.symbols.numpy_names import LAWS
from gradloom.engine.errors import BadType
from gradloom.sym.symbol import Symbol

from ._functions import Function, take
from ._symbol import node


def drawing(law: str, like: Function) -> Function:
    """A function with the parameters of one for arrays."""

    def draw(*args: Any, **kwargs: Any) -> Any:
        bound = inspect.signature(like).bind(*args, **kwargs)
        bound.apply_defaults()
        given, parameters = bound.arguments, LAWS[law][1]
        if given.get("out") is not None:
            raise BadType("a symbol cannot be written to out", like.__name__)
        inputs = [given[name] for name in parameters if isinstance(given[name], Symbol)]
        attributes = {name: None if isinstance(given[name], Symbol) else given[name] for name in parameters}
        attributes |= {} if given.get("dtype") is None else {"dtype": given["dtype"]}
        return node(f"_npi_{law}", *inputs, size=given.get("size", given.get("batch_shape")), **attributes)

    return draw


FUNCTIONS = {law.removesuffix("d"): drawing(law, like) for law, (like, _) in LAWS.items() if not law.endswith("_n")}
_uniform, _normal, _gamma = FUNCTIONS["uniform"], FUNCTIONS["normal"], FUNCTIONS["gamma"]


def rand(*size: int, **kwargs: Any) -> Any:
    return _uniform(0, 1, size, **kwargs)


def randn(*size: int, **kwargs: Any) -> Any:
    return _normal(0, 1, size, **kwargs)


def lognormal(mean: Any = 0.0, sigma: Any = 1.0, *args: Any, **kwargs: Any) -> Any:
    return node("_npi_exp", _normal(mean, sigma, *args, **kwargs))


def chisquare(df: Any, size: Any = None, dtype: Any = None, ctx: object = None) -> Any:
    return _gamma(df / 2, 2, size, dtype)


def beta(a: Any, b: Any, size: Any = None, dtype: Any = None, ctx: object = None) -> Any:
    first, second = _gamma(a + 0 * b, 1, size, "float64"), _gamma(b + 0 * a, 1, size, "float64")
    return (first / (first + second)).astype(dtype or np.float32)


def randint(low: int, high: int | None = None, size: Any = None, dtype: Any = None, ctx: object = None) -> Any:
    low, high = (0, low) if high is None else (low, high)
    return node("_npi_random_randint", low=low, high=high, shape=() if size is None else size, dtype=dtype or "int64")


def choice(a: Any, size: Any = None, replace: bool = True, p: Symbol | None = None, ctx: object = None) -> Any:
    source = {"input1": a, "a": None} if isinstance(a, Symbol) else {"a": a}
    places = node("_npi_choice", input2=p, size=size, replace=replace, weighted=p is not None, **source)
    return take(a, places, 0) if isinstance(a, Symbol) else places


def multivariate_normal(mean: Symbol, cov: Symbol, size: Any = None) -> Any:
    return node("_npi_mvn_fallback", mean, cov, size=size)


FUNCTIONS |= {
    each.__name__: each for each in (rand, randn, lognormal, chisquare, beta, randint, choice, multivariate_normal)
}
