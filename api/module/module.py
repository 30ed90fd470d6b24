"""The module of one symbol."""

from __future__ import annotations

import dataclasses
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import gradloom as mx
from gradloom import autograd, model, nd
from gradloom._support.files.atomic import replacing
from gradloom.engine.devices import Context, cpu
from gradloom.engine.errors import BadValue, MXNetError, Unsupported
from gradloom.initializer import InitDesc
from gradloom.io import DataBatch, DataDesc
from gradloom.ops import NDArray
from gradloom.ops.core.spec import with_size
from gradloom.ops.random.keys import initialising
from gradloom.optimizer import Optimizer, Updater
from gradloom.sym import Symbol

from .base_module import USUAL_OPTIMIZER_PARAMS, Arrays, BaseModule
from .executor_group import DataParallelExecutorGroup, Shapes, described


@dataclasses.dataclass
class _Copies:
    """The parameters and auxiliary states on the CPU. Modules that share their arrays share this too."""

    args: dict[str, NDArray] | None = None
    aux: dict[str, NDArray] | None = None
    are_stale: bool = False


def _member(name: str) -> property:
    return property(lambda self: getattr(self._copies, name), lambda self, value: setattr(self._copies, name, value))


class Module(BaseModule):
    """Runs a symbol on one or more devices, which share each batch as ``work_load_list`` says.

    The symbol's arguments are parameters, but for the data, the labels and ``state_names``. Those in
    ``fixed_param_names`` are not trained.
    """

    _arg_params: Any = _member("args")
    _aux_params: Any = _member("aux")
    _params_dirty: Any = _member("are_stale")

    def __init__(
        self,
        symbol: Symbol,
        data_names: Sequence[str] | None = ("data",),
        label_names: Sequence[str] | None = ("softmax_label",),
        logger: Any = logging,
        context: Context | Sequence[Context] | None = None,
        work_load_list: Sequence[float] | None = None,
        fixed_param_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        super().__init__(logger)
        if not hasattr(symbol, "list_arguments"):
            raise BadValue(f"it takes a symbol, not a {type(symbol).__name__}", "Module")
        if compression_params:
            raise Unsupported("gradloom has no gradient compression", "Module")
        self._symbol, self._group2ctxs = symbol, group2ctxs
        self._context = [context or cpu()] if isinstance(context, Context | None) else list(context)
        self._work_load_list = list(work_load_list or [1] * len(self._context))
        if len(self._work_load_list) != len(self._context):
            raise BadValue("work_load_list needs a share for each device", "Module")
        self._data_names, self._label_names = list(data_names or ()), list(label_names or ())
        self._state_names, self._fixed_param_names = list(state_names or ()), list(fixed_param_names or ())
        arguments = symbol.list_arguments()
        for option in ("data_names", "label_names", "state_names", "fixed_param_names"):
            for name in set(getattr(self, f"_{option}")).difference(arguments):
                problem = f"{name!r} is in {option}, but the symbol's arguments are {', '.join(arguments[:20])}"
                if option != "label_names":
                    raise BadValue(problem, "Module")
                warnings.warn(problem, stacklevel=2)
        inputs = {*self._data_names, *self._label_names, *self._state_names}
        self._param_names = [name for name in arguments if name not in inputs]
        self._aux_names, self._output_names = symbol.list_auxiliary_states(), symbol.list_outputs()
        self._copies = _Copies()
        self._exec_group: Any = None
        self._optimizer: Any = None
        self._updater: Any = None
        self._kvstore: Any = None
        self._indices: dict[str, int] = {}  # by which the optimizer knows the parameters
        self._preload_opt_states: str | None = None

    @classmethod
    def load(cls, prefix: model.Prefix, epoch: int, load_optimizer_states: bool = False, **kwargs: Any) -> Self:
        """A module from a checkpoint, which has yet to be bound. The keywords are the constructor's."""
        symbol, args, aux = model.load_checkpoint(prefix, epoch)
        module = cls(symbol, **kwargs)
        module._copies, module.params_initialized = _Copies(args, aux), True
        module._preload_opt_states = f"{prefix}-{epoch:04d}.states" if load_optimizer_states else None
        return module

    def save_checkpoint(
        self, prefix: model.Prefix, epoch: int, save_optimizer_states: bool = False, remove_amp_cast: bool = True
    ) -> None:
        """Write PREFIX-symbol.json, PREFIX-EPOCH.params and, if that is asked for, PREFIX-EPOCH.states."""
        if save_optimizer_states:
            self.save_optimizer_states(f"{prefix}-{epoch:04d}.states")
        model.save_checkpoint(prefix, epoch, self._symbol, *self.get_params(), remove_amp_cast)

    @property
    def data_names(self) -> list[str]:
        return self._data_names

    @property
    def label_names(self) -> list[str]:
        """The names of the inputs that a batch's labels go to."""
        return self._label_names

    @property
    def output_names(self) -> list[str]:
        return self._output_names

    @property
    def data_shapes(self) -> list[DataDesc]:
        self._require("data_shapes", params=False)
        return self._data_shapes

    @property
    def label_shapes(self) -> list[DataDesc] | None:
        self._require("label_shapes", params=False)
        return self._label_shapes

    @property
    def output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        self._require("output_shapes", params=False)
        return self._exec_group.get_output_shapes()

    # Binding

    def _checked_shapes(self, data_shapes: Shapes, label_shapes: Shapes | None) -> tuple[Any, Any]:
        data, labels = described(data_shapes), described(label_shapes)
        if sorted(desc.name for desc in data) != sorted(self._data_names):
            raise BadValue(f"the data are named {[desc.name for desc in data]}, not {self._data_names}", "bind")
        if labels and sorted(desc.name for desc in labels) != sorted(self._label_names):
            warnings.warn(
                f"the labels are named {[desc.name for desc in labels]}, not {self._label_names}", stacklevel=3
            )
        return data, labels or None

    def bind(
        self,
        data_shapes: Shapes,
        label_shapes: Shapes | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Module | None = None,
        grad_req: Any = "write",
    ) -> None:
        """Make the arrays for inputs of some shapes. Parameters that have values keep them.

        With ``shared_module``, the parameters are that one's own arrays, and its optimizer is this one's.
        """
        if self.binded and not force_rebind:
            self.logger.warning("Already bound, ignoring bind()")
            return
        if inputs_need_grad and not for_training:
            raise BadValue("inputs_need_grad needs for_training", "bind")
        if shared_module is not None:
            shared_module._require("bind with a shared_module")
        elif self.binded and self.params_initialized:
            self.get_params()
        shapes = self._checked_shapes(data_shapes, label_shapes)
        unfed = set(self._label_names).difference(desc.name for desc in shapes[1] or ())
        if for_training and shapes[1] and (unfed := unfed.intersection(self._symbol.list_arguments())):
            raise BadValue(f"no labels are named {sorted(unfed)}, so it would train on zeros", "bind")
        group = DataParallelExecutorGroup(
            *(self._symbol, self._context, self._work_load_list, *shapes, self._param_names),
            for_training=for_training,
            inputs_need_grad=inputs_need_grad,
            shared_group=shared_module._exec_group if shared_module else None,
            fixed_param_names=self._fixed_param_names,
            grad_req=grad_req,
            state_names=self._state_names,
            group2ctxs=self._group2ctxs,
        )
        if shared_module is not None:
            self._share(shared_module)
        elif self.params_initialized:
            self._check_complete(self._arg_params, self._aux_params or {}, "bind")
            group.set_params(self._arg_params, self._aux_params, allow_extra=True)
        else:
            pairs = (self._param_names, group.param_arrays), (self._aux_names, group.aux_arrays)
            on_cpu = [
                {name: nd.zeros(x.shape, cpu(), x.dtype, x.stype) for name, (x, *_) in zip(*pair, strict=True)}
                for pair in pairs
            ]
            self._copies = _Copies(on_cpu[0], on_cpu[1])
        self._exec_group, (self._data_shapes, self._label_shapes), self._grad_req = group, shapes, grad_req
        self.binded, self.for_training, self.inputs_need_grad = True, for_training, inputs_need_grad

    def _share(self, other: Module) -> None:
        self._check_complete(other._arg_params, other._aux_params, "bind with a shared_module")
        self._copies, self.params_initialized = other._copies, True
        if other.optimizer_initialized:
            self.borrow_optimizer(other)

    def _check_complete(self, args: Arrays | None, aux: Arrays | None, caller: str) -> None:
        """MXNet would leave zeros in a parameter that nothing provides. Labels not named as such may stay so."""
        wanted = (self._param_names, args), (self._aux_names, aux)
        missing = [name for names, given in wanted if given is not None for name in names if name not in given]
        if missing := [name for name in missing if not name.endswith("label")]:
            raise MXNetError(f"there are no values for {', '.join(missing[:10])}", caller)

    def reshape(self, data_shapes: Shapes, label_shapes: Shapes | None = None) -> None:
        """Take inputs of other shapes from now on. ``forward`` does this by itself."""
        self._require("reshape", params=False)
        shapes = self._checked_shapes(data_shapes, label_shapes)
        self._exec_group.reshape(*shapes)
        self._data_shapes, self._label_shapes = shapes

    # Parameters

    def get_params(self) -> tuple[dict[str, NDArray], dict[str, NDArray]]:
        """The parameters and the auxiliary states, each by name and on the CPU."""
        if not self.params_initialized:
            self._require("get_params")
        if self._params_dirty:
            self._exec_group.get_params(self._arg_params, self._aux_params)
            shared = len(self._arg_params) > len(self._param_names) or len(self._aux_params) > len(self._aux_names)
            self._params_dirty = shared  # the others may still be stale
        return self._arg_params, self._aux_params

    def init_params(
        self,
        initializer: Any = model.USUAL_INITIALIZER,
        arg_params: Arrays | None = None,
        aux_params: Arrays | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """Fill the parameters from the arrays. With none, or with ``allow_missing``, the initializer does the rest.

        Given arrays that the symbol does not use are passed over.
        """
        self._require("init_params", params=False)
        if self.params_initialized and not force_init:
            warnings.warn("the parameters have values already; pass force_init=True to replace them", stacklevel=2)
            return
        if not allow_missing:
            self._check_complete(arg_params, aux_params, "init_params")
        own = self.get_params() if self.params_initialized else (self._arg_params, self._aux_params)
        pairs = [
            (name, x, (given or {}).get(name))
            for kept, given in zip(own, (arg_params, aux_params), strict=True)
            for name, x in sorted(kept.items())
        ]
        for name, array, value in pairs:  # all are checked before any is written
            if value is not None and value.shape != array.shape:
                raise BadValue(f"{name} has shape {array.shape}, but the given array has {value.shape}", "init_params")
        attributes = self._symbol.attr_dict()
        with initialising():
            for name, array, value in pairs:
                if value is not None and value is not array:
                    value.as_nd_ndarray().copyto(array)
                elif value is None and initializer is not None:
                    initializer(InitDesc(name, attributes.get(name)), array)
        self._exec_group.set_params(*own, allow_extra=True)
        self.params_initialized, self._params_dirty = True, False

    def set_params(
        self,
        arg_params: Arrays,
        aux_params: Arrays,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Copy values into the parameters and auxiliary states of the same names.

        With ``allow_missing`` a name that the symbol lacks could be a misspelt one, so it needs ``allow_extra``.
        """
        known = {*self._symbol.list_inputs()}
        if allow_missing and not allow_extra and (extra := {*(arg_params or ()), *(aux_params or ())} - known):
            raise BadValue(f"the symbol has no {', '.join(sorted(extra)[:10])}; pass allow_extra=True", "set_params")
        super().set_params(arg_params, aux_params, allow_missing, force_init, allow_extra)

    # Training

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: str | Optimizer = "sgd",
        optimizer_params: Any = USUAL_OPTIMIZER_PARAMS,
        force_init: bool = False,
    ) -> None:
        """Choose the optimizer. One that is given by name divides the gradients by the batch size of all ranks."""
        self._require("init_optimizer")
        if self.optimizer_initialized and not force_init:
            self.logger.warning("optimizer already initialized, ignoring...")
            return
        store = mx.kvstore.create(kvstore or "local") if isinstance(kvstore, str | None) else kvstore
        scale, names = 1 / (self._exec_group.batch_size * store.num_workers), dict(enumerate(self._param_names))
        if isinstance(optimizer, str):
            options = {"rescale_grad": scale, **dict(optimizer_params)}
            optimizer = mx.optimizer.create(optimizer, sym=self._symbol, param_idx2name=names, **options)
        elif optimizer.rescale_grad != scale:
            message = (
                f"the optimizer's rescale_grad is {optimizer.rescale_grad}, where a mean over the batch needs {scale}"
            )
            warnings.warn(message, stacklevel=2)
        assert isinstance(optimizer, Optimizer)
        optimizer.idx2name = optimizer.idx2name or names
        self._optimizer, self._updater, self._kvstore = optimizer, Updater(optimizer), store
        self._indices = {name: index for index, name in names.items()}
        if isinstance(store, mx.kvstore.KVStore):
            store._set_updater(self._updater)
        if store.num_workers > 1:
            with autograd.pause():
                store._share_in_place(list(names), self._exec_group.param_arrays)
            self._params_dirty = True
        self.optimizer_initialized = True
        if self._preload_opt_states is not None:
            self.load_optimizer_states(self._preload_opt_states)
            self._preload_opt_states = None

    def borrow_optimizer(self, shared_module: Module) -> None:
        """Use another module's optimizer and its states."""
        shared_module._require("borrow_optimizer", optimizer=True)
        for name in ("_optimizer", "_updater", "_kvstore", "_indices", "optimizer_initialized"):
            setattr(self, name, getattr(shared_module, name))

    def save_optimizer_states(self, fname: str | Path) -> None:
        """Write the optimizer's states; see ``Updater.get_states``."""
        self._require("save_optimizer_states", optimizer=True)
        with replacing(fname) as file:
            file.write(self._updater.get_states())

    def load_optimizer_states(self, fname: str | Path) -> None:
        """Read what ``save_optimizer_states`` wrote."""
        self._require("load_optimizer_states", optimizer=True)
        self._updater.set_states(Path(fname).read_bytes())

    def _shapes_of(self, descs: Sequence[DataDesc], batches: Sequence[DataBatch], kind: str) -> list[DataDesc]:
        """The descriptions of a batch's data or labels, which may come in a part for each device."""
        found = []
        for desc, *parts in zip(descs, *[getattr(batch, kind) for batch in batches], strict=False):
            axis, shape = DataDesc.get_batch_axis(desc.layout), parts[0].shape
            if len(parts) > 1 and axis >= 0:
                shape = with_size(shape, axis, sum(part.shape[axis] for part in parts))
            found.append(desc if shape == desc.shape else DataDesc(desc.name, shape, desc.dtype, desc.layout))
        return [*found, *descs[len(found) :]]

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Run a batch of any shape that the parameters fit, by default in training mode if it was bound for that."""
        self._require("forward")
        batches = data_batch if isinstance(data_batch, list) else [data_batch]
        data, labels = self._shapes_of(self._data_shapes, batches, "data"), self._label_shapes
        if getattr(batches[0], "label", None):
            if not labels and self.for_training and len(batches[0].label) == len(self._label_names):
                labels = [DataDesc(name, ()) for name in self._label_names]  # bound without, and not to be lost
            labels = labels and self._shapes_of(labels, batches, "label")
        elif data != self._data_shapes:
            labels = None
        if (data, labels) != (self._data_shapes, self._label_shapes):
            self.reshape(data, labels)
        self._exec_group.forward(data_batch, is_train)
        self._params_dirty |= bool(self._aux_names) and bool(self.for_training if is_train is None else is_train)

    def backward(self, out_grads: Any = None) -> None:
        """Compute the last batch's gradients. Outputs that are losses need no ``out_grads``."""
        self._require("backward")
        self._exec_group.backward(out_grads)

    def update(self) -> None:
        """Sum the gradients over devices and ranks, and apply the optimizer."""
        self._require("update", optimizer=True)
        group = self._exec_group
        every = zip(self._param_names, group.param_arrays, group.grad_arrays, strict=True)
        trained = [(self._indices[name], copies, grads) for name, copies, grads in every if grads[0] is not None]
        if not trained:
            return
        indices, weights, grads = map(list, zip(*trained, strict=True))
        self._params_dirty = True
        with autograd.pause():
            if len(self._context) > 1:  # the devices keep their own gradients, which ``grad_req`` may add to
                grads = [[x.copy() for x in own] for own in grads]
            if len(self._context) > 1 or self._kvstore.num_workers > 1:
                self._kvstore._sum_in_place(indices, grads)
            self._updater.apply(indices, [own[0] for own in grads], [own[0] for own in weights], 0)
            for first, *others in weights:
                for other in others:
                    first.copyto(other)

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        """The last batch's outputs, which the next overwrites: each as one array, or as a list for the devices."""
        self._require("get_outputs")
        return self._exec_group.get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """The gradients of the data, in the manner of ``get_outputs``."""
        self._require("get_input_grads")
        return self._exec_group.get_input_grads(merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        self._require("get_states")
        return self._exec_group.get_states(merge_multi_context)

    def set_states(self, states: Sequence[Any] | None = None, value: float | None = None) -> None:
        self._require("set_states")
        self._exec_group.set_states(states, value)

    def update_metric(self, eval_metric: Any, labels: Sequence[Any] | None, pre_sliced: bool = False) -> None:
        """Score the last batch's outputs against labels, which with ``pre_sliced`` come in a list for the devices."""
        self._require("update_metric")
        self._exec_group.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        """Have a monitor watch the executors."""
        self._require("install_monitor", params=False)
        self._exec_group.install_monitor(mon)
