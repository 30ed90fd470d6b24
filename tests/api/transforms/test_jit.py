import collections
import copy
import functools
import math
import pickle
import random
import types
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest

import gradloom as mx
import gradloom.numpy as xp
from gradloom import autograd, nd
from tests.helpers import leaf

from .helpers import assert_alike, counted, normal

Point = collections.namedtuple("Point", "x y")
RATE = 1.0


def test_nests_go_in_and_out_and_the_function_runs_once():
    def f(point, scales, *, shift, mode):
        return {"sum": point.x * scales["a"][0] + shift, "rest": (Point(point.y.T, None), [mode, 3])}

    function, calls = counted(f)
    compiled = mx.jit(function)
    for seed in range(3):
        args = Point(normal(3, seed=seed), normal(2, 4, seed=seed)), {"a": [normal(3, seed=9)]}
        found = compiled(*args, shift=normal(seed=seed), mode="fast")
        assert type(found["rest"][0]) is Point and found["rest"][0].y is None and found["rest"][1].pop(0) == "fast"
        assert_alike(found, {"sum": f(*args, shift=normal(seed=seed), mode="")["sum"], "rest": (args[0].y.T, 3)})
    assert len(calls) == 1


def test_each_kind_of_array_comes_back_as_itself():
    double = mx.jit(lambda x: x * 2)
    for x in (nd.ones(2), xp.ones(2), np.ones(2), xp.ones((3, 2)).T, xp.asarray([1j, 2]), np.arange(3), xp.ones(0)):
        assert type(double(x)) is type(x)
        assert_alike(double(x), x * 2)


def test_a_result_shares_nothing_unless_it_is_an_argument():
    x = xp.zeros(4)
    same, view, first, second = mx.jit(lambda x: (x, x[:2], x + 0, x + 0))(x)
    view += 1
    first += 2
    assert same is x and not x.any() and not second.any()


@pytest.mark.parametrize("make", [nd.array, xp.asarray, np.array])
def test_writes_to_arguments_and_their_views_happen_at_each_call(make):
    def f(x, y):
        x[1] += y
        x *= 2
        return x.sum()

    (ours, theirs), compiled = (make(np.ones((3, 2), "float32")) for _ in range(2)), mx.jit(f)
    for _ in range(3):
        y = make(np.float32([1, 2]))
        assert_alike([compiled(ours, y), compiled(ours[1:], y)], [f(theirs, y), f(theirs[1:], y)])
    assert_alike(ours, theirs)


def test_writes_reach_strided_views_captured_arrays_and_arguments_that_overlap():
    def run(transform):
        total, base = xp.zeros(3), xp.arange(12.0).reshape(3, 4)

        @transform
        def f(a, b):
            a += 1
            total[:] += b
            return a * b

        results = [f(base[:, 0], base[:, 1]), f(base[:, 2], base[:, 2]), f(total, total), f(base[:, 3], total[::-1])]
        return results, total, base

    assert_alike(run(mx.jit), run(lambda f: f))


def test_a_read_only_argument_stays_so():
    x = xp.ones(3)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        mx.jit(lambda x: x.__iadd__(1))(x)
    assert x.tolist() == [1, 1, 1]


def test_changes_to_a_list_or_dict_argument_reach_the_caller():
    def step(params, history):
        params["w"] = params["w"] * 2
        history[0] = params["w"].sum()

    compiled, params, history = mx.jit(step), {"w": xp.ones(2)}, [xp.zeros(())]
    for _ in range(3):
        compiled(params, history)
    assert params["w"].tolist() == [8, 8] and history == [16]


@pytest.mark.parametrize("x", [nd.ones(3), xp.ones(3, "float32"), xp.ones(3)], ids=["nd", "float32", "float64"])
def test_numbers_change_without_a_new_plan(x):
    def f(x, rate, step):
        return x * rate / (1 - 0.9**step) + step + np.sqrt(step) * 0, rate * 2

    function, calls = counted(f)
    compiled = mx.jit(function)
    for step in range(1, 5):
        assert_alike(compiled(x, 0.1 * step, step), f(x, 0.1 * step, step), 1e-6)
    assert len(calls) == 1


def test_numbers_that_decide_something_get_plans_of_their_own():
    def f(x, count, rate):
        for _ in range(count):
            x = x * math.exp(rate) if rate > 0 else x[1:]
        return xp.concatenate([x, xp.full(count, rate), xp.array([rate, 1])])

    compiled = mx.jit(f)
    for args in [(2, 0.5), (2, 0.25), (3, -1.0), (2, -1.0), (2, 0.5), (0, -0.0), (0, 0.0)]:
        found, expected = compiled(normal(5), *args), f(normal(5), *args)
        assert_alike([found, xp.signbit(found)], [expected, xp.signbit(expected)])


def test_a_number_is_checked_at_each_call():
    add, x = mx.jit(lambda x, n: x + n), nd.ones(2, dtype="uint8")
    assert add(x, 3).asnumpy().tolist() == [4, 4]
    with pytest.raises(ValueError, match="does not fit"):
        add(x, 300)
    with pytest.raises(OverflowError):
        add(xp.ones(2, "uint8"), 300)
    assert mx.jit(lambda x, n: x < n)(xp.ones(1, "uint8"), 300).all()


def test_static_arguments():
    @mx.jit(static_argnames="shape")
    def f(x, shape):
        assert type(shape[0]) is int
        return x.reshape(shape)

    assert f(xp.ones(6), (2, 3)).shape == (2, 3) and f(xp.ones(6), shape=[3, 2]).shape == (3, 2)
    with pytest.raises(ValueError, match="jit: the function has no argument 2"):
        mx.jit(lambda x: x, static_argnums=2)


def test_each_call_draws_what_the_eager_call_would():
    def run(transform):
        mx.random.seed(3)
        rng = xp.random.default_rng(1)
        f = transform(lambda x: (x + rng.normal(size=3), nd.random.uniform(shape=2), xp.random.default_rng(5).random()))
        reseeding = transform(lambda: (mx.random.seed(7), xp.random.rand(2))[1])
        return [f(xp.zeros(3)) for _ in range(3)] + [reseeding(), reseeding()]

    found = run(mx.jit)
    assert_alike(found, run(lambda f: f))
    assert found[0][0][0] != found[1][0][0]


@pytest.mark.parametrize("make", [lambda: np.random.default_rng(0).random, lambda: random.Random(0).random])
def test_other_libraries_draws_are_not_frozen(make):
    draw, expected = make(), make()
    f = mx.jit(lambda x: x + draw())
    with pytest.warns(mx.NotCompiled, match="random numbers from NumPy or Python"):
        assert [float(f(xp.zeros(()))) for _ in range(3)] == [expected() for _ in range(3)]


def test_a_branch_on_values_is_right_and_names_cond():
    f = mx.jit(lambda x: x * 2 if x.sum() > 0 else -x)
    with pytest.warns(mx.NotCompiled, match=r"cond.*test_jit.py:\d+") as caught:
        assert [f(xp.ones(1))[0], f(-xp.ones(1))[0]] == [2, 1]
    assert len(caught) == 1 and f.describe(xp.ones(1)).startswith("no plan")


def test_what_the_function_reads_from_outside_is_never_stale(monkeypatch):
    table, weights, settings = np.ones(2), [xp.ones(2)], types.SimpleNamespace(negate=False, shift=0.0)

    def f(x):
        return (-x if settings.negate else x) * RATE + table * weights[0] + settings.shift

    function, calls = counted(f)
    compiled = mx.jit(function)
    for i in range(8):
        assert_alike(compiled(normal(2)), f(normal(2)))
        calls[:] = calls if i > 3 else []
        monkeypatch.setitem(globals(), "RATE", i + 2.0)
        table[0], weights[0], settings.shift, settings.negate = i + 5, normal(2, seed=i), i / 2, not settings.negate
    assert not calls


class Model:
    def __init__(self, size):
        self.w, self.rate = xp.ones(size), 0.5

    def loss(self, w, x):
        return ((w * x) ** 2).sum() / 2

    @mx.jit
    def step(self, x):
        self.last = self.loss(self.w, x)
        self.w = self.w - self.rate * mx.grad(self.loss)(self.w, x)


def test_a_method_may_replace_its_objects_arrays():
    models = Model(2), Model(2)
    for rate in (0.5, 0.25, 0.5):
        models[0].rate = rate
        for model in models:
            model.step(xp.ones(2))
    assert [model.w[0] for model in models] == [0.1875, 0.125] and models[1].last == 0.0625


def test_an_array_that_is_appended_outside_is_real():
    kept = []
    f = mx.jit(lambda x: kept.append(x * 2))
    with pytest.warns(mx.NotCompiled, match="adds an array to a list"):
        f(xp.ones(1)), f(xp.ones(1) * 2)
    assert [x[0] for x in kept] == [2, 4]


def test_an_array_that_outlives_its_trace_says_so():
    table = functools.cache(lambda: xp.arange(2.0) * 2)
    mx.vmap(lambda x: x * table())(xp.ones((2, 2)))
    for use in (lambda x: x + 1, np.asarray, mx.jit(lambda x: x), lambda x: mx.jit(lambda: x + 1)()):
        with pytest.raises(mx.MXNetError, match="no values outside"):
            use(table())


def test_gradients_pass_through_to_arguments_and_captured_arrays():
    def run(transform):
        w, x = leaf([1, 2]), leaf([3, 4])
        f = transform(lambda x, scale: (x * w * w * scale).sum())
        f(x, 1.0)
        for scale in (2.0, 3.0):
            with autograd.record():
                (slope,) = autograd.grad(f(x * 2, scale), w, create_graph=True)
            slope.backward()
        return w.grad, x.grad

    assert_alike(run(mx.jit), run(lambda f: f))


def test_backward_inside_fills_the_arguments_gradients():
    def attaching(x):
        x.attach_grad()
        return adding(x)

    def adding(x):
        with autograd.record():
            y = x * x
        y.backward()
        return x.grad

    x, compiled = leaf([1, 2], "add"), mx.jit(adding)
    assert [compiled(x).asnumpy().tolist() for _ in range(2)] == [[2, 4], [4, 8]] and x.grad[1] == 8
    fresh = nd.array([5])
    assert mx.jit(attaching)(fresh) == 10 and fresh.grad == 10


def test_backward_into_what_was_recorded_outside_is_right():
    w = leaf([3])
    with autograd.record():
        square = w * w
        with pytest.warns(mx.NotCompiled, match="recorded outside"):
            mx.jit(lambda x: (x * 2).backward())(square)
    assert w.grad == 12


def test_numba_functions_and_custom_rules():
    @numba.njit
    def power(x, n):
        y = np.ones_like(x)
        for _ in range(n):
            y *= x
        return y

    @mx.custom_vjp
    def clipped(x):
        return x * 2

    clipped.defvjp(lambda x: (x * 2, x), lambda x, g: (xp.clip(g * x, -1, 1),))

    def loss(x):
        return clipped(power(x, 3)).sum()

    x = normal(4)
    for f in (mx.jit(mx.grad(loss)), mx.grad(mx.jit(loss))):
        assert_alike(f(x), xp.clip(x**3, -1, 1) * 3 * x**2)
    assert_alike(mx.jit(power)(np.ones(2) * 2, 3), np.ones(2) * 8)


def test_an_error_names_the_line_and_leaves_the_arguments():
    def f(x, where):
        x += 1
        x[0] = x[where].sum()
        return x * 2

    x = xp.zeros(3)
    with pytest.raises(IndexError, match=rf"index 7 .*test_jit.py:{f.__code__.co_firstlineno + 2}\)"):
        mx.jit(f)(x, xp.asarray([7])).wait_to_read()
    with pytest.raises(IndexError):
        x.wait_to_read()
    assert x.tolist() == [0, 0, 0]
    for size in (2, 50):
        with pytest.raises(np.linalg.LinAlgError, match=r"Singular.*test_jit.py:\d+"):
            mx.jit(lambda a: xp.linalg.inv(a))(xp.zeros((size, size))).wait_to_read()
    with pytest.raises(TypeError, match=r"jit: .* gives a SimpleNamespace"):
        mx.jit(lambda x: types.SimpleNamespace(x=x))(x)


def test_describe_shows_the_kernels_and_runs_nothing():
    x = xp.zeros(3)
    text = mx.jit(lambda x: mx.fori_loop(0, 9, lambda i, y: xp.tanh(y) * 2, x.__iadd__(1))).describe(x)
    assert "scan" in text and "fused(tanh, broadcast_mul)" in text and not x.any()


def test_threads_copies_and_pickles():
    f = mx.jit(xp.multiply)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda i: float(f(xp.ones(i % 3 + 1), i + 0.5)[0]), range(200)))
    assert found == [i + 0.5 for i in range(200)]
    assert [g(xp.ones(()), 2.0) for g in (copy.deepcopy(f), pickle.loads(pickle.dumps(f)))] == [2, 2]


def test_integers_have_no_negative_powers():
    power = mx.jit(lambda x, n: x**n)
    assert power(xp.asarray([2, 3]), 2).tolist() == [4, 9]
    with pytest.raises(ValueError, match="power"):
        power(xp.asarray([2, 3]), -1).tolist()
