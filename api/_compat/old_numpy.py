"""The names that NumPy has dropped since MXNet's time. GluonCV and GluonNLP use them, and so do most older programs."""

import numpy as np

_NAMES = {
    **{kind.__name__: kind for kind in (bool, complex, float, int, object, str)},
    **{"unicode": str, "float_": np.float64, "complex_": np.complex128, "unicode_": np.str_, "string_": np.bytes_},
    **dict.fromkeys(("NaN", "NAN"), np.nan),
    **dict.fromkeys(("Inf", "Infinity", "infty", "PINF"), np.inf),
    **{"NINF": -np.inf, "PZERO": 0.0, "NZERO": -0.0, "asscalar": lambda a: a.item()},
    **{"alltrue": np.all, "sometrue": np.any, "product": np.prod, "cumproduct": np.cumprod, "round_": np.round},
    **{"row_stack": np.vstack, "trapz": np.trapezoid},
}


def install() -> None:
    for name, value in _NAMES.items():
        vars(np).setdefault(name, value)
