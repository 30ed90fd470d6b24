import numpy as np

from .reductions import reducing

cumsum = np.cumsum


def norm(data, ord, axis, out_dtype, keepdims):
    return reducing(np.sum)(np.abs(data) ** ord, axis, keepdims) ** (1 / ord)


def moments(data, axes, keepdims):
    return [reducing(moment)(data, axes, keepdims) for moment in (np.mean, np.var)]


def histogram(a, bins, bounds=None):
    """Counts by comparing with each edge. Those are as wide as the data, and at least float32."""
    a = a.astype("float32" if a.dtype in ("float16", "float32") else "float64").ravel()
    edges = np.histogram_bin_edges(a, bins, bounds)
    counts = np.diff([*(np.sum(a < edge) for edge in edges[:-1]), np.sum(a <= edges[-1])])
    return [counts, edges if isinstance(bins, np.ndarray) else edges.astype("float64")]
