"""A symbol as a block."""

from __future__ import annotations

import os.path
from collections.abc import Sequence
from typing import Any

from gradloom import sym
from gradloom._support.files.attributes import declared_stype
from gradloom._support.symbols.node import in_order
from gradloom.ops.core.nesting import flatten, leaves_of, regroup

from ._errors import Refused
from ._graph import BlockGraph
from ._hybrid import HybridBlock, Inputs
from ._parameter import Contexts, statistics_dtype
from ._parameter_dict import ParameterDict


class SymbolBlock(HybridBlock):
    """Runs ``outputs``, a symbol or a list of them, as a function of the variables ``inputs``.

    Every other variable becomes a parameter of the same name, or is shared from ``params``.
    """

    def __init__(self, outputs: Any, inputs: Any, params: ParameterDict | None = None) -> None:
        super().__init__()
        self._prefix, self._params = "", ParameterDict("", params)
        self._outputs = outputs[0] if isinstance(outputs, list | tuple) and len(outputs) == 1 else outputs
        self._inputs = [variable for group in leaves_of(inputs) for variable in group._outputs()]
        for variable in self._inputs:
            if variable.list_inputs() != variable.list_outputs():
                raise Refused(f"the inputs must be variables, but {variable.name!r} is the output of an operator")

        whole, input_names = sym.Group(leaves_of(outputs)), {variable.name for variable in self._inputs}
        if sparse := [
            node.name for node in in_order(whole._heads) if not node.op and declared_stype(node.notes) == "row_sparse"
        ]:
            raise Refused(f"a SymbolBlock's parameters are dense, and {sparse[0]!r} is row-sparse; use a Module")
        arguments, states = whole.list_arguments(), whole.list_auxiliary_states()
        argument_types, _, state_types = whole.infer_type_partial()
        for name, dtype in zip(arguments + states, argument_types + state_types, strict=True):
            if name not in input_names and not self._params._find(name):
                grad_req = "null" if name in states else "write"
                param = self._params.get(name, grad_req=grad_req, dtype=dtype or "float32", allow_deferred_init=True)
                param._is_variance = name in states and name.endswith("var")
        shared_start = os.path.commonprefix(list(self._params))  # noqa: RUF071  (names, not paths)
        self._reg_params = {name.removeprefix(shared_start): param for name, param in self._params.items()}
        self._active = True  # there is no other way to run it

    @staticmethod
    def imports(
        symbol_file: Any,
        input_names: str | Sequence[str],
        param_file: Any = None,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> SymbolBlock:
        """A block from the files that ``export`` writes, or from a checkpoint. It keeps the saved dtypes."""
        symbol, names = sym.load(symbol_file), [input_names] if isinstance(input_names, str) else input_names
        block = SymbolBlock(symbol, [sym.var(name) for name in names])
        if param_file is not None:
            block.params.load(param_file, ctx, allow_missing, ignore_extra, cast_dtype=True, dtype_source="saved")
        return block

    def __repr__(self) -> str:
        whole = sym.Group(leaves_of(self._outputs))
        return f"{type(self).__name__}(\n{whole} : {len(self._inputs)} -> {len(whole.list_outputs())}\n)"

    def hybridize(self, active: bool = True, *args: Any, **kwargs: Any) -> None:
        super().hybridize(True, *args, **kwargs)

    def cast(self, dtype: Any) -> None:
        super().cast(dtype)
        for name, param in self.params.items():
            stem, _, kind = name.rpartition("_")
            stem = stem.removesuffix("_running").removesuffix("_moving")
            is_batch_norm = f"{stem}_running_var" in self.params or f"{stem}_moving_var" in self.params
            if is_batch_norm and kind in ("gamma", "beta", "mean", "var"):
                param.cast(statistics_dtype(dtype))

    def reset_ctx(self, ctx: Contexts) -> None:
        """Move the parameters to other devices."""
        self.params.reset_ctx(ctx)

    def _variables(self, count: int) -> list[Any]:
        if count != len(self._inputs):
            raise Refused(f"the block takes the inputs {[x.name for x in self._inputs]}, but was given {count}")
        return self._inputs

    def _on_symbols(self, *args: Any) -> Any:
        given = [output for group in leaves_of(args) for output in group._outputs()]
        bound = {x.name: value for x, value in zip(self._variables(len(given)), given, strict=True)}
        bound |= {name: param.var() for name, param in self.params.items()}
        outputs: list[Any] = []
        nesting = flatten(self._outputs, outputs)
        whole = sym.Group(outputs)
        whole = whole.as_np_ndarray() if any(type(x) is not sym.Symbol for x in given) else whole.as_nd_ndarray()
        composed = iter(whole(**{name: bound[name] for name in whole.list_inputs()})._outputs())
        parts = [[next(composed) for _ in output.list_outputs()] for output in outputs]
        return regroup(nesting, (part[0] if len(part) == 1 else sym.Group(part) for part in parts))

    def _prediction_graph(self) -> BlockGraph:
        return self._trace(Inputs(flatten(tuple(self._inputs), [])), len(self._inputs))
