import numpy as np


def take(a, indices, axis, mode):
    if indices.size and not a.shape[axis]:
        raise IndexError
    return np.take(a, indices.astype("int64"), axis, mode=mode)


def pick(data, index, axis, keepdims, mode):
    size, shape = data.shape[axis], list(data.shape)
    shape[axis] = 1
    index = index.astype("int64").reshape(shape)
    chosen = np.take_along_axis(data, index.clip(0, size - 1) if mode == "clip" else index % size, axis)
    return chosen if keepdims else np.atleast_1d(chosen.squeeze(axis))


def batch_take(a, indices):
    return pick(a, indices, 1, False, "clip")


def fill_element_0index(lhs, mhs, rhs):
    changed = lhs.copy()
    changed[np.arange(len(lhs)), rhs.astype("int64")] = mhs
    return changed


def contrib_index_copy(old_tensor, index_vector, new_tensor):
    changed = old_tensor.copy()
    for index, row in zip(index_vector, new_tensor, strict=True):
        changed[int(index)] = row
    return changed


def contrib_boolean_mask(data, index, axis):
    return data.compress(index, axis)
