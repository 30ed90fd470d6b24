import pytest

import gradloom as mx
from gradloom import MXNetError, sym


def network():
    x = sym.Convolution(sym.var("data"), kernel=(3, 3), stride=(2, 2), num_filter=2, name="conv")
    x = sym.Pooling(sym.BatchNorm(x, name="bn"), kernel=(2, 2), name="pool")
    return sym.FullyConnected(sym.concat(x, x + 1, name="both"), num_hidden=3, name="fc")


def test_summary(capsys):
    mx.viz.print_summary(network(), {"data": (1, 3, 8, 8)})
    rows = [line.split() for line in capsys.readouterr().out.splitlines() if line.strip("_=")]
    assert rows[1:4] == [
        ["data(null)", "3x8x8", "0"],
        ["conv(Convolution)", "2x3x3", "56", "data"],
        ["bn(BatchNorm)", "2x3x3", "4", "conv"],
    ]
    assert rows[-4:-2] == [["both(Concat)", "4x2x2", "0", "pool"], ["_plusscalar0"]]
    assert rows[-1] == ["Total", "params:", "111"]
    with pytest.raises(MXNetError, match="do not decide"):
        mx.viz.print_summary(network(), {"fc_bias": (3,)})


def test_plot():
    source = mx.viz.plot_network(network(), shape={"data": (1, 3, 8, 8)}, dtype={"data": "float16"}).source
    assert 'conv -> data [label="3x8x8(float16)"' in source and "3x3/2x2, 2" in source
    assert "conv_weight" not in source and "bn_moving_var" not in source
    assert "conv -> conv_weight" in mx.viz.plot_network(network(), hide_weights=False).source


def test_repeated_and_odd_names_stay_apart():
    with pytest.warns(RuntimeWarning, match="same name.*<b>"):
        source = mx.viz.plot_network(sym.var("<b>") + sym.var("<b>")).source
    assert "2 -> 0" in source and "2 -> 1" in source and 'label="<b>"' in source
