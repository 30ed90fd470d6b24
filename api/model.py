"""Checkpoints: a symbol in ``PREFIX-symbol.json`` and its parameters in ``PREFIX-0000.params``."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from gradloom import sym
from gradloom._support.files import arrays
from gradloom._support.lazy import lazy_attributes
from gradloom.engine.errors import BadValue
from gradloom.initializer import Uniform
from gradloom.ops import NDArray

Prefix = str | os.PathLike[str]
Parameters = dict[str, NDArray]
USUAL_INITIALIZER = Uniform(0.01)


class BatchEndParam(NamedTuple):
    """What a training loop tells its callbacks after each batch."""

    epoch: int
    nbatch: int
    eval_metric: Any
    locals: Any


def _params_file(prefix: Prefix, epoch: int) -> str:
    return f"{os.fspath(prefix)}-{epoch:04d}.params"


def write_params(path: Prefix, arg_params: Mapping[str, NDArray], aux_params: Mapping[str, NDArray]) -> None:
    """Write arguments and auxiliary states to one file."""
    named = {f"arg:{name}": array for name, array in arg_params.items()}
    arrays.save(path, named | {f"aux:{name}": array for name, array in aux_params.items()})


def save_checkpoint(
    prefix: Prefix,
    epoch: int,
    symbol: sym.Symbol | None,
    arg_params: Mapping[str, NDArray],
    aux_params: Mapping[str, NDArray],
    remove_amp_cast: bool = True,
) -> None:
    """Write the arguments and auxiliary states, and the symbol unless it is None."""
    if symbol is not None:
        symbol.tojson()  # one that cannot be written must fail before either file has changed
    write_params(_params_file(prefix, epoch), arg_params, aux_params)
    if symbol is not None:
        symbol.save(f"{os.fspath(prefix)}-symbol.json", remove_amp_cast)


def load_params(prefix: Prefix, epoch: int) -> tuple[Parameters, Parameters]:
    """A checkpoint's arguments and its auxiliary states, by name."""
    return read_params(_params_file(prefix, epoch))


def read_params(path: Prefix) -> tuple[Parameters, Parameters]:
    """What ``write_params`` wrote."""
    saved = arrays.load(path) or {}
    if not isinstance(saved, dict) or not all(key.startswith(("arg:", "aux:")) for key in saved):
        raise BadValue("it is no checkpoint, whose names all begin with 'arg:' or 'aux:'; nd.load reads it", str(path))
    args, aux = ({key[4:]: array for key, array in saved.items() if key[:3] == kind} for kind in ("arg", "aux"))
    return args, aux


def load_checkpoint(prefix: Prefix, epoch: int) -> tuple[sym.Symbol, Parameters, Parameters]:
    """A checkpoint's symbol, arguments and auxiliary states."""
    return sym.load(f"{os.fspath(prefix)}-symbol.json"), *load_params(prefix, epoch)


__getattr__ = lazy_attributes(__name__, {"FeedForward": "gradloom.module.feed_forward:FeedForward"}, {})
