"""Hybridizing a block changes no answer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gradloom as mx
from gradloom import MXNetError, autograd, gluon, nd
from gradloom.gluon import nn
from tests.helpers import assert_close, assert_same_bits


def hybrid(function):
    block = nn.HybridLambda(function)
    block.hybridize()
    return block


def assert_same_when_hybridized(function, x):
    results = []
    for run in (hybrid(function), nn.HybridLambda(function)):
        mx.random.seed(1)
        results.append([run(x.copy()), nd.random.uniform(shape=1)])
    for actual, expected in zip(*results, strict=True):
        assert_same_bits(actual, expected)


bounds = st.none() | st.integers(-4, 4)
items = st.integers(-3, 2) | st.builds(slice, bounds, bounds, st.sampled_from([None, 1, 2, -1]))


@given(items | st.lists(items, min_size=1, max_size=2).map(tuple))
def test_an_index_selects_values(key):
    assert_same_when_hybridized(lambda F, x: (x * 2)[key], nd.arange(9).reshape(3, 3))


def test_several_outputs_and_groups_are_still_indexed_by_output():
    assert_same_when_hybridized(lambda F, x: F.split(x, 2, axis=0)[1][0], nd.arange(4))
    assert_close(hybrid(lambda F, x: mx.sym.Group([x + 1])[0])(nd.zeros(2)), [1, 1])
    assert len(mx.sym.var("x")) == 1


def doubled_in_place(F, x):
    x *= 2
    return x


def written_beside_a_view(F, x):
    y = x + 1
    flat = y.reshape(-1)
    y += 1
    return flat


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda F, x: x.sum() / len(x), "length"),
        (lambda F, x: F.add_n(*x), "length"),
        (lambda F, x: x[None], "integers and slices"),
        (doubled_in_place, "cannot write"),
        (written_beside_a_view, "cannot write"),
    ],
)
def test_what_a_graph_cannot_mean_is_refused(function, words):
    with pytest.raises(MXNetError, match=words):
        hybrid(function)(nd.ones((4, 1)))


def test_a_write_is_seen_under_every_name():
    def function(F, x):
        y = same = x + 1
        y *= 3
        return same

    assert_same_when_hybridized(function, nd.ones(2))


def test_random_numbers_are_drawn_in_the_programs_order_even_if_dropped():
    def function(F, x):
        first, _, second = (F.Dropout(x * i, mode="always") for i in (1, 2, 3))
        F.random.normal(shape=3)
        return second + first

    assert_same_when_hybridized(function, nd.ones(32))


def test_deferred_parameters_get_the_same_values_around_a_dropout():
    class Crossed(gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Dense(8), nn.Dense(8)

        def hybrid_forward(self, F, x):
            early = F.Dropout(self.first(x))
            return self.second(x) - early

    results = []
    for hybridized in (True, False):
        mx.random.seed(1)
        net = Crossed()
        net.initialize()
        net.hybridize(hybridized)
        with autograd.train_mode():
            results.append(net(nd.ones((2, 3))))
    assert_same_bits(*results)


class Scale(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.factor, self.traces, self.calls = 2, 0, 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x)

    def hybrid_forward(self, F, x):
        self.traces += 1
        return x * self.factor


def test_a_change_at_any_depth_is_seen_and_nothing_else_rebuilds_the_graph():
    net, inner, scale = nn.HybridSequential(), nn.HybridSequential(), Scale()
    inner.add(scale)
    net.add(inner)
    net.hybridize()
    assert net(nd.ones(1)).asscalar() == 2
    inner.add(nn.HybridLambda(lambda F, x: x * 100))
    assert net(nd.ones(1)).asscalar() == 200
    scale.factor = 3
    assert net(nd.ones(1)).asscalar() == 300
    scale.factor, scale.label = 3, "unread"
    for block in (net, scale, net, scale):
        block(nd.ones(2))
    assert scale.traces == 4


@pytest.mark.parametrize("remove", [True, False])
def test_export_removes_casts_only_if_asked_to(remove, tmp_path):
    net = hybrid(lambda F, x: F.amp_cast(x, dtype="float16") + 1)
    net(nd.ones(1))
    net.export(tmp_path / "net", remove_amp_cast=remove)
    loaded = gluon.SymbolBlock.imports(tmp_path / "net-symbol.json", "data")
    assert loaded(nd.ones(1)).dtype is (np.float32 if remove else np.float16)


def test_a_child_may_be_made_in_the_first_call():
    class Late(gluon.HybridBlock):
        def hybrid_forward(self, F, x):
            if not self._children:
                self.child = nn.Dense(1, in_units=2)
                self.child.initialize(mx.init.One())
            return self.child(x)

    net = Late()
    net.hybridize()
    for _ in range(2):
        assert_close(net(nd.ones((1, 2))), [[2]])
