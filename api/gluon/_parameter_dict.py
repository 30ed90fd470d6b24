"""Parameters by name."""

from __future__ import annotations

import textwrap
from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any

import numpy as np

import gradloom as mx
from gradloom import Context, nd
from gradloom.ops.core import NDArray

from ._errors import Refused
from ._loading import load_into, read_named, without_kinds
from ._parameter import Constant, Contexts, Parameter


class ParameterDict:
    """Parameters under their full names. ``get`` puts ``prefix`` before a name, and looks in ``shared`` too."""

    def __init__(self, prefix: str = "", shared: ParameterDict | None = None) -> None:
        self._prefix, self._shared = prefix, shared
        self._params: dict[str, Parameter] = {}

    def __repr__(self) -> str:
        lines = textwrap.indent("\n".join(map(repr, self.values())), "  ")
        return f"{self._prefix} (\n{lines}\n)".lstrip()

    def __getitem__(self, key: str) -> Parameter:
        return self._params[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __contains__(self, key: object) -> bool:
        return key in self._params

    def items(self) -> ItemsView[str, Parameter]:
        return self._params.items()

    def keys(self) -> KeysView[str]:
        return self._params.keys()

    def values(self) -> ValuesView[Parameter]:
        return self._params.values()

    @property
    def prefix(self) -> str:
        return self._prefix

    def _find(self, name: str) -> Parameter | None:
        if name not in self._params and self._shared is not None and name in self._shared:
            self._params[name] = self._shared[name]
        return self._params.get(name)

    def get(self, name: str, **kwargs: Any) -> Parameter:
        """The parameter ``prefix + name``. A new one is made from ``kwargs``; one that exists must agree with them."""
        name = self._prefix + name
        param = self._find(name)
        if param is None:
            param = self._params[name] = Parameter(name, **kwargs)
            return param
        for key, wanted in kwargs.items():
            held = getattr(param, key, getattr(param, f"_{key}", None))
            if wanted is None:
                continue
            if key == "shape" or held is None:
                setattr(param, key, wanted)
            elif np.dtype(held) != np.dtype(wanted) if key == "dtype" else held != wanted:
                raise Refused(f"parameter {name!r} exists with {key}={held!r}, so it cannot have {key}={wanted!r}")
        return param

    def get_constant(self, name: str, value: Any = None) -> Parameter:
        """The constant ``prefix + name``. A new one is made from ``value``; one that exists must equal it."""
        name = self._prefix + name
        param = self._find(name)
        if param is None:
            if value is None:
                raise KeyError(f"there is no constant {name!r}; give a value to make one")
            param = self._params[name] = Constant(name, value)
        elif value is not None:
            if not isinstance(param, Constant):
                raise Refused(f"parameter {name!r} exists and is not a constant")
            if not np.array_equal(param.value.asnumpy(), np.asarray(value, param.value.dtype), equal_nan=True):
                raise Refused(f"constant {name!r} exists with another value")
        return param

    def update(self, other: ParameterDict | Mapping[str, Parameter]) -> None:
        """Add another dictionary's parameters."""
        for name, param in other.items():
            if self._params.get(name, param) is not param:
                raise Refused(f"two different parameters are named {name!r}; give their blocks different prefixes")
        self._params.update(other.items())

    def initialize(
        self, init: Any = None, ctx: Contexts = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        """Initialize each parameter. ``init``, by default ``Uniform()``, is for those that have none of their own."""
        if verbose:
            init = mx.initializer.create("uniform" if init is None else init)
            init.set_verbosity(verbose=True)
        for param in self.values():
            param.initialize(None, ctx, init, force_reinit=force_reinit)

    def zero_grad(self) -> None:
        """Set every gradient to 0."""
        for param in self.values():
            param.zero_grad()

    def reset_ctx(self, ctx: Contexts) -> None:
        """Move every parameter to other devices."""
        for param in self.values():
            param.reset_ctx(ctx)

    def list_ctx(self) -> list[Context]:
        """The devices that any parameter is on."""
        return list(dict.fromkeys(context for param in self.values() for context in param.list_ctx()))

    def setattr(self, name: str, value: Any) -> None:
        """Set an attribute, such as ``grad_req`` or ``lr_mult``, of every parameter."""
        for param in self.values():
            setattr(param, name, value)

    def save(self, filename: Any, strip_prefix: str = "") -> None:
        """Write the values under their names, less ``strip_prefix``."""
        self._check_prefix("strip_prefix", strip_prefix)
        nd.save(filename, {name.removeprefix(strip_prefix): param._reduce() for name, param in self.items()})

    def _check_prefix(self, option: str, prefix: str) -> None:
        for name in self:
            if not name.startswith(prefix):
                raise Refused(f"{option} is {prefix!r}, but parameter {name!r} does not start with it")

    def load(
        self,
        filename: Any,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Read what ``save`` or ``export`` wrote. The options are those of ``Block.load_parameters``."""
        arrays = read_named(filename)
        self.load_dict(arrays, ctx, allow_missing, ignore_extra, restore_prefix, filename, cast_dtype, dtype_source)

    def load_dict(
        self,
        param_dict: Mapping[str, NDArray],
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        filename: Any = None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """``load`` from arrays by name. ``restore_prefix`` is put before each name."""
        self._check_prefix("restore_prefix", restore_prefix)
        arrays = {restore_prefix + name: array for name, array in without_kinds(param_dict, filename).items()}
        load_into(self._params, arrays, filename, ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)
