import numpy as np
from scipy import stats

from tests.ops.references import judge


def _dispersed_poisson(mu, alpha):
    alpha = np.maximum(alpha, 1e-9)
    return stats.nbinom(1 / alpha, 1 / (1 + alpha * mu))


LAWS = {
    "uniform": lambda low, high: stats.uniform(low, high - low),
    "normal": stats.norm,
    "exponential": lambda lam: stats.expon(scale=1 / lam),
    "gamma": lambda alpha, beta: stats.gamma(alpha, scale=beta),
    "poisson": stats.poisson,
    "negative_binomial": stats.nbinom,
    "generalized_negative_binomial": _dispersed_poisson,
}


def assert_follows(found, distribution):
    """Under their own distribution function, numbers are uniform. A count is spread evenly over its step."""
    values = found.astype("float64")
    if not values.size:
        return
    assert np.all(values >= distribution.support()[0] - 1e-2)
    levels = distribution.cdf(values)
    if hasattr(distribution, "pmf"):
        assert np.all(values == np.floor(values))
        levels -= np.random.default_rng(0).random(values.shape) * (levels - distribution.cdf(values - 1))
    assert stats.kstest(levels.ravel(), "uniform").pvalue > 1e-4


def _references(name, law):
    def from_numbers(found, *parameters, shape, dtype):
        assert found.shape == shape and found.dtype == dtype
        assert_follows(found, law(*parameters))

    def like(found, data, *parameters):
        from_numbers(found, *parameters, shape=data.shape, dtype=found.dtype)

    def from_arrays(found, *parameters, shape, dtype):
        columns = (values.astype("float64")[..., None] for values in parameters)
        from_numbers(found, *columns, shape=(*parameters[0].shape, shape), dtype=dtype)

    return {
        f"random_{name}": judge(from_numbers),
        f"random_{name}_like": judge(like),
        f"sample_{name}": judge(from_arrays),
    }


for _name, _law in LAWS.items():
    globals().update(_references(_name, _law))
