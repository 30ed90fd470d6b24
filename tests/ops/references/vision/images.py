import numpy as np


def image_to_tensor(data):
    return (np.moveaxis(data, -1, -3).astype("float64") / 255).astype("float32")


def image_normalize(data, mean, std):
    return (data - np.reshape(mean, (-1, 1, 1))) / np.reshape(std, (-1, 1, 1))
