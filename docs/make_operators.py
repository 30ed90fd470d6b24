"""Writes operators.md from the registry. Run it after changing an operator's declaration."""

import inspect
import itertools
import random
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from gradloom import autograd
from gradloom.autograd.tape import new_variable
from gradloom.ops import Array, registry
from gradloom.ops.core import NO_GRADIENT, Call, Draw, Op, dtypes, modes
from gradloom.ops.core.record import Step, Value
from gradloom.ops.core.trace import Trace
from gradloom.ops.core.unknown import NeedsValues
from gradloom.ops.families.kernels import OnHost
from gradloom.testing.calls import listed, substituted, to_array

PAGE = Path(__file__).with_name("operators.md")
SAMPLES = 40  # calls of each operator, which between them take all its paths

INTRODUCTION = """\
# Operators

Each operator is a function of `nd` and of `sym`, and also takes `out=` and `name=`. `help(nd.take)` gives its full
description. `make generated` writes this page from the registry.

| Column | Meaning |
|---|---|
| Dtypes | Of its data. Floats are float16, float32 and float64; numbers add int8, uint8, int32, int64; all adds bool |
| Gradient | The inputs that get one, of any order. With a dash, the result counts as a constant |
| Devices | "host" means that it takes arrays on either device, but some calls wait for them and work on the CPU |

The functions of `nd.random` take numbers or arrays as parameters, and call the `random_` or the `sample_` operator:
`uniform`, `normal`, `randn`, `exponential`, `gamma`, `poisson`, `negative_binomial` and
`generalized_negative_binomial`, with `randint`, `multinomial` and `shuffle` besides.
"""
HEADER = "| Operator | Result | Dtypes | Gradient | Devices |\n|---|---|---|---|---|"


def spelling(name: str) -> str:
    """How a registry name is reached from ``nd``."""
    return re.sub(r"^(contrib|image|linalg|random(?=_.*_like$))_", r"\1.", name)


def carries_gradient(step: Step, position: int) -> bool:
    """Whether a primitive has a rule for one of its inputs."""
    rules = step.op.grad
    return rules[position] is not None if isinstance(rules, Sequence) else rules is not NO_GRADIENT


def traced_call(op: Op, call: Call, stand_in: Callable[[Trace, Array], Array]) -> tuple[set[str], bool]:
    """The inputs from which a gradient rule leads to an output, and whether any step runs on the host."""
    trace = Trace(is_for_shapes=True)

    def described(values: Any, smooth: bool) -> dict[str, Any]:
        array = to_array(values)
        array._node = new_variable(array.spec) if smooth else None
        return {"array": stand_in(trace, array), "smooth": smooth}

    pairs = substituted(call, described)
    names = itertools.chain(op.positional, op.inputs[-1:] * len(call.args))
    sources: dict[Value, set[str]] = {}

    def argument(name: str, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        sources[trace.stand_ins([value["array"]])[0]._data] = {name} if value["smooth"] else set()
        return value["array"]

    args, kwargs = list(map(argument, names, pairs.args)), {k: argument(k, x) for k, x in pairs.kwargs.items()}
    with autograd.record(), modes(tracer=trace):
        graph = trace.graph(listed(op(*args, **kwargs)))
    for step in graph.steps:
        reaching = [sources.get(x, ()) for i, x in enumerate(step.inputs) if carries_gradient(step, i)]
        sources |= {value: set().union(*reaching) for value in step.outputs if value.spec.dtype.kind == "f"}
    on_host = any(isinstance(step.op, OnHost) for step in graph.steps)
    return set().union(*(sources.get(y, ()) for y in graph.outputs)), on_host


def behaviour(op: Op) -> tuple[list[str], bool]:
    """What ``traced_call`` finds over an operator's own samples."""
    differentiated, on_host = set(), False
    for seed in range(SAMPLES):
        dtype = dtypes.FLOAT32 if dtypes.FLOAT32 in op.dtypes else op.dtypes[0]
        call = op.declared["sample"](Draw(random.Random(seed).randint, dtype, "values"))
        try:
            inputs, is_hosted = traced_call(op, call, lambda trace, x: trace.variable(x.spec, x._node))
        except NeedsValues:
            inputs, is_hosted = traced_call(op, call, lambda trace, x: x)[0], True
        differentiated, on_host = differentiated | inputs, on_host or is_hosted
    return [name for name in inspect.signature(op).parameters if name in differentiated], on_host


def dtypes_in_words(op: Op) -> str:
    groups = {"all": dtypes.ALL, "numbers": dtypes.NUMBERS, "floats": dtypes.FLOATS}
    return next((name for name, group in groups.items() if set(group) == set(op.dtypes)), dtypes.names(op.dtypes))


def row(op: Op) -> str:
    signature = inspect.signature(op)
    parameters = [p for p in signature.parameters.values() if p.name not in ("out", "name")]
    names = f"`{spelling(op.name)}{signature.replace(parameters=parameters)}`"
    others = [f"`{spelling(alias)}`" for alias in op.declared.get("aliases", ()) if not alias.startswith("_")]
    if method := op.declared.get("method"):
        others.append("a method" if method is True else f"the method `{method}`")
    names += f"<br>Also {', '.join(others)}" if others else ""
    sentence = re.split(r"(?<=[^.]\.)\s", " ".join(inspect.getdoc(op).split()))[0].replace("``", "`")
    differentiated, on_host = behaviour(op)
    cells = names, sentence, dtypes_in_words(op), ", ".join(differentiated) or "-", "host" if on_host else "CPU, CUDA"
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def page() -> str:
    """The text of the reference."""
    operators = sorted(
        {op for op in registry.values() if op.is_public}, key=lambda op: (op.__module__, op.name.lower())
    )
    sections = [INTRODUCTION]
    for module, members in itertools.groupby(operators, lambda op: op.__module__):
        title = module.rpartition(".")[2].replace("_", " ").capitalize().replace("Roi ", "ROI ")
        title = {"Ctc": "CTC", "Choices": "Random choices"}.get(title, title)
        sections.append("\n".join([f"## {title}\n", HEADER, *map(row, members), ""]))
    return "\n".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page())
