"""A GPU in plain Python, which needs no CUDA package. It runs the real kernels, on the real grids, from the same words.

Threads run one after another, except the lanes of a team. Every index is checked, and new memory holds NaN.
"""

import contextlib
import ctypes
import functools
import itertools
import math
import os
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compiler.builtin import Target
from ..compiler.specialise import Specialiser
from ..dlpack import VERSION, Bare, Capsule
from ..launch import DType, Shape
from .device import DeviceKernel, Kind, Matrices, Strided, ThreadGrid


class _Span:
    """An array as compiled kernels see it: small types are widened, stores convert as in C, and nothing wraps round."""

    __slots__ = ("shape", "size", "values", "widen")

    def __init__(self, values: NDArray[Any]) -> None:
        self.values, self.shape, self.size = values, values.shape, values.size
        is_small_integer = values.dtype.kind in "iu" and values.itemsize < 8
        self.widen = np.float32 if values.dtype.char == "e" else np.int64 if is_small_integer else None

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        if type(index) is slice:
            if not 0 <= (index.start or 0) <= min(len(self), len(self) if index.stop is None else index.stop):
                raise IndexError("a kernel went out of bounds")
            return _Span(self.values[index])
        found = self.values[_checked(index)]
        return _Span(found) if type(found) is np.ndarray else self.widen(found) if self.widen else found

    def __setitem__(self, index: Any, value: Any) -> None:
        if self.widen is np.float32:
            value = np.float32(value)
        elif self.values.dtype.kind in "iu":
            value = np.asarray(value).astype(self.values.dtype)
        self.values[_checked(index)] = value


def _checked(index: Any) -> Any:
    if (min(index) if type(index) is tuple else index) < 0:
        raise IndexError("a kernel went out of bounds")
    return index


def _array_at(address: int, shape: Shape, dtype: Any) -> NDArray[Any]:
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, (ctypes.c_char * nbytes).from_address(address))


class _Memory:
    def __init__(self, nbytes: int) -> None:
        self.bytes = np.full(nbytes, 0xFF, np.uint8)
        self.ptr = self.bytes.ctypes.data


class _Lane(threading.local):
    """The instructions by which the lanes of a team meet."""

    number: int
    meeting: threading.Barrier
    offered: tuple[list[Any], list[Any]]  # used in turn, so that one meeting is enough for an exchange

    def barrier(self) -> None:
        self.meeting.wait()

    def exchange(self, value: Any, distance: int, lanes: int) -> Any:
        offered = self.offered[0]
        offered[self.number], self.offered = value, self.offered[::-1]
        self.meeting.wait()
        return offered[self.number ^ distance]


instructions = _Lane()


def _c_function(name: str, count: int) -> Callable[..., Any]:
    function = ctypes.CFUNCTYPE(*[ctypes.c_double] * (1 + count))((name, ctypes.CDLL(None)))
    return lambda *numbers: np.float64(function(*map(float, numbers)))


# Where Python's functions raise, those of compiled code give NaN or infinity.
_UNARY = ("exp", "expm1", "log", "log2", "log10", "log1p", "sqrt", "lgamma", "sin", "cos", "tan", "sinh", "cosh")
_C_MATH = SimpleNamespace(
    **vars(math)
    | {name: _c_function(name, 1) for name in (*_UNARY, "asin", "acos", "acosh", "atanh")}
    | {"gamma": _c_function("tgamma", 1), "pow": _c_function("pow", 2), "fmod": _c_function("fmod", 2)}
)


def _with_c_math(function: Any) -> Any:
    """A specialised function has globals of its own, so this changes no module."""
    function.__globals__.update({name: _C_MATH for name, value in function.__globals__.items() if value is math})
    return function


@functools.cache
def _specialiser(real: DType) -> Specialiser:
    return Specialiser(Target("simulator", real), _with_c_math, _specialiser)


def _decode(kind: Kind, words: Iterator[int], thread: int, cells: Any) -> Any:
    match kind:
        case ("array" | "scratch" as role, dtype, ndim):
            address = next(words) + (thread * next(words) if role == "scratch" else 0)
            return _Span(_array_at(address, tuple(itertools.islice(words, ndim)), dtype))
        case ("team", dtype, _):
            return cells(next(words), next(words), dtype)
        case ("int",):
            return np.int64(next(words))
        case ("float",):
            return np.float64(struct.unpack("d", struct.pack("q", next(words)))[0])
        case ("ints", count):
            return tuple(map(np.int64, itertools.islice(words, count)))
    return kind[1]


class _Run:
    """One launch."""

    def __init__(self, body: Callable[..., Any], kinds: Sequence[Kind], grid: ThreadGrid, words: Sequence[int]) -> None:
        self.body, self.kinds, self.words, self.threads = body, kinds, words, grid.blocks * grid.threads
        self.lanes = 1
        self.cells: _Span | None = None
        self.first_arguments = self._arguments(0)
        if self.lanes == 1:
            self._run_lane(0)
            return
        meeting, offered = threading.Barrier(self.lanes), ([None] * self.lanes, [None] * self.lanes)
        with ThreadPoolExecutor(self.lanes) as pool:
            try:
                for lane in [pool.submit(self._join_team, number, meeting, offered) for number in range(self.lanes)]:
                    lane.result()
            finally:
                meeting.abort()  # after Ctrl-C, the lanes must end before their memory does

    def _team_cells(self, lanes: int, count: int, dtype: str) -> Any:
        if self.cells is None:
            self.lanes, self.cells = lanes, _Span(_Memory(count * np.dtype(dtype).itemsize).bytes.view(dtype))
        return self.cells

    def _arguments(self, thread: int) -> list[Any]:
        words = iter(self.words[1:])
        return [_decode(kind, words, thread, self._team_cells) for kind in self.kinds]

    def _join_team(self, number: int, meeting: threading.Barrier, offered: Any) -> None:
        instructions.number, instructions.meeting, instructions.offered = number, meeting, offered
        try:
            self._run_lane(number, meeting.wait)
        except threading.BrokenBarrierError:
            pass  # another lane has the real error
        except BaseException:
            meeting.abort()
            raise

    def _run_lane(self, number: int, end_item: Callable[[], Any] | None = None) -> None:
        has_scratch = any(kind[0] == "scratch" for kind in self.kinds)
        with np.errstate(all="ignore"):
            for item in np.arange(number, self.words[0], self.lanes):
                arguments = self._arguments(int(item) % self.threads) if has_scratch else self.first_arguments
                self.body(item, item + 1, *arguments)
                if end_item:
                    end_item()


def _batch(matrices: Matrices, dtype: DType, count: int, rows: int, columns: int) -> NDArray[Any]:
    shape = (rows, columns) if matrices.transposed else (columns, rows)
    assert matrices.leading == shape[1] and matrices.stride in (0, rows * columns)
    stored = _array_at(matrices.address, (count if matrices.stride else 1, *shape), dtype)
    return stored if matrices.transposed else stored.swapaxes(1, 2)


class Simulator:
    """See ``Device``."""

    def selected(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def allocate(self, nbytes: int) -> _Memory:
        if nbytes > self.memory_info()[1]:
            raise MemoryError
        return _Memory(nbytes)

    def write(self, address: int, values: NDArray[Any]) -> None:
        ctypes.memmove(address, values.ctypes.data, values.nbytes)

    def read(self, address: int, values: NDArray[Any]) -> None:
        ctypes.memmove(values.ctypes.data, address, values.nbytes)

    def load(self, kernel: DeviceKernel) -> Callable[[ThreadGrid, Sequence[int]], Any]:
        specialiser = _specialiser(kernel.real)
        kinds = [("static", specialiser.value(kind[1])) if kind[0] == "static" else kind for kind in kernel.kinds]
        return functools.partial(_Run, specialiser.value(kernel.body), kinds)

    def multiply(self, dtype: DType, sizes: Sequence[int], a: Matrices, b: Matrices, c: Matrices, adds: bool) -> None:
        count, rows, columns, depth = sizes
        out = _batch(c, dtype, count, rows, columns)
        with np.errstate(all="ignore"):
            product = _batch(a, dtype, count, rows, depth) @ _batch(b, dtype, count, depth, columns)
            out[:] = out + product if adds else product

    def synchronise(self) -> None:
        pass

    def synchronise_all(self) -> None:
        pass

    def pack(self, elements: Strided, options: dict[str, Any]) -> Capsule:
        """The capsule is NumPy's, and so says that its memory is the host's."""
        first, nbytes = elements.span
        memory: Any = (ctypes.c_char * nbytes).from_address(first)
        memory.owner = elements.owner
        array = np.ndarray(elements.shape, elements.dtype, memory, elements.address - first, elements.strides)
        return array.__dlpack__(max_version=options.get("max_version"))

    def ask_for(self, array: Any) -> Capsule:
        return array.__dlpack__(max_version=VERSION)

    def unpack(self, capsule: Capsule) -> Strided:
        array = np.from_dlpack(Bare(capsule))
        return Strided(array.ctypes.data, array.shape, array.strides, array.dtype, array)

    def memory_info(self) -> tuple[int, int]:
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return total, total

    def empty_pool(self) -> None:
        pass
