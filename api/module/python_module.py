"""Modules without parameters, which are written in Python."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

from gradloom import nd
from gradloom.engine.errors import BadValue
from gradloom.io import DataBatch
from gradloom.ops import NDArray

from .base_module import BaseModule
from .executor_group import Shapes


class PythonModule(BaseModule):
    """A subclass defines ``_compute_output_shapes``, ``forward``, ``backward`` and what gets their results."""

    def __init__(
        self,
        data_names: Sequence[str],
        label_names: Sequence[str] | None,
        output_names: Sequence[str],
        logger: Any = logging,
    ) -> None:
        super().__init__(logger)
        self._data_names, self._label_names, self._output_names = (
            list(data_names),
            list(label_names or ()),
            output_names,
        )
        self._data_shapes: Any = None
        self._label_shapes: Any = None
        self._output_shapes: Any = None

    data_names, output_names = property(lambda self: self._data_names), property(lambda self: self._output_names)
    data_shapes, label_shapes = property(lambda self: self._data_shapes), property(lambda self: self._label_shapes)
    output_shapes = property(lambda self: self._output_shapes)

    def _compute_output_shapes(self) -> Shapes:
        raise NotImplementedError(f"{type(self).__name__} must define _compute_output_shapes")

    def bind(
        self,
        data_shapes: Shapes,
        label_shapes: Shapes | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: BaseModule | None = None,
        grad_req: str = "write",
    ) -> None:
        """Note the shapes."""
        if grad_req != "write" or [name for name, _ in data_shapes] != self._data_names:
            raise BadValue(f"the data must be named {self._data_names}, and grad_req be 'write'", "bind")
        self._data_shapes, self._label_shapes = data_shapes, label_shapes
        self._output_shapes = self._compute_output_shapes()
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad

    def get_params(self) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """There are none."""
        return {}, {}

    def init_params(self, *args: Any, **kwargs: Any) -> None:
        """There is nothing to fill."""
        self.params_initialized = True

    def init_optimizer(self, *args: Any, **kwargs: Any) -> None:
        """There is nothing to train."""
        self.optimizer_initialized = True

    def update(self) -> None:
        """There is nothing to train."""

    def update_metric(self, eval_metric: Any, labels: Sequence[Any], pre_sliced: bool = False) -> None:
        """Score the outputs, if it was bound with labels."""
        if pre_sliced:
            raise BadValue("it runs on one device, so the labels cannot be pre_sliced", "update_metric")
        if self._label_shapes is not None:
            eval_metric.update(labels, self.get_outputs())


class PythonLossModule(PythonModule):
    """A loss whose output is its scores, and whose gradient is ``grad_func(scores, labels)``."""

    def __init__(
        self,
        name: str = "pyloss",
        data_names: Sequence[str] = ("data",),
        label_names: Sequence[str] = ("softmax_label",),
        logger: Any = logging,
        grad_func: Callable[[NDArray, NDArray], Any] | None = None,
    ) -> None:
        if (len(data_names), len(label_names)) != (1, 1):
            raise BadValue("it takes one array of scores and one of labels", "PythonLossModule")
        super().__init__(data_names, label_names, [f"{name}_output"], logger)
        self._name, self._grad_func = name, grad_func
        self._scores: Any = None
        self._labels: Any = None
        self._scores_grad: Any = None

    def _compute_output_shapes(self) -> Shapes:
        return [(self._output_names[0], self._data_shapes[0][1])]

    def forward(self, data_batch: DataBatch, is_train: bool | None = None) -> None:
        """Keep the scores and, in training, the labels."""
        self._scores = data_batch.data[0]
        if self.for_training if is_train is None else is_train:
            self._labels = data_batch.label[0]

    def backward(self, out_grads: None = None) -> None:
        """Compute the gradient of the scores."""
        if out_grads is not None:
            raise BadValue("a loss takes no out_grads", "backward")
        self._backward_impl()

    def _backward_impl(self) -> None:
        if self._grad_func is None:
            raise NotImplementedError("give a grad_func, or define _backward_impl")
        gradient = self._grad_func(self._scores, self._labels)
        self._scores_grad = gradient if isinstance(gradient, NDArray) else nd.array(gradient)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """The scores."""
        return [self._scores if merge_multi_context else [self._scores]]

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """Their gradient."""
        return [self._scores_grad if merge_multi_context else [self._scores_grad]]

    def install_monitor(self, mon: Any) -> None:
        """It has no executor to watch."""
