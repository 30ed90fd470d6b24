from scipy import stats

from . import judge


def follows(found, distribution, shape, dtype):
    assert found.shape == shape and found.dtype == dtype
    if found.size:
        assert stats.kstest(found.ravel().astype("float64"), distribution.cdf).pvalue > 1e-4


@judge
def random_uniform(found, low, high, shape, dtype):
    follows(found, stats.uniform(low, high - low), shape, dtype)


@judge
def random_normal(found, loc, scale, shape, dtype):
    follows(found, stats.norm(loc, scale), shape, dtype)
