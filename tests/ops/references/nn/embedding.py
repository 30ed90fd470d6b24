import numpy as np


def Embedding(data, weight, input_dim, output_dim, sparse_grad):
    if data.size and not input_dim:
        raise IndexError
    return weight[data.astype("int64")]


def one_hot(indices, depth, on_value, off_value, dtype):
    return np.where(indices[..., None] == np.arange(depth), on_value, off_value).astype(dtype)
