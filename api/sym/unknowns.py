"""Sizes and dtypes that are not known yet, but may be known to be equal."""

from typing import Any


class Unknown:
    """Stands for a value. ``link`` is that value, or another unknown that is equal to this one."""

    __slots__ = ("link",)

    def __init__(self) -> None:
        self.link: Any = None


def resolved(item: Any) -> Any:
    """The value, or the one unknown that stands for all that are equal to it."""
    root = item
    while type(root) is Unknown and root.link is not None:
        root = root.link
    while item is not root:
        item.link, item = root, item.link
    return root


def equate(old: Any, new: Any) -> bool:
    """Make two items equal, or return False if they are different values."""
    old, new = resolved(old), resolved(new)
    if old is new:
        return True
    if type(new) is Unknown:
        new.link = old
    elif type(old) is Unknown:
        old.link = new
    else:
        return bool(old == new)
    return True
