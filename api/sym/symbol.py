"""The symbol: some outputs of a graph of operators."""

from __future__ import annotations

import importlib
import os
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from gradloom._support.files import graphs
from gradloom._support.files.atomic import replacing
from gradloom._support.files.attributes import BARE_NOTES, as_notes, declared_shape
from gradloom._support.symbols.internal_names import BINARY, INTERNAL, spelling
from gradloom._support.symbols.node import Edge, Node, in_order
from gradloom._support.symbols.ports import attribute_text, output_count, output_name, state_positions
from gradloom.engine.devices import Context, current_context
from gradloom.engine.errors import BAD_INPUT, BadIndex, BadType, BadValue, Unsupported, blame
from gradloom.ops.core import NDArray, Op, dtypes
from gradloom.ops.core.spec import as_int, as_ints
from gradloom.util import is_np_shape

from . import _executor as executor
from ._methods import OperatorMethods
from .building import copied, new_node
from .dtypes import infer_dtypes
from .evaluation import Interpreter
from .hybrid import slicing_for, tracing, unknown_length
from .shapes import Inference, with_unknowns

Inferred = tuple[Any, Any, Any]  # lists for the arguments, the outputs and the auxiliary states


class NotImplementedForSymbol(Unsupported):
    """Something that needs values, which a symbol does not have."""


def _needs_values(what: str) -> Callable[..., NoReturn]:
    def method(self: Symbol, *args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedForSymbol("a Symbol has no values, so only an NDArray can do this", what)

    return method


def _edge_of(value: Any) -> Any:
    if not isinstance(value, Symbol):
        return value
    if (count := len(value._heads)) != 1:
        raise ValueError(f"an input must have one output, but {value} has {count}; choose one with [index]")
    return value._heads[0]


def apply(op: Op, args: Sequence[Any], kwargs: Mapping[str, Any], name: str | None, hint: str) -> Symbol:
    """The symbol for an operator's call. Without a name, it is numbered after the hint. It is in its inputs' style."""
    try:
        edges = {key: _edge_of(value) for key, value in kwargs.items()}
        node = new_node(op, list(map(_edge_of, args)), edges, name, hint)
    except BAD_INPUT as error:
        raise blame(op.name, error) from None
    if tracing.nodes is not None:
        tracing.nodes.append(node)
    kind = next((type(x) for x in (*args, *kwargs.values()) if isinstance(x, Symbol) and type(x) is not Symbol), Symbol)
    return kind(Edge(node, i) for i in range(output_count(node)))


def binary(target: str, left: Any, right: Any) -> Symbol:
    """A broadcasting operator's form for symbols of equal shape, or for a symbol and a number."""
    form = 0 if isinstance(left, Symbol) and isinstance(right, Symbol) else 1 if isinstance(left, Symbol) else 2
    symbol, other = (right, left) if form == 2 else (left, right)
    if not isinstance(symbol, Symbol) or not isinstance(other, (Symbol, *dtypes.REAL)):
        kinds = f"{type(left).__name__} and {type(right).__name__}"
        raise BadType(f"it takes symbols and numbers, not {kinds}", target.removeprefix("broadcast_"))
    name = BINARY[target][form].split()[0]
    is_comparison = any(word in name for word in ("equal", "greater", "lesser"))
    return apply(
        INTERNAL[name], (symbol, other), {}, None, name if is_comparison else name.replace("_scalar", "scalar")
    )


def _operator(target: str, reflected: bool = False) -> Callable[[Symbol, Any], Any]:
    def method(self: Symbol, other: Any) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        return binary(f"broadcast_{target}", *((other, self) if reflected else (self, other)))

    return method


def _in_place(target: str) -> Callable[[Symbol, Any], Symbol]:
    def method(self: Symbol, other: Any) -> Symbol:
        result = getattr(self, f"__{target}__")(other)
        if not self._is_array:
            return result
        if self._heads[0].node.op is None or len(self._storage or ()) > 1:
            problem = "a hybridized block cannot write to an input, a parameter, or an array that has a view or is one"
            raise BadType(f"{problem}; write x = x + y in place of x += y", target)
        self._heads = result._heads  # every name for the array sees the write
        return self

    return method


def _listed(node: Node) -> dict[str, str]:
    text = attribute_text(node)
    return text | {key: text[f"__{key}__"] for key in BARE_NOTES if f"__{key}__" in text}


class Symbol(OperatorMethods):
    """A computation on named variables, with one or more outputs. It has no values until it is bound to arrays."""

    __slots__ = ("__weakref__", "_heads", "_is_group", "_storage")
    __array_priority__ = 1000.0
    __array_ufunc__ = None

    def __init__(self, heads: Iterable[Edge], is_group: bool = False) -> None:
        self._heads, self._is_group = tuple(heads), is_group
        self._storage: weakref.WeakSet[Symbol] | None = None  # those that would be on its storage, if they were arrays

    def __apply_operator__(self, op: Op, args: Sequence[Any], kwargs: Mapping[str, Any], name: str | None) -> Symbol:
        """What an operator returns when it is called with a symbol."""
        return apply(op, args, kwargs, name, op.name.lower())

    # Structure

    @property
    def _node(self) -> Node | None:
        """The node that all outputs come from, if there is just one."""
        first = self._heads[0].node
        return first if all(edge.node is first for edge in self._heads) else None

    @property
    def name(self) -> str | None:
        """The node's name, or None for a group."""
        return self._node.name if self._node else None

    def _variables(self) -> tuple[list[Node], list[Node], list[Node]]:
        """All nodes, then the arguments and the auxiliary states among them."""
        nodes = in_order(self._heads)
        states = {node.inputs[i].node for node in nodes for i in state_positions(node)}
        variables = [node for node in nodes if not node.op]
        return nodes, [v for v in variables if v not in states], [v for v in variables if v in states]

    def list_inputs(self) -> list[str]:
        """The names of the arguments and auxiliary states, in the order in which the graph uses them."""
        return [node.name for node in in_order(self._heads) if not node.op]

    def list_arguments(self) -> list[str]:
        """The names of the variables that no operator updates."""
        return [node.name for node in self._variables()[1]]

    def list_auxiliary_states(self) -> list[str]:
        """The names of the variables that operators update, such as BatchNorm's moving statistics."""
        return [node.name for node in self._variables()[2]]

    def list_outputs(self) -> list[str]:
        """The outputs' names."""
        return [output_name(*edge) for edge in self._heads]

    def get_internals(self) -> Symbol:
        """A group of every variable and every operator's outputs."""
        return Symbol([Edge(node, i) for node in in_order(self._heads) for i in range(output_count(node))], True)

    def get_children(self) -> Symbol | None:
        """A group of the inputs of the outputs' nodes, or None if they have none."""
        edges = [edge for node in dict.fromkeys(edge.node for edge in self._heads) for edge in node.inputs]
        return Symbol(edges, True) if edges else None

    @property
    def _is_array(self) -> bool:
        """Whether it stands for one array of a hybridized block, and not for a list of outputs."""
        return tracing.nodes is not None and len(self._heads) == 1 and not self._is_group

    def _outputs(self) -> list[Symbol]:
        return [type(self)([edge]) for edge in self._heads]

    def _viewed_as(self, view: Symbol) -> Symbol:
        """Note that on arrays, a result would share this one's storage."""
        if self._is_array:
            view._storage = self._storage = self._storage or weakref.WeakSet([self])
            self._storage.add(view)
        return view

    def __len__(self) -> int:
        if self._is_array:
            raise unknown_length("len")
        return len(self._heads)

    def __iter__(self) -> Iterator[Symbol]:
        if self._is_array:
            raise unknown_length("iter")
        return iter(self._outputs())

    def __getitem__(self, index: Any) -> Symbol:
        """Outputs by position or by name. In a hybridized block, a single output's values by integers and slices."""
        if self._is_array and not isinstance(index, str):
            begin, end, step, dropped = slicing_for(index)
            part = self.slice(begin=begin, end=end, step=step)
            return self._viewed_as(part.squeeze(axis=dropped) if dropped else part)
        if isinstance(index, str):
            found = {edge for edge in self._heads if output_name(*edge) == index}
            if len(found) != 1:
                raise BadValue(f"{len(found) or 'no'} outputs are named {index!r}; see list_outputs()", "Symbol")
            return type(self)(found)
        if not isinstance(index, slice) and not hasattr(index, "__index__"):
            raise BadType(f"outputs are chosen by position or name, not by {index!r}; use slice for values", "Symbol")
        chosen = self._heads[index if isinstance(index, slice) else slice(index, as_int(index, "index") + 1 or None)]
        if not chosen or (not isinstance(index, slice) and index < -len(self._heads)):
            raise BadIndex(f"index {index} is out of range for {len(self._heads)} outputs", "Symbol")
        return type(self)(chosen, isinstance(index, slice))

    def __repr__(self) -> str:
        return (
            f"<Symbol {self.name}>" if self._node else f"<Symbol group [{', '.join(e.node.name for e in self._heads)}]>"
        )

    def debug_str(self) -> str:
        """The graph as text."""
        lines = ["Symbol Outputs:", *(f"\toutput[{i}]={e.node.name}({e.output})" for i, e in enumerate(self._heads))]
        for node in in_order(self._heads):
            if not node.op:
                lines.append(f"Variable:{node.name}")
                continue
            lines += ["-" * 20, f"Op:{spelling(node.op)}, Name={node.name}", "Inputs:"]
            lines += [f"\targ[{i}]={edge.node.name}({edge.output})" for i, edge in enumerate(node.inputs)]
            if text := attribute_text(node):
                lines += ["Attrs:", *(f"\t{key}={value}" for key, value in sorted(text.items()))]
        return "\n".join(lines) + "\n"

    # Composition and copies

    def __call__(self, *args: Symbol, name: str | None = None, **kwargs: Symbol) -> Symbol:
        """A copy in which other symbols take the place of variables, given in order or by name."""
        names = list(dict.fromkeys(self.list_inputs()))
        if (args and kwargs) or not all(isinstance(value, Symbol) for value in (*args, *kwargs.values())):
            raise BadType("give symbols, either all in order or all by name", "compose")
        try:
            substitutes = {key: _edge_of(value) for key, value in _by_name(names, args, kwargs).items()}
        except BAD_INPUT as error:
            raise blame("compose", error) from None
        return type(self)(copied(self._heads, substitutes, name), self._is_group)

    def _compose(self, *args: Symbol, **kwargs: Any) -> None:
        self._heads = self(*args, **kwargs)._heads

    def __copy__(self) -> Symbol:
        return type(self)(copied(self._heads, {}), self._is_group)

    def __deepcopy__(self, memo: Any) -> Symbol:
        return self.__copy__()

    def __getstate__(self) -> str:
        return self.tojson(remove_amp_cast=False)

    def __setstate__(self, state: str) -> None:
        Symbol.__init__(self, graphs.read(state))

    def tojson(self, remove_amp_cast: bool = True) -> str:
        """The graph in MXNet's JSON format."""
        return graphs.write(self._heads, remove_amp_cast)

    def save(self, fname: str | os.PathLike[str], remove_amp_cast: bool = True) -> None:
        """Write ``tojson()`` to a file. The old file stays whole if that fails."""
        if not isinstance(fname, str | os.PathLike):
            raise BadType(f"fname must be a path, not {type(fname).__name__}", "save")
        with replacing(fname) as file:
            file.write(self.tojson(remove_amp_cast).encode())

    # Attributes

    def attr(self, key: str) -> str | None:
        """An attribute or annotation of the node, or None."""
        text = self.list_attr()
        return text.get(key, text.get(f"__{key}__"))

    def list_attr(self, recursive: bool = False) -> dict[str, str]:
        """The node's attributes and annotations."""
        if recursive:
            raise DeprecationWarning("list_attr(recursive=True) has been replaced by attr_dict()")
        return _listed(self._node) if self._node else {}

    def attr_dict(self) -> dict[str, dict[str, str]]:
        """``list_attr()`` of every node that has any, by its name."""
        return {node.name: text for node in in_order(self._heads) if (text := _listed(node))}

    def _set_attr(self, **kwargs: str) -> None:
        if not self._node or not all(isinstance(value, str) for value in kwargs.values()):
            raise BadValue("only one node can be annotated, and only with strings", "_set_attr")
        self._node.notes.update(as_notes(kwargs, on_operator=self._node.op is not None))

    # Inference

    def _given(self, args: Sequence[Any], kwargs: Mapping[str, Any], convert: Callable[[Any], Any]) -> dict[Node, Any]:
        """The value for each variable that has one."""
        _, arguments, states = self._variables()
        if args and kwargs:
            raise ValueError("give the arguments either all in order or all by name")
        named = _by_name([node.name for node in (arguments if args else arguments + states)], args, kwargs)
        return {v: convert(named[v.name]) for v in arguments + states if named.get(v.name) is not None}

    def _inference(self, args: Sequence[Any], kwargs: Mapping[str, Any], types: Mapping[str, Any]) -> Inference:
        try:
            given = self._given(args, kwargs, lambda shape: as_ints(shape, "a shape"))
            known = self._given((), types, dtypes.as_dtype)
            nodes = in_order(self._heads)
            shapes = {v: with_unknowns(declared_shape(v.notes)) for v in nodes if not v.op}
            shapes |= {v: with_unknowns(shape, is_np_shape()) for v, shape in given.items() if shape or is_np_shape()}
        except BAD_INPUT as error:
            raise blame("infer_shape", error) from None
        return Inference(nodes, shapes, known)

    def _report(self, find: Callable[[Edge], Any], is_known: Callable[[Edge], bool] | None, what: str) -> Inferred:
        _, arguments, states = self._variables()
        groups = [list(map(Edge, arguments)), self._heads, list(map(Edge, states))]
        unknown = [edge for group in groups for edge in group if is_known and not is_known(edge)]
        if unknown:
            listed = ", ".join(f"{output_name(*edge)}: {find(edge)}" for edge in unknown[:10])
            warnings.warn(f"Cannot decide {what} for {listed}; give more of the arguments'", stacklevel=3)
            return None, None, None
        return list(map(find, groups[0])), list(map(find, groups[1])), list(map(find, groups[2]))

    def infer_shape(self, *args: Any, **kwargs: Any) -> Inferred:
        """The shapes of the arguments, outputs and auxiliary states, from those of some arguments.

        A size of 0, or under ``np_shape`` of -1, is unknown. If any stays so, it warns and gives three Nones.
        """
        inference = self._inference(args, kwargs, {})
        return self._report(inference.reported, inference.is_known, "shape")

    def infer_shape_partial(self, *args: Any, **kwargs: Any) -> Inferred:
        """Like ``infer_shape``, with 0 for a size and ``()`` for a shape that stays unknown."""
        return self._report(self._inference(args, kwargs, {}).reported, None, "shape")

    def _types(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[Edge, Any]:
        try:
            given = self._given(args, kwargs, dtypes.as_dtype)
        except BAD_INPUT as error:
            raise blame("infer_type", error) from None
        found = infer_dtypes(in_order(self._heads), given, is_strict=True)
        return {edge: dtype.type for edge, dtype in found.items() if dtype is not None}

    def infer_type(self, *args: Any, **kwargs: Any) -> Inferred:
        """The dtypes of the arguments, outputs and auxiliary states, or three Nones if any stays unknown."""
        types = self._types(args, kwargs)
        return self._report(types.get, types.__contains__, "type")

    def infer_type_partial(self, *args: Any, **kwargs: Any) -> Inferred:
        """Like ``infer_type``, with None for a dtype that stays unknown."""
        return self._report(self._types(args, kwargs).get, None, "type")

    # Running

    def _interpreter(self) -> Interpreter:
        return Interpreter(self._heads)

    def bind(
        self,
        ctx: Context,
        args: Any,
        args_grad: Any = None,
        grad_req: Any = "write",
        aux_states: Any = None,
        group2ctx: Mapping[str, Context] | None = None,
        shared_exec: executor.Executor | None = None,
    ) -> executor.Executor:
        """An executor on these very arrays, which come in lists or dicts. ``grad_req`` may also be one string.

        All executors draw on one pool of memory, so ``shared_exec`` has nothing to add.
        """
        return executor.Executor(self, ctx, args, args_grad, grad_req, aux_states, group2ctx)

    def simple_bind(
        self,
        ctx: Context,
        grad_req: Any = "write",
        type_dict: Mapping[str, Any] | None = None,
        stype_dict: Mapping[str, str] | None = None,
        group2ctx: Mapping[str, Context] | None = None,
        shared_arg_names: Sequence[str] | None = None,
        shared_exec: executor.Executor | None = None,
        shared_buffer: dict[str, NDArray] | None = None,
        **kwargs: Any,
    ) -> executor.Executor:
        """An executor on new arrays of zeros, whose shapes follow from those given by name.

        The states and ``shared_arg_names`` are ``shared_exec``'s own arrays. Other arguments use the memory of those
        in ``shared_buffer`` where it is enough, and are added to it where not.
        """
        inputs = set(self.list_inputs())
        shapes, types = ({k: v for k, v in given.items() if k in inputs} for given in (kwargs, type_dict or {}))
        inference = self._inference((), shapes, types)
        sharing = executor.Sharing(shared_exec, shared_arg_names or (), shared_buffer)
        return executor.allocated(self, inference, ctx, grad_req, stype_dict or {}, group2ctx, sharing)

    def eval(self, ctx: Context | None = None, **kwargs: NDArray) -> list[NDArray]:
        """The outputs in prediction mode, for arrays given by name."""
        ctx = ctx or next((x.context for x in kwargs.values() if isinstance(x, NDArray)), current_context())
        return executor.evaluated(self, ctx, kwargs)

    # Operators

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __iadd__, __isub__, __imul__ = map(_in_place, ("add", "sub", "mul"))
    __itruediv__, __imod__, __ipow__ = map(_in_place, ("truediv", "mod", "pow"))
    __lt__, __le__ = _operator("lesser"), _operator("lesser_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __hash__ = object.__hash__

    def __neg__(self) -> Symbol:
        return self * -1.0

    def __abs__(self) -> Symbol:
        return self.abs()

    def as_nd_ndarray(self) -> Symbol:
        """This symbol."""
        return self

    def as_np_ndarray(self) -> Any:
        """The same outputs as a symbol of ``sym.np``, with NumPy's operators and methods."""
        return importlib.import_module("gradloom.sym.np")._Symbol(self._heads, self._is_group)

    __bool__ = _needs_values("bool")
    asnumpy, asscalar, wait_to_read = map(_needs_values, ("asnumpy", "asscalar", "wait_to_read"))
    as_in_context, backward, copy, detach = map(_needs_values, ("as_in_context", "backward", "copy", "detach"))

    def _lacks(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not in gradloom."""
        raise Unsupported("gradloom has no gradient symbols or other back ends", "Symbol")

    gradient = get_backend_symbol = optimize_for = _lacks


def _by_name(names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
    if len(args) > len(names):
        raise ValueError(f"there are {len(names)} variables, but {len(args)} were given")
    for key in kwargs.keys() - names:
        raise ValueError(f"there is no variable named {key!r}; there are {', '.join(names[:20])}")
    return kwargs or dict(zip(names, args, strict=False))
