"""The kernels of the benchmark, at a small size."""

import runpy
from pathlib import Path

import pytest

from .checking import check_derivatives

pytestmark = pytest.mark.slow

KERNELS = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks" / "loops" / "scientific.py"))["KERNELS"]


@pytest.mark.parametrize("name", KERNELS)
def test_derivatives(name):
    function, make_arguments, _ = KERNELS[name]
    check_derivatives(function, *make_arguments(7))
