import numpy as np


def Pooling(
    data,
    kernel,
    stride,
    pad=None,
    pool_type="max",
    global_pool=False,
    pooling_convention="valid",
    p_value=None,
    count_include_pad=None,
    layout=None,
):
    is_last = layout is not None and layout.endswith("C")
    data = np.moveaxis(data, -1, 1) if is_last else data
    image, inner = np.array(data.shape[2:]), tuple(range(2, data.ndim))
    if global_pool:
        kernel, stride, pad, pooling_convention = image, 1, 0, "valid"
    pad = np.array(pad or 0)
    slack = (image + 2 * pad - kernel) / stride
    counts = {"valid": np.floor(slack) + 1, "full": np.ceil(slack) + 1, "same": np.ceil(image / stride)}
    result = np.zeros((*data.shape[:2], *counts[pooling_convention].astype(int)))
    for index in np.ndindex(result.shape[2:]):
        first = np.multiply(index, stride) - pad
        window = data[:, :, *map(slice, first.clip(0), (first + kernel).clip(0))]
        sizes = window.shape[2:] if count_include_pad is False else np.minimum(kernel, image + pad - first).clip(0)
        if pool_type == "max":
            value = window.max(inner, initial=-np.inf)
        elif pool_type == "lp":
            value = (window**p_value).sum(inner) ** (1 / p_value)
        else:
            value = window.sum(inner) / (max(np.prod(sizes), 1) if pool_type == "avg" else 1)
        result[:, :, *index] = value
    return np.moveaxis(result, 1, -1) if is_last else result
