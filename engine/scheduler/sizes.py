"""The sizes in which memory is taken from the system, so that freed pieces can be reused."""

from .language import inline
from .system import IS_LINUX, aligned_alloc, leading_zeros, madvise

_HUGE_PAGE = 2 << 20
_MADV_HUGEPAGE = 14


@inline
def size_class_of(nbytes: int) -> int:
    """Classes step by 64 bytes up to 512, and by an eighth of a power of two from there."""
    lines = max((nbytes + 63) >> 6, 1)
    shift = max(60 - leading_zeros(lines - 1), 0)
    return 8 * shift + ((lines - 1) >> shift) + 1


@inline
def capacity_of(size_class: int) -> int:
    shift = max((size_class - 1) // 8 - 1, 0)
    return (size_class - 8 * shift) << (shift + 6)


@inline
def new_memory(capacity: int) -> int:
    """Its address, or 0."""
    alignment = _HUGE_PAGE if capacity >= 2 * _HUGE_PAGE and IS_LINUX else 64
    data = aligned_alloc(alignment, (capacity + alignment - 1) & -alignment)
    if data and alignment == _HUGE_PAGE:
        madvise(data, capacity, _MADV_HUGEPAGE)
    return data
