"""``check_gradients``: which properties are checked where, and how a failure is shrunk and reported."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gradloom.engine.errors import BadValue
from gradloom.ops.core import Fixed
from gradloom.ops.core.nesting import flatten, regroup

from . import agreement
from .adapting import Adapted, adapt
from .agreement import attempted
from .calls import Function, Values
from .cases import Case, smaller, variants
from .derivatives import Examination, Fault, Standard, size_of
from .dialects import Dialect
from .subject import Subject, joined

_USUAL_ORDER = 2
_EXPLORING_TOLERANCE = 1e-4  # far from the user's inputs a right formula may lose digits
_MOST_EXPLORED = 4096  # elements, beyond which a part of the inputs is explored if the function takes that
_MOST_PRINTED = 64


def check_gradients(
    function: Function,
    *inputs: Any,
    order: int | None = None,
    explore: bool = True,
    training: bool = True,
    seed: int = 0,
    examples: int = 25,
) -> None:
    """Raise ``AssertionError`` unless a function's derivatives are right at the inputs, and where they tend to break.

    function: of gradloom's, PyTorch's or JAX's arrays, or a Numba function. It is called in float64 or complex128,
        and sees the same random numbers each time.
    inputs: arrays, lists, nests of those, or Hypothesis strategies. ``Fixed`` and integer ones are not differentiated.
    order: of the derivatives to check; by default 2, or 1 if differentiating its gradient raises.
    explore: whether to try zeros, ties, large numbers, other shapes and layouts too.
    training: the mode of gradloom's ``autograd``.
    examples: how many are drawn from strategies.
    """
    if any(hasattr(x, "flatmap") for x in inputs):
        from .strategies import for_inputs

        options: dict[str, Any] = {"order": order, "explore": explore, "training": training, "seed": seed}
        return for_inputs(lambda *drawn: check_gradients(function, *drawn, **options), inputs, examples, seed)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        adapted, given = adapt(function, inputs, training, seed)
        _Check(adapted, order, is_complete=True).run(given, explore)


def check_derivatives(function: Function, *points: Values, order: int, training: bool) -> None:
    """Only those at one point, for an operator, whose other properties have checks of their own."""
    with np.errstate(all="ignore"):
        case = Case(flatten(points, []), [np.array(x, np.float64) for x in points])
        _Check(Adapted(function, Dialect(training), 0), order, is_complete=False).run(case, explore=False)


class _Check:
    def __init__(self, adapted: Adapted, order: int | None, is_complete: bool) -> None:
        self.adapted, self.order, self.is_complete = adapted, order, is_complete
        self.size: float | None = None

    def run(self, given: Case, explore: bool) -> None:
        if fault := self._fault(given):
            self._fail(given, fault)
        if not explore or self.order == 0:
            return
        self.size = size_of(joined(self.adapted.subject(given).evaluate(given.points)))
        rng = np.random.default_rng(self.adapted.seed)
        for case in variants(self._small_part(given), self.adapted.dialect.has_strides, rng):
            if self._is_taken(case) and (fault := self._fault(case)):
                self._fail(case, fault)

    def _values(self, case: Case) -> Values | None:
        return attempted(lambda: joined(self.adapted.subject(case).evaluate(case.points)))

    def _is_taken(self, case: Case) -> bool:
        """Whether the case is in the function's domain."""
        values = self._values(case)
        if values is None or not np.isfinite(values).all():
            return False
        widened = values if case.widened is None else self._values(case.widened)
        return widened is not None and widened.shape == values.shape and np.allclose(widened, values)

    def _small_part(self, case: Case) -> Case:
        while sum(x.size for x in case.points) > _MOST_EXPLORED:
            if (part := next(filter(self._is_taken, (case.cut(n, slice(n // 2)) for n in case.sizes())), None)) is None:
                break
            case = part
        return case

    def _fault(self, case: Case) -> Fault | None:
        return next(filter(None, self._faults(case)), None)

    def _faults(self, case: Case) -> Iterator[Fault | None]:
        subject, points, rng = self.adapted.subject(case), case.points, np.random.default_rng(self.adapted.seed)
        if self.order == 0:
            return
        if case.is_for_float32:
            yield agreement.of_precisions(subject, points, rng, is_extreme=True)
            return
        first = self._examination(case, subject, points, 1, rng)
        is_complete = self.is_complete and case.is_thorough
        try:
            if is_complete:
                yield from self._of_repeating(subject, first)
            yield first.fault(must_exist=not case.label)
        except Exception as error:
            if not case.label:
                raise
            if attempted(lambda: first.is_regular) and not isinstance(error, NotImplementedError):
                yield Fault(f"the gradient raises {type(error).__name__}", [str(error)].copy)
            return
        if case.is_thorough:
            yield from self._of_higher_orders(case, first, rng)
        if is_complete:
            yield from agreement.of_transforms(subject, points, first.heads, rng)
            yield agreement.of_precisions(subject, points, rng)

    def _of_repeating(self, subject: Subject, first: Examination) -> Iterator[Fault | None]:
        if not np.allclose(joined(subject.evaluate(first.points)), first.around.values, 1e-9, 1e-12, equal_nan=True):
            raise BadValue("the function gives other results when it is called again", "check_gradients")
        yield from agreement.of_memory(subject, first.points, first.heads)

    def _examination(
        self, case: Case, subject: Subject, points: Sequence[Values], level: int, rng: np.random.Generator
    ) -> Examination:
        names = [*(f"input {i}" for i in case.places), *["a head gradient"] * (len(points) - len(case.places))]
        names = [f"the derivative of order {level} with respect to {name}" for name in names]
        explored = Standard(_EXPLORING_TOLERANCE, self.size, case.has_lone_kinks)
        standard = Standard(has_lone_kinks=level == 1) if case.is_thorough else explored
        return Examination(subject, points, names, standard, rng)

    def _of_higher_orders(self, case: Case, first: Examination, rng: np.random.Generator) -> Iterator[Fault | None]:
        lower, last = first, _USUAL_ORDER if self.order is None else self.order
        try:
            for level in range(1, last + 1):
                if level > 1:
                    subject = lower.subject.derivative(len(lower.points))
                    lower = self._examination(
                        case, subject, [*lower.points, *(g.astype(np.float64) for g in lower.heads)], level, rng
                    )
                    yield lower.fault(must_exist=False)
                nests = (level < last and self.order is not None) or not self.is_complete
                yield from agreement.of_backward_passes(lower.subject, lower.points, lower.heads, level, nests)
                if level == 2 and self.order is None:  # now that the first is known to be recordable
                    yield from agreement.of_backward_passes(first.subject, first.points, first.heads, 1, True)
        except Exception as error:
            is_optional = self.order is None and level > 1
            if not (case.label or is_optional):
                error.add_note("With order=1, check_gradients asks for no derivative of a gradient.")
                raise

    def _fail(self, case: Case, fault: Fault) -> None:
        while found := self._smaller(case, fault):
            case, fault = found
        lines = [f"{fault.headline}{f' for {case.label}' * bool(case.label)}, at"]
        lines += [f"input {i}: {x.values if isinstance(x, Fixed) else x}" for i, x in enumerate(case.leaves)]
        raise AssertionError("\n".join([*lines, *fault.details(), *(self._recipe(case) if self.is_complete else [])]))

    def _smaller(self, case: Case, fault: Fault) -> tuple[Case, Fault] | None:
        """A smaller case that has the same fault."""
        for each in smaller(case):
            found = attempted(lambda each=each: (not each.label or self._is_taken(each)) and self._fault(each))  # type: ignore[misc]
            if found and found.headline == fault.headline:
                return each, found
        return None

    def _recipe(self, case: Case) -> list[str]:
        if any(x.size > _MOST_PRINTED for x in case.arrays().values()):
            return ["To reproduce it, make the same call again."]
        dialect = self.adapted.dialect
        arguments = regroup(case.nesting, (_Source(x, dialect) for x in case.leaves))
        options = {
            "order": self.order,
            "seed": self.adapted.seed or None,
            "training": None if dialect.training else False,
        }
        keywords = "".join(f", {name}={value}" for name, value in options.items() if value is not None)
        call = f"    check_gradients(f, *inputs{keywords})"
        return ["To reproduce it, with f for your function:", f"    inputs = {list(arguments)}", call]


class _Source:
    """Prints as the code that makes a leaf."""

    def __init__(self, leaf: Any, dialect: Dialect) -> None:
        self.leaf, self.dialect = leaf, dialect

    def __repr__(self) -> str:
        x = self.leaf.values if isinstance(self.leaf, Fixed) else self.leaf
        if not isinstance(x, np.ndarray):
            return repr(x)
        if x is not self.leaf:
            return f"Fixed(np.array({x.tolist()}, '{x.dtype}'){f'.reshape({x.shape})' * (not x.size)})"
        return self.dialect.spelling.format(x.tolist() if x.size else f"np.zeros({x.shape})", x.dtype)
