"""One symbol bound on several devices, each of which takes a part of the batch."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from gradloom import autograd, nd
from gradloom.engine.devices import Context
from gradloom.engine.errors import BadType, BadValue
from gradloom.executor import Executor
from gradloom.io import DataDesc
from gradloom.metric import EvalMetric
from gradloom.monitor import Monitor
from gradloom.ops import NDArray
from gradloom.ops.core.spec import as_shape, with_size
from gradloom.sym import Symbol

Shapes = Sequence[Any]  # of DataDesc, or of pairs of a name and a shape
PerDevice = list[NDArray]


def described(shapes: Shapes | None) -> list[DataDesc]:
    """Pairs of a name and a shape, or descriptions, as descriptions."""
    return [x if isinstance(x, DataDesc) else DataDesc(x[0], as_shape(x[1])) for x in shapes or ()]


def _parts(size: int, workload: Sequence[float]) -> list[slice]:
    """Each device's samples. The last takes what rounding leaves."""
    ends = [min(end, size) for end in itertools.accumulate(round(share * size / sum(workload)) for share in workload)]
    parts = [slice(*bounds) for bounds in itertools.pairwise([0, *ends[:-1], size])]
    if len(parts) > 1 and any(part.start == part.stop for part in parts):
        raise BadValue(f"a batch of {size} leaves some of the {len(parts)} devices without a sample", "bind")
    return parts


def _for_each_device(group2ctxs: Any, count: int) -> list[Mapping[str, Context] | None]:
    if group2ctxs is None or isinstance(group2ctxs, Mapping):
        listed = {name: each if isinstance(each, list) else [each] for name, each in (group2ctxs or {}).items()}
        return [{name: each[i % len(each)] for name, each in listed.items()} for i in range(count)]
    if len(group2ctxs) != count:
        raise BadValue(f"group2ctxs has {len(group2ctxs)} dicts, for {count} devices", "bind")
    return list(group2ctxs)


class DataParallelExecutorGroup:
    """An executor for each device. Those of ``shared_group`` lend their parameters, gradients and states."""

    def __init__(
        self,
        symbol: Symbol,
        contexts: Sequence[Context],
        workload: Sequence[float],
        data_shapes: Shapes,
        label_shapes: Shapes | None,
        param_names: Sequence[str],
        for_training: bool,
        inputs_need_grad: bool,
        shared_group: DataParallelExecutorGroup | None = None,
        logger: object = None,
        fixed_param_names: Sequence[str] | None = None,
        grad_req: str | Sequence[str] | Mapping[str, str] = "write",
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
    ) -> None:
        self.symbol, self.contexts, self.workload = symbol, list(contexts), list(workload)
        self.param_names, self.state_names = list(param_names), list(state_names or ())
        self.arg_names, self.aux_names = symbol.list_arguments(), symbol.list_auxiliary_states()
        self.output_names, self.for_training = symbol.list_outputs(), for_training
        self.inputs_need_grad, self._monitor = inputs_need_grad, None
        self._describe(data_shapes, label_shapes)
        self.grad_req = self._requests(grad_req, fixed_param_names or ())
        self.output_layouts = [DataDesc.get_batch_axis(output.attr("__layout__")) for output in symbol._outputs()]
        self.shared_data_arrays: list[dict[str, NDArray]] = (
            shared_group.shared_data_arrays if shared_group else [{} for _ in contexts]
        )
        dtypes = {desc.name: desc.dtype for desc in self.data_shapes + self.label_shapes}
        self.execs: list[Executor] = [
            symbol.simple_bind(
                context,
                self.grad_req,
                dtypes,
                group2ctx=group2ctx,
                shared_arg_names=self.param_names,
                shared_exec=shared_group.execs[i] if shared_group else None,
                shared_buffer=self.shared_data_arrays[i],
                **self._shapes_on(i),
            )
            for i, (context, group2ctx) in enumerate(
                zip(contexts, _for_each_device(group2ctxs, len(contexts)), strict=True)
            )
        ]
        self._collect_arrays()

    def _describe(self, data_shapes: Shapes, label_shapes: Shapes | None) -> None:
        data, labels = described(data_shapes), [x for x in described(label_shapes) if x.name in self.arg_names]
        axes = {desc.name: DataDesc.get_batch_axis(desc.layout) for desc in data + labels}
        sizes = [desc.shape[axes[desc.name]] for desc in data + labels if axes[desc.name] >= 0 and desc.shape]
        if len(set(sizes)) > 1 and len(self.contexts) > 1:
            raise BadValue(f"inputs with the batch sizes {sizes} cannot be shared out among devices", "bind")
        self.slices = _parts(sizes[0] if sizes else len(self.contexts), self.workload)
        self.data_shapes, self.label_shapes, self.batch_size = data, labels, self.slices[-1].stop
        self._axes = axes if len(self.contexts) > 1 else dict.fromkeys(axes, -1)  # with -1, each device gets it all
        self.data_names, self.label_names = (
            [desc.name for desc in data],
            [desc.name for desc in described(label_shapes)],
        )

    def _requests(self, grad_req: Any, fixed: Sequence[str]) -> dict[str, str]:
        usual = grad_req if isinstance(grad_req, str) else "write"
        wanted = {*self.param_names, *(self.data_names if self.inputs_need_grad else ())}.difference(fixed)
        requests = {name: usual if name in wanted else "null" for name in self.arg_names}
        if isinstance(grad_req, list | tuple):
            requests = dict(zip(self.arg_names, grad_req, strict=True))
        elif not isinstance(grad_req, str):
            requests |= grad_req
        return requests if self.for_training else dict.fromkeys(requests, "null")

    def _shapes_on(self, device: int) -> dict[str, Any]:
        size = self.slices[device].stop - self.slices[device].start
        shapes = {desc.name: tuple(desc.shape) for desc in self.data_shapes + self.label_shapes}
        return {
            name: shape if self._axes[name] < 0 else with_size(shape, self._axes[name], size)
            for name, shape in shapes.items()
            if name in self.arg_names
        }

    def _collect_arrays(self) -> None:
        """Each of these lists has, for each name, the array on each device."""
        self._args, grads = [each.arg_dict for each in self.execs], [each.grad_dict for each in self.execs]
        names = [name for name in self.param_names if name in self._args[0]]
        self.param_arrays = [[args[name] for args in self._args] for name in names]
        self.grad_arrays = [[own[name] for own in grads] for name in names]
        self.state_arrays = [[args[name] for args in self._args] for name in self.state_names]
        self.aux_arrays = [list(copies) for copies in zip(*(each.aux_arrays for each in self.execs), strict=True)]
        self.input_grad_arrays = [[own.get(name) for own in grads] for name in self.data_names]

    def reshape(self, data_shapes: Shapes, label_shapes: Shapes | None) -> None:
        """Take inputs of other shapes from now on. The parameters must still fit."""
        earlier = self.data_shapes, self.label_shapes
        self._describe(data_shapes, label_shapes)
        try:
            execs = [each.reshape(True, True, **self._shapes_on(i)) for i, each in enumerate(self.execs)]
            old, new = (each[0].arg_dict | each[0].aux_dict for each in (self.execs, execs))
            for name in {*self.param_names, *self.aux_names} & old.keys():
                if new[name].shape != old[name].shape:
                    raise BadValue(
                        f"{name} has shape {old[name].shape}, but these inputs need {new[name].shape}", "reshape"
                    )
        except Exception:
            self._describe(*earlier)
            raise
        self.execs = execs
        self._collect_arrays()
        if self._monitor is not None:
            self.install_monitor(self._monitor)

    def install_monitor(self, mon: Monitor) -> None:
        """Have a monitor watch each executor."""
        self._monitor = mon  # type: ignore[assignment]
        for each in self.execs:
            mon.install(each)

    def set_params(
        self, arg_params: Mapping[str, NDArray], aux_params: Mapping[str, NDArray] | None, allow_extra: bool = False
    ) -> None:
        """Copy values to each device."""
        for each in self.execs:
            each.copy_params_from(arg_params, aux_params, allow_extra)

    def get_params(self, arg_params: Mapping[str, NDArray], aux_params: Mapping[str, NDArray]) -> None:
        """Copy the parameters, and the mean of the devices' auxiliary states, into existing arrays."""
        with autograd.pause():
            for name in arg_params.keys() & self._args[0].keys():
                self._args[0][name].copyto(arg_params[name])
            for name, copies in zip(self.aux_names, self.aux_arrays, strict=True):
                target = aux_params[name]
                total = nd.add_n(*[copy.as_in_context(target.context) for copy in copies])
                (total / len(copies)).copyto(target)

    def _part(self, array: Any, axis: int, device: int) -> NDArray:
        if len(self.contexts) == 1 or axis < 0:
            return array
        return array[(slice(None),) * axis + (self.slices[device],)] if axis else array[self.slices[device]]

    def _load(self, names: Sequence[str], arrays: Sequence[Any], device: int, is_sliced: bool) -> None:
        if len(arrays) < len(names):
            raise BadValue(f"the batch has {len(arrays)} arrays, for {', '.join(names)}", "forward")
        for name, given in zip(names, arrays, strict=False):
            if not hasattr(given, "as_nd_ndarray"):
                raise BadType(f"{name} must be an NDArray, not {type(given).__name__}", "forward")
            if name in self._axes and name in self._args[device]:
                array = given.as_nd_ndarray()
                (array if is_sliced else self._part(array, self._axes[name], device)).copyto(self._args[device][name])

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        """Run a batch, or a list with one for each device."""
        is_sliced = isinstance(data_batch, list)
        with autograd.pause():
            for device, batch in enumerate(data_batch if is_sliced else [data_batch] * len(self.execs)):
                self._load(self.data_names, batch.data, device, is_sliced)
                if self.label_shapes and getattr(batch, "label", None):
                    self._load(self.label_names, batch.label, device, is_sliced)
        for each in self.execs:
            each.forward(self.for_training if is_train is None else is_train)

    def backward(self, out_grads: Sequence[NDArray] | NDArray | None = None) -> None:
        """Compute the gradients of the last batch."""
        if not self.for_training:
            raise BadValue("bind with for_training=True to compute gradients", "backward")
        heads = [out_grads] if isinstance(out_grads, NDArray) else out_grads or ()
        for device, (each, context) in enumerate(zip(self.execs, self.contexts, strict=True)):
            pairs = zip(heads, self.output_layouts, strict=False)
            each.backward([self._part(head, axis, device).as_in_context(context) for head, axis in pairs])

    def _merged(self, arrays: list[list[Any]], axes: Sequence[int], merges: bool) -> list[Any]:
        if not merges:
            return arrays
        return [
            nd.concat(*[x.as_in_context(copies[0].context) for x in copies], dim=axis)
            if len(copies) > 1 and axis >= 0
            else copies[0]
            for copies, axis in zip(arrays, axes, strict=True)
        ]

    def get_outputs(self, merge_multi_context: bool = True, begin: int = 0, end: int | None = None) -> list[Any]:
        """The outputs: each as one array, or as a list with each device's part."""
        outputs = [list(parts) for parts in zip(*(each.outputs for each in self.execs), strict=True)]
        return self._merged(outputs[begin:end], self.output_layouts[begin:end], merge_multi_context)

    def get_output_shapes(self) -> list[tuple[str, tuple[int, ...]]]:
        """Each output's name and its shape for a whole batch."""
        return list(zip(self.output_names, [output.shape for output in self.get_outputs()], strict=True))

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        """The gradients of the data, in the manner of ``get_outputs``."""
        if not self.inputs_need_grad:
            raise BadValue("bind with inputs_need_grad=True to get these", "get_input_grads")
        return self._merged(self.input_grad_arrays, [self._axes[name] for name in self.data_names], merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        """The states, in the manner of ``get_outputs``. They can be merged only if there is one device."""
        if merge_multi_context and len(self.execs) > 1:
            raise BadValue("the states of several devices have no known batch axis to be merged along", "get_states")
        return self._merged(self.state_arrays, [-1] * len(self.state_arrays), merge_multi_context)

    def set_states(self, states: Sequence[Any] | None = None, value: float | None = None) -> None:
        """Give the states arrays, each alone or in a list for the devices; or else one value."""
        if (states is None) == (value is None):
            raise BadValue("give either states or a value", "set_states")
        with autograd.pause():
            for given, copies in zip(states or [value] * len(self.state_arrays), self.state_arrays, strict=True):
                for source, target in zip(
                    given if isinstance(given, list) else [given] * len(copies), copies, strict=True
                ):
                    target[:] = source

    def update_metric(self, eval_metric: EvalMetric, labels: Sequence[Any] | None, pre_sliced: bool = False) -> None:
        """Score each device's outputs against its part of the labels."""
        for device, each in enumerate(self.execs):
            own = dict(zip(self.label_names, (labels[device] if pre_sliced and labels else labels) or (), strict=False))
            if not pre_sliced:
                own = {name: self._part(label, self._axes.get(name, 0), device) for name, label in own.items()}
            eval_metric.update_dict(own, dict(zip(self.output_names, each.outputs, strict=True)))
