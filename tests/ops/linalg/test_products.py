"""The matrix product's tiles, edges and blocks, at every vector width."""

import itertools
import platform
from pathlib import Path

import numpy as np
import pytest

from gradloom import nd
from tests.helpers import run_python

EDGES = [
    (m, k, n) for m in (1, 2, 3, 4, 5, 6, 7, 13) for k in (1, 17) for n in (1, 3, 8, 15, 16, 17, 33, 48, 63, 64, 65)
]
BLOCKS = [
    (131, 401, 259),
    (200, 130, 1100),
    (5, 5000, 7),
    (2, 700, 512),
    (1, 300, 1001),
    (1030, 70, 10),
    (300, 800, 300),
]


def check_products(dtype):
    """Small whole numbers make every sum exact."""
    rng = np.random.default_rng(0)
    for (m, k, n), flips in itertools.product(EDGES + BLOCKS, itertools.product((False, True), repeat=2)):
        a, b, bias = (rng.integers(-4, 5, shape).astype(dtype) for shape in ((m, k), (k, n), n))
        x, y = (nd.array(z.T if flip else z, dtype=dtype) for z, flip in zip((a, b), flips, strict=True))
        np.testing.assert_array_equal(nd.dot(x, y, *flips).asnumpy(), a @ b, f"{m, k, n, flips}")
        if flips == (False, True):
            np.testing.assert_array_equal(nd.FullyConnected(x, y, nd.array(bias, dtype=dtype)).asnumpy(), a @ b + bias)
    a, b = rng.integers(-4, 5, (2, 3, 70, 1500)).astype(dtype)
    found = nd.batch_dot(nd.array(a, dtype=dtype), nd.array(b, dtype=dtype), transpose_b=True)
    np.testing.assert_array_equal(found.asnumpy(), a @ b.mT)
    np.testing.assert_array_equal(nd.array(a, dtype=dtype).T.asnumpy(), a.T)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_transposition_and_ragged_edge(dtype):
    check_products(dtype)


@pytest.mark.parametrize("width", ["avx2", "neon"])
@pytest.mark.slow
def test_narrower_vectors(width):
    code = "from tests.ops.linalg.test_products import check_products as f; f('float32'); f('float64'); print('right')"
    forced = {"GRADLOOM_SIMD": width}
    if width == "avx2" and platform.machine() == "x86_64":  # its instructions too, and not only its tile
        forced = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c"}
    assert run_python(code, PYTHONPATH=Path(__file__).parents[3], **forced) == "right"


def test_nan_and_infinity_stay_in_their_own_rows_and_columns():
    a, b = np.ones((7, 5), "float32"), np.ones((5, 19), "float32")
    a[6, 0], b[0, 18] = np.nan, np.inf
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(nd.dot(nd.array(a), nd.array(b)).asnumpy(), (a[:, :, None] * b).sum(1))
