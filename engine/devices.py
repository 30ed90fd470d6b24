"""Contexts, which name devices, and the back end of each."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import threading
from typing import TYPE_CHECKING, Any, ClassVar, cast

from . import cpu as cpu_backend
from . import tasks
from .backend import Backend
from .cuda.discovery import open_device
from .errors import BadValue

if TYPE_CHECKING:
    from .cuda.backend import CudaBackend


class _Scopes(threading.local):
    value: Context  # this thread's default device
    outer: tuple[Context, ...] = ()


_scopes = _Scopes()
_gpus: dict[int, CudaBackend] = {}  # those in use


def gpu_backend(number: int) -> CudaBackend:
    """That of a GPU, which is opened at its first use."""
    if number not in _gpus:
        from .cuda.backend import CudaBackend

        _gpus.setdefault(number, CudaBackend(open_device(number)))
    return _gpus[number]


class _HasDefault(type):
    @property
    def default_ctx(cls) -> Context:
        return _scopes.value

    @default_ctx.setter
    def default_ctx(cls, context: Context) -> None:
        _scopes.value = Context(context)


class Context(metaclass=_HasDefault):
    """A device. In a ``with`` statement it becomes this thread's default."""

    devstr2type: ClassVar[dict[str, int]] = {"cpu": 1, "gpu": 2, "cpu_pinned": 3, "cpu_shared": 5}
    devtype2str: ClassVar[dict[int, str]] = {number: name for name, number in devstr2type.items()}
    _known: ClassVar[dict[tuple[str, int], Context]] = {}
    _default_ctx = _scopes  # programs written for MXNet set its value

    device_type: str
    device_id: int
    is_gpu: bool

    def __new__(cls, device_type: str | Context, device_id: int = 0) -> Context:
        if isinstance(device_type, Context):
            return device_type
        if (device_type, device_id) not in cls._known:
            if device_type not in cls.devstr2type or int(device_id) != device_id or device_id < 0:
                raise BadValue(f"there is no device {device_type}({device_id!r})", "Context")
            new = super().__new__(cls)
            new.device_type, new.device_id, new.is_gpu = device_type, int(device_id), device_type == "gpu"
            cls._known.setdefault((device_type, device_id), new)
        return cls._known[device_type, device_id]

    @property
    def device_typeid(self) -> int:
        return self.devstr2type[self.device_type]

    @functools.cached_property
    def backend(self) -> Backend:
        """What stores this device's arrays and runs its kernels."""
        return gpu_backend(self.device_id) if self.is_gpu else cast(Backend, cpu_backend)

    def empty_cache(self) -> None:
        """Give the memory that a GPU's pool keeps for reuse back to the driver. The CPU's pool has a cap instead."""
        if self.is_gpu:
            gpu_backend(self.device_id).empty_pool()

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Context, (self.device_type, self.device_id)

    def __enter__(self) -> Context:
        _scopes.value, _scopes.outer = self, (*_scopes.outer, _scopes.value)
        return self

    def __exit__(self, *exception: object) -> None:
        _scopes.value, _scopes.outer = _scopes.outer[-1], _scopes.outer[:-1]


def cpu(device_id: int = 0) -> Context:
    """The host. Every id names the same memory and threads."""
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    """MXNet's name for page-locked memory. Here it is the host's ordinary memory."""
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    """A CUDA device."""
    return Context("gpu", device_id)


_Scopes.value = cpu()


def current_context() -> Context:
    """The context of the innermost ``with``, or else ``cpu(0)``."""
    return _scopes.value


def gpu_memory_info(device_id: int = 0) -> tuple[int, int]:
    """A GPU's free and total bytes."""
    return gpu_backend(gpu(device_id).device_id).memory_info()


def wait_all() -> None:
    """Wait for all that has been pushed on any device, and raise the first error that nothing has seen."""
    tasks.wait_all()
    for failure in [backend.wait_all() for backend in list(_gpus.values())] if _gpus else ():
        if failure:
            raise failure()


@atexit.register
def _report_unseen() -> None:
    for backend in _gpus.values():
        if backend.unseen:
            print(f"gradloom: an operation failed and nothing read its result:\n{backend.unseen[0]()}", file=sys.stderr)


os.register_at_fork(after_in_child=_gpus.clear)  # CUDA does not survive a fork, so a child must not wait for it
