import logging

import gradloom as mx
from gradloom import nd


def test_metrics_are_logged_and_reset(caplog):
    caplog.set_level(logging.INFO)
    for callback in (mx.callback.Speedometer(8, frequent=2), mx.callback.log_train_metric(2, auto_reset=True)):
        caplog.clear()
        metric = mx.metric.Loss()
        for batch in range(1, 5):
            metric.update(None, nd.array([batch]))
            callback(mx.model.BatchEndParam(0, batch, metric, None))
        assert [message.split("loss=")[1] for message in caplog.messages] == ["1.500000", "3.500000"]


def test_checkpoints_come_every_period(tmp_path):
    for epoch in range(3):
        mx.callback.do_checkpoint(tmp_path / "m", 2)(epoch, mx.sym.var("a"), {"a": nd.ones(1)}, {})
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m-0002.params", "m-symbol.json"]
