"""Functions that NumPy computes for us on the host: as primitives with our gradient rules, or on constants."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradloom.engine.launch import DType, Shape
from gradloom.ops.core import NO_GRADIENT, Array, Call, Spec
from gradloom.ops.core.batching import Batched
from gradloom.ops.core.nesting import mapped
from gradloom.ops.families.kernels import OnHost
from gradloom.ops.linalg.elimination import Factorisation, Lower

from ._array import PART_OF, as_array, ndarray, stored, wrap, wrap_pairs
from ._conversion import SUPPORTED, converted, from_values
from ._declaring import Values, function, numpys

Result = tuple[Shape, DType]
Options = tuple[tuple[str, object], ...]
Heads = Sequence[ndarray | None]
Rule = Callable[..., ndarray | Heads]


def wrapped_as(array: Array, dtype: DType) -> ndarray:
    """Values as an array of a dtype. For a complex one they are pairs."""
    return wrap_pairs(array) if dtype.kind == "c" else wrap(array)


def _infer(*arrays: Spec, kinds: tuple[DType, ...], results: tuple[Result, ...], options: Options) -> list[Spec]:
    return [
        arrays[0].like((*shape, 2), PART_OF[dtype]) if dtype.kind == "c" else arrays[0].like(shape, dtype)
        for shape, dtype in results
    ]


def _batch(call: Batched) -> Any:
    kinds, results = call.attributes["kinds"], call.attributes["results"]
    has_pairs = [kind.kind == "c" for kind in kinds]
    ndim = max(len(call.shape(i)) - extra for i, extra in enumerate(has_pairs))
    inputs = [call.aligned(i, ndim + has_pairs[i]) if call.mapped[i] else x for i, x in enumerate(call.inputs)]
    return call.again(*inputs, results=tuple([((call.size, *shape), dtype) for shape, dtype in results]))


class HostFunction:
    """One of NumPy's functions as a primitive.

    Its rule is ``rule(*heads, *inputs, *outputs, **options)``, written on this namespace's arrays, complex ones too.
    A head is ``None`` for an output that has no gradient. That of a ``linear`` function gets only the heads.
    A function that ``stacks`` takes any leading axes, which broadcast. ``small`` is a kernel for small real matrices.
    """

    def __init__(
        self,
        name: str,
        compute: Callable[..., Any],
        rule: Rule | None = None,
        linear: bool = False,
        stacks: bool = True,
        small: Lower | None = None,
    ) -> None:
        self.compute, self.rule = compute, rule

        def saving(present: Any, arrays: Any, out: Any, kinds: Any, results: Any, options: Options) -> Any:
            outputs = out if isinstance(out, list) else [out]
            saved = map(wrapped_as, (*arrays, *outputs), (*kinds, *(dtype for _, dtype in results)))
            return self._gradients(present, list(saved), kinds, results, options)

        def saving_nothing(present: Any, kinds: Any, results: Any, options: Options) -> Any:
            return self._gradients(present, [], kinds, results, options)

        grad: Any = NO_GRADIENT if rule is None else saving_nothing if linear else saving
        family = functools.partial(Factorisation, small=small) if small else OnHost
        self.primitive = family(_infer, self._run, name=name, grad=grad, any_dtype=["arrays"], register=False)
        self.primitive.batch = _batch if stacks else None

    def __call__(self, *arrays: ndarray, results: Sequence[Result], **options: object) -> list[ndarray]:
        """``results`` are the shapes and dtypes that it gives."""
        kinds = tuple([x.dtype for x in arrays])
        attributes = {"kinds": kinds, "results": tuple(results), "options": tuple(options.items())}
        found = self.primitive.apply(list(map(stored, arrays)), attributes)
        return [
            wrapped_as(y, dtype) for y, (_, dtype) in zip(found if len(results) > 1 else [found], results, strict=True)
        ]

    def _run(self, *arrays: Values, kinds: Sequence[DType], results: Sequence[Result], options: Options) -> Any:
        inputs = [x.view(kind)[..., 0] if kind.kind == "c" else x for x, kind in zip(arrays, kinds, strict=True)]
        with np.errstate(all="ignore"):
            found = self.compute(*inputs, **dict(options))
            pairs = zip(found if len(results) > 1 else [found], results, strict=True)
            outputs = [np.asarray(y, dtype, order="C") for y, (_, dtype) in pairs]
        outputs = [y.reshape(-1).view(PART_OF[y.dtype]) if y.dtype.kind == "c" else y for y in outputs]
        return outputs if len(results) > 1 else outputs[0]

    def _gradients(
        self,
        present: Sequence[Array | None],
        saved: list[ndarray],
        kinds: Sequence[DType],
        results: Sequence[Result],
        options: Options,
    ) -> list[Array | None]:
        assert self.rule
        heads = [g if g is None else wrapped_as(g, dtype) for g, (_, dtype) in zip(present, results, strict=True)]
        found = self.rule(*heads, *saved, **dict(options))
        return [
            None if g is None or kind.kind not in "fc" else stored(converted(g if kind.kind == "c" else g.real, kind))
            for g, kind in zip([found] if isinstance(found, ndarray) else found, kinds, strict=True)
        ]


def on_values(theirs: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], is_stepped: bool) -> Any:
    """Call NumPy's function on copies of the values, which it cannot write to.

    That raises if a gradient would be lost, unless the function ``is_stepped``, so that its gradient is zero.
    """

    def values_of(x: Any) -> Any:
        if not isinstance(x, ndarray | Array):
            return x
        values = x.asnumpy() if is_stepped else np.asarray(x)
        values.flags.writeable = False
        return values

    def ours(y: Any) -> Any:
        if not isinstance(y, np.ndarray | np.generic) or y.dtype not in SUPPORTED:
            return y
        return as_array(from_values(y)) if isinstance(y, np.ndarray) else from_values(y)

    args, kwargs = mapped(values_of, (args, kwargs))
    return mapped(ours, theirs(*args, **kwargs))


def by_numpy(name: str, *examples: Call, is_stepped: bool = False) -> Callable[..., Any]:
    """Declare a function that has no gradient to give, as NumPy's own on the values."""
    theirs = numpys(name)

    def call(*args: Any, **kwargs: Any) -> Any:
        return on_values(theirs, args, kwargs, is_stepped)

    functools.update_wrapper(call, theirs, assigned=(), updated=())
    call.__doc__ = f"``numpy.{name}``, computed on the host. " + (
        "Its gradient is zero." if is_stepped else "It refuses arrays whose gradient it would lose."
    )
    return function(*examples, name=name)(call)
