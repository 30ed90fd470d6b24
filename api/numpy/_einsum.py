"""``einsum``, as matrix products of two operands at a time."""

from __future__ import annotations

import functools
import itertools
import math
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import gradloom.numpy as xp
from gradloom.engine.launch import Shape
from gradloom.ops.core import Call
from gradloom.ops.core.window import Window

from ._array import as_scalar, ndarray, view_of, window_of
from ._conversion import DTypeLike, as_dtype, as_order, check_casting, common, converted, into, viewable
from ._declaring import BLOCK, MATRIX, SCALAR, SQUARE, SQUARES, TALL, VECTOR, Numbers, function
from ._products import multiplied

Labels = tuple[str | int, ...]  # a letter for each axis, or for those of an ellipsis a number from the end
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class _Term(NamedTuple):
    array: ndarray
    labels: Labels

    def arranged(self, *groups: Sequence[str | int]) -> ndarray:
        """With one axis for each group of labels."""
        sizes = dict(zip(self.labels, self.array.shape, strict=True))
        ordered = self.array.transpose([self.labels.index(label) for group in groups for label in group])
        return ordered.reshape([math.prod(sizes[label] for label in group) for group in groups])


def _labels(text: str, hidden: int) -> Labels:
    before, ellipsis, after = text.partition("...")
    for letter in set(before + after) - set(_LETTERS):
        raise ValueError(f"subscripts must be letters, not {letter!r}")
    return (*before, *range(-hidden if ellipsis else 0, 0), *after)


@functools.lru_cache(maxsize=1024)
def _parsed(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[Labels], Labels, dict[str | int, int]]:
    """The labels of each operand and of the result, and each label's size."""
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    if len(texts := given.split(",")) != len(shapes):
        raise ValueError(f"{subscripts!r} has subscripts for {len(texts)} operands, but there are {len(shapes)}")
    inputs = [_labels(text, len(shape) - len(text) + 3) for text, shape in zip(texts, shapes, strict=True)]
    sizes: dict[str | int, int] = {}
    for text, labels, shape in zip(texts, inputs, shapes, strict=True):
        if len(labels) != len(shape) or len(set(zip(labels, shape, strict=True))) != len(set(labels)):
            raise ValueError(f"subscripts {text!r} do not fit shape {shape}")
        for label, size in zip(labels, shape, strict=True):
            if size != 1 and sizes.get(label, 1) not in (1, size):
                raise ValueError(f"the operands' shapes {shapes} do not agree, as {subscripts!r} needs")
            sizes[label] = size if size != 1 else sizes.get(label, 1)
    hidden = sum(isinstance(label, int) for label in sizes)
    wanted = wanted if arrow else "..." + "".join(letter for letter in _LETTERS if given.count(letter) == 1)
    output = _labels(wanted, hidden)
    if len(set(output)) < len(output) or not set(output) <= set(sizes) or (hidden and "..." not in wanted):
        raise ValueError(f"the output of {subscripts!r} must name distinct axes of the operands, with any ellipsis")
    return inputs, output, sizes


def _distinct(x: ndarray, labels: Labels, sizes: dict[str | int, int]) -> _Term:
    """A view with the diagonal of each repeated label, and without the axes that are only broadcast."""
    window = window_of(x)
    strides: dict[str | int, int] = {}
    for label, size, stride in zip(labels, window.shape, window.strides, strict=True):
        if size == sizes[label]:
            strides[label] = strides.get(label, 0) + stride
    if len(strides) == len(labels):
        return _Term(x, labels)
    shape = tuple([sizes[label] for label in strides])
    return _Term(view_of(x, Window(shape, tuple(strides.values()), window.offset)), tuple(strides))


def _summed(term: _Term, needed: set[str | int]) -> _Term:
    axes = tuple([axis for axis, label in enumerate(term.labels) if label not in needed])
    kept = tuple([label for label in term.labels if label in needed])
    return _Term(xp.sum(term.array, axes, term.array.dtype), kept) if axes else term


def _contracted(a: _Term, b: _Term, needed: set[str | int], sizes: dict[str | int, int]) -> _Term:
    a, b = _summed(a, needed | set(b.labels)), _summed(b, needed | set(a.labels))
    shared = [label for label in a.labels if label in b.labels]
    batch, depth = [label for label in shared if label in needed], [label for label in shared if label not in needed]
    rows, columns = ([label for label in term.labels if label not in shared] for term in (a, b))
    left, right = a.arranged(batch, rows, depth), b.arranged(batch, depth, columns)
    if not depth:
        result = left * right
    elif not rows and not columns:
        result = xp.sum(left * right.mT, -1, left.dtype)
    else:
        result = multiplied(left, right)
    labels = (*batch, *rows, *columns)
    return _Term(result.reshape([sizes[label] for label in labels]), labels)


def _as_subscripts(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The form in which a list of numbers follows each operand, as the other."""
    count = len(operands) // 2
    lists = [*operands[1::2], *operands[2 * count :]]
    texts = ["".join("..." if n is ... else _LETTERS[n] for n in each) for each in lists]
    return "->".join([",".join(texts[:count]), *texts[count:]]), operands[: 2 * count : 2]


@function(
    Call("ij,jk", MATRIX, TALL),
    Call("bij,bkj->bki", BLOCK, BLOCK),
    Call("ii", SQUARE),
    Call("...ii->...i", SQUARES),
    Call("i,j->ji", VECTOR, VECTOR),
    Call("...j,...j->...", BLOCK, Numbers((3, 1))),
    Call("ij,jk,kl,->l", MATRIX, TALL, SQUARE, SCALAR),
    Call("ba", MATRIX),
    Call(MATRIX, [0, 1], VECTOR, [1], [0]),
)
def einsum(
    *operands: Any,
    out: ndarray | None = None,
    dtype: DTypeLike = None,
    order: str = "K",
    casting: str = "safe",
    optimize: object = False,
) -> ndarray:
    """Sums of products, which subscripts describe. The cheapest pair always goes first, whatever ``optimize`` says."""
    subscripts, given = (operands[0], operands[1:]) if isinstance(operands[0], str) else _as_subscripts(operands)
    arrays = list(map(viewable, given))
    for x in arrays if dtype is not None else ():
        check_casting(x.dtype, as_dtype(dtype), casting)
    arrays = common(*arrays) if dtype is None else [converted(x, as_dtype(dtype)) for x in arrays]
    inputs, output, sizes = _parsed(subscripts, tuple([x.shape for x in arrays]))
    terms = [_distinct(x, labels, sizes) for x, labels in zip(arrays, inputs, strict=True)]

    def needed_beside(pair: tuple[int, ...]) -> set[str | int]:
        return {*output, *(label for i, term in enumerate(terms) if i not in pair for label in term.labels)}

    def growth(pair: tuple[int, ...]) -> int:
        kept = {label for i in pair for label in terms[i].labels} & needed_beside(pair)
        return math.prod(sizes[label] for label in kept) - sum(terms[i].array.size for i in pair)

    while len(terms) > 1:
        i, j = min(itertools.combinations(range(len(terms)), 2), key=growth) if len(terms) > 2 else (0, 1)
        terms[i] = _contracted(terms[i], terms[j], needed_beside((i, j)), sizes)
        del terms[j]
    result = as_scalar(_summed(terms[0], set(output)).arranged(*[[label] for label in output]))
    return into(out, result if as_order(order) in "KA" else xp.asarray(result, order=order), casting=casting)
