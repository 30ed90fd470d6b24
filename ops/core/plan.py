"""Plans: all that is done once for a primitive's calls with the same specs and attributes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Unpack

from gradloom.engine.launch import DType, Launch, Number, Program, Slot, as_word, named

from . import dtypes
from .caching import OWN_KEYS, Cache, exact_key
from .gradient import Rules, checked_rules
from .op import Declaration, Op
from .spec import Mask, Spec
from .unknown import TracedNumber
from .window import Window

MOST_PLANS = 512  # for each operator

_PLAIN_KEYS = OWN_KEYS | {Spec, Window}  # a window holds nothing but ints
Operand = Spec | type  # a number is known by its class
Attributes = Mapping[str, Any]


class Plan:
    """A primitive with its inputs' specs and its attributes: checked once, and compiled when it is first run.

    ``run`` takes a buffer or a number for each input, and returns the output's buffer, or a tuple of them.
    """

    __slots__ = ("attributes", "in_place", "inputs", "op", "outputs", "pullbacks", "run")

    def __init__(self, op: Definition, inputs: Sequence[Operand], attributes: Attributes) -> None:
        self.op, self.inputs, self.attributes = op, tuple(inputs), op.complete(attributes)
        inferred, mask = op.infer(self.inputs, self.attributes), op.mask_of(self.inputs, self.attributes)
        self.outputs = tuple([spec.as_mask(mask) for spec in ([inferred] if isinstance(inferred, Spec) else inferred)])
        self.run: Callable[..., Any] = self._first_run
        self.pullbacks: dict[tuple[bool, ...], Any] = {}  # autograd's, by the inputs whose gradients are wanted
        self.in_place: dict[tuple[int, ...], Callable[..., Any]] = {}  # by the aliases that ``compile`` takes

    def _first_run(self, *values: Any) -> Any:
        self.run = self.op.compile(self)
        return self.run(*values)

    @property
    def whole_dtype(self) -> DType | None:
        """The integer or boolean dtype that its numbers must be elements of, if there is one."""
        if not self.op.numbers_are_elements:
            return None
        dtype = self.op.data_dtype(self)
        return None if dtype.kind == "f" else dtype

    def number_kind(self, position: int) -> type[int] | type[float]:
        """How an input that is a number reaches the kernels."""
        return self.op.number_kind(self, position)

    @property
    def runs_in_python(self) -> bool:
        """Whether it has no launches, and so cannot be part of a program."""
        return self.op.needs_python(self)

    def number(self, position: int, value: float) -> float:
        """Such a number as the kernels take it. Raises if it must be whole and is not."""
        dtype = self.whole_dtype
        return self.number_kind(position)(value) if dtype is None else dtypes.whole_number(value, dtype)

    def input_slots(self) -> list[Slot | Number]:
        """A new slot or number for each input."""
        return [of.slot() if isinstance(of, Spec) else Number(self.number_kind(i)) for i, of in enumerate(self.inputs)]

    def launches(self, inputs: Sequence[Any], outputs: Sequence[Slot]) -> list[Launch]:
        """What computes the outputs from a slot or number for each input."""
        if not any(spec.size for spec in self.outputs):
            return []
        return named(self.op.label, self.op.lower(self, inputs, outputs))


class Definition(Op):
    """What makes a primitive's plans: its checks, its kernels and its gradient rules. ``Primitive`` adds the call.

    The positional parameters of its function are its inputs, and the keyword-only ones its attributes. An input that
    is annotated ``int`` or ``float`` is a number, which may change from call to call without a new plan.
    """

    writes_in_place = False  # whether an output may be the very buffer of an input
    numbers_are_elements = False  # whether numbers take the dtype of the data, and so must be whole if it is
    takes_epilogue = False  # whether its last launch may say what it ``covers``
    is_view = False  # whether its output is its input's storage, from the element ``offset`` on
    runs_in_python = False  # whether none of its plans has launches
    calls_user = False  # whether it or its rules run a user's Python, which may do something else each time
    keeps_mask = Mask.NONE  # SURELY if it only moves elements, and PERHAPS if 0 and 1 may well give 0 and 1

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        grad: Rules | None = None,
        fused_grad: Rules | None = None,
        any_dtype: Sequence[str] = (),
        batch: Callable[..., Any] | None = None,
        **declared: Unpack[Declaration],
    ) -> None:
        code, name = function.__code__, declared.get("name") or function.__name__
        named_count = code.co_argcount + code.co_kwonlyargcount
        starred = code.co_varnames[named_count : named_count + 1] if code.co_flags & inspect.CO_VARARGS else ()
        inputs = (*code.co_varnames[: code.co_argcount], *starred)
        self.attributes = code.co_varnames[code.co_argcount : named_count]
        self.grad = checked_rules(grad, name, inputs, self.attributes)
        self.fused_grad = checked_rules(fused_grad or grad, name, inputs, self.attributes)
        self.any_dtype, self.batch = any_dtype, batch  # ``batching.py`` says what that rule does
        self.plans: Cache[tuple[Hashable, ...], Plan] = Cache(MOST_PLANS)
        super().__init__(function, inputs, **declared)

    def plan(self, inputs: Sequence[Operand], attributes: Attributes) -> Plan:
        """The plan for a kind of call. Without attributes, its key is just the inputs."""
        key: tuple[Hashable, ...] = tuple(inputs)
        for name, value in attributes.items():
            key += name, value if type(value) in _PLAIN_KEYS else exact_key(value)
        return self.plans.get(key) or self.plans.keep(key, Plan(self, inputs, attributes))

    def updates(self, plan: Plan) -> Mapping[int, int]:
        """The outputs that are inputs but for some elements, and cost only those if they get the inputs' slots."""
        return {}

    def complete(self, attributes: Attributes) -> Attributes:
        """The attributes with their defaults."""
        for name in attributes.keys() - set(self.attributes):
            raise TypeError(f"got an unexpected keyword argument {name!r}")
        return {**(self.function.__kwdefaults__ or {}), **attributes}

    def _input_name(self, position: int) -> str:
        return self.inputs[min(position, len(self.inputs) - 1)]

    def _data_among(self, inputs: Sequence[Operand]) -> list[Spec]:
        """The arrays, less those such as indices whose dtype is their own."""
        arrays = [(self._input_name(i), of) for i, of in enumerate(inputs) if isinstance(of, Spec)]
        return [of for name, of in arrays if name not in self.any_dtype]

    def check_inputs(self, inputs: Sequence[Operand]) -> None:
        """Arrays and numbers must be where they belong, on one device, and the data of one allowed dtype."""
        most, least = len(self.positional), len(self.positional) - len(self.function.__defaults__ or ())
        if len(inputs) < least or (len(inputs) > most and not self.is_variadic):
            raise TypeError(f"takes the inputs {', '.join(self.inputs)}, but was given {len(inputs)}")
        for i, of in enumerate(inputs):
            is_number = isinstance(of, type) and issubclass(of, (TracedNumber, *dtypes.REAL))
            if isinstance(of, type) and not (is_number and self.takes_number(self._input_name(i))):
                raise TypeError(f"{self._input_name(i)} must be an NDArray, not {of.__name__}")
        arrays = [of for of in inputs if isinstance(of, Spec)]
        if len({of.context if of.context.is_gpu else None for of in arrays}) > 1:
            devices = " and ".join(str(of.context) for of in arrays)
            raise ValueError(f"the inputs are on different devices, {devices}; move one with as_in_context")
        data = [of.dtype for of in self._data_among(inputs)]
        if len(set(data)) > 1:
            found = " and ".join(map(str, data))
            raise TypeError(f"the inputs have different dtypes, {found}; convert one with astype")
        if data and data[0] not in self.dtypes:
            raise TypeError(f"dtype {data[0]} is not supported; it takes {dtypes.names(self.dtypes)}")

    def takes_number(self, name: str) -> bool:
        return self.function.__annotations__.get(name) in (int, float, "int", "float")

    def number_kind(self, plan: Plan, position: int) -> type[int] | type[float]:
        if self.numbers_are_elements:
            return float if plan.whole_dtype is None else int
        return int if self.function.__annotations__[self._input_name(position)] in (int, "int") else float

    def needs_python(self, plan: Plan) -> bool:
        return self.runs_in_python

    def infer(self, inputs: Sequence[Operand], attributes: Attributes) -> Spec | Sequence[Spec]:
        """Check a call and give its outputs' specs."""
        self.check_inputs(inputs)
        return self.function(*inputs, **attributes)

    def data_dtype(self, plan: Plan) -> DType:
        """The dtype whose elements its numbers are, if ``numbers_are_elements``."""
        return plan.outputs[0].dtype

    def mask_of(self, inputs: Sequence[Operand], attributes: Attributes) -> Mask:
        """How its outputs come from a comparison."""
        masks = [of.mask for of in self._data_among(inputs)] if self.keeps_mask else []
        return max(min(self.keeps_mask, *masks), Mask.PERHAPS) if any(masks) else Mask.NONE

    def lower(self, plan: Plan, inputs: Sequence[Slot | Number], outputs: Sequence[Slot]) -> Iterable[Launch]:
        """The launches of a plan whose outputs are not all empty."""
        raise NotImplementedError

    def compile(self, plan: Plan, aliases: Sequence[int] | None = None) -> Callable[..., Any]:
        """A plan's ``run``, or with ``aliases`` a function that writes existing arrays.

        That takes the inputs which are not targets, and then the targets. An input's alias is the target that it is,
        or -1.
        """
        inputs, outputs = plan.input_slots(), [spec.slot() for spec in plan.outputs]
        if aliases is None:
            program = Program(plan.launches(inputs, outputs), inputs, [], outputs)
        else:
            pairs = list(zip(inputs, aliases, strict=True))
            launches = plan.launches([slot if alias < 0 else outputs[alias] for slot, alias in pairs], outputs)
            program = Program(launches, [slot for slot, alias in pairs if alias < 0], outputs, [])
        run, dtype = plan.outputs[0].context.backend.compile(program), plan.whole_dtype
        if dtype is None or not any(isinstance(x, Number) for x in inputs):
            return run

        def run_on_whole_numbers(*values: Any) -> Any:
            return run(*[as_word(dtypes.whole_number(x, dtype)) if isinstance(x, dtypes.REAL) else x for x in values])

        return run_on_whole_numbers
