"""Classes under MXNet's module names, and arrays and symbols as MXNet pickles them.

GluonTS writes the names of classes into a predictor's files, and reads back only those of the libraries that it knows.
"""

import importlib
import io
from collections.abc import Callable
from typing import Any

from gradloom import cpu, nd, np, sym
from gradloom._support.files import arrays
from gradloom.ops.core.wrapper import Wrapper
from gradloom.ops.sparse.arrays import SparseArray

# MXNet's modules that have classes, each with the modules of ours that those are in.
_HOMES = {
    "base": "engine.errors",
    "context": "engine.devices",
    "initializer": "initializer",
    "lr_scheduler": "lr_scheduler",
    "metric": "metric",
    "callback": "callback",
    "io.io": "io",
    "image.image": "image",
    "ndarray.ndarray": "ops.core.ndarray",
    "ndarray.sparse": "ops.sparse.formats",
    "numpy": "np",
    "symbol.symbol": "sym.symbol",
    "optimizer.optimizer": "optimizer",
    "gluon.block": "gluon._block gluon._hybrid gluon._symbol_block",
    "gluon.parameter": "gluon._parameter gluon._errors",
    "gluon.trainer": "gluon.trainer",
    "gluon.loss": "gluon.loss",
    "gluon.nn.activations": "gluon.nn.activations",
    "gluon.nn.basic_layers": "gluon.nn.basic_layers gluon.nn.norm_layers",
    "gluon.nn.conv_layers": "gluon.nn.conv_layers gluon.nn.pool_layers",
    "gluon.rnn.rnn_cell": "gluon.rnn.rnn_cell gluon.rnn.compound_cells",
    "gluon.rnn.rnn_layer": "gluon.rnn.rnn_layer",
}


def _rename_classes() -> None:
    for theirs, ours in _HOMES.items():
        home, sources = importlib.import_module(f"mxnet.{theirs}"), tuple(f"gradloom.{name}" for name in ours.split())
        for name, member in vars(home).items():
            if isinstance(member, type) and member.__name__ == name and member.__module__.startswith(sources):
                member.__module__ = f"mxnet.{theirs}"


def _accepting_no_handle(kind: type) -> None:
    """A pickle of MXNet's calls the class with ``None``, and then gives it its state."""
    usual: Callable[..., None] = kind.__init__  # type: ignore[misc]

    def construct(self: object, *args: Any, **kwargs: Any) -> None:
        if len(args) != 1 or args[0] is not None:
            usual(self, *args, **kwargs)

    kind.__init__ = construct  # type: ignore[misc]


def _reduce_array(usual: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def reduce(array: Any) -> Any:
        memory: Any = array._memory() if isinstance(array, Wrapper) else array
        if array.context is not cpu() or memory.spec.mask:
            return usual(array)  # what MXNet's form would lose
        memory._check_escape("pickle")
        arrays.write_array(record := io.BytesIO(), array)
        return type(array), (None,), {"handle": bytearray(record.getbuffer())}

    return reduce


def _restore_array(array: Any, state: dict[str, Any]) -> None:
    loaded = arrays.read_array(state["handle"])
    if isinstance(array, Wrapper):
        array._array = loaded  # type: ignore[attr-defined]
    elif isinstance(loaded, SparseArray) and type(array) is type(loaded):
        array.spec, array._node, array._dense, array._found = loaded.spec, None, None, loaded._parts()
    else:
        array.spec, array._node, array._data = loaded.spec, None, loaded._data


def _restore_symbol(usual: Callable[[sym.Symbol, str], None]) -> Callable[[sym.Symbol, Any], None]:
    return lambda symbol, state: usual(symbol, state["handle"] if isinstance(state, dict) else state)


def install() -> None:
    _rename_classes()
    for kind in (nd.NDArray, SparseArray, np.ndarray):
        kind.__reduce__, kind.__setstate__ = _reduce_array(kind.__reduce__), _restore_array  # type: ignore[method-assign, assignment, union-attr]
    for kind in (nd.NDArray, np.ndarray, sym.Symbol):  # type: ignore[assignment]
        _accepting_no_handle(kind)
    sym.Symbol.__setstate__ = _restore_symbol(sym.Symbol.__setstate__)  # type: ignore[method-assign, assignment]
    sym.Symbol.__reduce__ = lambda symbol: (type(symbol), (None,), {"handle": symbol.__getstate__()})  # type: ignore[method-assign, assignment]
