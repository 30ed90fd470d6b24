"""The gradient checker must catch an error of 0.1%, at whichever order it is planted."""

import pytest

from gradloom import nd
from gradloom.engine import scalar
from gradloom.ops.core import elementwise
from gradloom.testing import check_gradients


def exponential(wrong_order):
    """``exp``, whose derivative of one order is 0.1% too large."""
    inner = nd.exp if wrong_order == 1 else exponential(wrong_order - 1)
    factor = 1.001 if wrong_order == 1 else 1
    return elementwise(grad=lambda g, x: g * inner(x) * factor, register=False)(lambda x: scalar.exp(x))


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("seed", range(5))
def test_a_planted_error_is_found_at_its_order_and_not_before(order, seed):
    point = [[0.3, -1.2, 2.0], [0.1, 0.7, -0.4]]
    check_gradients(exponential(order), point, order=order - 1, seed=seed)
    with pytest.raises(AssertionError, match=rf"(?s)order {order}.*expected.*found"):
        check_gradients(exponential(order), point, order=order, seed=seed)


def test_an_error_in_one_element_of_many_is_found():
    def function(x):
        return nd.concat(exponential(1)(x[:1]), x[1:].exp(), dim=0)

    with pytest.raises(AssertionError, match="order 1"):
        check_gradients(function, [0.5] * 50, order=1)
