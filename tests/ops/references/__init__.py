"""What each operator should compute, in NumPy, with one module for each topic of ``ops``.

A reference has its operator's name, with a trailing underscore where that would hide a built-in, and takes the same
arguments, with float data as float64. It also gets ``training`` if it names it. A result in a 64-bit or boolean dtype
stands for the dtype under test.
"""

import importlib


def reference_of(op):
    topic = importlib.import_module(f".{op.__module__.rpartition('.')[2]}", __name__)
    found = getattr(topic, op.name + "_", None) or getattr(topic, op.name, None)
    assert found, f"{op.name} has no reference in {topic.__name__}"
    return found


def judge(check):
    """Marks a reference for results that are random or not unique: it gets them first, and makes its own assertions."""
    check.is_judge = True
    return check


def defined_gradient(definition):
    """Marks a reference whose gradient is defined and not derived. ``definition(head, *arguments)`` gives them all."""

    def mark(reference):
        reference.gradient = definition
        return reference

    return mark
