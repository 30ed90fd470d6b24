"""Modules one after another."""

from __future__ import annotations

import copy
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from gradloom import model
from gradloom.engine.errors import BadValue
from gradloom.io import DataBatch, DataDesc
from gradloom.ops import NDArray

from .base_module import Arrays, BaseModule
from .executor_group import Shapes


class _Link(NamedTuple):
    module: BaseModule
    take_labels: bool
    auto_wiring: bool


class SequentialModule(BaseModule):
    """Each module's outputs are the data of the next."""

    META_TAKE_LABELS, META_AUTO_WIRING = "take_labels", "auto_wiring"

    def __init__(self, logger: Any = logging) -> None:
        super().__init__(logger)
        self._links: list[_Link] = []

    def add(self, module: BaseModule, take_labels: bool = False, auto_wiring: bool = False) -> Self:
        """Put a module at the end. It may get the labels, and ``auto_wiring`` gives it its data by position."""
        self._links.append(_Link(module, take_labels, auto_wiring))
        self.binded = self.params_initialized = self.optimizer_initialized = False
        return self

    @property
    def _modules(self) -> list[BaseModule]:
        return [link.module for link in self._links]

    @property
    def data_names(self) -> Sequence[str]:
        return self._modules[0].data_names if self._links else []

    @property
    def output_names(self) -> Sequence[str]:
        return self._modules[-1].output_names if self._links else []

    @property
    def data_shapes(self) -> Shapes:
        return self._modules[0].data_shapes

    @property
    def label_shapes(self) -> Shapes | None:
        return next((link.module.label_shapes for link in self._links if link.take_labels), None)

    @property
    def output_shapes(self) -> Shapes:
        return self._modules[-1].output_shapes

    def bind(
        self,
        data_shapes: Shapes,
        label_shapes: Shapes | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: None = None,
        grad_req: Any = "write",
    ) -> None:
        """Bind each module for the outputs of the one before."""
        if shared_module is not None or not self._links:
            raise BadValue("it needs some modules, and takes no shared_module", "bind")
        if self.binded and not force_rebind:
            self.logger.warning("Already bound, ignoring bind()")
            return
        for position, (module, take_labels, auto_wiring) in enumerate(self._links):
            if auto_wiring:
                data_shapes = [(name, shape) for name, (_, shape) in zip(module.data_names, data_shapes, strict=True)]
            module.bind(
                data_shapes=data_shapes,
                label_shapes=label_shapes if take_labels else None,
                for_training=for_training,
                inputs_need_grad=inputs_need_grad or (for_training and position > 0),
                force_rebind=force_rebind,
                shared_module=None,
                grad_req=grad_req,
            )
            data_shapes = module.output_shapes
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad

    def get_params(self) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """Those of all the modules."""
        args: dict[str, NDArray] = {}
        aux: dict[str, NDArray] = {}
        for module in self._modules:
            for found, own in zip((args, aux), module.get_params(), strict=True):
                for name in found.keys() & own.keys():
                    raise BadValue(f"two modules have a parameter named {name!r}", "SequentialModule")
                found |= own
        return args, aux

    def init_params(
        self,
        initializer: Any = model.USUAL_INITIALIZER,
        arg_params: Arrays | None = None,
        aux_params: Arrays | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """See ``Module``."""
        self._require("init_params", params=False)
        if force_init or not self.params_initialized:
            for module in self._modules:
                module.init_params(initializer, arg_params, aux_params, allow_missing, force_init, allow_extra)
            self.get_params()
            self.params_initialized = True

    def init_optimizer(self, *args: Any, **kwargs: Any) -> None:
        """See ``Module``. Each module gets an optimizer of its own, if that is given by name."""
        for module in self._modules:
            module.init_optimizer(*args, **kwargs)
        self.optimizer_initialized = True

    def forward(self, data_batch: DataBatch, is_train: bool | None = None) -> None:
        """Run a batch through all the modules."""
        batch = copy.copy(data_batch)
        for position, (module, take_labels, _) in enumerate(self._links):
            batch.label = getattr(data_batch, "label", None) if take_labels else None
            if position:
                batch.data = self._links[position - 1].module.get_outputs()
                batch.provide_data = [
                    DataDesc(name, x.shape) for name, x in zip(module.data_names, batch.data, strict=False)
                ]
            module.forward(batch, is_train=is_train)

    def backward(self, out_grads: Any = None) -> None:
        """Compute the last batch's gradients in all the modules."""
        for position, module in reversed(list(enumerate(self._modules))):
            module.backward(out_grads=out_grads)
            out_grads = module.get_input_grads() if position else None

    def update(self) -> None:
        """Apply each module's optimizer."""
        for module in self._modules:
            module.update()

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """Those of the last module."""
        return self._modules[-1].get_outputs(merge_multi_context=merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """Those of the first module."""
        return self._modules[0].get_input_grads(merge_multi_context=merge_multi_context)

    def update_metric(self, eval_metric: Any, labels: Sequence[Any] | None, pre_sliced: bool = False) -> None:
        """Score the outputs of the modules that take the labels."""
        for link in self._links:
            if link.take_labels:
                link.module.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        """Have a monitor watch all the modules."""
        for module in self._modules:
            module.install_monitor(mon)
