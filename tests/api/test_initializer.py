import logging

import numpy as np
import pytest

import gradloom as mx
from gradloom import initializer as init


def filled(initializer, shape, name="weight", attrs=None, dtype="float32"):
    array = mx.nd.full(shape, 7, dtype=dtype)
    initializer(init.InitDesc(name, attrs), array)
    return array.asnumpy()


@pytest.mark.parametrize(
    ("name", "value"), [("a_weight", 3), ("a_bias", 0), ("a_gamma", 1), ("a_beta", 0), ("a_moving_var", 1)]
)
def test_the_end_of_the_name_decides(name, value):
    assert (filled(init.Constant(3), (2, 3), name) == value).all()


def test_an_unknown_name_is_refused():
    with pytest.raises(ValueError, match="'scale' does not say"):
        filled(init.One(), (2,), "scale")


@pytest.mark.parametrize("own", ["ones", init.One(), init.One().dumps()])
def test_a_parameters_own_initializer_wins(own):
    assert (filled(init.Zero(), (2,), "bias", {"__init__": own}) == 1).all()


@pytest.mark.parametrize(
    ("initializer", "deviation"),
    [
        (init.Uniform(), 0.07 / 3**0.5),
        (init.Normal(2), 2),
        (init.Xavier(), (1 / 360) ** 0.5),
        (init.Xavier("gaussian", "in", 2), (2 / 180) ** 0.5),
        (init.Xavier("gaussian", "out", 2), (2 / 540) ** 0.5),
        (init.MSRAPrelu(slope=1), (1 / 360) ** 0.5),
    ],
)
def test_random_initializers_have_their_spread_and_survive_json(initializer, deviation):
    mx.random.seed(0)
    values = filled(init.create(initializer.dumps()), (60, 20, 3, 3))
    assert values.std() == pytest.approx(deviation, rel=0.03)
    assert abs(values.mean()) < 0.04 * deviation


@pytest.mark.parametrize("shape", [(3, 2, 4), (8, 3), (4, 4)])
def test_orthogonal(shape):
    matrix = filled(init.Orthogonal(2), shape).reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-6)


def test_fixed_patterns():
    ramp = np.array([0.25, 0.75, 0.75, 0.25])
    assert (filled(init.Bilinear(), (2, 1, 4, 4)) == np.outer(ramp, ramp)).all()
    assert filled(init.LSTMBias(2), (8,)).tolist() == [0, 0, 2, 2, 0, 0, 0, 0]
    assert filled(init.FusedRNN(init.Constant(3), 1, 1, "lstm"), (20,)).tolist() == [3] * 12 + [0, 1, 0, 0] * 2
    assert filled(init.Constant(2**40 + 1), (1,), dtype="int64") == 2**40 + 1


def test_mixed_and_load():
    mixed = init.Mixed(["a", ".*"], [init.One(), init.Load({"arg:b_weight": mx.nd.array([4, 5])})])
    assert filled(mixed, (2,), "a_weight").tolist() == [1, 1]
    assert filled(mixed, (2,), "b_weight").tolist() == [4, 5]
    with pytest.raises(ValueError, match=r"b_weight has shape \(3,\)"):
        filled(mixed, (3,), "b_weight")
    with pytest.raises(ValueError, match="c_weight is not among"):
        filled(mixed, (2,), "c_weight")


def test_users_initializers_register(caplog):
    @init.register
    class Nines(init.Initializer):
        def _init_weight(self, name, arr):
            arr[:] = 9

    with caplog.at_level(logging.INFO):
        assert (filled(init.create("NINES").set_verbosity(True), (2,)) == 9).all()
    assert "weight: 9.0" in caplog.text
    with pytest.raises(ValueError, match="no initializer is named 'eights'"):
        init.create("eights")
