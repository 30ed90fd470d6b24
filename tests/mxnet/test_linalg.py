"""Gradients among symmetric matrices, which the generated calls leave out."""

import numpy as np
import pytest

from .comparing import disagreements, our_outcome, outcome


@pytest.mark.parametrize(("name", "options"), [("potrf", {}), ("potrf", {"lower": False}), ("syevd", {})])
def test_symmetric_gradients(mxnet, name, options):
    a = np.random.default_rng(0).standard_normal((2, 5, 5), np.float32)
    call = f"linalg.{name}", {"A": a @ a.mT + np.eye(5, dtype=np.float32), **options}, ["A"], True
    ours, is_random = our_outcome(*call)
    assert not disagreements(ours, mxnet.apply(outcome, *call), is_random)
