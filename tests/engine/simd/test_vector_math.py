"""The float32 functions against float64, over all of float32's range."""

import numpy as np
import pytest
from scipy import special

from gradloom import nd
from tests.helpers import IS_LONG

REFERENCES = {name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos")}
REFERENCES |= {"erf": special.erf, "sigmoid": special.expit}


@pytest.mark.parametrize("name", REFERENCES)
def test_within_four_ulp(name):
    every = np.arange(0, 1 << 32, 101 if IS_LONG else 4099).astype("uint32").view("float32")
    edges = [
        0.0,
        -0.0,
        np.inf,
        -np.inf,
        np.nan,
        1,
        -1,
        88.72,
        88.73,
        -103.97,
        -104.1,
        1e-45,
        1.17549435e-38,
        3.4028235e38,
    ]
    hard = [*np.pi / 2 * np.arange(1, 1000), 16367173 * 2.0**72]  # the nearest float32 to a multiple of pi / 2
    x = np.concatenate([every, edges, hard, np.linspace(-20, 20, 200_001)], dtype="float32")
    found = getattr(nd, name)(nd.array(x)).asnumpy()
    with np.errstate(all="ignore"):
        exact = REFERENCES[name](x.astype("float64"))
        rounded = exact.astype("float32")
        is_finite = np.isfinite(rounded)
        error = np.abs(found - exact)[is_finite] / np.spacing(np.minimum(np.abs(rounded[is_finite]), np.float32(3e38)))
    np.testing.assert_array_equal(found[~is_finite], rounded[~is_finite])
    assert error.max() <= 4, f"{error.max()} ulp at {x[is_finite][error.argmax()]}"
    np.testing.assert_array_equal(np.signbit(found[x == 0]), np.signbit(rounded[x == 0]))
