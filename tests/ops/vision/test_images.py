import numpy as np
import pytest

from gradloom import MXNetError, autograd, nd
from tests.helpers import assert_close, leaf


def test_to_tensor_passes_its_gradient_back():
    x, head = leaf(np.ones((2, 4, 3))), np.arange(24).reshape(3, 2, 4)
    with autograd.record():
        y = nd.image.to_tensor(x)
    y.backward(nd.array(head))
    assert_close(x.grad, head.transpose(1, 2, 0) / 255)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nd.image.to_tensor(nd.ones((2, 2))), "not that of an image"),
        (lambda: nd.image.normalize(nd.ones((4, 2, 2)), (0, 1, 2)), "each of the 4 channels"),
        (lambda: nd.image.normalize(nd.ones((3, 2, 2), dtype="uint8")), "to_tensor"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(MXNetError, match=message):
        call()
