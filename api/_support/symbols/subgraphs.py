"""How the graphs within a loop's or a branch's node are wired to it. The attributes are those of MXNet's files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gradloom.ops.core.spec import as_int, as_ints

from .node import Edge, Node, in_order
from .ports import Attributes, Ports, draws, state_positions

Heads = tuple[Edge, ...]
_PARTS = {"_foreach": 1, "_while_loop": 2, "_cond": 3}


class Part(NamedTuple):
    """One of a node's graphs."""

    heads: Heads
    inputs: dict[Node, int]  # for each of its variables in order, the node's input that it stands for
    is_condition: bool = False  # if not, its outputs are the node's


class Wiring(NamedTuple):
    parts: list[Part]
    scanned: int = 0  # the first inputs, of which the graph gets a row in each turn
    stacked: int = 0  # the first outputs, of which it gives a row
    carried: tuple[int, ...] = ()  # for each further output of a loop, the input that it replaces in the next turn
    length: int | None = None  # of the stacked outputs, if the inputs do not decide it

    @property
    def input_count(self) -> int:
        return 1 + max((i for part in self.parts for i in part.inputs.values()), default=-1)


def variables_of(heads: Sequence[Edge]) -> list[Node]:
    return [node for node in in_order(heads) if not node.op]


def _part(heads: Heads, inputs: Sequence[int], output_count: int | None = None) -> Part:
    variables = variables_of(heads)
    if len(variables) != len(inputs) or min(inputs, default=0) < 0:
        raise ValueError(f"a subgraph has {len(variables)} variables, but is given the inputs {list(inputs)}")
    if len(heads) != (output_count or 1):
        raise ValueError(f"a subgraph has {len(heads)} outputs, where {output_count or 1} are needed")
    return Part(heads, dict(zip(variables, inputs, strict=True)), output_count is None)


class ControlPorts(Ports):
    """The ports of ``_foreach``, ``_while_loop`` and ``_cond``."""

    def wiring(self, attributes: Attributes) -> Wiring:
        """Raises if the attributes contradict the graphs."""
        graphs, count = attributes["subgraphs"], super().output_count(attributes)
        if len(graphs) != _PARTS[self.op.name] or not all(isinstance(heads, tuple) for heads in graphs):
            raise ValueError(f"it needs {_PARTS[self.op.name]} subgraphs")
        places = {name: as_ints(value, name) for name, value in attributes.items() if name.endswith("_locs")}
        if self.op.name == "_cond":
            cases = [
                _part(heads, places[f"{name}_input_locs"], count)
                for heads, name in zip(graphs[1:], ("then", "else"), strict=True)
            ]
            return Wiring([_part(graphs[0], places["cond_input_locs"]), *cases])
        stacked = as_int(attributes["num_out_data"], "num_out_data")
        if self.op.name == "_foreach":
            data, states = places["in_data_locs"], places["in_state_locs"]
            variables = (*data, *states, *places["remain_locs"])
            if not data or sorted(variables) != list(range(len(variables))):
                raise ValueError("each variable of its subgraph must stand for one input, and one at least for data")
            parts = [_part(graphs[0], [variables.index(i) for i in range(len(variables))], count)]
            wiring = Wiring(parts, len(data), stacked, tuple(range(len(data), len(data) + len(states))))
        else:
            inputs, length = places["func_input_locs"], as_int(attributes["max_iterations"], "max_iterations")
            if not set(places["func_var_locs"]) <= set(range(len(inputs))) or length < 0:
                raise ValueError("func_var_locs or max_iterations is out of range")
            parts = [_part(graphs[0], places["cond_input_locs"]), _part(graphs[1], inputs, count)]
            wiring = Wiring(parts, 0, stacked, tuple([inputs[i] for i in places["func_var_locs"]]), length)
        if stacked < 0 or stacked + len(wiring.carried) != count:
            raise ValueError(f"{stacked} outputs and {len(wiring.carried)} states do not make {count}")
        return wiring

    def as_text(self, attributes: Attributes, count: int) -> dict[str, str]:
        text = {
            name: str(list(x) if name.endswith("_locs") else x) for name, x in attributes.items() if name != "subgraphs"
        }
        return text | {"num_args": str(count + len(attributes["subgraphs"]))}

    def inputs(self, attributes: Attributes, count: int) -> Sequence[str]:
        if (needed := self.wiring(attributes).input_count) != count:
            raise ValueError(f"its subgraphs take {needed} inputs, but it has {count}")
        return [f"arg{i}" for i in range(count)]

    def states(self, attributes: Attributes) -> Sequence[str]:
        parts = self.wiring(attributes).parts
        updated = {
            node.inputs[i].node for part in parts for node in in_order(part.heads) for i in state_positions(node)
        }
        return [f"arg{i}" for part in parts for variable, i in part.inputs.items() if variable in updated]

    def draws(self, attributes: Attributes, training: bool) -> bool:
        return any(draws(node, training) for heads in attributes["subgraphs"] for node in in_order(heads))


def wiring_of(node: Node) -> Wiring | None:
    """``None`` for a node that holds no graphs."""
    ports = getattr(node.op, "ports", None)
    return ports.wiring(node.attributes) if isinstance(ports, ControlPorts) else None
