import collections
import concurrent.futures
import itertools

import numpy as np
import pytest
from scipy import stats

import gradloom as mx
from gradloom import MXNetError, autograd, nd
from gradloom.ops.random import keys as random_keys
from tests.helpers import assert_close, leaf
from tests.ops.references.random.distributions import LAWS, assert_follows


@pytest.fixture(autouse=True)
def seeded():
    mx.random.seed(7)


@pytest.mark.parametrize(
    ("law", "parameters"),
    [
        ("uniform", (-1e-3, 1e6)),
        ("normal", (5, 1e-3)),
        ("exponential", (1e4,)),
        *(("gamma", (alpha, 2)) for alpha in (0.02, 0.999, 1, 1e6)),
        *(("poisson", (lam,)) for lam in (1e-3, 9.99, 10, 137, 1e6)),
        *(("negative_binomial", pair) for pair in ((1, 0.5), (0.3, 0.01), (500, 0.7))),
        *(("generalized_negative_binomial", pair) for pair in ((4, 0), (50, 3))),
    ],
)
def test_large_samples_follow_their_law_and_are_independent(law, parameters):
    first, second = (getattr(nd, f"random_{law}")(*parameters, 100_000, dtype="float64").asnumpy() for _ in range(2))
    assert_follows(first, LAWS[law](*parameters))
    for a, b in (first, second), (first[1:], first[:-1]):
        assert abs(np.corrcoef(a, b)[0, 1]) < 0.02


@pytest.mark.parametrize("lam", [9e9, 1e14])
def test_poisson_with_a_huge_mean(lam):
    assert_follows(nd.random.poisson(lam, 20_000, "float64").asnumpy(), stats.norm(lam, lam**0.5))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_rounding_never_reaches_the_open_end(dtype):
    high = 1 + 4 * float(np.finfo(dtype).eps)
    for bounds in (1, high), (nd.array([1]), nd.array([high])):
        values = nd.random.uniform(*bounds, 1000, dtype).asnumpy()
        assert values.min() == 1 and values.max() < high


def test_a_seed_fixes_every_draw():
    def draws(seed):
        mx.random.seed(seed)
        made = [getattr(nd.random, law)(shape=50) for law in ("uniform", "gamma", "poisson")]
        made += [nd.random.randint(0, 99, 50), nd.random.multinomial(nd.ones(9), 50), nd.random.shuffle(nd.arange(50))]
        return [x.asnumpy().tolist() for x in made]

    assert draws(1) == draws(1)
    assert all(a != b for a, b in zip(draws(1), draws(2), strict=True))


def test_shapes_and_dtypes():
    assert nd.random.normal().shape == nd.random.randn().shape == nd.random.randint(0, 2).shape == (1,)
    assert nd.random.randn(2, 3, dtype="float64", loc=1).spec is nd.zeros((2, 3), dtype="float64").spec
    assert nd.random.randint(0, 2).dtype == np.int32
    assert nd.random.gamma(nd.ones((2, 3)), nd.ones((2, 3)), (4, 5)).shape == (2, 3, 4, 5)
    assert nd.random.poisson(nd.ones(3, dtype="int32")).spec is nd.ones(3).spec
    assert nd.random.normal_like(nd.ones((2, 3), dtype="float16")).spec is nd.ones((2, 3), dtype="float16").spec
    out = nd.zeros((3, 2), dtype="float64")
    assert nd.random.uniform(1, 2, out=out) is out and out.asnumpy().min() >= 1


def test_exponential_takes_a_scale_where_its_operator_takes_a_rate():
    assert_follows(nd.random.exponential(4, 2000).asnumpy(), stats.expon(scale=4))
    assert_follows(nd.random.exponential(nd.array([4]), 2000).asnumpy(), stats.expon(scale=4))


def test_degenerate_parameters_give_constants():
    for drawn in nd.random.poisson(0, 9), nd.random.negative_binomial(3, 1, 9), nd.random.normal(0, 0, 9):
        assert not drawn.asnumpy().any()


@pytest.mark.parametrize(
    ("law", "parameters"),
    [
        ("uniform", (2, 1)),
        ("normal", (0, -1)),
        ("exponential", (0,)),
        ("gamma", (0, 1)),
        ("gamma", (np.nan, 1)),
        ("poisson", (np.inf,)),
        ("negative_binomial", (1, 0)),
        ("generalized_negative_binomial", (1, -1)),
    ],
)
def test_impossible_parameters_are_errors(law, parameters):
    with pytest.raises(ValueError, match=f"random_{law}: "):
        getattr(nd, f"random_{law}")(*parameters)
    with pytest.raises(ValueError, match=f"sample_{law}: "):
        getattr(nd, f"sample_{law}")(*(nd.array([1, value]) for value in parameters), shape=3).asnumpy()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nd.random.uniform(0, nd.ones(2)), "all be numbers or all be arrays"),
        (lambda: nd.random.uniform(nd.ones(3), nd.ones(2)), "one shape"),
        (lambda: nd.random.poisson(dtype="int32"), "int32 is not supported"),
        (lambda: nd.random.randint(5, 5), "less than"),
        (lambda: nd.random.randint(0, 2**31 + 1), "does not fit"),
        (lambda: nd.random.randint(0, 5, dtype="float32"), "float32 is not supported"),
        (lambda: nd.random.multinomial(nd.ones(257), dtype="uint8"), "cannot hold"),
        (lambda: nd.random.multinomial(nd.array([2, -1])).asnumpy(), "is -1"),
        (lambda: nd.random.multinomial(nd.zeros(3)).asnumpy(), "is 0"),
        (lambda: nd.random.multinomial(nd.array([1, np.nan])).asnumpy(), "is nan"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(MXNetError, match=message):
        call()


@pytest.mark.parametrize(("low", "high"), [(-(2**63), 2**62), (-(2**63), 2**63), (0, 3 * 2**30)])
def test_randint_has_no_bias_in_wide_ranges(low, high):
    assert_follows(
        nd.random.randint(low, high, 50_000, "int64").asnumpy(), stats.uniform(float(low), float(high - low))
    )


def test_randint_is_exact_at_the_ends_of_its_dtype():
    assert set(nd.random.randint(2**63 - 3, 2**63, 99, "int64").asnumpy().tolist()) == set(range(2**63 - 3, 2**63))


def test_multinomial_scales_its_weights_and_never_draws_a_zero():
    counts = np.bincount(nd.random.multinomial(nd.array([0, 1, 0, 3, 4, 0]), 40_000).asnumpy(), minlength=6)
    assert not counts[[0, 2, 5]].any() and stats.chisquare(counts[[1, 3, 4]], [5000, 15000, 20000]).pvalue > 1e-3


def test_multinomial_gradient_counts_the_draws():
    chances = leaf([0, 0.25, 0.75])
    with autograd.record():
        chosen, logarithms = nd.random.multinomial(chances, 50, get_prob=True)
    logarithms.backward()
    assert_close(chances.grad, np.bincount(chosen.asnumpy(), minlength=3) / [1, 0.25, 0.75])


def test_shuffle_makes_all_orders_equally_likely():
    x = nd.arange(4)
    counts = collections.Counter(tuple(nd.shuffle(x).asnumpy()) for _ in range(2400))
    assert stats.chisquare([counts[order] for order in itertools.permutations(range(4))]).pvalue > 1e-3


@pytest.mark.parametrize(("end", "dtype"), [(3e38, "float32"), (1.5e308, "float64"), (6e4, "float16")])
def test_an_interval_wider_than_the_largest_float(end, dtype):
    ends = [nd.array([x], dtype="float64") for x in (-end, end)]
    for low, high in ((-end, end), ends):
        drawn = nd.random.uniform(low, high, 4000, dtype).asnumpy().astype("float64").ravel()
        assert_follows(drawn / end, stats.uniform(-1, 2))


def test_a_normal_number_overflows_only_if_it_does_not_fit():
    draws = []
    for scale in (1, 3e38):
        with random_keys.seeded(0):
            draws.append(nd.random.normal(-scale, scale, 1000).asnumpy())
    fits = abs(draws[0]) < 1.1
    assert_close(draws[1][fits] / np.float32(3e38), draws[0][fits])


def test_an_interval_that_the_dtype_cannot_hold_is_refused():
    for low, high in ((0, 1e5), (nd.zeros(1), nd.full(1, 1e5))):
        with pytest.raises(ValueError, match="finite in the result's dtype"):
            nd.random.uniform(low, high, 10, "float16").wait_to_read()


def test_a_seed_takes_effect_after_the_draws_that_are_queued_and_in_every_thread():
    mx.random.seed(5)
    first = nd.random.normal(shape=1 << 20)
    mx.random.seed(5)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        second = pool.submit(nd.random.normal, shape=1 << 20).result()
    np.testing.assert_array_equal(first.asnumpy(), second.asnumpy())
