"""The composite family: an operator that is a function of other operators, and so needs no gradient rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Unpack

from gradloom.engine.errors import BAD_INPUT, blame

from .array import Array
from .dtypes import REAL
from .ndarray import NDArray
from .op import Declaration, Op
from .primitive import MOST_PLANS, store, symbol_among
from .script import HOT, Script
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
        # A user's function may depend on anything, and indexing asks whether an array is a comparison's result.
        self.is_scriptable = (
            declared.get("register", True) and bool(inputs) and self.name not in ("_getitem", "_setitem")
        )
        self.shortcuts: dict[tuple[Any, ...], Any] = {}  # a count of calls, until it is a function or None

    def __call__(self, *args: Any, out: Any = None, name: str | None = None, **kwargs: Any) -> Any:
        if state.operator is not None:
            return self._run(args, kwargs, out)
        is_real = bool(args) and type(args[0]) is NDArray
        if not is_real and (symbolic := symbol_among(args, kwargs)) is not None:
            return symbolic.__apply_operator__(self, args, kwargs, name)
        state.operator = self.label
        try:
            result = self._by_script(args, kwargs) if is_real and out is None and self.is_scriptable else None
            return self._run_for_user(args, kwargs, out) if result is None else result
        except BAD_INPUT as error:
            raise blame(self.label, error) from None
        finally:
            state.operator = None

    def _run(self, args: Sequence[Any], kwargs: dict[str, Any], out: Any) -> Any:
        if self.takes_out:
            return self.function(*args, **kwargs, out=out)
        result = self.function(*args, **kwargs)
        return result if out is None else store(result, out)

    def _run_for_user(self, args: tuple[Any, ...], kwargs: dict[str, Any], out: Any) -> Any:
        arrays, result = self._arrays(args, kwargs), self._run(args, kwargs, out)
        if out is not None or self.views or self.takes_out or state.tracer is not None:
            return result
        return _apart(result, arrays) if isinstance(result, Array) else [_apart(x, arrays) for x in result]

    def _by_script(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result, if such calls are frequent and have a script."""
        if state.tracer is not None or state.observer is not None:
            return None
        records, key, arrays = state.recorder is not None, [state.training, *kwargs], []
        for x in (*args, *kwargs.values()) if kwargs else args:
            if type(x) is NDArray:
                key += x.spec, records and x._node is not None
                arrays.append(x)
            else:
                key += type(x), x
        try:
            found = self.shortcuts.get(tuple(key), 1)
        except TypeError:  # a list or a slice
            return None
        if type(found) is not int:
            return found and found(arrays)
        if len(self.shortcuts) >= MOST_PLANS:
            self.shortcuts.clear()
        self.shortcuts[tuple(key)] = found + 1 if found < HOT else self._write_shortcut(args, kwargs)
        return None

    def _write_shortcut(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._arrays(args, kwargs)  # a call that is refused gets no script
        values = (*args, *kwargs.values())
        arrays = [x for x in values if type(x) is NDArray]
        if any(isinstance(item, Array) for x in values if isinstance(x, tuple) for item in x):
            return None
        script, tracked = (
            Script([x.spec for x in arrays]),
            [state.recorder is not None and bool(x._node) for x in arrays],
        )

        def function(*stand_ins: Array) -> list[Array]:
            given = iter(stand_ins)
            new = [next(given) if type(x) is NDArray else x for x in values]
            result = self._run(new[: len(args)], dict(zip(kwargs, new[len(args) :], strict=True)), None)
            is_shared = not self.views and script.source_of(result._data) < script.arity
            return [result.copy() if is_shared else result]

        if not script.write(function, tracked) or (place := script.results[0]) is None or place < script.arity:
            return None
        if any(getattr(step.plan.op, "is_comparison", False) for step in script.steps[-1:]):
            return None  # its result is marked
        if True in tracked:
            return lambda arrays: script.play(arrays, state.recorder)[place]
        if not script.is_one_program:
            return None
        run, spec = script.compile([place]), script.specs[place]
        return lambda arrays: NDArray.wrap(run(*[x._data for x in arrays]), spec)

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
