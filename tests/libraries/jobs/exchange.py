"""What one library writes and the other reads: a GluonTS predictor, and pickles. The writer's folder is "writer"."""

import pickle
from pathlib import Path

import mxnet as mx
from common import folder, job, sample
from forecasting import ESTIMATORS, forecasts, series, ts
from gluonts.model.predictor import Predictor


def contents(path):
    arrays = pickle.loads((path / "arrays.pickle").read_bytes())  # which the other job has just written
    kinds = [type(x).__name__ for x in arrays]
    assert kinds == ["NDArray", "CSRNDArray", "ndarray", "Symbol"], kinds
    found = {"arrays": [*arrays[:3], arrays[3].eval(x=arrays[0])]}
    return found | {
        name: forecasts(Predictor.deserialize(path / name), series("nbeats"), "nbeats") for name in ("block", "symbol")
    }


@job
def write():
    predictor = ESTIMATORS["nbeats"](trainer=ts.Trainer(epochs=1, num_batches_per_epoch=2)).train(series("nbeats"))
    for name, each in (("block", predictor), ("symbol", predictor.as_symbol_block_predictor(dataset=series("nbeats")))):
        with folder(name) as path:
            each.serialize(path)
    x = mx.nd.array(sample(2, 3))
    Path("arrays.pickle").write_bytes(pickle.dumps([x, x.tostype("csr"), x.as_np_ndarray(), 2 * mx.sym.var("x")]))
    return contents(Path())


@job
def read():
    return contents(Path("../writer"))
