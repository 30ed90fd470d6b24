"""The CPU back end: buffers are handles on the native pool, and programs run on the native scheduler."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import protocol
from .assembler import assemble
from .backend import Buffer
from .launch import DType, Program, Shape
from .runtime import native, raise_failure
from .tasks import push_on_buffers

has_shared = False  # until some memory is shared, no caller need ask whether a buffer is


def _address(values: NDArray[Any]) -> int:
    return int(values.__array_interface__["data"][0])


def compile(program: Program) -> Callable[..., Any]:
    """See ``Backend``."""
    return native.bind(protocol.RUN, assemble(program))


def upload(values: NDArray[Any]) -> Buffer:
    """See ``Backend``."""
    return native.allocate(_address(values), values.nbytes)


def download(buffer: Buffer, shape: Shape, dtype: DType) -> NDArray[Any]:
    """See ``Backend``."""
    values = np.empty(shape, dtype)
    wait(buffer)
    if not native.read(buffer, _address(values), values.nbytes):
        # Another thread keeps writing, so the copy takes its turn as a task.
        done = native.adopt(0, 0, None, protocol.PRIVATE)
        push_on_buffers(lambda: np.copyto(values, as_numpy(buffer, shape, dtype)), [buffer], [done])
        wait(done)
    return values


def __getattr__(name: str) -> Any:
    """These four of ``Backend``'s are the scheduler's own commands, which exist only once it has started."""
    if name not in ("view", "version", "is_sole", "overlaps"):
        raise AttributeError(name)
    return globals().setdefault(name, getattr(native, name))


def wait(buffer: Buffer, for_readers: bool = False) -> None:
    """See ``Backend``."""
    if report := native.wait(buffer, for_readers):
        raise_failure(report)


class _Exposed:
    """Keeps a buffer alive for as long as NumPy looks at it."""

    def __init__(self, buffer: Buffer, address: int, shape: Shape, dtype: DType) -> None:
        self.buffer = buffer
        data = address, not is_writable(buffer)
        self.__array_interface__ = {"version": 3, "data": data, "shape": shape, "typestr": dtype.str}


def as_numpy(buffer: Buffer, shape: Shape, dtype: DType) -> NDArray[Any]:
    """A buffer's own memory, for a task that holds its variable."""
    return np.asarray(_Exposed(native.view(buffer, 0), native.address(buffer, False), shape, dtype))


def share(buffer: Buffer, shape: Shape, dtype: DType) -> NDArray[Any]:
    """A buffer's own memory, for another library. From now on, work on it is finished before each call returns."""
    global has_shared
    has_shared, was_shared = True, is_shared(buffer)
    native.address(buffer, True)
    wait(buffer, for_readers=True)
    if not was_shared:
        native.version(buffer)  # notes the contents, against which the other library's writes will show
    return as_numpy(buffer, shape, dtype)


def adopt(values: NDArray[Any], may_write: bool) -> Buffer:
    """A buffer on a contiguous array's own memory. Work on it is finished before each call returns."""
    global has_shared
    has_shared = True
    return native.adopt(_address(values), values.nbytes, values, protocol.SHARED if may_write else protocol.READ_ONLY)


def take_over(values: NDArray[Any]) -> Buffer:
    """A buffer that owns a contiguous array, whose memory nothing else will touch."""
    return native.adopt(_address(values), values.nbytes, values, protocol.PRIVATE)


def is_shared(buffer: Buffer) -> bool:
    """Whether another library can see a buffer's memory."""
    return bool(native.sharing(buffer) != protocol.PRIVATE)


def is_writable(buffer: Buffer) -> bool:
    """Whether a program may have a buffer as its target."""
    return bool(native.sharing(buffer) != protocol.READ_ONLY)
