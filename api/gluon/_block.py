"""The base of every layer and network."""

from __future__ import annotations

import contextlib
import json
import re
import textwrap
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from gradloom import nd
from gradloom._support.files.atomic import replacing
from gradloom.ops.core import state
from gradloom.ops.core.thread_state import Tracer

from ._errors import Refused
from ._loading import load_into, read_named, without_kinds
from ._parameter import Contexts, Parameter, first_call
from ._parameter_dict import ParameterDict
from ._scope import new_scope
from ._summary import summarise
from .utils import HookHandle


def _blocks_in(value: Any) -> Iterator[Block]:
    if isinstance(value, Block):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _blocks_in(item)


class _Edits:
    count = 0  # how often any block's attribute has been set


edits = _Edits()


class Block:
    """A layer or a network. A subclass assigns its children and parameters as attributes, and defines ``forward``.

    ``prefix`` starts the names of its parameters; by default it is the class's name and a number. ``params`` is another
    block's parameters, to be shared.
    """

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        self._empty_prefix = prefix == ""
        self._scope = new_scope(prefix, params, self._alias())
        self._prefix, self._params = self._scope.prefix, self._scope.params
        self._name = self._prefix.removesuffix("_")
        self._children: dict[str, Block] = {}
        self._reg_params: dict[str, Parameter] = {}
        self._forward_hooks: OrderedDict[object, Callable[..., Any]] = OrderedDict()
        self._forward_pre_hooks: OrderedDict[object, Callable[..., Any]] = OrderedDict()

    def _alias(self) -> str:
        return type(self).__name__.lower()

    def __repr__(self) -> str:
        lines = "\n".join(f"({name}): {child!r}" for name, child in self._children.items())
        return f"{type(self).__name__}(\n{textwrap.indent(lines, '  ')}\n)"

    def __setattr__(self, name: str, value: Any) -> None:
        held = vars(self).get(name)
        if isinstance(held, Parameter | Block) and not isinstance(value, type(held)):
            raise TypeError(
                f"attribute {name!r} is a {type(held).__name__}, and cannot become a {type(value).__name__}"
            )
        if isinstance(value, Parameter | Block) and "_children" not in vars(self):
            raise Refused(f"call super().__init__() before assigning {name!r}")
        if isinstance(value, Block):
            self.register_child(value, name)
        elif isinstance(value, Parameter) and self._reg_params.setdefault(name, value) is not value:
            raise Refused(f"parameter {name!r} cannot be replaced. Use set_data, or share with params= at construction")
        super().__setattr__(name, value)
        edits.count += 1

    @property
    def prefix(self) -> str:
        return self._prefix

    @property
    def name(self) -> str:
        """The prefix without its last underscore."""
        return self._name

    @property
    def params(self) -> ParameterDict:
        """This block's own parameters, without its children's."""
        return self._params

    def name_scope(self) -> contextlib.AbstractContextManager[None]:
        """A ``with`` scope in which new blocks and symbols are named after this block."""
        return contextlib.nullcontext() if self._empty_prefix else self._scope.entered()

    def register_child(self, block: Block, name: str | None = None) -> None:
        """Make a block a child, as assigning it to an attribute does."""
        if not isinstance(block, Block):
            raise TypeError(f"a child must be a Block, not {type(block).__name__}; nn.Lambda wraps a function")
        self._children[str(len(self._children)) if name is None else name] = block

    def _walk(self, path: str = "") -> Iterator[tuple[str, Block]]:
        """This block and all below it, each with its path of attributes."""
        yield path, self
        for name, child in self._children.items():
            yield from child._walk(f"{path}{name}.")

    def apply(self, fn: Callable[[Block], Any]) -> Self:
        """Call a function on every block below this one, children first, and then on this one."""
        for child in self._children.values():
            child.apply(fn)
        fn(self)
        return self

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """The parameters of this block and all below it, or those whose names start with a regular expression."""
        self._warn_of_strays()
        found = ParameterDict(self._params.prefix)
        found.update(
            {name: param for name, param in self._own_params().items() if not select or re.match(select, name)}
        )
        for child in self._children.values():
            found.update(child.collect_params(select))
        return found

    def _own_params(self) -> dict[str, Parameter]:
        """Those in ``params``, and any that were made elsewhere and assigned."""
        return self.params._params | {param.name: param for param in self._reg_params.values()}

    def _warn_of_strays(self) -> None:
        for name, value in vars(self).items():
            is_own = name == "_children" or isinstance(value, Block)
            if not is_own and any(block not in self._children.values() for block in _blocks_in(value)):
                warnings.warn(
                    f'"{type(self).__name__}.{name}" is an unregistered container with Blocks, so their parameters are'
                    " neither trained nor saved. Use nn.Sequential or register_child",
                    stacklevel=3,
                )

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """The parameters by their paths of attributes, such as "features.0.weight"."""
        path = f"{prefix}." if prefix else ""
        params = {path + name: param for name, param in self._saved_params().items()}
        for name, child in self._children.items():
            params |= child._collect_params_with_prefix(path + name)
        return params

    def _saved_params(self) -> dict[str, Parameter]:
        """This block's own parameters, under the names that they have in files."""
        return self._reg_params

    def initialize(
        self, init: Any = None, ctx: Contexts = None, verbose: bool = False, force_reinit: bool = False
    ) -> None:
        """Initialize all parameters. ``init``, by default ``Uniform()``, is for those that have none of their own."""
        self.collect_params().initialize(init, ctx, verbose, force_reinit)

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Have each HybridBlock below this block run as a compiled graph."""
        for child in self._children.values():
            child.hybridize(active, **kwargs)

    def cast(self, dtype: Any) -> None:
        """Change the dtype of all parameters."""
        for child in self._children.values():
            child.cast(dtype)
        for param in self._own_params().values():
            param.cast(dtype)

    def save_parameters(self, filename: Any, deduplicate: bool = False) -> None:
        """Write the parameters under their paths of attributes. ``deduplicate`` writes a shared one only once."""
        params = self._collect_params_with_prefix()
        if deduplicate:
            params = {name: param for param, name in {param: name for name, param in params.items()}.items()}
        nd.save(filename, {name: param._reduce() for name, param in params.items()})

    def load_parameters(
        self,
        filename: Any,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """Read a file from ``save_parameters``, ``export`` or ``ParameterDict.save``: all of it, or on a fault nothing.

        With ``cast_dtype`` a parameter's dtype may differ from the saved one, and ``dtype_source`` says which of the
        two is kept: "current" or "saved".
        """
        arrays = without_kinds(read_named(filename), filename)
        by_name = self.collect_params()._params
        namings: list[Mapping[str, Parameter]] = [
            self._collect_params_with_prefix(),
            by_name,
            {name.removeprefix(self.prefix): param for name, param in by_name.items()},
        ]
        params = max(namings, key=lambda naming: len(naming.keys() & arrays.keys()))
        load_into(params, arrays, filename, ctx, allow_missing, ignore_extra, cast_dtype, dtype_source)

    def save_params(self, filename: Any) -> None:
        """The older format of ``save_parameters``, which goes by the parameters' names."""
        warnings.warn("save_params is deprecated; use save_parameters or export", stacklevel=2)
        self.collect_params().save(filename, strip_prefix=self.prefix)

    def load_params(
        self, filename: Any, ctx: Contexts = None, allow_missing: bool = False, ignore_extra: bool = False
    ) -> None:
        """The older name of ``load_parameters``."""
        warnings.warn("load_params is deprecated; use load_parameters", stacklevel=2)
        self.load_parameters(filename, ctx, allow_missing, ignore_extra)

    def save(self, prefix: str) -> None:
        """Write the parameters to PREFIX-model.params, and the blocks' kinds and paths to PREFIX-model.json."""
        blocks = [
            {"path": path, "kind": type(block).__name__, "hybridized": getattr(block, "_active", False)}
            for path, block in self._walk()
        ]
        with replacing(f"{prefix}-model.json") as file:
            file.write(json.dumps({"blocks": blocks}, indent=2).encode())
            self.save_parameters(f"{prefix}-model.params")

    def load(self, prefix: str) -> None:
        """Read what ``save`` wrote into blocks of the same kinds in the same order, whatever they are named."""
        saved = json.loads(Path(f"{prefix}-model.json").read_bytes()).get("blocks", [])
        blocks = [block for _, block in self._walk()]
        if [entry["kind"] for entry in saved] != [type(block).__name__ for block in blocks]:
            raise Refused(f"{prefix}-model.json does not describe this block; load_parameters reads the values alone")
        pairs, filename = list(zip(saved, blocks, strict=True)), f"{prefix}-model.params"
        params = {entry["path"] + name: p for entry, block in pairs for name, p in block._saved_params().items()}
        load_into(params, read_named(filename), filename, None, False, False, False, "current")
        for entry, block in pairs:
            block.hybridize(entry["hybridized"])

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call ``hook(block, inputs)`` before each forward pass, until the handle is detached."""
        return HookHandle().attach(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call ``hook(block, inputs, output)`` after each forward pass, until the handle is detached."""
        return HookHandle().attach(self._forward_hooks, hook)

    def register_op_hook(self, callback: Callable[..., Any], monitor_all: bool = False) -> None:
        """In hybridized blocks, call ``callback(name, operator, array)`` on each operator's outputs, or inputs too."""
        for child in self._children.values():
            child.register_op_hook(callback, monitor_all)

    def summary(self, *inputs: Any) -> None:
        """Run on the inputs, and print each layer's output shape and number of parameters."""
        print(summarise(self, {block: None for _, block in self._walk()}, inputs))

    def __call__(self, *args: Any) -> Any:
        if state.tracer is not None and Block not in state.tracer.notes:
            return self._call_in_trace(state.tracer, args)
        if not (self._forward_pre_hooks or self._forward_hooks):
            return self.forward(*args)
        for hook in list(self._forward_pre_hooks.values()):
            hook(self, args)
        output = self.forward(*args)
        for hook in list(self._forward_hooks.values()):
            hook(self, args, output)
        return output

    def _call_in_trace(self, tracer: Tracer, args: Sequence[Any]) -> Any:
        """The outermost block's call. The trace holds while the attributes and parameters below it stay the same."""
        from ._settings import Settings

        settings, tracer.notes[Block] = Settings(), True
        try:
            with first_call, settings.noted():
                result = self(*args)
                params = self.collect_params().values()
        finally:
            del tracer.notes[Block]
        tracer.depends_on(lambda: settings.checked_at == edits.count or settings.are_current())
        for param in params:
            param._note_use(tracer)
        return result

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The computation, on arrays. Call the block itself to run it."""
        raise NotImplementedError(f"{type(self).__name__} must define forward")
