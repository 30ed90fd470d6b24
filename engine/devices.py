"""Contexts, which name devices, and the back end of each."""

from __future__ import annotations

import threading
from typing import Any, ClassVar

from . import cpu as cpu_backend
from .backend import Backend
from .errors import BadValue, MXNetError


class _Scopes(threading.local):
    stack: tuple[Context, ...] = ()


_scopes = _Scopes()


class Context:
    """A device. In a ``with`` statement it becomes this thread's default."""

    devstr2type: ClassVar[dict[str, int]] = {"cpu": 1, "gpu": 2, "cpu_pinned": 3, "cpu_shared": 5}
    devtype2str: ClassVar[dict[int, str]] = {number: name for name, number in devstr2type.items()}
    _known: ClassVar[dict[tuple[str, int], Context]] = {}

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

    @property
    def backend(self) -> Backend:
        """What stores this device's arrays and runs its kernels."""
        if self.is_gpu:
            raise MXNetError("there is no CUDA back end", str(self))
        return cpu_backend

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Context, (self.device_type, self.device_id)

    def __enter__(self) -> Context:
        _scopes.stack += (self,)
        return self

    def __exit__(self, *exception: object) -> None:
        _scopes.stack = _scopes.stack[:-1]


def cpu(device_id: int = 0) -> Context:
    """The host. Every id names the same memory and threads."""
    return Context("cpu", device_id)


def gpu(device_id: int = 0) -> Context:
    """A CUDA device."""
    return Context("gpu", device_id)


_HOST = cpu()


def current_context() -> Context:
    """The context of the innermost ``with``, or else ``cpu(0)``."""
    return _scopes.stack[-1] if _scopes.stack else _HOST
