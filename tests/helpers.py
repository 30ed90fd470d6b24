"""What tests of every package share."""

import os
import subprocess
import sys
import textwrap

import numpy as np

from gradloom import nd

IS_LONG = os.environ.get("HYPOTHESIS_PROFILE") == "long"

# Relative to each element, and to the largest in the array.
TOLERANCES = {"float64": (1e-10, 1e-12), "float32": (1e-5, 2e-6), "float16": (4e-3, 2e-3)}


def assert_close(actual, expected, dtype=None):
    """Same shape, and the same values within the tolerance of the actual array's dtype."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    if actual.dtype.kind != "f":
        np.testing.assert_array_equal(actual, expected)
        return
    relative, overall = TOLERANCES[np.dtype(dtype or actual.dtype).name]
    with np.errstate(over="ignore"):
        expected = expected.astype(actual.dtype).astype("float64")
    scale = min(np.max(np.abs(expected), initial=1.0, where=np.isfinite(expected)), 1e3)
    np.testing.assert_allclose(actual.astype("float64"), expected, relative, overall * scale)


def leaf(values, grad_req="write", dtype="float32"):
    array = nd.array(values, dtype=dtype)
    array.attach_grad(grad_req)
    return array


def start_python(code, **environment):
    """A fresh interpreter that has imported the usual names."""
    prelude = "import numpy as np\nimport gradloom as mx\nfrom gradloom import autograd, engine, nd\n"
    variables = {key: str(value) for key, value in (os.environ | environment).items() if value is not None}
    command = [sys.executable, "-c", prelude + textwrap.dedent(code)]
    return subprocess.Popen(command, env=variables, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def finish_python(child):
    """A child's output and its errors, once it has ended well."""
    try:
        output, errors = child.communicate(timeout=600)
    finally:
        child.kill()
    assert child.returncode == 0, errors
    return output, errors


def run_python(code, **environment):
    """The output of code that runs in a fresh interpreter and prints no error."""
    output, errors = finish_python(start_python(code, **environment))
    assert not errors, errors
    return output.strip()
