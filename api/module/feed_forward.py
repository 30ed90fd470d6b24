"""The interface that came before modules. It is ``mx.model.FeedForward``."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from gradloom import model
from gradloom.engine.devices import Context
from gradloom.engine.errors import BadValue
from gradloom.io import DataIter, NDArrayIter, ResizeIter
from gradloom.metric import create as create_metric
from gradloom.ops import NDArray
from gradloom.sym import Symbol

from .base_module import Arrays, Callbacks
from .module import Module


class FeedForward:
    """A symbol with its parameters and how to train them. Further keywords go to the optimizer.

    Data are an iterator, or arrays that are cut into batches of ``numpy_batch_size``. ``epoch_size`` makes an epoch so
    many batches. Prediction refuses parameters that the symbol does not use, unless ``allow_extra_params`` is set.
    """

    def __init__(
        self,
        symbol: Symbol,
        ctx: Context | Sequence[Context] | None = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = model.USUAL_INITIALIZER,
        numpy_batch_size: int = 128,
        arg_params: Arrays | None = None,
        aux_params: Arrays | None = None,
        allow_extra_params: bool = False,
        begin_epoch: int = 0,
        **kwargs: Any,
    ) -> None:
        if not isinstance(symbol, Symbol):
            raise BadValue("symbol must be a Symbol; for a function of bucket keys, use BucketingModule", "FeedForward")
        self.symbol, self.ctx = symbol, [ctx or Context("cpu")] if isinstance(ctx, Context | None) else list(ctx)
        self.num_epoch, self.epoch_size, self.begin_epoch = num_epoch, epoch_size, begin_epoch
        self.optimizer, self.kwargs, self.initializer = optimizer, kwargs, initializer
        self.arg_params, self.aux_params, self.allow_extra_params = arg_params, aux_params, allow_extra_params
        self.numpy_batch_size = numpy_batch_size
        self._predictor: Module | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_predictor": None}

    def _batches(self, data: Any, labels: Any, is_train: bool) -> Any:
        if isinstance(data, DataIter):
            return data
        if labels is None and is_train:
            raise BadValue("arrays of data need labels, as y", "FeedForward")
        labels = np.zeros(len(data)) if labels is None else labels
        labels = labels.reshape(-1) if labels.shape[1:] == (1,) else labels
        return NDArrayIter(
            data, labels, min(len(data), self.numpy_batch_size), is_train, "roll_over" if is_train else "pad"
        )

    def _module(self, batches: Any, **options: Any) -> Module:
        names = [name for name, _ in batches.provide_data]
        labels = [name for name in self.symbol.list_arguments() if name.endswith("label") and name not in names]
        labels += [
            name
            for name, _ in batches.provide_label or ()
            if name in self.symbol.list_arguments() and name not in labels
        ]
        return Module(self.symbol, names, labels, **options)

    def _predicting(self, batches: Any) -> Module:
        module = self._predictor
        if module is None or module.data_names != [name for name, _ in batches.provide_data]:
            module = self._predictor = self._module(batches, context=self.ctx[0])
            module.bind(batches.provide_data, for_training=False)
        extra = {*(self.arg_params or ()), *(self.aux_params or ())}.difference(self.symbol.list_inputs())
        if extra and not self.allow_extra_params:
            raise BadValue(f"the symbol has no {', '.join(sorted(extra))}; pass allow_extra_params=True", "FeedForward")
        module.set_params(self.arg_params or {}, self.aux_params or {})
        return module

    def predict(self, X: Any, num_batch: int | None = None, return_data: bool = False, reset: bool = True) -> Any:
        """The outputs as NumPy's arrays, and with ``return_data`` the data and labels. A lone one is in no list."""
        batches, columns = self._batches(X, None, False), [[], [], []]  # type: ignore[var-annotated]
        for outputs, _, batch in self._predicting(batches).iter_predict(batches, num_batch, reset):
            groups = (outputs, batch.data, batch.label or ()) if return_data else (outputs,)
            for column, arrays in zip(columns, groups, strict=False):
                column.append([x.asnumpy()[: len(outputs[0])] for x in arrays])
        joined = [[np.concatenate(parts) for parts in zip(*column, strict=True)] for column in columns]
        found = [arrays[0] if len(arrays) == 1 else arrays for arrays in joined]
        return tuple(found) if return_data else found[0]

    def score(
        self,
        X: Any,
        eval_metric: Any = "acc",
        num_batch: int | None = None,
        batch_end_callback: Callbacks = None,
        reset: bool = True,
    ) -> Any:
        """A metric's value over an iterator's batches."""
        batches, eval_metric = self._batches(X, None, False), create_metric(eval_metric)
        module = self._predicting(batches)
        module.reshape(batches.provide_data, batches.provide_label)
        module.score(batches, eval_metric, num_batch, batch_end_callback, reset=reset)
        return eval_metric.get()[1]

    def fit(
        self,
        X: Any,
        y: NDArray | np.ndarray[Any, Any] | None = None,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Callbacks = None,
        batch_end_callback: Callbacks = None,
        kvstore: Any = "local",
        logger: Any = None,
        work_load_list: Sequence[float] | None = None,
        monitor: Any = None,
        eval_end_callback: Callbacks = None,
        eval_batch_end_callback: Callbacks = None,
    ) -> None:
        """Train, from the parameters that it has. ``eval_data`` is an iterator, or a pair of data and labels."""
        batches = self._batches(X, y, True)
        if isinstance(eval_data, list | tuple):
            data, labels = (np.asarray(x) if isinstance(x, list) else x for x in eval_data)
            eval_data = self._batches(data, labels, False)
        module = self._module(batches, logger=logger or logging, context=self.ctx, work_load_list=work_load_list)
        batches.reset()
        module.fit(
            ResizeIter(batches, self.epoch_size, reset_internal=False) if self.epoch_size else batches,
            *(eval_data, eval_metric, epoch_end_callback, batch_end_callback, kvstore, self.optimizer, self.kwargs),
            *(eval_end_callback, eval_batch_end_callback, self.initializer, self.arg_params, self.aux_params),
            allow_missing=True,
            begin_epoch=self.begin_epoch,
            num_epoch=self.num_epoch,
            monitor=monitor,
        )
        self.arg_params, self.aux_params = module.get_params()

    def save(self, prefix: model.Prefix, epoch: int | None = None, remove_amp_cast: bool = True) -> None:
        """Write a checkpoint, by default of the last epoch."""
        epoch = self.num_epoch if epoch is None else epoch
        if epoch is None or self.arg_params is None:
            raise BadValue("there must be parameters, and an epoch to save them under", "FeedForward.save")
        model.save_checkpoint(prefix, epoch, self.symbol, self.arg_params, self.aux_params or {}, remove_amp_cast)

    @classmethod
    def load(cls, prefix: model.Prefix, epoch: int, ctx: Any = None, **kwargs: Any) -> Self:
        """A model from a checkpoint, whose training goes on from that epoch."""
        symbol, args, aux = model.load_checkpoint(prefix, epoch)
        return cls(symbol, ctx, arg_params=args, aux_params=aux, begin_epoch=epoch, **kwargs)

    @classmethod
    def create(
        cls, symbol: Symbol, X: Any, y: Any = None, ctx: Any = None, num_epoch: int | None = None, **kwargs: Any
    ) -> Self:
        """A model that has been trained. It takes the keywords of the constructor and of ``fit``."""
        of_fit = {name: kwargs.pop(name) for name in _OF_FIT if name in kwargs}
        trained = cls(symbol, ctx, num_epoch, **kwargs)
        trained.fit(X, y, **of_fit)
        return trained


_OF_FIT = tuple(inspect.signature(FeedForward.fit).parameters)[3:]
