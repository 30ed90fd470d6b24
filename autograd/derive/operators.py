"""A function's procedures as an operator. The gradient of each of them is made of others, so every order follows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gradloom.engine.launch import LONGEST_CHUNK, Launch, Number, Update, Write
from gradloom.ops.codegen.formula import Formula
from gradloom.ops.codegen.loops import convert_launch, fill_launch
from gradloom.ops.core import Array, Spec, dtypes, ops
from gradloom.ops.core.primitive import as_list
from gradloom.ops.core.window import Window
from gradloom.ops.families.kernels import Kernel

from .signature import InMemory
from .variants import Derivable, Variant


@dataclass(frozen=True)
class Job:
    """What one launch of a procedure needs besides its inputs."""

    derivable: Derivable
    variant: Variant
    version: int  # of the function's definitions
    input_count: int  # of the procedure, without tangents
    outputs: tuple[Spec, ...]  # those of its value, with any tangents
    own_outputs: int  # how many of them the function itself has
    integers: tuple[tuple[int, int], ...] = ()  # the inputs that are plain integers, by their positions
    parts: int = 1  # items of the launch
    shared: tuple[int, ...] = ()  # the inputs of which several items may read the same element

    @property
    def is_kernel(self) -> bool:
        return any(isinstance(kind, InMemory) and kind.is_output for kind in self.variant.kinds)

    @property
    def floats(self) -> list[int]:
        """Its outputs of floats."""
        return [i for i, spec in enumerate(self.outputs) if spec.dtype.kind == "f"]

    def positions(self, count: int) -> list[int]:
        """Where the operator's inputs are among the procedure's, which include integers and a kernel's outputs."""
        fixed, position = dict(self.integers), self.input_count
        places = [i for i in range(position - self.own_outputs * self.is_kernel) if i not in fixed]
        floats = sum(spec.dtype.kind == "f" for spec in self.outputs[: self.own_outputs])
        for moving in self.variant.tangents:
            places += range(position, position + len(moving))
            position += len(moving) + floats * self.is_kernel
            floats *= 2
        return places[:count]

    def with_tangents(self, moving: tuple[int, ...], count: int) -> Job:
        """Its forward derivative along some of its procedure's inputs. It has ``count`` operands now."""
        variant = self.variant._replace(tangents=(*self.variant.tangents, moving), wanted=None, seeded=(), apart=())
        job = replace(self, variant=variant, outputs=(*self.outputs, *(self.outputs[i] for i in self.floats)))
        twins = job.positions(count + len(moving))[count:]
        return replace(
            job, shared=(*self.shared, *(twin for twin, i in zip(twins, moving, strict=True) if i in self.shared))
        )

    def for_gradient(self, wanted: tuple[int, ...], seeded: Sequence[int]) -> Job:
        apart = tuple(i for i in wanted if i in self.shared and self.parts > 1)
        return replace(self, variant=self.variant._replace(wanted=wanted, seeded=tuple(seeded), apart=apart))


def _lower(key: Number, *slots: Any, job: Job) -> Iterator[Launch]:
    variant = job.variant
    made = len(job.outputs) if variant.wanted is None else len(variant.wanted)
    count = len(slots) - made - len(variant.seeded)
    seeds, results = slots[count:-made], slots[-made:]
    given: dict[int, Any] = dict(job.integers) | dict(zip(job.positions(count), slots, strict=False))
    words: list[Any] = []
    if job.is_kernel:  # it writes its outputs, and the way back their gradients, where they are
        outputs = list(results) if variant.wanted is None else [spec.slot() for spec in job.outputs]
        yield from (fill_launch(slot) for slot in outputs)
        free = [i for i in range(len(given) + len(outputs)) if i not in given]
        given |= dict(zip(free, map(Update, outputs), strict=True))
        for seed in seeds:
            yield convert_launch(seed, copy := seed.temporary(seed.size))
            words.append(Update(copy))
    else:
        words += seeds
    sums = []
    for i, result in zip(variant.wanted or (), results, strict=False):
        terms = result.temporary(job.parts, result.size) if i in variant.apart else result
        yield fill_launch(terms)
        words.append(Update(terms.flat))
        sums += [(terms, result)] * (i in variant.apart)
    if variant.wanted is None and not job.is_kernel:
        words += map(Write, results)
    procedure = job.derivable.procedure(variant)
    yield procedure.launch(key, *(given[i] for i in sorted(given)), *words, over=job.parts, cost=LONGEST_CHUNK)
    for terms, result in sums:
        yield from ops._sum.reduce(
            Formula.identity(terms.dtype), terms.shape, [Window.over(terms, terms.shape)], (0,), result
        )


def gradients(
    key: Any, job: Job, inputs: Sequence[Any], seeds: dict[int, Array], wanted: Sequence[bool]
) -> list[Array | None]:
    """Those of a job's operands, from those of some of its outputs."""
    chosen = [i for i, x in enumerate(inputs) if wanted[i] and isinstance(x, Array) and x.spec.dtype.kind == "f"]
    found: list[Array | None] = [None] * len(inputs)
    if chosen and seeds:
        places = job.positions(len(inputs))
        for i, g in zip(
            chosen,
            run(key, job.for_gradient(tuple(places[i] for i in chosen), list(seeds)), [*inputs, *seeds.values()]),
            strict=True,
        ):
            found[i] = g
    return found


def _rule(g: Any, key: Any, inputs: list[Any], job: Job, wanted: Sequence[bool]) -> list[Array | None]:
    """A gradient's own gradient is that of a forward derivative along the heads, since a Hessian is symmetric."""
    heads, variant = as_list(g), job.variant
    if variant.wanted is None:
        return [None, *gradients(key, job, inputs, {i: heads[i] for i in job.floats}, wanted[1:])]
    count = len(inputs) - len(variant.seeded)
    forward, operands = job.with_tangents(variant.wanted, count), [*inputs[:count], *heads]
    twins = [len(job.outputs) + job.floats.index(i) for i in variant.seeded]
    seeds = dict(zip(twins, inputs[count:], strict=True))
    to_inputs = gradients(key, forward, operands, seeds, [*wanted[1 : 1 + count], *[False] * len(heads)])[:count]
    changes = run(key, forward, operands) if any(wanted[1 + count :]) else None
    return [None, *to_inputs, *(changes[twin] if changes else None for twin in twins)]


def _infer(key: int, *inputs: float, job: Job) -> list[Spec]:
    if job.variant.wanted is None:
        return list(job.outputs)
    places = job.positions(len(inputs) - len(job.variant.seeded))
    return [inputs[places.index(i)].like() for i in job.variant.wanted]  # type: ignore[attr-defined]


def run(key: Any, job: Job, inputs: Sequence[Any]) -> list[Array]:
    """Push a job. Its inputs are arrays on the CPU, and floats."""
    derivable = job.derivable
    if derivable.primitive is None:
        derivable.primitive = Kernel(
            _infer, _lower, name=derivable.name, grad=_rule, dtypes=dtypes.ALL, any_dtype=["inputs"], register=False
        )
    return list(as_list(derivable.primitive.apply([key, *inputs], {"job": job})))
