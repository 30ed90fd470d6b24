"""What the losses are built with, for arrays and for symbols.

On arrays a step is one kernel. On symbols it is spelled in MXNet's operators, so that MXNet can load an exported loss,
and the graph fuses them.
"""

import functools
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias, TypeVar, cast

from gradloom import sym
from gradloom.ops.core import Array, dtypes, ops
from gradloom.ops.core.nesting import leaves_of, mapped
from gradloom.ops.core.wrapper import takes_wrappers
from gradloom.ops.update_rules import at_least_float32

from ._errors import Refused

Function = TypeVar("Function", bound=Callable[..., Any])
Tensor: TypeAlias = Any  # an array where F is nd, and a symbol where it is sym


def is_numpys(x: Tensor) -> bool:
    """Whether an array or a symbol is in NumPy's style."""
    return not isinstance(x, Array) and type(x) is not sym.Symbol


def in_mxnets_terms(function: Function) -> Function:
    """Lets a function of ``nd``'s arrays and ``sym``'s symbols take those in NumPy's style, and then give them."""
    on_arrays = takes_wrappers(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not any(isinstance(x, sym.Symbol) and type(x) is not sym.Symbol for x in leaves_of((args, kwargs))):
            return on_arrays(*args, **kwargs)
        args, kwargs = mapped(lambda x: x.as_nd_ndarray() if isinstance(x, sym.Symbol) else x, (args, kwargs))
        return mapped(lambda x: x.as_np_ndarray() if isinstance(x, sym.Symbol) else x, function(*args, **kwargs))

    return cast(Function, call)


def widened(*inputs: Tensor) -> list[Tensor]:
    """Float16 as float32, in which squares do not overflow and small constants are not 0.

    Symbols cannot say their dtype. They are cast together, so that inference gives one that is unknown the others'.
    """
    if not isinstance(inputs[0], sym.Symbol):
        return [at_least_float32(x) if isinstance(x, Array) else x for x in inputs]
    return list(sym.amp_multicast(*inputs, sym.zeros(1), num_outputs=len(inputs) + 1))[:-1]


def narrowed(loss: Tensor, like: Tensor) -> Tensor:
    """The inverse of ``widened``, for a result."""
    if isinstance(loss, Array) and isinstance(like, Array):
        return loss.astype(like.dtype) if like.spec.dtype == dtypes.FLOAT16 else loss
    return sym.amp_multicast(loss, like, num_outputs=2, cast_narrow=True)[0]


def screened(x: Tensor, weight: Tensor, term: Tensor) -> Tensor:
    """``x``, with 0 for its value and its gradient where ``weight * term`` would be 0 times infinity or NaN.

    A finite term stays even under a weight of 0, since it is that weight's gradient.
    """
    if isinstance(x, Array):
        return ops._screened(x, weight, term)
    is_kept = sym.broadcast_logical_or(weight, sym.abs(term) < math.inf)
    return sym.where(sym.broadcast_like(is_kept, x), x, sym.zeros_like(x))


def times(weight: Tensor, term: Tensor) -> Tensor:
    """A product of arrays of one shape that is 0 wherever ``weight`` is."""
    return ops._weighted(term, weight) if isinstance(term, Array) else weight * screened(term, weight, term)


def spread(F: ModuleType, factor: Tensor, terms: Tensor, name: str) -> Tensor:
    """A factor in the shape of the terms. It may not enlarge them, which would weigh each sample by all weights."""
    full = F.broadcast_mul(*widened(F.ones_like(terms), factor))
    if not (isinstance(terms, Array) and isinstance(factor, Array)):
        return F.reshape_like(full, terms, name=f"{name}_must_broadcast_to_the_terms")
    if full.size != terms.size:
        raise Refused(f"{name} has shape {factor.shape}; reshape it so that it broadcasts to {terms.shape}")
    return full if full.shape == terms.shape else full.reshape(terms.shape)


def broadcast_weights(F: ModuleType, weights: Tensor, terms: Tensor) -> Tensor:
    """Sample weights in the shape of their product with the terms."""
    return _unmixed(F, F.broadcast_mul(*widened(F.ones_like(terms), weights)), weights, terms)


def _unmixed(F: ModuleType, full: Tensor, weights: Tensor, terms: Tensor) -> Tensor:
    """``full``, unless it is larger than both. A vector on a column would weigh each sample by all weights."""
    if isinstance(full, Array):
        if full.size > max(terms.size, weights.size):
            raise Refused(f"sample_weight has shape {weights.shape}; reshape it so that it broadcasts to {terms.shape}")
        return full
    # Symbols have no sizes to compare, but this cut fails if both together have no more elements than their product.
    both = F.concat(*[F.reshape(x, (-1,)) for x in widened(terms, weights)], dim=0)
    cut = F.slice_like(F.slice(both, (1,), (None,)), F.reshape(full, (-1,)), name="sample_weight_must_broadcast")
    return F.reshape_like(full, F.reshape_like(cut, full))


def counted(F: ModuleType, full: Tensor, terms: Tensor) -> Tensor:
    """In the terms' shape, 0 for those that ``broadcast_weights`` gave 0. All count if each has several weights."""
    if isinstance(full, Array):
        return F.reshape_like(full, terms) if full.size == terms.size else F.ones_like(terms)
    first = F.slice_like(F.reshape(full, (-1,)), F.reshape(terms, (-1,)))
    has_several = F.cast(F.size_array(full) != F.size_array(terms), "float32")
    return F.reshape_like(F.broadcast_logical_or(*widened(first, has_several)), terms)


def log_softmax(F: ModuleType, scores: Tensor, axis: int, factors: Sequence[Tensor | None]) -> Tensor:
    """``log_softmax``, with no NaN in the gradient of a line in which each term has 0 among its factors."""
    if flags := [factor != 0 for factor in factors if factor is not None]:
        is_used = F.max(functools.reduce(F.broadcast_mul, flags), axis=axis, keepdims=True)
        scores = screened(scores, is_used, F.max(scores, axis=axis, keepdims=True))
    return F.log_softmax(scores, axis=axis)
