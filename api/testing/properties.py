"""What holds for every operator. Each check draws one call from Hypothesis's ``data``."""

import contextlib
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradloom import autograd, nd
from gradloom._support.transforms.adopting import NotCompiled
from gradloom._support.transforms.vmap import vmap
from gradloom.engine.errors import MXNetError
from gradloom.ops.core import Call, Fixed, Op, ops
from gradloom.ops.core.sampling import Sampler
from gradloom.ops.core.thread_state import Observer

from .calls import (
    Values,
    arrays_of,
    as_function,
    gradients_of,
    invoke,
    listed,
    pull_back,
    substituted,
    to_array,
    variable,
)
from .gradients import check_derivatives
from .references import assert_close, call_reference, is_judge
from .special_values import NotingDraw, check_special_values
from .strategies import calls_of, st

_ITEMS = 3  # of a batch


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise AssertionError(otherwise)


class Properties:
    """The checks of one operator. Without a reference, its values go unjudged."""

    def __init__(self, op: Op, reference: Callable[..., Any] | None = None, sample: Sampler | None = None) -> None:
        self.op, self.reference, self.sample = op, reference, sample or op.declared["sample"]
        self.states = op.declared.get("states", ())
        # A user's kernel raises its own exceptions.
        self.refusal = MXNetError if getattr(ops, op.name, None) is op else Exception

    def _draw(self, data: st.DataObject, dtype: Any, purpose: str = "values") -> tuple[Call, bool]:
        training = data.draw(st.booleans(), label="training")
        return data.draw(calls_of(self.sample, dtype, purpose), label=self.op.name), training

    def values(self, data: st.DataObject, dtype: Any) -> None:
        """The results match the reference, and the inputs are left alone."""
        self._check_values(*self._draw(data, dtype), dtype)

    def _check_values(self, call: Call, training: bool, dtype: Any) -> None:
        arrays = [to_array(values) for values in arrays_of(call)]
        results = invoke(self.op, call, arrays, training)
        found = [result.asnumpy() for result in results]
        is_as_declared = [(y.shape, y.dtype) for y in results] == [(y.shape, y.dtype) for y in found]
        _require(is_as_declared, "a result does not have the shape and dtype that it claims")
        if self.reference and is_judge(self.reference):
            call_reference(self.reference, call, training, found[0] if len(found) == 1 else found)
        elif self.reference:
            wanted: list[Any] = listed(call_reference(self.reference, call, training))
            for actual, expected in zip(found, map(np.asarray, wanted), strict=True):
                stands_in = actual.dtype == dtype and (expected.dtype.itemsize == 8 or expected.dtype == bool)
                _require(expected.dtype == actual.dtype or stands_in, f"it gave {actual.dtype}, not {expected.dtype}")
                expected = expected if actual.dtype.kind == "f" else expected.astype(actual.dtype)
                message = f"{self.op.name} differs from its reference"
                assert_close(actual, expected, message=message, each_alone=self.op.declared.get("keeps_digits", False))
        named = dict(zip(self.op.positional, call.args, strict=False)) | call.kwargs
        changing = [getattr(value, "values", value) for name, value in named.items() if name in self.states]
        for array, values in zip(arrays, arrays_of(call), strict=True):
            if not any(values is state for state in changing):
                np.testing.assert_array_equal(array.asnumpy(), values, "an input was changed")

    def empty_arrays(self, data: st.DataObject, dtype: Any) -> None:
        """An empty call is right, forward and backward, or else is refused by the reference too."""
        call, training = self._draw(data, dtype, "empty")
        try:
            for result in invoke(self.op, call, training=training):
                result.wait_to_read()
        except self.refusal:
            with contextlib.suppress(ValueError, IndexError, ZeroDivisionError):
                if self.reference:
                    call_reference(self.reference, call, training, *[None] * is_judge(self.reference))
                    raise AssertionError(f"{self.op.name} refuses a call that its reference takes") from None
            return
        self._check_values(call, training, dtype)
        if points := arrays_of(call, differentiable_only=True):
            gradients = gradients_of(self.op, call, points, training)[1]
            _require([g.shape for g in gradients] == [x.shape for x in points], "a gradient has the wrong shape")

    def derivatives(self, data: st.DataObject, order: int = 2) -> None:
        """They match finite differences, also where one array is given twice; or else the reference's definition."""
        (call, training), twice = self._draw(data, "float64", "gradients"), data.draw(st.booleans(), label="twice")
        function, points = as_function(self.op, call), arrays_of(call, differentiable_only=True)
        if not points:
            return
        if definition := getattr(self.reference, "gradient", None):
            heads, found = gradients_of(self.op, call, points, training)
            defined = listed(call_reference(definition, call, training, heads[0]))
            for actual, expected in zip(found, defined, strict=True):
                assert_close(actual, expected, message="a gradient differs from its definition")
            seeds = [to_array(head) for head in heads]
            check_derivatives(
                lambda *xs: pull_back(function, xs, seeds, training, True), *points, order=order - 1, training=training
            )
        elif twice and _can_repeat(function, points, training, self.refusal):
            others = points[2:]
            check_derivatives(
                lambda x, *rest: function(x, x, *rest), points[0], *others, order=order, training=training
            )
        else:
            check_derivatives(function, *points, order=order, training=training)

    def special_values(self, data: st.DataObject, order: int = 2) -> None:
        """The derivatives hold at the special values that its inputs are declared with, wherever they exist."""
        draw = NotingDraw(lambda low, high: data.draw(st.integers(low, high)))
        call, training = self.sample(draw), data.draw(st.booleans(), label="training")
        points = arrays_of(call, differentiable_only=True)
        if not hasattr(self.reference, "gradient"):
            specials = [draw.special_values(x) for x in points]
            check_special_values(as_function(self.op, call), points, specials, order, training)

    def requests(self, data: st.DataObject, dtype: Any = "float32") -> None:
        """Two backward passes write, add or leave each gradient, as its ``grad_req`` says."""
        call, training = self._draw(data, dtype, "gradients")
        points = arrays_of(call, differentiable_only=True)
        if not points:
            return
        heads, expected = gradients_of(self.op, call, points, training)
        requests = [data.draw(st.sampled_from(["write", "add", "null"]), label="grad_req") for _ in points]
        arrays = [variable(x, request) for x, request in zip(points, requests, strict=True)]
        buffers = [array.grad for array in arrays if array.grad is not None]
        for buffer in buffers:
            buffer[:] = 7
        for _ in range(2):
            with autograd.record(training):
                outputs = [y for y in as_function(self.op, call)(*arrays) if y.spec.dtype.kind == "f"]
                pairs: list[Any] = [(y, to_array(head)) for y, head in zip(outputs, heads, strict=True) if y._node]
                pairs += [(nd.zeros_like(x), None) for x in arrays]
            autograd.backward([y for y, _ in pairs], [g for _, g in pairs])
        for array, request, g in zip(arrays, requests, expected, strict=True):
            wanted = {"write": g, "add": 7 + g + g, "null": np.full_like(g, 7)}[request]
            assert_close(array.grad, wanted, message=f"grad_req={request!r} is not followed")

    def narrow_gradients(self, data: st.DataObject) -> None:
        """The gradients in float32 are near those in float64."""
        call, training = self._draw(data, "float64", "gradients")
        call = substituted(call, lambda x, smooth: x.astype("float32").astype("float64") if smooth else Fixed(x))
        narrow = substituted(call, lambda x, smooth: x.astype("float32") if smooth else Fixed(_narrowed(x)))
        if not arrays_of(call, differentiable_only=True):
            return
        wide, found = (gradients_of(self.op, c, arrays_of(c, True), training)[1] for c in (call, narrow))
        for actual, expected in zip(found, wide, strict=True):
            # A gradient is a difference of larger terms more often than a value is.
            overall = 1e-4 * np.max(np.abs(expected), initial=1)
            np.testing.assert_allclose(actual, expected, 1e-3, overall, err_msg="float32 is far from float64")

    def out(self, data: st.DataObject, dtype: Any) -> None:
        """``out`` receives the results, even if it is an input."""
        call = data.draw(calls_of(self.sample, dtype), label=self.op.name)
        expected, arrays = invoke(self.op, call), [to_array(values) for values in arrays_of(call)]
        targets: list[Any] = []
        for y in expected:
            fitting = [x for x in arrays if x.spec is y.spec and not any(x is target for target in targets)]
            options = [*([] if self.states else fitting), nd.ones(y.shape, dtype=y.dtype)]
            targets.append(options[data.draw(st.integers(0, len(options) - 1), label="out")])
        returned = invoke(self.op, call, arrays, out=targets[0] if len(targets) == 1 else targets)
        for target, result, y in zip(targets, returned, expected, strict=True):
            _require(result is target, "the result is not the array that was given as out")
            assert_close(target, y.asnumpy(), message="out= changes the result")

    def batching(self, data: st.DataObject, dtype: Any, with_gradients: bool = True) -> None:
        """Under ``vmap``, with any of the arrays mapped, the values and gradients are those of a loop."""
        call, training = self._draw(data, dtype, "gradients")
        if not (items := _items_like(call)):
            return
        first = data.draw(st.integers(0, len(items) - 1), label="a mapped array")
        axes = [0 if i == first or data.draw(st.booleans(), label="mapped") else None for i in range(len(items))]
        given = [np.stack(x) if axis == 0 else x[0] for x, axis in zip(items, axes, strict=True)]
        smooth: list[bool] = []
        substituted(call, lambda values, is_smooth: smooth.append(is_smooth and with_gradients))

        def function(*arrays: Any) -> list[Any]:
            return invoke(self.op, call, arrays, training)

        def looped(*arrays: Any) -> list[Any]:
            pairs = list(zip(arrays, axes, strict=True))
            rows = [
                function(*[x if axis is None else x[i].reshape(x.shape[1:]) for x, axis in pairs])
                for i in range(_ITEMS)
            ]
            return [nd.stack(*column) for column in zip(*rows, strict=True)]

        try:
            expected = _outcome(looped, given, smooth, training)
        except self.refusal:  # the other items need not be valid
            with contextlib.suppress(self.refusal):
                nd.waitall()
            return
        with warnings.catch_warnings(action="ignore", category=NotCompiled):
            found = _outcome(vmap(function, axes), given, smooth, training)
        _require([y.shape for y in found] == [y.shape for y in expected], "vmap gives other shapes than a loop")
        for actual, wanted in zip(found, expected, strict=True) if not _draws(function, items) else ():
            assert_close(actual, wanted, message="vmap differs from a loop")

    def hostile_indices(self, data: st.DataObject, dtype: Any = "float32") -> None:
        """They are refused or harmless. With bounds checks on, this proves that none takes a kernel out of bounds."""
        call, training = self._draw(data, dtype, "hostile")
        try:
            for result in invoke(self.op, call, training=training):
                result.wait_to_read()
            if points := arrays_of(call, differentiable_only=True):
                gradients_of(self.op, call, points, training)
            nd.waitall()
        except self.refusal as error:
            words = " ".join([str(error), *getattr(error, "__notes__", ())])
            if not isinstance(error, ValueError | IndexError) or self.op.name not in words:
                raise
            with contextlib.suppress(ValueError, IndexError):
                nd.waitall()


def _items_like(call: Call) -> list[list[Values]]:
    """For each of a call's arrays, some that are like it: floats are scaled a little, and the others turned round."""
    items: list[list[Values]] = []

    def add(x: Values, is_smooth: bool) -> None:
        others = [x * (1 - i / 64) if is_smooth else np.roll(x, i, 0) if x.ndim else x for i in range(1, _ITEMS)]
        items.append([x, *(other.astype(x.dtype) for other in others)])

    substituted(call, add)
    return items


def _outcome(
    function: Callable[..., Any], given: Sequence[Values], smooth: Sequence[bool], training: bool
) -> list[Values]:
    """A function's results, and the gradients of a weighted sum of them."""
    arrays = [variable(x) if is_smooth else to_array(x) for x, is_smooth in zip(given, smooth, strict=True)]
    with autograd.record(training):
        outputs = function(*arrays)
    if recorded := [y for y in outputs if y._node and y.spec.dtype.kind == "f"]:
        autograd.backward(
            recorded, [to_array(np.cos(np.arange(y.size)).reshape(y.shape).astype(y.dtype)) for y in recorded]
        )
    return [x.asnumpy() for x in (*outputs, *(x.grad for x in arrays if x.grad is not None))]


def _draws(function: Callable[..., Any], items: Sequence[Sequence[Values]]) -> bool:
    """Whether a function takes random numbers, of which each item has its own."""

    class Watcher(Observer):
        has_drawn = False

        def random_key(self, draw: Callable[[], int]) -> int:
            self.has_drawn = True
            return super().random_key(draw)

    with Watcher() as watcher:
        function(*[to_array(x[0]) for x in items])
    return watcher.has_drawn


def _can_repeat(function: Callable[..., Any], points: Sequence[Values], training: bool, refusal: Any) -> bool:
    """Whether the first input is in the second's domain too, and the result is smooth where they are equal."""
    if len(points) < 2 or points[0].shape != points[1].shape:
        return False
    with autograd.pause(training), contextlib.suppress(refusal):
        x, _, *rest = map(to_array, points)
        here, there = (function(x, y, *rest) for y in (x, x * (1 + 1e-9)))
        return all(np.allclose(a.asnumpy(), b.asnumpy(), 1e-6, 1e-6) for a, b in zip(here, there, strict=True))
    return False


def _narrowed(values: Values) -> Values:
    return values.astype("float32") if values.dtype == "float64" else values
