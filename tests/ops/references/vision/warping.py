import numpy as np


def hats(coordinates, size):
    """The weight of each pixel of an axis at each coordinate."""
    return np.maximum(1 - abs((coordinates[..., None] + 1) * (size - 1) / 2 - np.arange(size)), 0)


def BilinearSampler(data, grid):
    return np.einsum("ncyx,nijy,nijx->ncij", data, hats(grid[:, 1], data.shape[2]), hats(grid[:, 0], data.shape[3]))


def GridGenerator(data, transform_type, target_shape=None):
    height, width = target_shape or data.shape[2:]
    if transform_type == "warp":
        return (data + np.mgrid[:height, :width][::-1]) * 2 / np.maximum([[[width - 1]], [[height - 1]]], 1) - 1
    points = [*np.meshgrid(np.linspace(-1, 1, width), np.linspace(-1, 1, height)), np.ones((height, width))]
    return np.tensordot(data.reshape(-1, 2, 3), points, 1)


def SpatialTransformer(data, loc, target_shape, transform_type, sampler_type):
    return BilinearSampler(data, GridGenerator(loc, transform_type, target_shape))
