"""Blocks that run operator by operator, or as one compiled graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import gradloom as mx
from gradloom import Context, MXNetError, autograd, current_context, nd, sym
from gradloom._support.files.atomic import replacing
from gradloom.engine.errors import Unsupported
from gradloom.ops.core import Array, NDArray, state
from gradloom.ops.core.nesting import Nesting, flatten, leaves_of
from gradloom.ops.core.wrapper import Wrapper, takes_wrappers, unwrapped

from ._block import Block, edits
from ._errors import Refused
from ._graph import BlockGraph
from ._parameter import Parameter, first_call, shape_is_known
from ._parameter_dict import ParameterDict


class Inputs(NamedTuple):
    """What a graph depends on, of its inputs."""

    nesting: Nesting
    are_numpys: bool = False  # whether they are arrays of ``mx.np``


_ONE_ARRAY, _TWO_ARRAYS = Inputs(flatten((0,), [])), Inputs(flatten((0, 0), []))


def _is_numpys(leaf: object) -> bool:
    return isinstance(leaf, Wrapper) and isinstance(leaf, mx.np.ndarray)


def _as_numpys(params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value.as_np_ndarray() for name, value in params.items()}


def _flattened(args: Sequence[Any], leaves: list[Any]) -> Inputs:
    """Append the inputs to a list, with the values of ``mx.np``'s arrays in their place."""
    inputs = Inputs(flatten(tuple(args), leaves), any(map(_is_numpys, leaves)))
    if inputs.are_numpys:
        leaves[:] = map(unwrapped, leaves)
    return inputs


class HybridBlock(Block):
    """A block whose subclass defines ``hybrid_forward(F, x, ...)``, which is given its parameters by keyword.

    ``F`` is ``nd`` and the rest are arrays, until ``hybridize`` is called. From then on ``F`` is ``sym``, the function
    runs once for each mode and each nesting of the inputs, and the graph that it builds runs in its place.
    """

    _revision = 0  # how often its graphs have been dropped

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        super().__init__(prefix, params)
        self._active = False
        self._graphs: dict[tuple[Inputs, bool], BlockGraph] = {}
        self._op_hook: tuple[Callable[..., Any] | None, bool] = None, False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_graphs": {}}

    def _clear_cached_op(self) -> None:
        self._graphs, self._revision = {}, self._revision + 1

    def register_child(self, block: Block, name: str | None = None) -> None:
        if isinstance(block, Block) and not isinstance(block, HybridBlock):
            raise Refused(
                f"the children of a HybridBlock must be HybridBlocks, and {type(block).__name__} is not one."
                " For a Sequential, use HybridSequential"
            )
        super().register_child(block, name)
        self._clear_cached_op()

    def hybridize(  # type: ignore[override]
        self,
        active: bool = True,
        backend: str | None = None,
        clear: bool = True,
        static_alloc: bool = False,
        static_shape: bool = False,
        inline_limit: int = 2,
        forward_bulk_size: int | None = None,
        backward_bulk_size: int | None = None,
    ) -> None:
        """Run as a compiled graph from now on. ``clear`` drops the graphs that were built before.

        Memory is always planned, for each shape of the inputs, and a graph is always pushed whole. So ``static_alloc``
        and ``static_shape`` are always in effect, and the other hints change nothing.
        """
        if backend is not None:
            raise Unsupported(f"gradloom has no partitioning back ends, so no {backend!r}", "hybridize")
        self._active = active
        if clear:
            self._clear_cached_op()
        super().hybridize(active, clear=clear)

    def optimize_for(self, x: Any, *args: Any, backend: str | None = None, clear: bool = False, **kwargs: Any) -> None:
        """Hybridize and build the graph for these inputs without running it, so that ``export`` can follow."""
        self.hybridize(True, backend, clear, **kwargs)
        arrays: list[Any] = []
        graph = self._compiled(_flattened((x, *args), arrays), arrays)
        self._make_ready(graph.params.values(), (x, *args), arrays[0].context)

    def cast(self, dtype: Any) -> None:
        self._clear_cached_op()
        super().cast(dtype)

    def register_op_hook(self, callback: Callable[..., Any], monitor_all: bool = False) -> None:
        self._op_hook = callback, monitor_all
        self._clear_cached_op()
        super().register_op_hook(callback, monitor_all)

    def _on_symbols(self, *args: Any) -> Any:
        _ = self._revision  # read, so that the blocks around this one drop their graphs when it drops its own
        are_numpys = any(isinstance(x, sym.Symbol) and type(x) is not sym.Symbol for x in leaves_of(args))
        for param in self._reg_params.values():
            param._require_dense(True)
        params = {name: param.var().as_nd_ndarray() for name, param in self._reg_params.items()}
        with self.name_scope():
            return self.hybrid_forward(sym, *args, **(_as_numpys(params) if are_numpys else params))

    def _variables(self, count: int) -> list[Any]:
        return [sym.var(f"data{i}" if count > 1 else "data") for i in range(count)]

    def _trace(self, inputs: Inputs, count: int) -> BlockGraph:
        variables = [x.as_np_ndarray() if inputs.are_numpys else x.as_nd_ndarray() for x in self._variables(count)]
        with first_call:
            return BlockGraph(self._on_symbols, inputs.nesting, variables, self.collect_params)

    def _graph_for(self, args: Sequence[Any]) -> tuple[BlockGraph, list[Any]]:
        arrays: list[Any] = []
        inputs = _flattened(args, arrays)
        self._check_arrays(arrays)
        return self._kept_graph(inputs) or self._trace(inputs, len(arrays)), arrays

    def _kept_graph(self, inputs: Inputs) -> BlockGraph | None:
        """The graph for this mode and nesting, if there is one and nothing that it was built from has changed."""
        graph = self._graphs.get((inputs, state.training))
        return graph if graph and (graph.settings.checked_at == edits.count or graph.settings.are_current()) else None

    def infer_shape(self, *args: Any) -> None:
        """Fill in the parameters' unknown sizes from inputs. Override it where the operators cannot tell them."""
        graph, arrays = self._graph_for(args)
        graph.infer_shapes(arrays)

    def infer_type(self, *args: Any) -> None:
        """Give the parameters the dtypes that go with these inputs."""
        graph, arrays = self._graph_for(args)
        graph.infer_types(arrays)

    def _check_arrays(self, arrays: Sequence[Any]) -> None:
        if not arrays or not all(isinstance(array, Array) for array in arrays):
            kinds = ", ".join(type(array).__name__ for array in arrays) or "None"
            raise Refused(f"the graph of {self.name!r} takes NDArrays, None and nested lists of them, not ({kinds})")

    def _compiled(self, inputs: Inputs, arrays: Sequence[Any]) -> BlockGraph:
        """The graph for this mode and these inputs, ready to run."""
        self._check_arrays(arrays)
        with first_call:
            if (graph := self._kept_graph(inputs)) is None:
                graph = self._trace(inputs, len(arrays))
                graph.compile(*self._op_hook)
                self._graphs[inputs, state.training] = graph
            return graph

    def _make_ready(self, params: Collection[Parameter], args: Sequence[Any], context: Context) -> None:
        """Give deferred parameters their values, and raise if any parameter then has none on the device."""
        with first_call:
            deferred = [param for param in params if param._deferred_init]
            if not all(shape_is_known(param.shape) for param in deferred):
                self.infer_shape(*args)
            for param in params:
                param._finish_deferred_init()
                param._array(context)

    def forward(self, x: Any, *args: Any) -> Any:
        """Run ``hybrid_forward`` on arrays or on symbols, or the graph that it has built."""
        if type(x) is NDArray and not args:
            inputs, leaves, first = _ONE_ARRAY, [x], x
        elif type(x) is NDArray and len(args) == 1 and type(args[0]) is NDArray:  # as a loss has
            inputs, leaves, first = _TWO_ARRAYS, [x, args[0]], x
        else:
            leaves = []
            inputs = _flattened((x, *args), leaves)
            if any(isinstance(leaf, Wrapper) for leaf in leaves):
                return takes_wrappers(HybridBlock.forward)(self, x, *args)
            first = self._first_array(leaves)
            if first is None:
                return self._on_symbols(x, *args)
        context = first.spec.context
        if context is not current_context():  # so that arrays which the block makes are on its input's device
            with context:
                return HybridBlock.forward(self, x, *args)
        graph = (self._kept_graph(inputs) or self._compiled(inputs, leaves)) if self._active else None
        given: Any
        try:
            if graph is None:
                given = {name: param._for_block(context) for name, param in self._reg_params.items()}
            else:
                given = graph.arguments(leaves, context)
        except KeyError:
            given = None
        if given is None:
            self._make_ready((self._reg_params if graph is None else graph.params).values(), (x, *args), context)
            return HybridBlock.forward(self, x, *args)
        if graph is None:
            return self.hybrid_forward(nd, x, *args, **(_as_numpys(given) if inputs.are_numpys else given))
        if len(leaves) > 1:
            self._check_together(leaves)
        outputs = graph.run._run(given)
        return outputs[0] if graph.result is True and not graph.numpys else graph.regrouped(outputs)

    def _first_array(self, leaves: Sequence[Any]) -> Any:
        """The first input that is an array, or ``None`` if the inputs are symbols."""
        first, has_symbols = None, False
        for leaf in leaves:
            if isinstance(leaf, Array):
                first = leaf if first is None else first
            elif isinstance(leaf, sym.Symbol):
                has_symbols = True
        if has_symbols == (first is not None):
            kinds = ", ".join(type(leaf).__name__ for leaf in leaves) or "None"
            raise Refused(f"{self.name!r} must be called with either NDArrays or Symbols, not with ({kinds})")
        return first

    def _check_together(self, leaves: Sequence[Any]) -> None:
        for leaf in leaves:
            if not isinstance(leaf, Array) or leaf.spec.context is not leaves[0].spec.context:
                self._check_arrays(leaves)
                raise Refused(f"the inputs of {self.name!r} are on {leaves[0].context} and on {leaf.context}")

    def hybrid_forward(self, F: Any, *args: Any, **kwargs: Any) -> Any:
        """The computation, written with the operators of ``F``."""
        raise NotImplementedError(f"{type(self).__name__} must define hybrid_forward")

    def _prediction_graph(self) -> BlockGraph:
        """The graph outside training, for the nesting of inputs that was seen last."""
        if not self._graphs:
            raise MXNetError("there is no graph yet. Call hybridize(), and then call the block once")
        (inputs, _), latest = list(self._graphs.items())[-1]
        with autograd.predict_mode():
            return self._kept_graph(inputs) or self._trace(inputs, len(latest.inputs))

    @property
    def _cached_graph(self) -> tuple[Any, ...]:
        """The inputs and the symbol, where programs written for MXNet look for them."""
        return ((graph := self._prediction_graph()).inputs, graph.symbol) if self._graphs else ()

    def export(self, path: Any, epoch: int = 0, remove_amp_cast: bool = True) -> None:
        """Write PATH-symbol.json and PATH-0000.params, for ``SymbolBlock.imports``.

        One input is named "data", and several "data0", "data1" and so on. ``remove_amp_cast`` leaves out the
        ``amp_cast`` and ``amp_multicast`` operators.
        """
        graph = self._prediction_graph()
        states = set(graph.symbol.list_auxiliary_states())
        names = [name for name in graph.symbol.list_inputs() if name in graph.params]
        arrays = {f"{'aux' if name in states else 'arg'}:{name}": graph.params[name]._reduce() for name in names}
        with replacing(f"{path}-symbol.json") as file:
            file.write(graph.symbol.tojson(remove_amp_cast).encode())
            nd.save(f"{path}-{epoch:04d}.params", arrays)
