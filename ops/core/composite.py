"""The composite family: an operator that is a function of other operators, and so needs no gradient rule."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Unpack

from gradloom.engine.errors import BAD_INPUT, blame

from .array import Array
from .dtypes import REAL
from .op import Declaration, Op
from .primitive import store, symbol_among
from .state import state


class Composite(Op):
    """The parameters that are annotated ``Array`` or ``Array | None`` are its inputs, and the rest its attributes.

    Its function may return an input or a view of one: a user gets a copy, unless it is declared with ``views=True``.
    A function with a parameter named ``out`` does its own writing.
    """

    def __init__(self, function: Callable[..., Any], views: bool = False, **declared: Unpack[Declaration]) -> None:
        hints = {name: _spelling(hint) for name, hint in function.__annotations__.items()}
        self.takes_out = hints.pop("out", None) is not None
        inputs = [name for name, hint in hints.items() if hint in ("Array", "Array | None") and name != "return"]
        super().__init__(function, inputs, **declared)
        self.views, self.optional = views, {name for name in inputs if hints[name] != "Array"}

    def __call__(self, *args: Any, out: Any = None, name: str | None = None, **kwargs: Any) -> Any:
        if state.operator is None and (symbolic := symbol_among(args, kwargs)) is not None:
            return symbolic.__apply_operator__(self, args, kwargs, name)
        if self.takes_out:
            kwargs["out"], out = out, None
        if state.operator is not None:
            result = self.function(*args, **kwargs)
            return result if out is None else store(result, out)
        state.operator = self.name.lstrip("_")
        try:
            arrays = self._arrays(args, kwargs)
            result = self.function(*args, **kwargs)
            if out is not None:
                return store(result, out)
            if self.views or self.takes_out or state.tracer is not None:
                return result
            return _apart(result, arrays) if isinstance(result, Array) else [_apart(x, arrays) for x in result]
        except BAD_INPUT as error:
            raise blame(self.name.lstrip("_"), error) from None
        finally:
            state.operator = None

    def _arrays(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Array]:
        names = self.positional + self.inputs[-1:] * (len(args) - len(self.positional) if self.is_variadic else 0)
        arrays = []
        for name, value in (*zip(names, args, strict=False), *kwargs.items()):
            if isinstance(value, Array):
                arrays.append(value)
            elif isinstance(value, REAL) and self.takes_number(name):
                continue
            elif name in self.inputs and not (value is None and name in self.optional):
                raise TypeError(f"{name} must be an NDArray, not {type(value).__name__}")
        return arrays


def _spelling(hint: Any) -> str:
    return (
        hint if isinstance(hint, str) else "Array" if hint is Array else "Array | None" if hint == Array | None else ""
    )


def _apart(result: Array, arrays: list[Array]) -> Array:
    context = result.spec.context
    for x in arrays:
        if x is result or (x.spec.context is context and context.backend.overlaps(x._data, result._data)):
            return result.copy()
    return result


def composite(views: bool = False, **declared: Unpack[Declaration]) -> Callable[[Callable[..., Any]], Composite]:
    """Declare an operator as a function of other operators."""
    return lambda function: Composite(function, views, **declared)
