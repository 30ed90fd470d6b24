"""Splitting batches, clipping gradients and other helpers."""

import hashlib
import itertools
import math
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from gradloom import Context, autograd, nd
from gradloom.engine.errors import Unsupported
from gradloom.engine.launch import compute_type
from gradloom.ops.core import NDArray, ops
from gradloom.ops.core.wrapper import Wrapper, takes_wrappers
from gradloom.util import in_present_style

from ._errors import Refused
from ._parameter import shape_is_known

__all__ = ["HookHandle", "check_sha1", "clip_global_norm", "download", "shape_is_known", "split_and_load", "split_data"]


@takes_wrappers
def split_data(data: NDArray, num_slice: int, batch_axis: int = 0, even_split: bool = True) -> list[NDArray]:
    """A batch in slices. Without ``even_split``, the first ones may be longer by one."""
    size = data.shape[batch_axis]
    if not 0 < num_slice <= size:
        raise Refused(f"axis {batch_axis} of shape {data.shape} cannot be cut into {num_slice} slices")
    each, left = divmod(size, num_slice)
    if even_split and left:
        raise Refused(
            f"axis {batch_axis} of shape {data.shape} cannot be cut into {num_slice} equal slices."
            f" Use a batch size that is a multiple of {num_slice}, or even_split=False"
        )
    edges = [i * each + min(i, left) for i in range(num_slice + 1)]
    if data.stype == "csr" and not batch_axis:
        return [data[begin:end] for begin, end in itertools.pairwise(edges)]
    return [nd.slice_axis(data, batch_axis, begin, end) for begin, end in itertools.pairwise(edges)]


def split_and_load(
    data: Any, ctx_list: Sequence[Context], batch_axis: int = 0, even_split: bool = True
) -> list[NDArray]:
    """A batch in slices, one on each device."""
    batch: Any = data if isinstance(data, NDArray | Wrapper) else in_present_style(nd.array(data, ctx=ctx_list[0]))
    slices = [batch] if len(ctx_list) == 1 else split_data(batch, len(ctx_list), batch_axis, even_split)
    return [piece.as_in_context(context) for piece, context in zip(slices, ctx_list, strict=True)]


@takes_wrappers
def clip_global_norm(arrays: Sequence[NDArray], max_norm: float, check_isfinite: bool = True) -> Any:
    """Scale arrays in place so that their joint 2-norm is at most ``max_norm``, and return the norm that they had.

    It is a number, with a warning if it is not finite. Without ``check_isfinite`` it is an array, and nothing waits.
    """
    if not arrays:
        raise Refused("there are no arrays to clip")
    for array in arrays:
        if array.spec.dtype.kind != "f":
            raise Refused(f"an array of {array.spec.dtype} cannot be scaled; convert it to a float with astype")
    context = arrays[0].context
    with autograd.pause():
        norms = [nd.norm(x, out_dtype="float64").as_in_context(context) for x in arrays]
        total = nd.norm(nd.concat(*norms, dim=0))
        scale = nd.clip(max_norm / (total + 1e-8), 0, 1)
        for array in arrays:
            if array.stype == "default":
                ops._rescaled(array, scale.as_in_context(array.context), out=array)
            else:
                array *= scale.as_in_context(array.context).astype(array.dtype)
        if not check_isfinite:
            return total.astype(compute_type(arrays[0].spec.dtype), copy=False)
    norm = total.asscalar()
    if not math.isfinite(norm):
        warnings.warn("the norm is nan or inf, so the clipped arrays are meaningless", stacklevel=2)
    return norm


def check_sha1(filename: Any, sha1_hash: str) -> bool:
    """Whether a file has a SHA-1 digest, given in hexadecimal."""
    with open(filename, "rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest() == sha1_hash


def download(url: str, path: Any = None, overwrite: bool = False, sha1_hash: str | None = None, **hints: Any) -> str:
    """The file that an earlier download has left at ``path``, or in that folder. gradloom never uses the network."""
    target = Path(path or "").expanduser()
    target = target / url.rpartition("/")[2] if target.is_dir() else target
    if overwrite or not target.is_file() or (sha1_hash and not check_sha1(target, sha1_hash)):
        raise Unsupported(f"gradloom downloads nothing; fetch {url} yourself, and save it as {target}", "download")
    return str(target)


class HookHandle:
    """Detaches a hook, when asked or at the end of a ``with`` statement."""

    _hooks: Callable[[], OrderedDict[object, Any] | None] | None = None

    def attach(self, hooks_dict: OrderedDict[object, Any], hook: Callable[..., Any]) -> Self:
        """Put a hook among a block's."""
        if self._hooks is not None:
            raise Refused("a handle can be attached only once")
        self._hooks, self._key = weakref.ref(hooks_dict), object()
        hooks_dict[self._key] = hook
        return self

    def detach(self) -> None:
        """Stop the hook from being called."""
        if self._hooks and (hooks := self._hooks()):
            hooks.pop(self._key, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()
