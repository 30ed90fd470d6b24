"""The module of a family of symbols with the same parameters, such as a network unrolled to several lengths."""

from __future__ import annotations

import logging
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any, Self

from gradloom import model, nd
from gradloom.engine.devices import Context
from gradloom.engine.errors import BadValue
from gradloom.io import DataBatch
from gradloom.name import NameManager
from gradloom.ops import NDArray
from gradloom.sym import Symbol

from .base_module import Arrays, BaseModule, RowIds
from .executor_group import Shapes
from .module import Module

SymbolMaker = Callable[[Any], tuple[Symbol, Sequence[str], Sequence[str] | None]]


def _of_current(name: str) -> Any:
    """A member of the module of the last batch's bucket."""

    def member(self: BucketingModule) -> Any:
        if name not in ("data_names", "output_names"):
            self._require(name, params=False)
        return getattr(self._curr_module if self.binded else self._default_module(), name)

    return property(member, doc=getattr(Module, name).__doc__)


def _on_current(name: str) -> Callable[..., Any]:
    def method(self: BucketingModule, *args: Any, **kwargs: Any) -> Any:
        self._require(name)
        return getattr(self._curr_module, name)(*args, **kwargs)

    method.__name__, method.__doc__ = name, getattr(Module, name).__doc__
    return method


class BucketingModule(BaseModule):
    """``sym_gen(key)`` gives a symbol, its data names and its label names. A batch's ``bucket_key`` chooses one.

    The symbol of ``default_bucket_key`` must have all the parameters. The other options are those of ``Module``.
    """

    def __init__(
        self,
        sym_gen: SymbolMaker,
        default_bucket_key: Hashable = None,
        logger: Any = logging,
        context: Context | Sequence[Context] | None = None,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        super().__init__(logger)
        if default_bucket_key is None:
            raise BadValue("give a default_bucket_key", "BucketingModule")
        self._sym_gen, self._default_bucket_key = sym_gen, default_bucket_key
        self._options = context, work_load_list, fixed_param_names, state_names, group2ctxs, compression_params
        self._buckets: dict[Hashable, Module] = {default_bucket_key: self._new_module(default_bucket_key)}
        self._curr_module, self._curr_bucket_key = self._default_module(), default_bucket_key
        self._monitor: Any = None

    def _new_module(self, key: Hashable) -> Module:
        with NameManager():  # so that unnamed layers have the same parameters in each bucket
            symbol, data_names, label_names = self._sym_gen(key)
        return Module(symbol, data_names, label_names, self.logger, *self._options)

    def _default_module(self) -> Module:
        return self._buckets[self._default_bucket_key]

    data_names, output_names, symbol = map(_of_current, ("data_names", "output_names", "symbol"))
    data_shapes, label_shapes, output_shapes = map(_of_current, ("data_shapes", "label_shapes", "output_shapes"))
    backward, update, update_metric = map(_on_current, ("backward", "update", "update_metric"))
    get_outputs, get_input_grads = map(_on_current, ("get_outputs", "get_input_grads"))
    get_states, set_states = map(_on_current, ("get_states", "set_states"))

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
        """Bind the default bucket. The others are bound when a batch needs them."""
        if shared_module is not None:
            raise BadValue("its buckets share with one another, so it takes no shared_module", "bind")
        if self.binded and not force_rebind:
            self.logger.warning("Already bound, ignoring bind()")
            return
        default, key = self._default_module(), self._default_bucket_key
        default.bind(data_shapes, label_shapes, for_training, inputs_need_grad, force_rebind, None, grad_req)
        self._buckets, self._curr_module, self._curr_bucket_key = {key: default}, default, key
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad

    def switch_bucket(self, bucket_key: Hashable, data_shapes: Shapes, label_shapes: Shapes | None = None) -> None:
        """Make a bucket the current one, binding it if it is new."""
        self._require("switch_bucket")
        if bucket_key not in self._buckets:
            module, default = self._new_module(bucket_key), self._default_module()
            module.bind(
                data_shapes, label_shapes, self.for_training, self.inputs_need_grad, False, default, default._grad_req
            )
            if self._monitor is not None:
                module.install_monitor(self._monitor)
            self._buckets[bucket_key] = module
        self._curr_module, self._curr_bucket_key = self._buckets[bucket_key], bucket_key

    def prepare(self, data_batch: DataBatch, sparse_row_id_fn: RowIds = None) -> None:
        """Bind a batch's bucket, without leaving the current one."""
        current = self._curr_module, self._curr_bucket_key
        self._switch_for(data_batch)
        self._curr_module, self._curr_bucket_key = current

    def _switch_for(self, batch: DataBatch) -> None:
        key = self._default_bucket_key if batch.bucket_key is None else batch.bucket_key
        self.switch_bucket(key, batch.provide_data, batch.provide_label)

    def forward(self, data_batch: DataBatch, is_train: bool | None = None) -> None:
        """Run a batch in its bucket."""
        self._switch_for(data_batch)
        self._curr_module.forward(data_batch, is_train)

    def get_params(self) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """See ``Module``."""
        return self._default_module().get_params()

    def init_params(self, *args: Any, **kwargs: Any) -> None:
        """See ``Module``."""
        self._default_module().init_params(*args, **kwargs)
        self.params_initialized = True

    def set_params(self, *args: Any, **kwargs: Any) -> None:
        self._default_module().set_params(*args, **kwargs)
        self.params_initialized = True

    def init_optimizer(self, *args: Any, **kwargs: Any) -> None:
        """See ``Module``. All buckets share the optimizer and its states."""
        self._default_module().init_optimizer(*args, **kwargs)
        for module in self._buckets.values():
            module.borrow_optimizer(self._default_module())
        self.optimizer_initialized = True

    def install_monitor(self, mon: Any) -> None:
        """Have a monitor watch the executors of all buckets."""
        self._require("install_monitor", params=False)
        self._monitor = mon
        for module in self._buckets.values():
            module.install_monitor(mon)

    def save_checkpoint(self, prefix: model.Prefix, epoch: int, remove_amp_cast: bool = False) -> None:
        """Write PREFIX-EPOCH.params, each bucket's PREFIX-KEY-symbol.json, and whole-number keys to PREFIX.buckets."""
        self.save_params(f"{prefix}-{epoch:04d}.params")
        for key, module in self._buckets.items():
            module._symbol.save(f"{prefix}-{key}-symbol.json", remove_amp_cast)
        if all(hasattr(key, "__index__") for key in self._buckets):
            nd.save(Path(f"{prefix}.buckets"), nd.array(list(self._buckets), dtype="int32"))

    @classmethod
    def load(
        cls, prefix: model.Prefix, epoch: int, sym_gen: Any = None, default_bucket_key: Hashable = None, **kwargs: Any
    ) -> Self:
        """A module with a checkpoint's parameters, which has yet to be bound."""
        arg_params, aux_params = model.load_params(prefix, epoch)
        return cls.load_dict(None, sym_gen, default_bucket_key, arg_params, aux_params, **kwargs)

    @classmethod
    def load_dict(
        cls,
        sym_dict: dict[Hashable, Symbol] | None = None,
        sym_gen: Any = None,
        default_bucket_key: Hashable = None,
        arg_params: Arrays | None = None,
        aux_params: Arrays | None = None,
        **kwargs: Any,
    ) -> Self:
        """The same from arrays. A symbol in ``sym_dict`` replaces the one that ``sym_gen`` gives for its key."""
        if sym_gen is None or arg_params is None or aux_params is None:
            raise BadValue("give sym_gen, arg_params and aux_params", "BucketingModule.load")

        def symbol_for(key: Hashable) -> Any:
            symbol, *names = sym_gen(key)
            return (sym_dict or {}).get(key, symbol), *names

        module = cls(symbol_for, default_bucket_key, **kwargs)
        default = module._default_module()
        default._arg_params, default._aux_params = (
            {k: x.copy() for k, x in each.items()} for each in (arg_params, aux_params)
        )
        module.params_initialized = default.params_initialized = True
        return module
