import numpy as np


def pad(data, mode, pad_width, constant_value):
    options = {"constant_values": constant_value} if mode == "constant" else {}
    return np.pad(data, np.reshape(pad_width, (-1, 2)), mode, **options)
