import numpy as np


def as_positions(found, data):
    return np.atleast_1d(found).astype(data.dtype if data.itemsize > 1 else "float32")


def argmax(data, axis, keepdims):
    return as_positions(np.argmax(data, axis, keepdims=keepdims), data)


def argmin(data, axis, keepdims):
    return as_positions(np.argmin(data, axis, keepdims=keepdims), data)


def argmax_channel(data):
    return argmax(data, 1, False)


def topk(data, axis, k, ret_typ, is_ascend):
    lines, axis = (data.ravel(), 0) if axis is None else (data, axis)
    if k > lines.shape[axis]:
        raise ValueError
    ranks = np.unique(lines, return_inverse=True)[1].reshape(lines.shape)
    order = (
        np.argsort(ranks if is_ascend else -ranks, axis, stable=True).swapaxes(0, axis)[: k or None].swapaxes(0, axis)
    )
    values, indices, mask = np.take_along_axis(lines, order, axis), order.astype("float32"), np.zeros_like(lines)
    np.put_along_axis(mask, order, 1, axis)
    return {"indices": indices, "value": values, "both": [values, indices], "mask": mask.reshape(data.shape)}[ret_typ]


def sort(data, axis, is_ascend):
    return topk(data, axis, 0, "value", is_ascend)


def argsort(data, axis, is_ascend):
    return topk(data, axis, 0, "indices", is_ascend)
