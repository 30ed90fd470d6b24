import numpy as np
from scipy import special

abs_, sign, square, sqrt, exp, log = np.abs, np.sign, np.square, np.sqrt, np.exp, np.log
sin, cos, tanh, sigmoid = np.sin, np.cos, np.tanh, special.expit


def relu(data):
    return np.maximum(data, 0)
