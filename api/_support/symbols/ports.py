"""Which inputs, outputs, states and attributes a symbol's node has.

``Ports`` answers from an operator's declaration. An operator whose answers depend on more sets its own ``ports``
attribute to an instance of a subclass.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gradloom._support.files.attributes import as_text, from_text
from gradloom.engine.launch import Shape
from gradloom.ops.core import Array, NDArray, Op, state
from gradloom.ops.core.spec import as_int, as_ints

from .internal_names import WITH_A_NUMBER
from .node import Node

Attributes = Mapping[str, Any]

# Inference takes time for each output and each layer, so a corrupt file must not name billions.
MOST_OUTPUTS, MOST_LAYERS = 1 << 16, 1 << 10
_HINTS = ("workspace", "cudnn_tune", "cudnn_off")
# Arrays imply these, but a symbol needs them to infer its parameters' shapes.
_SIZES = ("num_hidden", "num_filter", "input_dim", "output_dim", "state_size", "num_layers", "num_outputs")
_OUTPUT_NAMES = {
    "BatchNorm": ("output", "mean", "var"),
    "LayerNorm": ("output", "mean", "std"),
    "GroupNorm": ("output", "mean", "std"),
    "RNN": ("output", "state_output", "statecell_output"),
    "make_loss": ("loss",),
    "contrib_MultiBoxTarget": ("loc_target", "loc_mask", "cls_target"),
    **dict.fromkeys(("contrib_Proposal", "contrib_MultiProposal"), ("output", "score")),
}
_NUMBERED = ("split", "sort", "linalg_det", "CTCLoss", "contrib_box_nms")  # even when there is one output


@functools.lru_cache(maxsize=1024)
def _parameter_names(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)


class Ports:
    """An operator as a symbol sees it. A number that stands for an input is kept among the attributes."""

    def __init__(self, op: Op) -> None:
        self.op = op
        parameters = inspect.signature(op.function).parameters.values()
        self.parameters = {p.name: p for p in parameters if p.name != "out" and p.kind != p.VAR_KEYWORD}
        self.defaults = {name: p.default for name, p in self.parameters.items() if p.default is not p.empty}

    def checked(self, given: Attributes) -> dict[str, Any]:
        """The attributes as a node keeps them, from values or their text. The device is chosen later, by binding."""
        attributes = {}
        for name, value in given.items():
            if name in self.parameters:
                value = from_text(value, self.parameters[name]) if isinstance(value, str) and name != "ctx" else value
                attributes[name] = tuple(value) if isinstance(value, list) else value
            elif name not in (*_HINTS, "num_args", "ctx") and value not in (None, "None"):
                raise TypeError(f"there is no attribute named {name!r}")
        for name in self.parameters.keys() - {*self.op.inputs, "num_args"}:
            is_size = name in _SIZES and attributes.get(name, self.defaults.get(name)) is None
            if is_size or (name not in attributes and name not in self.defaults):
                raise TypeError(f"the attribute {name} is required")
        if attributes.get("shape") is not None and not self.op.is_numpys:  # there it may be a distribution's
            as_ints(attributes["shape"], "shape")
        if as_int(attributes.get("num_layers", 1), "num_layers") > MOST_LAYERS:
            raise ValueError(f"num_layers cannot be more than {MOST_LAYERS}")
        return {name: value for name, value in attributes.items() if name not in ("ctx", "num_args")}

    def as_text(self, attributes: Attributes, count: int) -> dict[str, str]:
        """The attributes of a node with ``count`` inputs, as MXNet lists and writes them."""
        text = {name: as_text(value, name) for name, value in attributes.items()}
        if self.op.is_variadic and "num_outputs" not in self.parameters:
            text["num_args"] = str(count)
        return text

    def inputs(self, attributes: Attributes, count: int) -> Sequence[str]:
        """The inputs' names. ``count``, the number given, decides where the attributes do not."""
        uses = self.op.declared.get("uses", {})
        if self.op.is_variadic:  # if it uses a named input, as UpSampling may a weight, its data is a single array
            fixed, used = self.op.inputs[:-1], [name for name in uses if self._ask(uses[name], attributes)]
            numbered = [f"arg{i}" for i in range(max(count - len(fixed), 1))]
            return [*self.op.inputs, *used] if used else [*fixed, *numbered]
        names = [name for name in self.op.inputs if name not in attributes]
        names = [name for name in names if name not in uses or self._ask(uses[name], attributes)]
        while len(names) > count and names[-1] in self.defaults and names[-1] not in uses:
            names.pop()
        return names

    def states(self, attributes: Attributes) -> Sequence[str]:
        """The inputs that are auxiliary states."""
        return self.op.declared.get("states", ())

    def draws(self, attributes: Attributes, training: bool) -> bool:
        """Whether it may take random numbers from the stream."""
        rule = self.op.declared.get("draws", False)
        return bool(self._ask(rule, {**attributes, "training": training}) if callable(rule) else rule)

    def output_count(self, attributes: Attributes) -> int:
        """How many outputs there are."""
        declared = self.op.declared.get("outputs", 1)
        count = as_int(self._ask(declared, attributes) if callable(declared) else declared, "the number of outputs")
        if not 0 < count <= MOST_OUTPUTS:
            raise ValueError(f"a node has between 1 and {MOST_OUTPUTS} outputs, not {count}")
        return count

    def output_name(self, attributes: Attributes, index: int) -> str:
        """What follows the node's name in an output's."""
        if self.op.name in _OUTPUT_NAMES:
            return _OUTPUT_NAMES[self.op.name][index]
        return f"output{index}" if self.op.name in _NUMBERED or self.output_count(attributes) > 1 else "output"

    def input_shapes(self, attributes: Attributes, data: Shape) -> Mapping[str, Shape]:
        """The shapes of other inputs that follow from the first's."""
        rule = self.op.declared.get("parameters")
        return self._ask(rule, {**attributes, "data": data}) if rule else {}

    def call(self, attributes: Attributes, arrays: Sequence[Array]) -> list[Array]:
        """Run the operator."""
        return self.caller(attributes, len(arrays))(arrays)

    def caller(self, attributes: Attributes, count: int) -> Callable[[Sequence[Array]], list[Array]]:
        """``call`` for so many arrays. They go by position where they can, which is an operator's fast way."""
        op, output_count, keywords = self.op, self.output_count(attributes), dict(attributes)
        leading, names = count, list[str]()
        if not op.is_variadic:
            names = list(self.inputs(attributes, count))
            if len(names) != count:
                raise ValueError(f"it has the inputs {', '.join(names)}, but was given {count}")
            leading = sum(1 for _ in itertools.takewhile(bool, map(operator.eq, names, op.positional)))
        elif "num_args" in self.parameters:
            keywords["num_args"] = count
        further, only_passes_on = names[leading:], op in WITH_A_NUMBER and count == 1

        def run(arrays: Sequence[Array]) -> list[Array]:
            if only_passes_on and type(arrays[0]) is NDArray and state.tracer is None:  # as fast as ``x * 2`` is
                return [op.function(arrays[0], **keywords)]
            named = keywords | dict(zip(further, arrays[leading:], strict=True)) if further else keywords
            result = op(*arrays[:leading], **named)
            outputs = [result] if isinstance(result, Array) else list(result)
            if len(outputs) != output_count:
                raise ValueError(f"it returned {len(outputs)} arrays; declare that with outputs=")
            return outputs

        return run

    def _ask(self, rule: Callable[..., Any], attributes: Attributes) -> Any:
        names = _parameter_names(rule)
        return rule(**{name: attributes[name] if name in attributes else self.defaults.get(name) for name in names})


_declared_ports = functools.lru_cache(maxsize=1024)(Ports)


def ports_of(op: Op | None) -> Ports:
    """The operator's own ports, or those that it declares."""
    assert op is not None
    return getattr(op, "ports", None) or _declared_ports(op)


def input_names(node: Node) -> Sequence[str]:
    """The name of each of a node's inputs."""
    return ports_of(node.op).inputs(node.attributes, len(node.inputs)) if node.op else ()


def output_count(node: Node) -> int:
    """How many outputs a node has."""
    return ports_of(node.op).output_count(node.attributes) if node.op else 1


def output_name(node: Node, index: int) -> str:
    """The full name of an output. A variable's is its own."""
    return f"{node.name}_{ports_of(node.op).output_name(node.attributes, index)}" if node.op else node.name


def state_positions(node: Node) -> list[int]:
    """Which of a node's inputs it updates."""
    states = ports_of(node.op).states(node.attributes) if node.op else ()
    return [i for i, name in enumerate(input_names(node)) if name in states] if states else []


def attribute_text(node: Node) -> dict[str, str]:
    """A node's attributes and annotations, as strings."""
    return {**(ports_of(node.op).as_text(node.attributes, len(node.inputs)) if node.op else {}), **node.notes}


def draws(node: Node, training: bool) -> bool:
    """Whether a node may take random numbers from the stream."""
    return bool(node.op) and ports_of(node.op).draws(node.attributes, training)
