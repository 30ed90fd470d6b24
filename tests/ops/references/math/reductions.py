import numpy as np


def reducing(function):
    def reference(data, axis=None, keepdims=False, exclude=False):
        named = {int(a) % data.ndim for a in np.atleast_1d(() if axis is None else axis)}
        axes = tuple(set(range(data.ndim)) - named if exclude else named) if named else None
        return np.atleast_1d(function(data, axis=axes, keepdims=keepdims))

    return reference


def _mean(data, **options):
    mean = np.mean(data, **options)
    return mean if data.dtype.kind == "f" else np.trunc(np.nan_to_num(mean)).astype("int64")


sum_, mean, max_, min_ = map(reducing, (np.sum, _mean, np.max, np.min))
prod, nansum, nanprod = map(reducing, (np.prod, np.nansum, np.nanprod))
