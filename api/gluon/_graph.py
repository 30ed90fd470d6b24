"""A block's computation as a symbol, for one nesting of its inputs and one mode."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gradloom import Context, nd, sym, util
from gradloom._support.symbols.node import Edge, in_order
from gradloom._support.symbols.ports import draws
from gradloom.engine.launch import Shape
from gradloom.ops.core import NDArray, state
from gradloom.ops.core.nesting import Nesting, flatten, regroup
from gradloom.sym.hybrid import as_arrays

from ._errors import Refused
from ._parameter import Parameter, fillings, shape_is_known
from ._settings import Settings


class _Tracing(threading.local):
    rules: list[tuple[Parameter, Any]] | None = None


_tracing = _Tracing()


def last_size_follows(param: Parameter, symbol: Any) -> None:
    """In ``hybrid_forward``: say that a parameter's last size is a symbol's, where no operator can infer that."""
    if _tracing.rules is not None:
        _tracing.rules.append((param, symbol))


class BlockGraph:
    """The symbol that a function gives for some inputs, and the way to run it on arrays and parameters."""

    def __init__(
        self, function: Callable[..., Any], nesting: Nesting, inputs: Sequence[Any], collect: Callable[[], Any]
    ) -> None:
        self.rules: list[tuple[Parameter, Any]] = []
        outer, _tracing.rules = _tracing.rules, self.rules
        self.settings = Settings()
        try:
            with self.settings.noted(), as_arrays() as made:
                result = function(*regroup(nesting, iter(inputs)))
        finally:
            _tracing.rules = outer
        params: Mapping[str, Parameter] = collect()._params  # only now, since the function may have made blocks
        outputs: list[Any] = []
        flatten(result, outputs)
        if not outputs or not all(isinstance(output, sym.Symbol) for output in outputs):
            raise Refused(f"hybrid_forward must return symbols, or nested lists of them, not {result!r}")
        singles: list[Any] = []
        self.result = flatten(_ungrouped(result), singles)
        self.numpys = [i for i, output in enumerate(singles) if type(output) is not sym.Symbol]  # as ``mx.np``'s arrays
        self.inputs, self.symbol = list(inputs), outputs[0] if len(outputs) == 1 else sym.Group(outputs)
        self.positions = {variable.name: i for i, variable in enumerate(inputs)}
        # On arrays, a random operator moves the stream on even if its result is dropped.
        used, known = set(in_order(self.symbol._heads)), params.keys() | self.positions.keys()
        dropped = [sym.Symbol([Edge(node)]) for node in made if draws(node, state.training) and node not in used]
        dropped = [symbol for symbol in dropped if known.issuperset(symbol.list_inputs())]
        self.whole = sym.Group([self.symbol, *dropped])
        names = self.whole.list_inputs()
        # In the order of their first use, in which an eager call would initialize them.
        by_use = [edge.node.name for node in made for edge in node.inputs if not edge.node.op]
        wanted = (params.keys() & set(names)) - self.positions.keys()
        self.params = {name: params[name] for name in (*by_use, *names) if name in wanted}
        # For each input of the symbol, a parameter or the position of an argument.
        self.sources: list[Any] = [self.params.get(name, self.positions.get(name)) for name in names]
        self.run: Any = None
        self._places = [(i, at) for i, at in enumerate(self.sources) if type(at) is int]
        self._latest: tuple[Context | None, int, list[NDArray | None]] = None, 0, []

    def arguments(self, arrays: Sequence[NDArray], context: Context) -> list[Any]:
        """What ``run`` takes. Raises ``KeyError`` if some parameter has no values on the device yet."""
        where, when, weights = self._latest
        if where is not context or when != fillings.count:
            when, weights = fillings.count, [None if type(at) is int else at._for_block(context) for at in self.sources]
            if all(param._gives_its_own() for param in self.params.values()):
                self._latest = context, when, weights
        given = weights.copy()
        for i, at in self._places:
            given[i] = arrays[at]
        return given

    def regrouped(self, outputs: Any) -> Any:
        """What a run gives, nested and styled as the function's result."""
        arrays = outputs if type(outputs) is list else [outputs]
        for i in self.numpys:
            arrays[i] = arrays[i].as_np_ndarray()
        return regroup(self.result, iter(arrays))

    def infer_shapes(self, arrays: Sequence[Any]) -> None:
        """Fill in what the inputs' shapes tell of the parameters'."""
        if all(shape_is_known(param.shape) for param in self.params.values()):
            return
        for param, symbol in self.rules:
            if not shape_is_known(param.shape) and (shape := self._infer(symbol, arrays)):
                param.shape = (*param.shape[:-1], shape[-1])
        self._infer(self.whole, arrays)

    def _infer(self, symbol: Any, arrays: Sequence[Any]) -> Shape:
        """Settle the parameters behind a symbol, and return its first output's shape."""
        known = {name: param.shape for name, param in self.params.items() if shape_is_known(param.shape)}
        known |= {name: arrays[i].shape for name, i in self.positions.items()}
        names = symbol.list_arguments() + symbol.list_auxiliary_states()
        with util.np_shape(False):  # a parameter's unknown sizes are always 0
            arguments, outputs, states = symbol.infer_shape_partial(**{n: known[n] for n in names if n in known})
        for name, shape in zip(names, arguments + states, strict=True):
            if name in self.params and shape:
                self.params[name].shape = shape
        return outputs[0]

    def infer_types(self, arrays: Sequence[Any]) -> None:
        """Give the parameters the dtypes that the inputs' call for."""
        variables: dict[str, Any] = {name: sym.var(name) for name in self.params}
        untyped = self.whole(**variables)
        names = untyped.list_arguments() + untyped.list_auxiliary_states()
        given = {name: arrays[i].dtype for name, i in self.positions.items() if name in names}
        arguments, _, states = untyped.infer_type_partial(**given)
        for name, dtype in zip(names, arguments + states, strict=True):
            if name in self.params and dtype is not None:
                self.params[name].dtype = dtype

    def compile(self, callback: Callable[..., Any] | None, monitor_all: bool) -> None:
        """Make the graph callable."""
        known = self.params.keys() | self.positions.keys()
        if unknown := [name for name in self.symbol.list_inputs() if name not in known]:
            raise Refused(
                f"the graph reads {', '.join(map(repr, unknown))}, which is neither an input nor in"
                " collect_params(). A block in a list or dictionary needs register_child"
            )
        parameters = [i for i, source in enumerate(self.sources) if isinstance(source, Parameter)]
        self.run = nd.CachedOp(self.whole, {"param_indices": parameters})
        self.run._interpreter.keep_only(len(self.symbol._heads))
        if callback is not None:
            self.run._register_op_hook(callback, monitor_all)


def _ungrouped(result: Any) -> Any:
    """A result in which each symbol with several outputs is a list of them, as it would be on arrays."""
    if isinstance(result, list | tuple):
        return (list if isinstance(result, list) else tuple)(map(_ungrouped, result))
    return result._outputs() if result is not None and len(result.list_outputs()) > 1 else result
