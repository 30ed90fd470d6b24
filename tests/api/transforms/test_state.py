"""Python's state around a compiled function or a loop's body: what is read from it, and what is left in it."""

import collections
import contextvars
import dataclasses
import sys
import types
import warnings

import numpy as np
import pytest

import gradloom as mx
import gradloom.numpy as xp
from gradloom import autograd, gluon, nd

from .helpers import assert_alike, counted, normal

Space = types.SimpleNamespace


def swapped_buffers():
    s = Space(a=xp.ones(2), b=xp.zeros(2))

    def f(x):
        s.b[:] = s.a + x
        s.a, s.b = s.b, s.a
        return s.a * 1

    return f


def hand_written_adam():
    s = Space(t=0, m=xp.zeros(2))

    def f(g):
        s.t += 1
        s.m = 0.9 * s.m + 0.1 * g
        return s.m / (1 - 0.9**s.t)

    return f


def decaying_rate():
    rate = 1.0

    def f(x):
        nonlocal rate
        rate *= 0.5
        return x * rate

    return f


def toggled_flag():
    s = Space(is_odd=False)

    def f(x):
        s.is_odd = not s.is_odd
        return x if s.is_odd else -x

    return f


def count_in_a_class():
    class Counter:
        calls = 0

    def f(x):
        Counter.calls += 1
        return x * Counter.calls

    return f


def numpys_array_rebound():
    s = Space(w=np.ones(2))

    def f(x):
        s.w = s.w * 0.5
        return x * s.w

    return f


def numpys_array_written():
    w = np.ones(2)

    def f(x):
        w[:] *= 0.5
        return x * w

    return f


def state_in_slots():
    @dataclasses.dataclass(slots=True)
    class State:
        total: object

    s = State(xp.zeros(2))

    def f(x):
        s.total = s.total + x
        return s.total * 2

    return f


@pytest.mark.parametrize(
    "make",
    [
        swapped_buffers,
        hand_written_adam,
        decaying_rate,
        toggled_flag,
        count_in_a_class,
        numpys_array_rebound,
        numpys_array_written,
        state_in_slots,
    ],
)
def test_state_that_a_function_changes_advances_at_every_call(make):
    function, traces = counted(make())
    plain, compiled = make(), mx.jit(function)
    for seed in range(8):
        assert_alike(compiled(normal(2, seed=seed)), plain(normal(2, seed=seed)))
    assert len(traces) <= 2


@pytest.mark.parametrize("source", [lambda: iter(range(9)).__next__, lambda: list(range(9)).pop])
def test_each_call_takes_one_item_from_a_source(source):
    def make(take):
        return lambda x: x * take()

    plain, compiled = make(source()), mx.jit(make(source()))
    with pytest.warns(mx.NotCompiled, match="takes items"):
        assert [float(compiled(xp.ones(()))) for _ in range(4)] == [float(plain(xp.ones(()))) for _ in range(4)]


def changes_that_hide():
    @dataclasses.dataclass(slots=True)
    class Slotted:
        k: float = 1.0

    class Defaults:
        k = 1.0

    class Hidden:
        def __init__(self):
            self._k = self._scale = 1.0

        @property
        def k(self):
            return self._k

        def __rmul__(self, other):
            return other * self._scale

    class Dotted(dict):
        __getattr__ = dict.__getitem__

    def tagged():
        pass

    def imports(x):
        import settings_of_a_test

        return x * settings_of_a_test.k

    slotted, defaults, hidden, dotted, bare, named = (
        Slotted(),
        Defaults(),
        Hidden(),
        Dotted(k=1.0),
        Space(),
        Space(q=1.0),
    )
    queue, members, user, chain = collections.deque([1.0], 1), {"a"}, collections.UserDict(k=1.0), {"k": 1.0}
    chained, proxy, variable = collections.ChainMap(chain), types.MappingProxyType(chain), contextvars.ContextVar("k")
    tagged.k, name = 1.0, chr(ord("q"))
    return {
        "slots": (lambda x: x * slotted.k, lambda: setattr(slotted, "k", 5.0)),
        "class default": (lambda x: x * defaults.k, lambda: setattr(defaults, "k", 5.0)),
        "property": (lambda x: x * hidden.k, lambda: setattr(hidden, "_k", 5.0)),
        "special method": (lambda x: x * (1.0 * hidden), lambda: setattr(hidden, "_scale", 5.0)),
        "dotted dict": (lambda x: x * dotted.k, lambda: dotted.update(k=5.0)),
        "getattr default": (lambda x: x * getattr(bare, "k", 1.0), lambda: setattr(bare, "k", 5.0)),
        "computed name": (lambda x: x * getattr(named, name), lambda: setattr(named, "q", 5.0)),
        "deque": (lambda x: x * sum(queue), lambda: queue.append(5.0)),
        "set": (lambda x: x * (1.0 if "a" in members else 5.0), lambda: members.symmetric_difference_update("ab")),
        "UserDict": (lambda x: x * user["k"], lambda: user.update(k=5.0)),
        "ChainMap": (lambda x: x * chained["k"], lambda: chain.update(k=5.0)),
        "proxy": (lambda x: x * proxy["k"], lambda: chain.update(k=5.0)),
        "ContextVar": (lambda x: x * variable.get(1.0), lambda: variable.set(5.0)),
        "function attribute": (lambda x: x * tagged.k, lambda: setattr(tagged, "k", 5.0)),
        "import": (imports, lambda: setattr(sys.modules["settings_of_a_test"], "k", 5.0)),
    }


@pytest.mark.parametrize("name", changes_that_hide())
def test_a_change_outside_is_noticed(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "settings_of_a_test", types.ModuleType("settings_of_a_test"))
    sys.modules["settings_of_a_test"].k = 1.0
    f, change = changes_that_hide()[name]
    compiled = mx.jit(f)
    assert float(compiled(xp.ones(()))) == float(compiled(xp.ones(()))) == 1
    change()
    assert float(compiled(xp.ones(()))) == 5


@pytest.mark.parametrize("run", [lambda f: f, mx.jit], ids=["eager", "jit"])
def test_a_body_that_rebinds_outer_state_sees_it_advance(run):
    def f(xs):
        s = Space(h=xp.zeros(()))

        def turn(carry, x):
            s.h = s.h + x * x
            return carry, s.h

        return mx.scan(turn, 0.0, xs)[1].sum()

    with warnings.catch_warnings(action="ignore", category=mx.NotCompiled):
        assert_alike(run(mx.value_and_grad(f))(xp.arange(1.0, 4.0)), (xp.asarray(20.0), xp.asarray([6.0, 8.0, 6.0])))


def test_bodies_have_their_effects_as_often_as_they_run():
    counts, kept = {"taken": 0, "other": 0}, []

    def count(name):
        counts[name] += 1
        return 1.0

    with pytest.warns(mx.NotCompiled, match="cond: .* sets a variable"):
        mx.cond(xp.asarray(True), lambda: count("taken"), lambda: count("other"))
    with pytest.warns(mx.NotCompiled, match="fori_loop: .* adds an array"):
        mx.fori_loop(0, 3, lambda i, c: kept.append(c) or c + 1, xp.zeros(()))
    with pytest.warns(mx.NotCompiled, match="vmap: .* random numbers"):
        draws = mx.vmap(lambda x: x + np.random.rand())(xp.zeros(4))
    assert counts == {"taken": 1, "other": 0} and list(map(float, kept)) == [0, 1, 2] and len(set(draws.tolist())) == 4


def test_numpys_arguments_keep_the_memory_that_they_share():
    def add_and_read(a, b):
        a += 1
        return b * 1

    def add_and_scale(a):
        a += 1
        return a * captured

    whole, captured, compiled = np.full(3, 3.0), np.ones(3), mx.jit(add_and_scale)
    assert mx.jit(add_and_read)(whole[1:], whole[:-1]).tolist() == [3, 4] and whole.tolist() == [3, 4, 4]
    assert compiled(np.ones(3)).tolist() == [2] * 3 and compiled(captured).tolist() == [4] * 3


def test_a_handler_does_not_hide_that_values_were_needed():
    def f(x):
        try:
            scale = float(x[0])
        except Exception:
            scale = 0.0
        return x * scale

    with pytest.warns(mx.NotCompiled, match="needs the values"):
        assert mx.jit(f)(xp.full(2, 3.0)).tolist() == [9, 9]


def test_constants_have_values_while_tracing():
    def f(x):
        half = x[: int(xp.ceil(len(x) / 2))]
        return half[np.array([True, False, True])] / float(xp.sqrt(3))

    assert_alike(mx.jit(f)(normal(5)), f(normal(5)))


def test_a_parameter_that_is_made_while_tracing_is_no_constant():
    net = gluon.nn.Dense(1, use_bias=False)
    net.initialize("ones")
    compiled = mx.jit(lambda x: net(x) * float(net.weight.data()))
    with warnings.catch_warnings(action="ignore", category=mx.NotCompiled):
        assert float(compiled(nd.ones((1, 1)))) == 1
        net.weight.data()[:] = 3
        assert float(compiled(nd.ones((1, 1)))) == 9


def test_a_static_argument_may_be_a_nest():
    compiled = mx.jit(lambda x, axes, options: (x.sum(axes) * options["k"], axes), static_argnums=(1, 2))
    total, axes = compiled(xp.ones((2, 3)), (0, 1), {"k": 2})
    assert float(total) == 12 and axes == (0, 1)


def test_a_schedule_by_the_optimizers_own_count():
    def rates(transform):
        net = gluon.nn.Dense(1, in_units=1)
        net.initialize()
        trainer = gluon.Trainer(net.collect_params(), "sgd")

        @transform
        def step(x):
            with autograd.record():
                loss = net(x)
            loss.backward()
            trainer.set_learning_rate(0.1 / (1 + trainer.optimizer.num_update))
            trainer.step(1)

        return [step(nd.ones((1, 1))) or trainer.learning_rate for _ in range(4)]

    with pytest.warns(mx.NotCompiled, match="num_update"):
        assert rates(mx.jit) == rates(lambda f: f)
