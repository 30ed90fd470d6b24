import numpy as np

logical_not, contrib_isnan, contrib_isinf, contrib_isfinite = np.logical_not, np.isnan, np.isinf, np.isfinite


def where(condition, x, y):
    return np.where(condition.T, x.T, y.T).T


def clip(data, a_min, a_max):
    return np.clip(data.astype("float64"), a_min, a_max)


def contrib_allclose(a, b, rtol, atol, equal_nan):
    return np.uint8(np.allclose(a, b, rtol, atol, equal_nan))
