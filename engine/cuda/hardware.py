"""A real GPU. CuPy holds its memory and its stream, launches its kernels and calls cuBLAS."""

import functools
import importlib.util
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..compiler import loader, store
from ..compiler.fingerprint import fingerprint
from ..compiler.toolchain import is_as_keyed, key_of, source_digest
from ..dlpack import VERSION, Capsule
from ..launch import DType
from .device import DeviceKernel, Matrices, Strided, ThreadGrid
from .packages import cupy, driver, runtime


def count() -> int:
    """How many GPUs the driver offers, which is none if there is no driver."""
    try:
        return int(runtime.getDeviceCount())
    except runtime.CUDARuntimeError:
        return 0


@functools.cache
def _toolchain() -> str:
    """What decides a kernel's code, besides all that ``key_of`` covers."""
    package = importlib.util.find_spec("numba_cuda")
    assert package and package.origin
    ours = [Path(__file__).with_name(f"{name}.py") for name in ("compiler", "span")]
    variables = sorted(pair for pair in os.environ.items() if pair[0].startswith("NUMBA_") and "CUDA" in pair[0])
    return key_of(source_digest(Path(package.origin).with_name("VERSION"), *ours), variables)


def _key(kernel: DeviceKernel, capability: tuple[int, int]) -> str:
    return key_of(_toolchain(), capability, fingerprint((kernel.body, kernel.kinds)), kernel.real.str)


def _machine_code(kernel: DeviceKernel, capability: tuple[int, int]) -> store.Compiled:
    key = _key(kernel, capability)
    if not (compiled := store.read(key)):
        with loader.compiling():
            from .compiler import compile_kernel

            code = compile_kernel(kernel, capability)
            compiled = store.Compiled([code.cubin], code.name, [])
            if is_as_keyed():
                store.write(key, compiled)
    return compiled


class _Selection:
    """CuPy's own ``with`` goes back to device 0, which would make a context there in a process that never uses it."""

    __slots__ = ("device", "previous", "stream")

    def __init__(self, device: Any, stream: Any) -> None:
        self.device, self.stream = device, stream

    def __enter__(self) -> None:
        self.previous = driver.ctxGetCurrent()
        self.device.use()
        self.stream.__enter__()

    def __exit__(self, *exception: object) -> None:
        self.stream.__exit__()
        if self.previous:
            driver.ctxSetCurrent(self.previous)


class Hardware:
    """See ``Device``."""

    def __init__(self, number: int) -> None:
        self.device = cupy.cuda.Device(number)
        self.functions: dict[str, Any] = {}
        with _Selection(self.device, cupy.cuda.Stream.null):
            self.capability = divmod(int(self.device.compute_capability), 10)
            self.stream, self.pool = cupy.cuda.Stream(non_blocking=True), cupy.cuda.MemoryPool()
        loader.keep_forever(self)  # a forked child could not destroy the stream

    def selected(self) -> _Selection:
        return _Selection(self.device, self.stream)

    def allocate(self, nbytes: int) -> Any:
        return self.pool.malloc(nbytes)

    def write(self, address: int, values: NDArray[Any]) -> None:
        if values.nbytes:
            runtime.memcpyAsync(address, values.ctypes.data, values.nbytes, runtime.memcpyHostToDevice, self.stream.ptr)
            self.stream.synchronize()  # if another library has pinned the memory, it has not been read yet

    def read(self, address: int, values: NDArray[Any]) -> None:
        if values.nbytes:
            runtime.memcpyAsync(values.ctypes.data, address, values.nbytes, runtime.memcpyDeviceToHost, self.stream.ptr)
        self.stream.synchronize()

    def load(self, kernel: DeviceKernel) -> Callable[[ThreadGrid, Sequence[int]], None]:
        key = _key(kernel, self.capability)  # the same body may have come to refer to other things
        if key not in self.functions:
            compiled, module = _machine_code(kernel, self.capability), cupy.cuda.Module()
            module.load(compiled.objects[0])
            self.functions[key] = module.get_function(compiled.entry)
        function, stream = self.functions[key], self.stream
        # CuPy passes each Python int as an int64.
        return lambda grid, words: function((grid.blocks,), (grid.threads,), tuple(words), grid.shared_bytes, stream)

    def multiply(self, dtype: DType, sizes: Sequence[int], a: Matrices, b: Matrices, c: Matrices, adds: bool) -> None:
        from .packages import cublas

        batch, *shape = sizes
        gemm = cublas.sgemmStridedBatched if dtype == np.float32 else cublas.dgemmStridedBatched
        flips = [cublas.CUBLAS_OP_T if x.transposed else cublas.CUBLAS_OP_N for x in (a, b)]
        factors = np.array([1, adds], dtype)
        alpha, beta = factors.ctypes.data, factors.ctypes.data + dtype.itemsize
        gemm(self.device.cublas_handle, *flips, *shape, alpha, *a[:3], *b[:3], beta, *c[:3], batch)

    def synchronise(self) -> None:
        self.stream.synchronize()

    def synchronise_all(self) -> None:
        runtime.deviceSynchronize()

    def pack(self, elements: Strided, options: dict[str, Any]) -> Capsule:
        first, nbytes = elements.span
        memory = cupy.cuda.UnownedMemory(first, nbytes, elements.owner, self.device.id)
        pointer = cupy.cuda.MemoryPointer(memory, elements.address - first)
        return cupy.ndarray(elements.shape, elements.dtype, pointer, elements.strides).__dlpack__(**options)

    def ask_for(self, array: Any) -> Capsule:
        try:
            return array.__dlpack__(stream=self.stream.ptr, max_version=VERSION)
        except TypeError:  # which is how the protocol tells a producer that has no versions
            return array.__dlpack__(stream=self.stream.ptr)

    def unpack(self, capsule: Capsule) -> Strided:
        array = cupy.from_dlpack(capsule)
        return Strided(array.data.ptr, array.shape, array.strides, array.dtype, array)

    def memory_info(self) -> tuple[int, int]:
        free, total = runtime.memGetInfo()
        return free, total

    def empty_pool(self) -> None:
        self.pool.free_all_blocks()
