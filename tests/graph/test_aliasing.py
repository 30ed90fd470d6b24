"""What a cached graph saves for its gradient is safe from the caller, or else checked."""

import numpy as np
import pytest

from gradloom import MXNetError, autograd, nd
from gradloom.graph import CachedFunction
from tests.helpers import assert_close, leaf


def chain(x, length):
    for _ in range(length):
        x = nd.softmax(x).tanh()
    return x


@pytest.mark.parametrize("length", [1, 12], ids=["alone", "bundled"])
@pytest.mark.parametrize("show", [lambda y: y, lambda y: y.reshape(-1), lambda y: y[1:]], ids=["all", "flat", "part"])
def test_writing_to_an_output_never_changes_a_gradient(length, show):
    x = leaf([[1, 2], [5, 3]])
    with autograd.record():
        (y,) = CachedFunction(lambda x: [show(nd.softmax(chain(x, length)))])(x)
        (z,) = CachedFunction(lambda x: [show(chain(x, length).exp())])(x)
    for output in (y, z):
        output.backward(retain_graph=True)
        before = x.grad.asnumpy()
        output[:] = np.nan
        try:
            output.backward()
        except MXNetError as error:
            assert "overwritten" in str(error)
        assert_close(x.grad, before)


def test_a_fractional_scalar_on_integers_names_its_operator():
    with pytest.raises(MXNetError, match=r"broadcast_mul: the scalar 0\.5"):
        CachedFunction(lambda x: [x * 0.5])(nd.ones(2, dtype="int32"))
