import numpy as np
from scipy import special

abs_, sign, square, sqrt, cbrt, reciprocal = np.abs, np.sign, np.square, np.sqrt, np.cbrt, np.reciprocal
exp, expm1, log, log1p, log2, log10, sigmoid = np.exp, np.expm1, np.log, np.log1p, np.log2, np.log10, special.expit
floor, ceil, trunc, fix = np.floor, np.ceil, np.trunc, np.trunc


def rsqrt(data):
    return 1 / np.sqrt(data)


def rcbrt(data):
    return 1 / np.cbrt(data)


def contrib_div_sqrt_dim(data):
    return data / np.sqrt(data.shape[-1])


def relu(data):
    return np.maximum(data, 0)


def round_(data):
    return np.copysign(np.floor(np.abs(data) + 0.5), data)


def rint(data):
    return np.ceil(data - 0.5)


def contrib_quadratic(data, a, b, c):
    return np.polyval([a, b, c], data)
