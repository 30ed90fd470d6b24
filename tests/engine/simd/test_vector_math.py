"""The vectorised functions against wider floats, over their whole range."""

import numpy as np
import pytest
from scipy import special

from gradloom import nd
from tests.helpers import IS_LONG

REFERENCES = {name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos")}
REFERENCES |= {name: getattr(np, name) for name in ("log2", "log10", "cbrt")}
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
    hard += [2.9604079306550436e38, 1.1208368853724369e38]  # these need the last digits of 2 / pi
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


def _float64_samples():
    rng, count = np.random.default_rng(0), 3_000_000 if IS_LONG else 100_000
    every = rng.integers(0, 1 << 64, count, dtype="uint64").view("float64")
    edges = [0.0, np.inf, np.nan, 1, 709.78, 709.79, 745.1, 745.2, 5e-324, 2.0**-1022, np.finfo(float).max]
    turns = np.pi / 2 * np.concatenate([np.arange(1, 1000), 10.0 ** np.arange(3, 17)])
    moderate = rng.normal(size=count) * 10.0 ** rng.uniform(-3, 3, count)
    return np.concatenate([every[~np.isnan(every)], edges, np.negative(edges), turns, moderate, 1 + moderate * 1e-9])


def _assert_within(ulps, found, exact):
    """``exact`` is a long double."""
    rounded = exact.astype("float64")
    is_finite = np.isfinite(rounded)
    error = np.abs(found - exact)[is_finite] / np.spacing(np.minimum(np.abs(rounded[is_finite]), 1e308))
    np.testing.assert_array_equal(found[~is_finite], rounded[~is_finite])
    assert error.max() <= ulps, f"{error.max()} ulp where the result is {rounded[is_finite][error.argmax()]}"
    np.testing.assert_array_equal(np.signbit(found[exact == 0]), np.signbit(rounded[exact == 0]))


FLOAT64_ULPS = dict.fromkeys(["exp", "log", "log2", "log10"], 1)
FLOAT64_ULPS |= dict.fromkeys(["expm1", "log1p", "tanh", "sin", "cos", "arctan", "cbrt"], 3)
FLOAT64_ULPS |= dict.fromkeys(["tan", "arcsin", "arccos", "sinh", "cosh", "arcsinh", "arccosh", "arctanh"], 4)


@pytest.mark.parametrize("name", FLOAT64_ULPS)
def test_float64(name):
    x = _float64_samples()
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble))
        _assert_within(FLOAT64_ULPS[name], getattr(nd, name)(nd.array(x, dtype="float64")).asnumpy(), exact)


def test_float64_power():
    rng, special = np.random.default_rng(0), [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 0.3, -0.3, 9, -9, 10, 1e300]
    bases = np.abs(_float64_samples())
    with np.errstate(all="ignore"):
        exponents = rng.uniform(-750, 720, bases.size) / np.log(bases)
        pairs = np.meshgrid(special, special)
        x, y = np.concatenate([bases, pairs[0].ravel()]), np.concatenate([exponents, pairs[1].ravel()])
        found = nd.power(nd.array(x, dtype="float64"), nd.array(y, dtype="float64")).asnumpy()
        _assert_within(1.5, found, x.astype(np.longdouble) ** y)


@pytest.mark.parametrize(("dtype", "most"), [("float32", 10), ("float64", 22)])
def test_whole_powers_and_their_logarithms_are_exact(dtype, most):
    for base, logarithm, count in ((10, nd.log10, most), (2, nd.log2, 120)):
        exponents = nd.arange(count + 1, dtype=dtype)
        assert (base**exponents).asnumpy().tolist() == [float(base**k) for k in range(count + 1)]
        assert logarithm(base**exponents).asnumpy().tolist() == list(range(count + 1))


def test_float32_power():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 1 << 31, 200_000).astype("uint32").view("float32")
    with np.errstate(all="ignore"):
        y = (rng.uniform(-110, 95, x.size) / np.log(x)).astype("float32")
        expected = (x.astype("float64") ** y).astype("float32")
    np.testing.assert_array_max_ulp(nd.power(nd.array(x), nd.array(y)).asnumpy(), expected, 4)
