import numpy as np
import pytest

import gradloom.numpy as xp
from gradloom.testing import check_gradients
from tests.planted import PLANTED, Library


@pytest.mark.parametrize("planted", PLANTED, ids=lambda planted: planted.name)
def test_the_twin_passes_and_the_bug_is_caught(planted):
    inputs = list(map(xp.asarray, planted.inputs(np.random.default_rng(0))))
    check_gradients(Library().operator(planted.forward, planted.right), *inputs)
    with pytest.raises(AssertionError):
        check_gradients(Library().operator(planted.forward, planted.wrong), *inputs)
