"""GluonTS: train an estimator, forecast, and write and read its predictor, also as a symbol."""

import numpy as np
from common import family, folder
from gluonts import mx as ts
from gluonts.dataset.common import ListDataset
from gluonts.model.predictor import Predictor
from gluonts.mx.trainer.callback import TrainingHistory

USUAL = {"freq": "D", "prediction_length": 3, "context_length": 6, "batch_size": 4}
ESTIMATORS = {
    "deepar": lambda **more: ts.DeepAREstimator(**USUAL, num_cells=5, dropout_rate=0, **more),
    "transformer": lambda **more: ts.TransformerEstimator(**USUAL, model_dim=8, num_heads=2, dropout_rate=0, **more),
    "mqcnn": lambda **more: ts.MQCNNEstimator(**USUAL, channels_seq=[4, 4, 4], **more),
    "nbeats": lambda **more: ts.NBEATSEstimator(**USUAL, num_stacks=2, widths=[8], **more),
    "deepstate": lambda **more: ts.DeepStateEstimator(
        "D", 3, [1], past_length=8, num_cells=5, dropout_rate=0, use_feat_static_cat=False, batch_size=4, **more
    ),
    "wavenet": lambda **more: ts.WaveNetEstimator(
        "D", 3, num_bins=16, n_residue=4, n_skip=4, dilation_depth=2, train_window_length=8, batch_size=4, **more
    ),
    "lstnet": lambda **more: ts.LSTNetEstimator(
        3, 12, 3, 2, 3, 4, kernel_size=3, dropout_rate=0, rnn_num_cells=4, skip_rnn_num_cells=3, batch_size=4, **more
    ),
    "feedforward": lambda **more: ts.SimpleFeedForwardEstimator(3, context_length=6, batch_size=4, **more),
}
WITHOUT_SAMPLING = ("mqcnn", "nbeats", "lstnet")
CASES = {f"{name}-{way}": (name, way == "hybridized") for name in ESTIMATORS for way in ("eager", "hybridized")}


def series(name):
    values = 5 + np.sin(np.arange(60) + np.arange(3)[:, None]) + np.random.RandomState(0).rand(3, 60)
    rows = [values] if name == "lstnet" else values
    return ListDataset([{"start": "2020-01-01", "target": row} for row in rows], "D", one_dim_target=name != "lstnet")


def forecasts(predictor, data, name):
    """Those that are drawn at random can only be compared in their shapes, and in being finite."""
    found = [
        np.asarray(getattr(x, "samples", None) if hasattr(x, "samples") else x.forecast_array)
        for x in predictor.predict(data)
    ]
    return found if name in WITHOUT_SAMPLING else [np.isfinite(x) for x in found]


@family(CASES)
def forecast(case):
    name, hybridizes = case
    data, history = series(name), TrainingHistory()
    trainer = ts.Trainer(epochs=2, num_batches_per_epoch=2, hybridize=hybridizes, callbacks=[history])
    estimator = ESTIMATORS[name](trainer=trainer)
    predictor = estimator.train(data)
    results = {"losses": np.array(history.loss_history), "forecasts": forecasts(predictor, data, name)}
    with folder("predictor") as path:
        predictor.serialize(path)
        results["read back"] = forecasts(Predictor.deserialize(path), data, name)
    if hybridizes and name not in ("deepstate", "mqcnn", "wavenet"):  # which MXNet cannot make symbols of
        with folder("symbol") as path:
            predictor.as_symbol_block_predictor(dataset=data).serialize(path)
            results["as a symbol"] = forecasts(Predictor.deserialize(path), data, name)
    return results
