"""``array[key]`` and ``array[key] = value``. Every index is checked."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from gradloom.engine.procedures.building import (
    call,
    cast,
    checked_index,
    equal,
    fold_over,
    for_each,
    larger,
    load,
    require,
    select,
    smaller,
    store,
    unequal,
    value_of,
    when,
    whole,
)
from gradloom.engine.procedures.syntax import BOOL, I64, ONE, ZERO, Atom

from .arrays import (
    begin_write,
    check_fits,
    common_shape,
    computed,
    may_disturb,
    new_array,
    seen_in,
    settled,
    stored,
    write,
)
from .context import Unreadable
from .numbers import as_integer
from .values import Array, Position, Value, View, described


def count_between(start: Atom, stop: Atom, step: Atom) -> Atom:
    """The length of a range."""
    if step is ONE:
        return larger(stop - start, 0)
    require(unequal(step, 0), ValueError, "a step cannot be zero")
    distance, stride = select(step > 0, stop - start, start - stop), larger(select(step > 0, step, -step), 1)
    return select(distance > 0, call("quotient", distance - 1, stride) + 1, 0)


def slice_range(part: slice, size: Atom) -> tuple[Atom, Atom, Atom]:
    """The first position, the step and the count."""
    start, stop, step = (
        x if x is None else as_integer(x, "a slice's bound") for x in (part.start, part.stop, part.step)
    )
    step = ONE if step is None else step
    skipped, cut = 0 if start is None else value_of(start), 0 if stop is None else value_of(stop)
    if step is ONE and skipped is not None and skipped >= 0 and (stop is None or (cut is not None and cut < 0)):
        # So that ``x[2:]`` and ``x[1:-1]`` are seen to have one length.
        return whole(skipped), step, larger(size - (skipped - cut), 0) if skipped - cut else size
    is_forward = step > 0
    low, high = select(is_forward, 0, -1), size - cast(~is_forward, I64)

    def bound(given: Atom | None, default: Atom) -> Atom:
        return default if given is None else smaller(larger(select(given < 0, given + size, given), low), high)

    first, last = bound(start, select(is_forward, low, high)), bound(stop, select(is_forward, high, low))
    return first, step, count_between(first, last, step)


def nonzero(mask: Array) -> list[View]:
    """For each axis, the positions of the elements that are true."""
    mask = settled(mask)
    (count,) = fold_over(mask.shape, [ZERO], lambda index, found: [found + whole(cast(mask.at(index), BOOL))])
    columns = [new_array((count,), I64) for _ in mask.shape]

    def turn(index: Position, found: Atom) -> list[Atom]:
        is_chosen = cast(mask.at(index), BOOL)

        def keep() -> None:
            for column, i in zip(columns, index, strict=True):
                store(column.buffer, found, i, is_first=True)

        when(is_chosen, keep)
        return [found + whole(is_chosen)]

    fold_over(mask.shape, [ZERO], turn)
    return columns


def _spelled_out(array: View, key: Value) -> list[Value]:
    """An item for each axis, beside those that are ``None``. Masks have become positions."""
    given = list(key) if isinstance(key, tuple) else [key]
    widths = [len(x.shape) if isinstance(x, Array) and x.dtype == BOOL else int(x not in (None, ...)) for x in given]
    if sum(widths) > len(array.shape):
        raise Unreadable(f"there are too many indices for {described(array)}")
    items: list[Value] = []
    for item in given if any(x is ... for x in given) else [*given, ...]:
        if item is ...:
            items += [slice(None)] * (len(array.shape) - sum(widths))
        elif isinstance(item, Array) and item.dtype == BOOL:
            for ours, theirs in zip(item.shape, array.shape[sum(x is not None for x in items) :], strict=False):
                require(
                    equal(ours, theirs), IndexError, "a mask of size {} does not fit an axis of size {}", ours, theirs
                )
            items += nonzero(item)
        elif isinstance(item, Array) and item.dtype.kind == "f":
            raise Unreadable("an index must be of integers")
        else:
            items.append(settled(item) if isinstance(item, Array) else item)
    return items


def _window(array: View, items: Sequence[Value]) -> View:
    """The view for integers, slices and ``None``. An axis with an array of positions stays whole."""
    offset, shape, steps = array.offset, [], []
    axes = iter(zip(array.shape, array.strides, strict=True))
    is_contiguous, has_begun = array.steps is None, False
    for item in items:
        size, stride = (ONE, ZERO) if item is None else next(axes)
        if item is None or isinstance(item, slice | View):
            first, step, count = slice_range(item, size) if isinstance(item, slice) else (ZERO, ONE, size)
            offset = offset + first * stride
            shape.append(count)
            steps.append(stride * step)
            is_contiguous &= step is ONE and (count is size or not has_begun)
            has_begun |= item is not None
        else:
            offset = offset + checked_index(as_integer(item, "an index"), size) * stride
            is_contiguous &= not has_begun
    is_contiguous |= steps == [ONE] or not shape
    return replace(array, offset=offset, shape=tuple(shape), steps=None if is_contiguous else tuple(steps))


def _scattered(view: View, items: Sequence[Value]) -> tuple[Position, Callable[[Sequence[Atom]], Atom]]:
    """With arrays among the items: the result's shape, and where each of its elements is in the buffer."""
    kept = [item for item in items if not isinstance(item, Atom)]
    axes = [axis for axis, item in enumerate(kept) if isinstance(item, View)]
    others = [axis for axis in range(len(kept)) if axis not in axes]
    chosen = common_shape([kept[axis].shape for axis in axes])
    readers = [seen_in(kept[axis], chosen) for axis in axes]
    # As in NumPy, their axes come first unless they, with any integers, are neighbours.
    places = [i for i, item in enumerate(items) if isinstance(item, Atom | View)]
    first = axes[0] if places[-1] - places[0] == len(places) - 1 else 0
    sizes = [view.shape[axis] for axis in others]

    def place(index: Sequence[Atom]) -> Atom:
        own, rest = index[first : first + len(chosen)], [*index[:first], *index[first + len(chosen) :]]
        full = dict(zip(others, rest, strict=True))
        for axis, read in zip(axes, readers, strict=True):
            full[axis] = checked_index(whole(read(own)), view.shape[axis])
        return view.place([full[axis] for axis in range(len(kept))])

    return (*sizes[:first], *chosen, *sizes[first:]), place


def get_item(array: Array, key: Value) -> Value:
    """An element, a view or a copy."""
    array = settled(array)
    items = _spelled_out(array, key)
    view, positions = _window(array, items), [item for item in items if isinstance(item, View)]
    if not positions:
        return view if view.shape or key is ... else view.at(())
    shape, place = _scattered(view, items)
    return computed(shape, view.dtype, lambda index: load(view.buffer, place(index), view.dtype), view, *positions)


def set_item(array: View, key: Value, value: Value) -> None:
    """The value is a number or an array."""
    begin_write(array)
    items = _spelled_out(array, key)
    view = _window(array, items)
    if not any(isinstance(item, View) for item in items):
        write(view, value)
        return
    items = [stored(x) if isinstance(x, View) and may_disturb(view, x) else x for x in items]
    shape, place = _scattered(view, items)
    check_fits(value, shape)
    element = seen_in(stored(value) if may_disturb(replace(view, shape=()), value) else value, shape)
    for_each(shape, lambda index: store(view.buffer, place(index), cast(element(index), view.dtype)))
