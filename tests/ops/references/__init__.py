"""What each operator should compute, in NumPy, with one module for each topic of ``ops``.

A reference has its operator's name, with a trailing underscore where that would hide a built-in.
``gradloom.testing.references`` says what it takes and gives.
"""

import importlib

from gradloom.testing import defined_gradient as defined_gradient
from gradloom.testing import judge as judge


def reference_of(op):
    topic = importlib.import_module(op.__module__.removeprefix("gradloom.ops"), __name__)
    found = getattr(topic, op.name + "_", None) or getattr(topic, op.name, None)
    assert found, f"{op.name} has no reference in {topic.__name__}"
    return found
