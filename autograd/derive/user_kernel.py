"""``gradloom.kernel``: an operator from a Numba function over whole arrays."""

from __future__ import annotations

import functools
import inspect
import itertools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gradloom.engine.compiler.builtin import OnArrays
from gradloom.engine.compiler.fingerprint import fingerprint, is_local
from gradloom.engine.compiler.references import plain, refers_to_random
from gradloom.engine.compiler.snapshot import Snapshot
from gradloom.engine.devices import cpu
from gradloom.engine.errors import BadValue, Unsupported
from gradloom.engine.launch import Launch, Slot, Update
from gradloom.ops.codegen.loops import convert_launch, fill_launch
from gradloom.ops.core import NO_GRADIENT, Array, Spec, dtypes, state, store
from gradloom.ops.core.gradient import Rules, parameter_names
from gradloom.ops.core.op import with_parameters
from gradloom.ops.core.primitive import as_list
from gradloom.ops.core.sampling import Sampler
from gradloom.ops.core.spec import as_int, as_shape
from gradloom.ops.families.composites import Composite
from gradloom.ops.families.kernels import Kernel
from gradloom.ops.random.keys import random_key
from gradloom.ops.shape.creation import moved

from .kernel_gradient import KernelGradient

Function = Callable[..., Any]

_RANGE = ("start", "stop")
_MOST_BLOCKS, _SEEDING_COST = 64, 1000  # of a kernel that draws numbers; the cost is in nanoseconds


def _ask(rule: Function, known: dict[str, Any]) -> Any:
    """Call a function with what its parameters name."""
    names = inspect.signature(rule).parameters
    for name in (name for name, each in names.items() if name not in known and each.default is each.empty):
        raise TypeError(f"shape=, over= and cost= take some of {', '.join(known)}, but not {name}")
    return rule(**{name: known[name] for name in names if name in known})


def _block_size(items: int) -> int:
    """The items that draw their numbers from one seed."""
    return -(-items // _MOST_BLOCKS) or 1


def _fits(g: Any, spec: Spec) -> bool:
    """Whether it can be an input's gradient. It may have a shape that the input broadcasts to."""
    if not isinstance(g, Array) or g.spec.dtype != spec.dtype:
        return False
    pairs = itertools.zip_longest(reversed(spec.shape), reversed(g.shape), fillvalue=1)
    return all(size in (1, theirs) for size, theirs in pairs)


class _Body:
    """A user's function, with its parameters sorted into their roles."""

    def __init__(self, function: Function) -> None:
        self.function = plain(function)
        if not isinstance(self.function, types.FunctionType):
            raise TypeError(f"kernel: expected a Python or Numba function, not {type(function).__name__}")
        parameters = inspect.signature(self.function).parameters.values()
        if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
            raise TypeError(f"{self.function.__name__}: a kernel names each of its parameters")
        positional = tuple(p.name for p in parameters if p.kind != p.KEYWORD_ONLY)
        self.has_range = positional[:2] == _RANGE
        self.arrays = positional[2 * self.has_range :]
        self.attributes = tuple(p.name for p in parameters if p.kind == p.KEYWORD_ONLY)


class UserKernel(Composite):
    """The operator that ``kernel`` returns. Its primitives are made anew if anything that they call is redefined."""

    def __init__(self, function: Function, **options: Any) -> None:
        self.options, self.body = options, _Body(function)
        self.backward, self.cuda = (options[role] and _Body(options[role]) for role in ("backward", "cuda"))
        name, count, self.states = self.body.function.__name__, options["outputs"], tuple(options["states"])
        self.arguments, self.results = self.body.arrays[:-count], self.body.arrays[-count:]
        self._check(name, count)
        public = with_parameters(self._call, self.arguments, self.body.attributes, like=self.body.function)
        public.__annotations__ = dict.fromkeys(self.arguments, "Array")
        declared = {"sample": options["sample"]} if options["sample"] else {}
        super().__init__(public, name=name, register=False, outputs=count, states=self.states, **declared)
        self._build()

    def _check(self, name: str, count: int) -> None:
        options, bodies = self.options, [body for body in (self.body, self.backward, self.cuda) if body]
        problems = {
            f"it needs at least one input before its {count} outputs": not 0 < count < len(self.body.arrays),
            f"its states {self.states} must be among its inputs": not set(self.states) <= set(self.arguments),
            "a function that begins with start and stop needs over=": not options["over"]
            and any(b.has_range for b in bodies),
            "with over=, it must begin with the parameters start and stop": options["over"] and not self.body.has_range,
            "the cuda twin must take start, stop and the same parameters": self.cuda
            and (True, self.body.arrays, self.body.attributes)
            != (self.cuda.has_range, self.cuda.arrays, self.cuda.attributes),
        }
        for problem, is_present in problems.items():
            if is_present:
                raise TypeError(f"{name}: {problem}")

    def _build(self) -> None:
        functions = [body.function for body in (self.body, self.backward, self.cuda) if body]
        given, on_host = self.options["grad"], (self.body.function, self.backward and self.backward.function)
        snapshot = Snapshot(*functions, *filter(callable, as_list(given)))
        # What cannot be looked into, such as a vectorized helper, may draw numbers too.
        self.declared["draws"] = self.draws = refers_to_random(*on_host) or is_local(fingerprint(on_host))
        if isinstance(given, Sequence):
            if len(given) != len(self.arguments):
                raise TypeError(f"{self.name} has {len(self.arguments)} inputs but {len(given)} gradient rules")
            given = [*map(self._adapted, given, itertools.count()), None]
        else:
            given = self._adapted(given)
        fast = self._backward_rule() if self.backward else self._derived_rule() if given is None else None
        self.primitive = self._primitive(self.body, self.arguments, self._infer, grad=given or fast, fused_grad=fast)
        self.primitive.calls_user = self.options["grad"] not in (None, NO_GRADIENT)
        self.snapshot = snapshot

    def _adapted(self, rule: Any, position: int | None = None) -> Any:
        """A user's rule for one input or for all. It is checked, and does not see the states among the outputs."""
        if not callable(rule):
            return rule
        names, count = parameter_names(rule), len(self.results)
        inputs = self.arguments if position is None else self.arguments[position : position + 1]

        def checked(*values: Any) -> Any:
            pairs = zip(names, values, strict=False)
            result = rule(*(x[:count] if count > 1 and name in ("g", "out") else x for name, x in pairs))
            gradients = [result] if len(inputs) == 1 else result
            if not isinstance(gradients, list | tuple) or len(gradients) != len(inputs):
                raise BadValue(f"its rule must return a gradient for each of {', '.join(inputs)}", self.name)
            for name, g, spec in zip(inputs, gradients, values[len(names) :], strict=True):
                if g is not None and not _fits(g, spec):
                    found = g.spec if isinstance(g, Array) else type(g).__name__
                    raise BadValue(f"its rule gave {found} as the gradient of {name}, which is {spec}", self.name)
            return [*gradients, None] if position is None else result

        spellings = {"g": "g0", "out": "out0"} if self.states and count == 1 else {}
        asked = [*(spellings.get(name, name) for name in names), *(f"{name}_spec" for name in inputs)]
        return with_parameters(checked, asked)

    def _call(self, *values: Any) -> Any:
        if not self.snapshot.is_current():
            self._build()
        if state.tracer is not None:
            state.tracer.depends_on(self.snapshot.is_current)
        arrays, home = values[: len(self.arguments)], values[0].context
        attributes: list[Any] = [tuple(x) if isinstance(x, list) else x for x in values[len(arrays) :]]
        there = [moved(x, cpu()) for x in arrays] if home.is_gpu and not self.cuda else arrays
        if self.options["grad"] is None and not self.backward:  # a derived gradient needs the states as they were
            there = [x.copy() if name in self.states else x for name, x in zip(self.arguments, there, strict=True)]
        key = random_key() if self.draws else 0
        made = self.primitive(*there, key, **dict(zip(self.body.attributes, attributes, strict=True)))
        results = [moved(y, home) for y in (made if isinstance(made, list) else [made])]
        for name, value in zip(self.states, results[len(self.results) :], strict=True):
            store(value.detach(), arrays[self.arguments.index(name)])
        return results[0] if len(self.results) == 1 else results[: len(self.results)]

    def _infer(self, known: dict[str, Any]) -> list[Spec]:
        first, count = known[self.arguments[0]], len(self.results)
        shapes = _ask(self.options["shape"], known) if self.options["shape"] else [first.shape] * count
        shapes = [shapes] if count == 1 and self.options["shape"] else shapes
        kinds = (
            self.options["dtype"]
            if isinstance(self.options["dtype"], list | tuple)
            else [self.options["dtype"]] * count
        )
        if not len(shapes) == len(kinds) == count:
            raise ValueError(f"there must be a shape and a dtype for each of its {count} outputs")
        pairs = zip(shapes, kinds, strict=True)
        outputs = [first.like(as_shape(shape), dtypes.as_dtype(kind, first.dtype)) for shape, kind in pairs]
        return [*outputs, *(known[name] for name in self.states)]

    def _primitive(self, body: _Body, inputs: Sequence[str], infer: Function, **rules: Any) -> Kernel:
        """A state is copied to a further output, which the body updates. So a failure leaves the state as it was.

        The last input is the key of its random numbers, which the backward kernel shares.
        """
        is_forward = body is self.body
        attributes = (*self.body.attributes, *(() if is_forward else ["sizes_"]))

        def lowering(*slots: Any, **given: Any) -> Iterator[Launch]:
            arguments: dict[str, Any] = dict(zip(inputs, slots, strict=False))
            known = {**(arguments if is_forward else dict(given["sizes_"])), **given}
            key, *outputs = slots[len(inputs) :]
            elements = sum(x.size for x in (*arguments.values(), *outputs))
            for name in reversed(self.states if is_forward else ()):
                yield convert_launch(arguments[name], outputs[-1])
                arguments[name] = Update(outputs.pop())
            yield from (fill_launch(out) for out in outputs if out.size)
            items, cost = self._items_and_cost(known, elements, body.has_range)
            values = [*arguments.values(), *map(Update, outputs), *(given[name] for name in body.attributes)]
            if slots[0].on_gpu and self.cuda:
                yield Launch(self.cuda.function, *values, over=items, cost=cost)
                return
            if self.draws:  # in blocks that depend on the count alone, so that any threads get the same numbers
                size = _block_size(items)
                values, items, cost = [key, size, items, *values], -(-items // size), cost * size + _SEEDING_COST
            reads = tuple(isinstance(x, Slot) for x in values)
            on_host: Any = OnArrays(body.function, body.has_range, reads, self.options["boundscheck"], self.draws)
            yield Launch(on_host, *values, over=items, cost=cost)

        names = (*inputs, "key_", *attributes)
        function = with_parameters(
            lambda *values: infer(dict(zip(names, values, strict=True))), (*inputs, "key_"), attributes
        )
        function.__annotations__ = {"key_": int}
        return Kernel(function, lowering, name=self.name, register=False, any_dtype=inputs, **rules)

    def _items_and_cost(self, known: dict[str, Any], elements: int, has_range: bool) -> tuple[int, float]:
        items = max(as_int(_ask(self.options["over"], known), "over"), 0) if has_range else 1
        return items, _ask(self.options["cost"], known) if self.options["cost"] else 20 * elements / max(items, 1)

    def _derived_rule(self) -> Function:
        gradient = KernelGradient(self.body.function, self.arguments, self.body.has_range, self.draws)
        count, names = len(self.results), (*self.arguments, *self.body.attributes)

        def rule(g: Any, wanted: Sequence[bool], key: int, *values: Any) -> list[Any]:
            known, heads = dict(zip(names, values, strict=True)), as_list(g)[:count]
            arrays, attributes = values[: len(self.arguments)], {name: known[name] for name in self.body.attributes}
            items, cost = self._items_and_cost(known, sum(x.size for x in (*arrays, *heads)), self.body.has_range)
            return [*gradient(key, arrays, attributes, heads, wanted[:-1], items, cost, _block_size(items)), None]

        return with_parameters(rule, ["g", "wanted", "key_", *names])

    def _backward_rule(self) -> Function:
        """The backward kernel takes what a rule would, and then ``d<input>`` for each gradient that it computes."""
        body, count = self.backward, len(self.results)
        targets = [name[1:] for name in body.arrays if name[0] == "d" and name[1:] in self.arguments]
        inputs = body.arrays[: len(body.arrays) - len(targets)]
        is_single = count + len(self.states) == 1
        spellings = {name: name for name in self.arguments}
        spellings |= {name: "out" if is_single else f"out{i}" for i, name in enumerate(self.results)}
        spellings |= {f"g{i}": "g" if is_single else f"g{i}" for i in range(count)}
        spellings |= {"g": spellings["g0"]} if count == 1 else {}
        if not targets or not set(inputs) <= spellings.keys() or not set(body.attributes) <= set(self.body.attributes):
            gradients = ", ".join(f"d{name}" for name in self.arguments)
            raise TypeError(f"{self.name}: backward takes some of {', '.join(spellings)}, then some of {gradients}")

        def never() -> None:
            raise Unsupported("its backward kernel cannot be differentiated; give it a grad= rule too", self.name)

        primitive = self._primitive(
            body, inputs, lambda known: [dict(known["sizes_"])[name] for name in targets], grad=never
        )

        def rule(wanted: Sequence[bool], key: int, *values: Any) -> list[Any]:
            arrays, specs = values[: len(inputs)], values[len(inputs) :][: len(self.arguments)]
            for name, spec, is_wanted in zip(self.arguments, specs, wanted, strict=False):
                if is_wanted and spec.dtype.kind == "f" and name not in (*targets, *self.states):
                    problem = f"the gradient of {name} is wanted, but its backward kernel has no parameter d{name}"
                    raise BadValue(f"{problem}. Add one, which begins as zeros, or pass {name}.detach()", self.name)
            attributes = dict(zip(self.body.attributes, values[len(inputs) + len(specs) :], strict=True))
            sizes = tuple((name, Spec(x.shape, x.dtype, cpu())) for name, x in zip(self.arguments, specs, strict=True))
            made = primitive(*[moved(x, cpu()) for x in arrays], key, **attributes, sizes_=sizes)
            found = dict(zip(targets, [made] if isinstance(made, Array) else made, strict=True))
            pairs = zip(self.arguments, specs, strict=True)
            return [*(moved(found[name], x.context) if name in found else None for name, x in pairs), None]

        asked = [
            "wanted",
            "key_",
            *(spellings[name] for name in inputs),
            *(f"{name}_spec" for name in self.arguments),
            *self.body.attributes,
        ]
        return with_parameters(rule, asked)


def kernel(
    function: Function | None = None,
    *,
    shape: Function | None = None,
    dtype: Any = None,
    outputs: int = 1,
    grad: Rules | None = None,
    backward: Function | None = None,
    over: Function | None = None,
    cost: Function | None = None,
    cuda: Function | None = None,
    states: Sequence[str] = (),
    boundscheck: bool = True,
    sample: Sampler | None = None,
) -> Any:
    """Declare an operator by a Numba function ``f(*inputs, *outputs, *, attributes)``, whose outputs begin as zeros.

    ``shape``, ``over`` and ``cost`` take the inputs (which have a ``shape`` and a ``dtype``) and attributes that they
    name.

    shape: gives the output's shape, or a list of them; by default the first input's.
    dtype: the outputs', or a list of them; by default the first input's.
    grad: a rule made of operators for each input, or one that returns them all; or ``NO_GRADIENT``. Without it
        and ``backward``, the gradient is derived from the source.
    backward: a second kernel, such as ``(g, x, out, dx)``. Only ``grad`` can be differentiated again.
    over: gives a count of items to split over threads. The function then begins with ``start, stop``.
    cost: gives roughly the nanoseconds of an item, where that is far from its share of the arrays' sizes.
    cuda: a twin that each GPU thread runs on one item. Without one, GPU arrays are copied to the host and back.
    states: the inputs that it updates in place.
    boundscheck: whether an index out of bounds raises.
    sample: generates calls for ``testing.check_op``.
    """
    options = {name: value for name, value in locals().items() if name != "function"}
    return functools.partial(UserKernel, **options) if function is None else UserKernel(function, **options)
