"""What a module can do, and the loops that are built on that."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from gradloom import metric, model, nd
from gradloom.engine.errors import BadValue, MXNetError
from gradloom.io import DataBatch
from gradloom.ops import NDArray
from gradloom.sym import Symbol

Callbacks = Callable[..., object] | Sequence[Callable[..., object]] | None
Arrays = Mapping[str, NDArray]
RowIds = Callable[[DataBatch], Arrays] | None
USUAL_OPTIMIZER_PARAMS = (("learning_rate", 0.01),)


class NotReady(MXNetError, AssertionError):
    """A call that needs an earlier step. Programs for MXNet expect an ``AssertionError``."""


def _call_each(callbacks: Callbacks, *args: Any) -> None:
    for callback in callbacks if isinstance(callbacks, Sequence) else [callbacks] if callbacks else ():
        callback(*args)


def _lacking(name: str, doc: str) -> Callable[..., Any]:
    def member(self: BaseModule, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{type(self).__name__} must define {name}")

    member.__name__, member.__doc__ = name, doc
    return member


class BaseModule:
    """A computation with parameters. Call ``bind``, ``init_params`` and ``init_optimizer`` in turn, or ``fit``."""

    def __init__(self, logger: Any = logging) -> None:
        self.logger = logger
        self.binded = self.for_training = self.inputs_need_grad = False
        self.params_initialized = self.optimizer_initialized = False
        self._symbol: Any = None

    def _require(self, caller: str, params: bool = True, optimizer: bool = False) -> None:
        steps = {
            "bind": self.binded,
            "init_params": self.params_initialized or not params,
            "init_optimizer": self.optimizer_initialized or not optimizer,
        }
        for step, is_done in steps.items():
            if not is_done:
                raise NotReady(f"call {step} first", caller)

    # What a subclass defines

    data_names: Any = property(_lacking("data_names", "The names of the inputs that a batch's data go to."))
    output_names: Any = property(_lacking("output_names", "The names of the outputs."))
    data_shapes: Any = property(_lacking("data_shapes", "The description of each of the data."))
    label_shapes: Any = property(_lacking("label_shapes", "The description of each label, or ``None``."))
    output_shapes: Any = property(_lacking("output_shapes", "The name and the shape of each output."))
    bind = _lacking("bind", "Make the arrays for inputs of some shapes.")
    init_params = _lacking("init_params", "Fill the parameters from given arrays, or with an initializer.")
    get_params = _lacking("get_params", "The parameters and the auxiliary states, each by name and on the CPU.")
    init_optimizer = _lacking("init_optimizer", "Choose the optimizer, and the store that sums the gradients.")
    forward = _lacking("forward", "Run a batch.")
    backward = _lacking("backward", "Compute the last batch's gradients.")
    update = _lacking("update", "Apply the optimizer to the gradients.")
    get_outputs = _lacking("get_outputs", "The last batch's outputs, which the next one overwrites.")
    get_input_grads = _lacking("get_input_grads", "The gradients of the data.")
    update_metric = _lacking("update_metric", "Score the last batch's outputs against labels.")
    install_monitor = _lacking("install_monitor", "Have a monitor watch the executors.")

    @property
    def symbol(self) -> Symbol | None:
        """The symbol that it runs, if there is one."""
        return self._symbol

    def prepare(self, data_batch: DataBatch, sparse_row_id_fn: RowIds = None) -> None:
        """Get ready for a batch. All rows of a sparse parameter are always at hand, so none needs fetching."""

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        """The inputs that are carried from batch to batch."""
        return []

    def set_states(self, states: Sequence[Any] | None = None, value: float | None = None) -> None:
        """Give those inputs arrays, or one value."""
        if states:
            raise BadValue("the module has no states", "set_states")

    # Parameters

    def set_params(
        self,
        arg_params: Arrays,
        aux_params: Arrays,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Copy values into the parameters and auxiliary states of the same names."""
        self.init_params(
            initializer=None,
            arg_params=arg_params,
            aux_params=aux_params,
            allow_missing=allow_missing,
            force_init=force_init,
            allow_extra=allow_extra,
        )

    def save_params(self, fname: model.Prefix) -> None:
        """Write the parameters and auxiliary states to a file, as a checkpoint has them."""
        model.write_params(fname, *self.get_params())

    def load_params(self, fname: model.Prefix) -> None:
        """Read what ``save_params`` wrote."""
        self.set_params(*model.read_params(fname))

    # Loops

    def forward_backward(self, data_batch: DataBatch) -> None:
        """``forward`` in training mode, and ``backward``."""
        self.forward(data_batch, is_train=True)
        self.backward()

    def _score_batch(self, eval_metric: metric.EvalMetric, batch: Any) -> None:
        if isinstance(batch, list):
            self.update_metric(eval_metric, [part.label for part in batch], pre_sliced=True)
        else:
            self.update_metric(eval_metric, batch.label)

    def _predicted(self, data: Any, count: int | None, reset: bool, row_ids: RowIds) -> Iterator[tuple[int, Any]]:
        """Each batch with its number, once it has been run outside training."""
        self._require("predict")
        if reset:
            data.reset()
        for nbatch, batch in enumerate(itertools.islice(data, count)):
            self.prepare(batch, sparse_row_id_fn=row_ids)
            self.forward(batch, is_train=False)
            yield nbatch, batch

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        batch_end_callback: Callbacks = None,
        score_end_callback: Callbacks = None,
        reset: bool = True,
        epoch: int = 0,
        sparse_row_id_fn: RowIds = None,
    ) -> list[tuple[str, Any]]:
        """A metric's names and values over an iterator's batches, their padding included."""
        eval_metric, actual_num_batch = metric.create(eval_metric), 0
        eval_metric.reset()
        for nbatch, eval_batch in self._predicted(eval_data, num_batch, reset, sparse_row_id_fn):
            self._score_batch(eval_metric, eval_batch)
            _call_each(batch_end_callback, model.BatchEndParam(epoch, nbatch, eval_metric, locals()))
            actual_num_batch += 1
        _call_each(score_end_callback, model.BatchEndParam(epoch, actual_num_batch, eval_metric, locals()))
        return eval_metric.get_name_value()

    def iter_predict(
        self, eval_data: Any, num_batch: int | None = None, reset: bool = True, sparse_row_id_fn: RowIds = None
    ) -> Iterator[tuple[list[NDArray], int, DataBatch]]:
        """For each batch: copies of its outputs without the padding, its number, and itself."""
        for nbatch, batch in self._predicted(eval_data, num_batch, reset, sparse_row_id_fn):
            yield [output[: len(output) - (batch.pad or 0)].copy() for output in self.get_outputs()], nbatch, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: RowIds = None,
    ) -> Any:
        """The outputs for all of an iterator's samples, or without ``merge_batches`` a list of each batch's.

        A lone output is not in a list, unless that is asked for. One array as ``eval_data`` gives the first output.
        """
        if isinstance(eval_data, NDArray | np.ndarray):
            self.forward(DataBatch([eval_data if isinstance(eval_data, NDArray) else nd.array(eval_data)]), False)
            return self.get_outputs()[0].copy()
        batches = [outputs for outputs, _, _ in self.iter_predict(eval_data, num_batch, reset, sparse_row_id_fn)]
        if not (batches and merge_batches):
            return batches
        merged = [nd.concat(*parts, dim=0) for parts in zip(*batches, strict=True)]
        return merged if always_output_list or len(merged) > 1 else merged[0]

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Callbacks = None,
        batch_end_callback: Callbacks = None,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = USUAL_OPTIMIZER_PARAMS,
        eval_end_callback: Callbacks = None,
        eval_batch_end_callback: Callbacks = None,
        initializer: Any = model.USUAL_INITIALIZER,
        arg_params: Arrays | None = None,
        aux_params: Arrays | None = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        monitor: Any = None,
        sparse_row_id_fn: RowIds = None,
    ) -> None:
        """Bind, initialize, and train from epoch ``begin_epoch`` up to ``num_epoch``, scoring ``eval_data`` after each.

        ``epoch_end_callback`` takes the epoch, the symbol and ``get_params()``; the others a ``BatchEndParam``.
        """
        if num_epoch is None:
            raise NotReady("give num_epoch", "fit")
        self.bind(
            data_shapes=train_data.provide_data,
            label_shapes=train_data.provide_label,
            for_training=True,
            force_rebind=force_rebind,
        )
        if monitor is not None:
            self.install_monitor(monitor)
        self.init_params(
            initializer=initializer,
            arg_params=arg_params,
            aux_params=aux_params,
            allow_missing=allow_missing,
            force_init=force_init,
        )
        self.init_optimizer(kvstore=kvstore, optimizer=optimizer, optimizer_params=optimizer_params)
        validation_metric = eval_metric if validation_metric is None else validation_metric
        eval_metric = metric.create(eval_metric)
        for epoch in range(begin_epoch, num_epoch):
            started, scores = time.time(), []
            eval_metric.reset()
            for nbatch, data_batch in enumerate(train_data):
                self.prepare(data_batch, sparse_row_id_fn=sparse_row_id_fn)
                if monitor is not None:
                    monitor.tic()
                self.forward_backward(data_batch)
                self.update()
                self._score_batch(eval_metric, data_batch)
                if monitor is not None:
                    monitor.toc_print()
                if batch_end_callback:
                    scores = eval_metric.get_global_name_value()  # before a callback can reset it
                    _call_each(batch_end_callback, model.BatchEndParam(epoch, nbatch, eval_metric, locals()))
            for name, value in scores or eval_metric.get_global_name_value():
                self.logger.info("Epoch[%d] Train-%s=%f", epoch, name, value)
            self.logger.info("Epoch[%d] Time cost=%.3f", epoch, time.time() - started)
            self._end_epoch(epoch, epoch_end_callback)
            if eval_data is not None:
                callbacks = {"batch_end_callback": eval_batch_end_callback, "score_end_callback": eval_end_callback}
                for name, value in self.score(eval_data, validation_metric, epoch=epoch, **callbacks):  # type: ignore[arg-type]
                    self.logger.info("Epoch[%d] Validation-%s=%f", epoch, name, value)
            train_data.reset()

    def _end_epoch(self, epoch: int, callbacks: Callbacks) -> None:
        arg_params, aux_params = self.get_params()
        if aux_params:  # each device goes on from their mean
            self.set_params(arg_params, aux_params)
        _call_each(callbacks, epoch, self.symbol, arg_params, aux_params)
