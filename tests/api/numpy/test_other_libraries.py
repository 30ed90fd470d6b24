import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_scipy_scikit_learn_and_einops():
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", str(Path(__file__).with_name("other_libraries.py"))]
    run = subprocess.run(command, env=os.environ | {"SCIPY_ARRAY_API": "1"}, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
