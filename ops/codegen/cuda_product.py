"""The matrix product on a GPU."""

import math
from collections.abc import Iterator

from gradloom.engine.cuda.teams import blas_product
from gradloom.engine.launch import Launch, Slot, Update, Write
from gradloom.ops.core.window import Window

from .loops import copy_launch


def blas_launches(
    a: Slot, b: Slot, bias: Slot | None, out: Slot, transpose_a: bool, transpose_b: bool
) -> Iterator[Launch]:
    """The products of float32 or float64 matrices in the last two axes, plus a bias for each column. No size is 0."""
    if bias:
        yield copy_launch(out.shape, Window.over(bias, out.shape), Window.over(out, out.shape))
    a, b, out = (x.reshape(math.prod(x.shape[:-2]), *x.shape[-2:]) for x in (a, b, out))
    yield blas_launch(a, b, out, transpose_a, transpose_b, adds=bias is not None)


def blas_launch(a: Slot, b: Slot, out: Slot, transpose_a: bool, transpose_b: bool, adds: bool = False) -> Launch:
    """The products of two batches of matrices. A batch of one serves the whole of the other."""
    return Launch(blas_product, a, b, Update(out) if adds else Write(out), transpose_a, transpose_b, over=1, cost=1)
