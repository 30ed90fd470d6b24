import pickle

import numpy as np
import pytest
import scipy.stats

import gradloom as mx
import gradloom.numpy as xp

CALLS = {
    **dict.fromkeys(["random", "standard_normal", "standard_exponential", "standard_cauchy"], ()),
    **dict.fromkeys(["uniform", "normal", "lognormal", "laplace", "logistic", "gumbel", "gamma", "f"], (1.5, 4)),
    **dict.fromkeys(["exponential", "rayleigh", "weibull", "pareto", "power", "chisquare", "standard_t"], (2.5,)),
    **{"standard_gamma": (0.3,), "beta": (0.2, 3), "triangular": (0, 1, 4), "poisson": ([2, 40],)},
    **{"binomial": ([5, 1000], 0.3), "negative_binomial": (3, 0.4), "geometric": (0.2,), "integers": ([0, -5], 3)},
    **{"multinomial": (20, [0.2, 0.5, 0.3]), "dirichlet": ([0.5, 1, 4],), "choice": (5,)},
    "multivariate_normal": ([1, 2], [[2, 1], [1, 3]]),
}


@pytest.mark.parametrize("name", CALLS)
def test_distributions(name):
    ours, theirs = (getattr(np_.random.default_rng(1), name)(*CALLS[name], size=(20_000, 2)) for np_ in (xp, np))
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    ours, theirs = ours.asnumpy().reshape(20_000, -1), theirs.reshape(20_000, -1)
    assert scipy.stats.ks_2samp(ours, theirs).pvalue.min() > 1e-4
    assert scipy.stats.ks_2samp(ours[:, 0] * ours[:, 1], theirs[:, 0] * theirs[:, 1]).pvalue > 1e-4


def test_seeds_and_streams():
    rng = xp.random.default_rng(3)
    twin = pickle.loads(pickle.dumps(rng))
    first, second = rng.random(3), rng.random(3)
    assert xp.array_equal(first, twin.random(3)) and not xp.any(first == second)
    draws = []
    for seed in (xp.random.seed, mx.random.seed):
        seed(5)
        draws.append(xp.random.randn(2, 2))
    assert xp.array_equal(*draws) and xp.random.rand().shape == ()


def test_orders_and_choices():
    rng, rows = xp.random.default_rng(0), xp.arange(20).reshape(10, 2)
    rng.shuffle(rows)
    assert sorted(rows.tolist()) == np.arange(20).reshape(10, 2).tolist() != rows.tolist()
    assert sorted(rng.choice(4, 3, False, [0.5, 0, 0.3, 0.2]).tolist()) == [0, 2, 3]
    assert (rng.choice([5, 7], 4000, p=[0.25, 0.75]) == 7).mean() == pytest.approx(0.75, abs=0.03)
    assert xp.array_equal(xp.sort(rng.permuted(rows, axis=1), 1), rows)
    assert rng.integers(0, 255, 5000, "uint8", endpoint=True).max() == 255


def test_draws_have_gradients():
    value, (to_mean, to_scale) = mx.value_and_grad(lambda m, s: xp.random.normal(m, s, 5).sum(), (0, 1))(1.0, 2.0)
    assert to_mean == 5 and to_scale == pytest.approx((value - 5) / 2)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("normal", (0, -1)),
        ("binomial", (3, [0.5, 2])),
        ("choice", (2, 3, False)),
        ("randint", (0,)),
        ("normal", ([1, 2], 1, 3)),
    ],
)
def test_bad_parameters(name, args):
    with pytest.raises(ValueError, match=f"random.{name}"):
        getattr(xp.random, name)(*args)
