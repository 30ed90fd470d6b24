"""Classes by name: what lets ``'xavier'``, ``'adam'`` or ``'accuracy'`` stand for an object."""

import json
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from gradloom.engine.errors import BadType, BadValue

_classes: defaultdict[type, dict[str, type]] = defaultdict(dict)


def get_registry(base_class: type) -> dict[str, type]:
    """The registered subclasses of a class, by lower-case name."""
    return dict(_classes[base_class])


def get_register_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """A class decorator that registers subclasses of ``base_class``. Messages call them ``nickname``."""

    def register(klass: type, name: str | None = None) -> type:
        """Register a class under its own name or a given one, whatever the case."""
        if not (isinstance(klass, type) and issubclass(klass, base_class)):
            raise BadType(f"{klass!r} is not a subclass of {base_class.__name__}", f"{nickname}.register")
        name = (name or klass.__name__).lower()
        if (earlier := _classes[base_class].get(name, klass)) is not klass:
            warnings.warn(f"the {nickname} {name!r} replaces the one from {earlier.__module__}", stacklevel=2)
        _classes[base_class][name] = klass
        return klass

    return register


def get_alias_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """A maker of class decorators that register further names."""
    register = get_register_func(base_class, nickname)

    def alias(*aliases: str) -> Callable[[type], type]:
        """Register a class under further names."""

        def decorate(klass: type) -> type:
            for name in aliases:
                register(klass, name)
            return klass

        return decorate

    return alias


def get_create_func(base_class: type, nickname: str) -> Callable[..., Any]:
    """A function that makes registered classes' objects."""
    where = f"{nickname}.create"

    def create(*args: Any, **kwargs: Any) -> Any:
        """An object from a name and arguments, a dict of both, or their JSON. An object is returned as it is."""
        which, *rest = args or [kwargs.pop(nickname, None)]
        if isinstance(which, base_class):
            if rest or kwargs:
                raise BadValue(f"this {nickname} is already made, so it takes no arguments", where)
            return which
        if isinstance(which, dict):
            return create(*rest, **which, **kwargs)
        if not isinstance(which, str):
            raise BadType(f"expected a name or a {base_class.__name__} object, not {which!r}", where)
        if which.startswith("{"):
            return create(json.loads(which), *rest, **kwargs)
        if which.startswith("["):
            name, options = json.loads(which)
            return create(name, *rest, **options, **kwargs)
        known = _classes[base_class]
        if which.lower() not in known:
            raise BadValue(f"no {nickname} is named {which!r}; there are {', '.join(sorted(known))}", where)
        return known[which.lower()](*rest, **kwargs)

    return create
