import numpy as np

from tests.ops.references import defined_gradient


@defined_gradient(lambda head, data: head)
def contrib_round_ste(data):
    return np.sign(data) * np.floor(abs(data) + 0.5)


@defined_gradient(lambda head, data: head)
def contrib_sign_ste(data):
    return np.sign(data)


@defined_gradient(lambda head, data, scalar: head * scalar)
def contrib_gradientmultiplier(data, scalar):
    return data
