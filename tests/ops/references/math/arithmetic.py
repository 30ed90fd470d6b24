import numpy as np

from tests.ops.references import defined_gradient

identity, negative = np.copy, np.negative
broadcast_mul, broadcast_maximum, broadcast_minimum = np.multiply, np.maximum, np.minimum
broadcast_logical_and, broadcast_logical_or, broadcast_logical_xor = np.logical_and, np.logical_or, np.logical_xor


def comparison(test):
    """A number is first rounded to the array's floats."""
    return lambda lhs, rhs, data_dtype: test(np.asarray(lhs, data_dtype), np.asarray(rhs, data_dtype))


broadcast_equal, broadcast_not_equal = comparison(np.equal), comparison(np.not_equal)
broadcast_greater, broadcast_greater_equal = comparison(np.greater), comparison(np.greater_equal)
broadcast_lesser, broadcast_lesser_equal = comparison(np.less), comparison(np.less_equal)


def is_whole(lhs, rhs):
    return np.result_type(lhs, rhs).kind != "f"


def broadcast_add(lhs, rhs):
    return 1 * lhs + rhs


def broadcast_sub(lhs, rhs):
    return 1 * lhs - rhs


def broadcast_div(lhs, rhs):
    quotient = np.divide(lhs, rhs, dtype="float64")
    return np.where(np.equal(rhs, 0), 0, np.trunc(quotient)).astype("int64") if is_whole(lhs, rhs) else quotient


def broadcast_mod(lhs, rhs):
    return np.where(np.equal(rhs, 0), 0, np.mod(lhs, rhs))


def broadcast_power(lhs, rhs):
    power = np.float_power(lhs, rhs)  # np.power takes a square root for 0.5, which is wrong at -inf
    return np.trunc(power).astype("int64") if is_whole(lhs, rhs) else power


broadcast_hypot = np.hypot
elemwise_add, elemwise_sub, elemwise_mul, elemwise_div = broadcast_add, broadcast_sub, broadcast_mul, broadcast_div


def add_n(*args):
    return np.sum(args, 0)


@defined_gradient(lambda head, data: np.zeros_like(data))
def stop_gradient(data):
    return data
