"""``mx.np.linalg`` for symbols."""

import math
from typing import Any

from gradloom._support.symbols.numpy_names import NORM_FLAGS
from gradloom.sym.symbol import Symbol

from ._functions import Function, passing
from ._symbol import node


def norm(x: Symbol, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = (axis,) if hasattr(axis, "__index__") else axis
    if ord is None and axes is not None:
        ord = "fro" if len(axes) == 2 else 2
    if ord in ("inf", "-inf", math.inf, -math.inf) and axes is not None and len(axes) == 1:  # MXNet's operator has none
        extreme = "_np_max" if float(ord) > 0 else "_np_min"
        return node(extreme, node("_npi_absolute", x), axis=axes, keepdims=keepdims)
    flag = NORM_FLAGS.get(ord, 0 if axes is not None and len(axes) == 2 else -1)
    return node("_npi_norm", x, ord=2 if ord in NORM_FLAGS else float(ord), axis=axes, keepdims=keepdims, flag=flag)


def pinv(a: Symbol, rcond: Any = 1e-15, hermitian: bool = False) -> Any:
    return node("_npi_pinv" if isinstance(rcond, Symbol) else "_npi_pinv_scalar_rcond", a, rcond, hermitian=hermitian)


FUNCTIONS: dict[str, Function] = {
    **{name: passing(f"_npi_{name}", "a") for name in ("cholesky", "det", "eig", "eigvals", "inv", "slogdet", "svd")},
    **{name: passing(f"_npi_{name}", "a UPLO") for name in ("eigh", "eigvalsh")},
    "solve": passing("_npi_solve", "a b"),
    "tensorinv": passing("_npi_tensorinv", "a ind"),
    "tensorsolve": passing("_npi_tensorsolve", "a b axes", axes="a_axes"),
    "norm": norm,
    "pinv": pinv,
}
