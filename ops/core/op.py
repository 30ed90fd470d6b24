"""The record of an operator, and the registry of them all."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from gradloom.engine.launch import DType, Shape

from . import dtypes
from .operators import registry
from .sampling import Sampler


class Declaration(TypedDict, total=False):
    """What any family's decorator accepts."""

    name: str  # by default the function's, less a trailing underscore; a leading one makes the operator internal
    aliases: Sequence[str]  # MXNet's other spellings
    method: bool | str  # whether arrays have it as a method, or under which name
    dtypes: tuple[DType, ...]  # of its data inputs; the floats by default
    sample: Sampler  # generates valid calls for the tests
    keeps_digits: bool  # whether even a tiny result is right to its last few digits, which the tests then hold it to
    register: bool  # False for an operator that is not part of the library

    # What a symbol must know before there are arrays. Each function takes the attributes that it names.
    outputs: int | Callable[..., int]
    uses: Mapping[str, Callable[..., bool]]  # optional inputs, and when a symbol has them
    parameters: Callable[..., Mapping[str, Shape]]  # the shapes of other inputs; also takes ``data``, the first's shape
    states: Sequence[str]  # inputs that it updates in place, which are a symbol's auxiliary states
    draws: bool | Callable[..., bool]  # whether it may take random numbers; also takes ``training``


class Op:
    """An operator: called with arrays and attributes, it returns an array or a list of them."""

    is_numpys = False  # whether it follows NumPy's rules for shapes and dtypes, as those of ``sym.np`` do

    def __init__(self, function: Callable[..., Any], inputs: Sequence[str], **declared: Unpack[Declaration]) -> None:
        unknown = declared.keys() - Declaration.__annotations__.keys()
        if unknown:
            raise TypeError(f"an operator cannot be declared with {', '.join(sorted(unknown))}")
        self.function, self.inputs, self.declared = function, tuple(inputs), declared
        self.name = self.__name__ = declared.get("name") or function.__name__.removesuffix("_")
        self.label = self.name.lstrip("_")  # for errors and profiles
        self.__doc__, self.__module__ = function.__doc__, function.__module__
        self.dtypes = declared.get("dtypes", dtypes.FLOATS)
        code = function.__code__
        self.is_variadic = bool(code.co_flags & inspect.CO_VARARGS)
        self.positional = code.co_varnames[: code.co_argcount]
        if declared.get("register", True):
            for name in (self.name, *declared.get("aliases", ())):
                if registry.setdefault(name, self) is not self:
                    raise ValueError(f"there is already an operator named {name}")

    @property
    def is_public(self) -> bool:
        return not self.name.startswith("_")

    @property
    def __signature__(self) -> inspect.Signature:
        parameters = [p.replace(annotation=p.empty) for p in inspect.signature(self.function).parameters.values()]
        parameters = [parameter for parameter in parameters if parameter.name != "out"]
        extra = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in ("out", "name")]
        return inspect.Signature(sorted(parameters + extra, key=lambda parameter: parameter.kind))

    def takes_number(self, name: str) -> bool:
        """Whether an input may be a Python number."""
        return False

    def __call__(self, *args: Any, out: Any = None, name: str | None = None, **kwargs: Any) -> Any:
        """Run the operator. ``out`` receives the result; ``name`` matters to symbols alone."""
        raise NotImplementedError

    def __reduce__(self) -> str:
        """Like a function, it is pickled by its name and is its own copy."""
        return self.function.__qualname__

    def __repr__(self) -> str:
        return f"<operator {self.name}>"


def with_parameters(
    target: Callable[..., Any], positional: Sequence[str], keywords: Sequence[str] = (), like: Any = None
) -> Callable[..., Any]:
    """A function with named parameters, which hands them all to ``target``. The names are never in its source.

    It takes its name, docstring and defaults from ``like``.
    """
    ours, theirs = [f"p{i}" for i in range(len(positional))], [f"k{i}" for i in range(len(keywords))]
    scope: dict[str, Any] = {"target": target, "__name__": __name__}
    listed = ", ".join([*ours, *(["*", *theirs] if theirs else [])])
    exec(f"def function({listed}):\n    return target({', '.join(ours + theirs)})", scope)
    function = types.FunctionType(scope["function"].__code__.replace(co_varnames=(*positional, *keywords)), scope)
    for member in ("name", "qualname", "doc", "module", "defaults", "kwdefaults") if like else ():
        setattr(function, f"__{member}__", getattr(like, f"__{member}__"))
    return function
