"""MXNet's private names, and the places of its public ones, that libraries rely on. Each says which library."""

import functools
import importlib
import itertools
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.reduction import ForkingPickler
from types import ModuleType
from typing import Any

import gradloom as mx
from gradloom import gluon, nd, sym
from gradloom.autograd.tape import sink_of
from gradloom.engine.errors import BadValue
from gradloom.gluon.data import dataloader
from gradloom.gluon.model_zoo import model_store
from gradloom.image.pixels import interpolation_for
from gradloom.ops.core.nesting import LEAF, Branch, Nesting, leaves_of, regroup

Format = int | list[Any]  # 0 for an array, -1 for None, a count for a symbol's outputs, or a list of formats


def _format_of(nesting: Nesting) -> Format:
    return [_format_of(item) for item in nesting.items] if isinstance(nesting, Branch) else 0 if nesting else -1


def _nesting_of(format: Format) -> Nesting:
    if isinstance(format, int):
        return None if format < 0 else LEAF if format == 0 else Branch(list, (LEAF,) * format)
    return Branch(list, tuple(map(_nesting_of, format)))


def _flatten(args: Any, inout_str: str) -> tuple[list[Any], Format]:
    """A nest's leaves, ``None`` among them, and its format."""
    if isinstance(args, list | tuple):
        parts = [_flatten(item, inout_str) for item in args]
        return [leaf for leaves, _ in parts for leaf in leaves], [format for _, format in parts]
    count = len(args.list_outputs()) if isinstance(args, sym.Symbol) else 0
    return [args], -1 if args is None else count if count > 1 else 0


def _regroup(args: Sequence[Any], fmt: Format) -> Any:
    return regroup(_nesting_of(fmt), iter(leaves_of(args)))


def _latest_graph(block: gluon.HybridBlock) -> Any:
    return next(reversed(block._graphs.items()), None)


def _in_format(block: gluon.HybridBlock) -> Format | None:
    latest = _latest_graph(block)
    return _format_of(latest[0][0].nesting) if latest else vars(block).get("_given_in_format")


def _out_format(block: gluon.HybridBlock) -> Format | None:
    if isinstance(block, gluon.SymbolBlock):
        return _flatten(block._outputs, "output")[1]
    return _format_of(latest[1].result) if (latest := _latest_graph(block)) else None


def _set_in_format(block: gluon.HybridBlock, format: Format) -> None:
    """A block takes its inputs in any nesting, so this is only kept."""
    vars(block)["_given_in_format"] = format


def _set_out_format(block: gluon.HybridBlock, format: Format) -> None:
    """A ``SymbolBlock`` then nests its outputs so. Any other block's nesting is that of its ``hybrid_forward``."""
    if isinstance(block, gluon.SymbolBlock):
        outputs = iter([output for group in leaves_of(block._outputs) for output in group._outputs()])
        nested = regroup(_nesting_of(format), itertools.chain(outputs, itertools.repeat(LEAF)))
        if next(outputs, None) is not None or any(leaf is LEAF for leaf in leaves_of(nested)):
            raise BadValue(f"the format {format} does not have a place for each of the block's outputs", "_out_format")
        block._outputs = nested
        block._clear_cached_op()


def _check_and_get(param: gluon.Parameter, arrays: Any, ctx: Any) -> Any:
    """The one of a parameter's values or gradients that is on a device, or with ``list`` all."""
    values = param._arrays()
    return arrays if ctx is list else arrays[[x.context for x in values].index(param._array(ctx).context)]


def _has_fresh_gradient(array: nd.NDArray) -> bool:
    return bool((sink := sink_of(array._node)) and sink.is_fresh)


def _set_fresh_gradient(array: nd.NDArray, is_fresh: bool) -> None:
    if (sink := sink_of(array._node)) is None:
        raise BadValue("the array has no gradient; call attach_grad", "_fresh_grad")
    sink.is_fresh = bool(is_fresh)


def _unfuse(layer: Any) -> Any:
    """A stack of cells that shares a recurrent layer's parameters."""
    if any(layer._options.values()):
        raise BadValue("cells cannot project or clip their states", "_unfuse")
    rnn, stack = gluon.rnn, gluon.rnn.HybridSequentialRNNCell(layer.prefix, layer.params)
    simple = functools.partial(rnn.RNNCell, activation=layer._mode.removeprefix("rnn_"))
    kind: Any = {"lstm": rnn.LSTMCell, "gru": rnn.GRUCell}.get(layer._mode, simple)
    with stack.name_scope():
        for depth in range(layer._num_layers):
            cells = [kind(layer._hidden_size, prefix=f"{side}{depth}_") for side in "lr"[: layer._dir]]
            stack.add(rnn.BidirectionalCell(*cells) if layer._dir > 1 else cells[0])
            if layer._dropout and depth < layer._num_layers - 1:
                stack.add(rnn.DropoutCell(layer._dropout))
    return stack


def _repo_url() -> str:
    """Where MXNet would download from. It only names what the user has to fetch."""
    return (
        os.environ.get("MXNET_GLUON_REPO", "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com").rstrip("/")
        + "/"
    )


def _interpolation(interp: int, sizes: Sequence[int] = ()) -> int:
    return interpolation_for(interp, *((sizes[:2], sizes[2:]) if sizes else ((0, 0), (1, 1))))  # type: ignore[arg-type]


class _MultiWorkerIter:
    """The batches that a ``multiprocessing`` pool pickles, in order. A subclass defines ``_push_next``."""

    def __init__(
        self,
        worker_pool: Any,
        batchify_fn: Callable[..., Any],
        batch_sampler: Any,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        worker_fn: Callable[..., bytes] | None = None,
        prefetch: int = 0,
        timeout: float = 120,
    ) -> None:
        self._worker_pool, self._batchify_fn, self._worker_fn = worker_pool, batchify_fn, worker_fn
        self._batch_sampler, self._iter, self._timeout = batch_sampler, iter(batch_sampler), timeout
        self._pin_memory, self._pin_device_id = pin_memory, pin_device_id
        self._data_buffer: dict[int, Any] = {}
        self._sent_idx = self._rcvd_idx = 0
        for _ in range(prefetch):
            self._push_next()

    def _push_next(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _push_next")

    def __len__(self) -> int:
        return len(self._batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        self._push_next()
        if self._rcvd_idx == self._sent_idx:
            raise StopIteration
        self._rcvd_idx += 1
        batch = pickle.loads(self._data_buffer.pop(self._rcvd_idx - 1).get(self._timeout))  # from its own workers
        return dataloader._moved(batch, mx.cpu_pinned(self._pin_device_id)) if self._pin_memory else batch

    next = __next__


def _names() -> dict[Any, dict[str, Any]]:
    """For each module or class, what it gains."""
    nn, rnn, formats = (
        gluon.nn,
        gluon.rnn,
        (property(_in_format, _set_in_format), property(_out_format, _set_out_format)),
    )
    return {
        # GluonTS
        gluon: {"tensor_types": (sym.Symbol, nd.NDArray)},
        gluon.block: {"_flatten": _flatten, "_regroup": _regroup},
        gluon.HybridBlock: dict(zip(("_in_format", "_out_format"), formats, strict=True)),
        mx.metric: {"ndarray": nd},
        # GluonNLP, whose weight dropout takes a parameter's place
        gluon.Parameter: {
            "_check_and_get": _check_and_get,
            "_ctx_map": property(lambda param: param._by_context, gluon.Parameter._set_copies),
            "_ctx_list": property(lambda param: param._data and param.list_ctx(), lambda param, contexts: None),
            "_trainer": None,
        },
        gluon.utils: {
            "_get_repo_url": _repo_url,
            "_get_repo_file_url": lambda namespace, filename: f"{_repo_url()}{namespace}/{filename}",
            "replace_file": os.replace,
        },
        model_store: {"_model_sha1": model_store.HASHES},
        # GluonNLP's and GluonCV's loaders
        dataloader: {
            "ForkingPickler": ForkingPickler,
            "_as_in_context": dataloader._moved,
            "_MultiWorkerIter": _MultiWorkerIter,
        },
        # GluonCV
        mx.image: {"_get_interp_method": _interpolation},
        mx.io: {"MXDataIter": mx.io.rounds.RoundRobinIter},
        # Programs that check or copy what a trainer and a fused layer do
        nd.NDArray: {"_fresh_grad": property(_has_fresh_gradient, _set_fresh_gradient)},
        rnn.rnn_layer._RNNLayer: {"_unfuse": _unfuse},
        nd.RowSparseNDArray: {"_num_aux": 1},
        nd.CSRNDArray: {"_num_aux": 2},
        # Programs that star-import autograd
        mx.autograd: {
            "NDArray": nd.NDArray,
            "Symbol": sym.Symbol,
            "__all__": [*mx.autograd.__all__, "NDArray", "Symbol"],
        },
        # MXNet has in one module what gradloom has in two
        nn.basic_layers: _classes_in(nn.norm_layers),
        nn.conv_layers: _classes_in(nn.pool_layers),
        rnn.rnn_cell: _classes_in(rnn.compound_cells),
        mx.rnn.rnn_cell: {name: x for name, x in vars(mx.rnn).items() if name.endswith("Cell")},
    }


def _classes_in(module: ModuleType) -> dict[str, type]:
    return {name: x for name, x in vars(module).items() if isinstance(x, type) and x.__module__ == module.__name__}


# Modules of MXNet's whose members gradloom has directly in their packages.
_INNER_MODULES = {
    **{name: name for name in ("image", "io", "ndarray", "optimizer", "symbol")},
    "kvstore": "kvstore base",
    "gluon.contrib.cnn": "conv_layers",
    "gluon.contrib.data": "sampler",
    "gluon.contrib.nn": "basic_layers",
    "gluon.contrib.rnn": "conv_rnn_cell rnn_cell",
}


def _repeat_packages() -> None:
    for path, inner in _INNER_MODULES.items():
        package = importlib.import_module(f"mxnet.{path}")
        for name in inner.split():
            sys.modules[f"mxnet.{path}.{name}"] = package
            setattr(package, name, package)


def install() -> None:
    for owner, members in _names().items():
        for name, member in members.items():
            setattr(owner, name, member)
    _repeat_packages()
