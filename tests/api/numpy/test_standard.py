"""The Array API standard's own suite, where a copy of it lies beside the project."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

RUNNER = Path(__file__).parents[4] / "shared" / "array_api" / "run"
AS_NUMPY_DOES = re.compile(r"test_special_cases.*\[(expm1\(real|tanh\(real|floor_divide\(|__i?floordiv__\()")


@pytest.mark.slow
@pytest.mark.skipif(not RUNNER.exists(), reason="the suite is not part of this project")
def test_conformance():
    report = subprocess.run([RUNNER, sys.executable, "gradloom.numpy"], capture_output=True, text=True).stdout
    failures = [line for line in report.splitlines() if line.startswith(("FAILED", "ERROR"))]
    assert not [line for line in failures if not AS_NUMPY_DOES.search(line)]
    assert int(re.search(r"(\d+) passed", report)[1]) >= 1330
