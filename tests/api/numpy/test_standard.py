"""The Array API standard's own suite, where a copy of it lies beside the project."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gradloom.numpy as xp

RUNNER = Path(__file__).parents[4] / "shared" / "array_api" / "run"
AS_NUMPY_DOES = re.compile(r"test_special_cases.*\[(expm1\(real|tanh\(real|floor_divide\(|__i?floordiv__\()")


@pytest.mark.slow
@pytest.mark.skipif(not RUNNER.exists(), reason="the suite is not part of this project")
def test_conformance():
    report = subprocess.run([RUNNER, sys.executable, "gradloom.numpy"], capture_output=True, text=True).stdout
    failures = [line for line in report.splitlines() if line.startswith(("FAILED", "ERROR"))]
    assert not [line for line in failures if not AS_NUMPY_DOES.search(line)]
    assert int(re.search(r"(\d+) passed", report)[1]) >= 1330


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_expm1_of_any_zero_has_a_positive_real_part(dtype):
    zeros = np.array([complex(real, imag) for real in (0.0, -0.0) for imag in (0.0, -0.0)], dtype)
    result = np.asarray(xp.expm1(xp.asarray(zeros)))
    assert result.dtype == dtype
    assert not result.any()
    assert not np.signbit(result.real).any()
    assert np.array_equal(np.signbit(result.imag), np.signbit(zeros.imag))
