import warnings

import pytest

import gradloom as mx


@pytest.fixture(autouse=True)
def everything_is_compiled():
    """A test that expects a function to run operator by operator must say so."""
    with warnings.catch_warnings(action="error", category=mx.NotCompiled):
        yield
