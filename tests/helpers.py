"""What tests of every package share."""

import os
import subprocess
import sys
import textwrap

import numpy as np

from gradloom import nd
from gradloom.testing import assert_close as assert_close

IS_LONG = os.environ.get("HYPOTHESIS_PROFILE") == "long"


def leaf(values, grad_req="write", dtype="float32"):
    array = nd.array(values, dtype=dtype)
    array.attach_grad(grad_req)
    return array


def assert_same_bits(actual, expected, note=""):
    """Equal down to the sign of zero. Only which NaN it is may differ."""
    actual, expected = (x.asnumpy() if isinstance(x, nd.NDArray) else x for x in (actual, expected))
    np.testing.assert_array_equal(actual, expected, note, strict=True)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]), note)


def start_python(code, **environment):
    """A fresh interpreter that has imported the usual names."""
    prelude = "import numpy as np\nimport gradloom as mx\nfrom gradloom import autograd, engine, nd\n"
    variables = {key: str(value) for key, value in (os.environ | environment).items() if value is not None}
    command = [sys.executable, "-c", prelude + textwrap.dedent(code)]
    return subprocess.Popen(command, env=variables, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def finish_python(child):
    """A child's output and its errors, once it has ended well."""
    try:
        output, errors = child.communicate(timeout=240)
    finally:
        child.kill()
    assert child.returncode == 0, errors
    return output, errors


def run_python(code, **environment):
    """The output of code that runs in a fresh interpreter and prints no error."""
    output, errors = finish_python(start_python(code, **environment))
    assert not errors, errors
    return output.strip()
