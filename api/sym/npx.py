"""The functions of ``mx.npx`` for symbols. In a hybridized block they are ``F.npx``."""

import functools
from typing import Any

from gradloom import npx, sym
from gradloom._support.symbols.extension_names import EXTENSIONS
from gradloom.engine.errors import BadValue

from .namespaces import submodule
from .np._functions import passing
from .np._random import drawing
from .np._symbol import node
from .symbol import Symbol

reshape, nonzero = passing("_npx_reshape", "a newshape reverse order"), passing("_npx_nonzero", "a")
constraint_check = passing("_npx_constraint_check", "data msg")
globals().update({name: functools.partial(node, f"_npx_{name}") for name in EXTENSIONS})


def _bernoulli(
    prob: Any = None, logit: Any = None, size: Any = None, dtype: Any = None, ctx: object = None, out: None = None
) -> Any:
    if (prob is None) == (logit is None):
        raise BadValue("give either prob or logit", "random.bernoulli")
    chance = logit if prob is None else prob
    given = (
        {"input1": chance, "prob": None, "logit": None}
        if isinstance(chance, Symbol)
        else {"prob": prob, "logit": logit}
    )
    return node("_npi_bernoulli", size=size, dtype=dtype or "float32", is_logit=prob is None, **given)


_laws = {name: drawing(name, getattr(npx.random, name)) for name in ("uniform_n", "normal_n")}
random, image = submodule("npx.random", _laws | {"bernoulli": _bernoulli}), sym.image

__all__ = ["constraint_check", "image", "nonzero", "random", "reshape"]
__all__ += EXTENSIONS
