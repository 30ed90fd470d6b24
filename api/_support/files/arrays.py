"""Lists and dicts of arrays, in MXNet's ``.params`` format or as ``.safetensors``."""

from __future__ import annotations

import io
import math
import os
import struct
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np
import numpy.typing as npt

from gradloom.engine.devices import Context, cpu
from gradloom.engine.errors import BadType, BadValue
from gradloom.engine.launch import Shape
from gradloom.ops import NDArray
from gradloom.ops.core import Spec
from gradloom.ops.core.wrapper import Wrapper
from gradloom.ops.sparse.arrays import Parts, SparseArray
from gradloom.ops.sparse.formats import FORMATS, CSRNDArray
from gradloom.util import is_np_shape

from .atomic import replacing
from .attributes import DTYPE_CODES, STORAGE_CODES
from .errors import reading

Arrays = list[NDArray] | dict[str, NDArray]
Saved = NDArray | Wrapper
Values = npt.NDArray[Any]

LIST_MAGIC, V1, V2, V3 = 0x112, 0xF993FAC8, 0xF993FAC9, 0xF993FACA
DENSE, ROW_SPARSE, CSR = 0, 1, 2
MOST_AXES = 32
MOST_UNLISTED_ROWS = 1 << 26  # of a CSR matrix whose row starts are not in the file
_SAFETENSORS_DTYPES = dict(
    zip(
        ("F32", "F64", "F16", "U8", "I32", "I8", "I64", "BOOL", "I16", "U16", "U32", "U64", "BF16", "C64"),
        DTYPE_CODES[:-1],
        strict=True,
    )
)


def _stored_dtype(name: str) -> np.dtype[Any]:
    return np.dtype({"bfloat16": "uint16", "bool": "uint8"}.get(name, name)).newbyteorder("<")


def _decoded(raw: Any, name: str, shape: Shape) -> Values:
    """Little-endian bytes as values of a supported dtype."""
    values = np.frombuffer(raw, _stored_dtype(name)).reshape(shape)
    if name == "bfloat16":  # the upper half of a float32
        return (values.reshape(-1).astype(np.uint32) << 16).view(np.float32).reshape(shape)
    return values.astype(name, copy=False)


class _Reader:
    """Reads the fields of a ``.params`` file. No size is believed beyond what the file still holds."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.size = file, file.seek(0, os.SEEK_END)
        file.seek(0)

    def take(self, count: int, what: str) -> bytes:
        left = self.size - self.file.tell()
        if count > left:
            raise ValueError(f"it is truncated or corrupt: {what} needs {count} bytes and {left} are left")
        return self.file.read(count)

    def numbers(self, code: str, count: int, what: str) -> tuple[int, ...]:
        return struct.unpack(f"<{count}{code}", self.take(count * struct.calcsize(code), what))

    def number(self, code: str, what: str) -> int:
        return self.numbers(code, 1, what)[0]

    def shape(self, ndim: int | None = None, code: str = "q") -> Shape:
        ndim = self.number("i", "a shape") if ndim is None else ndim
        if ndim == -1:
            raise ValueError("an array was saved without a shape or values")
        if not 0 <= ndim <= MOST_AXES:
            raise ValueError(f"it is corrupt: an array has {ndim} axes")
        shape = self.numbers(code, ndim, "a shape")
        if min(shape, default=0) < 0 or math.prod(filter(None, shape)) >> 60:
            raise ValueError(f"it is corrupt: an array has the shape {shape}")
        return shape

    def dtype(self) -> str:
        code = self.number("i", "a dtype")
        if not 0 <= code < len(DTYPE_CODES):
            raise ValueError(f"it is corrupt: {code} is no dtype")
        return DTYPE_CODES[code]

    def values(self, dtype: str, shape: Shape) -> Values:
        raw = self.take(math.prod(shape) * _stored_dtype(dtype).itemsize, f"an array of shape {shape}")
        return _decoded(raw, dtype, shape)

    def array(self) -> NDArray:
        version = self.number("I", "an array")
        storage = self.number("i", "a storage type") if version in (V2, V3) else DENSE
        if storage not in (DENSE, ROW_SPARSE, CSR):
            raise ValueError(f"it is corrupt: {storage} is no storage type")
        stored = self.shape() if storage != DENSE else None
        shape = self.shape() if version in (V1, V2, V3) else self.shape(version, "I")
        if not shape and version != V3:  # an array that was never set has no more fields
            return NDArray.from_values(np.zeros(0, np.float32), cpu())
        device, _ = self.numbers("i", 2, "a device")
        if device not in Context.devtype2str:
            raise ValueError(f"it is corrupt: {device} is no device type")
        dtype = self.dtype()
        if stored is None:
            return NDArray.from_values(self.values(dtype, shape), cpu())
        index_kinds = [(self.dtype(), self.shape()) for _ in range(storage)]
        # MXNet may write the count of stored values before it is known. The last index array's is always right.
        stored = (*index_kinds[-1][1][:1], *stored[1:])
        values, indices = self.values(dtype, stored), [self.values(*kind) for kind in index_kinds]
        return _sparse(FORMATS[STORAGE_CODES[storage]], shape, values, indices)

    def arrays(self) -> Arrays:
        if self.size < 8 or self.number("Q", "the header") != LIST_MAGIC:
            raise ValueError("it is not a file of MXNet arrays")
        _, count = self.numbers("Q", 2, "the header")
        arrays = [self.array() for _ in range(count)]
        name_count = self.number("Q", "the names")
        if name_count not in (0, count):
            raise ValueError(f"it is corrupt: there are {name_count} names for {count} arrays")
        names = [self.take(self.number("Q", "a name"), "a name").decode() for _ in range(name_count)]
        if len(set(names)) < len(names):
            raise ValueError("two arrays have the same name")
        return dict(zip(names, arrays, strict=True)) if names else arrays


def _sparse(kind: type[SparseArray], shape: Shape, values: Values, indices: list[Values]) -> NDArray:
    """A row-sparse array from its rows' positions, or a CSR one from its row starts and columns."""
    if any(index.ndim != 1 or index.dtype.kind not in "iu" for index in indices):
        raise ValueError("it is corrupt: the indices of a sparse array are no vectors of integers")
    spec = Spec(shape, values.dtype, cpu())
    if not len(values):  # and MXNet may have left the row starts out too
        if kind is CSRNDArray and shape[0] > max(len(indices[0]), MOST_UNLISTED_ROWS):
            raise ValueError(f"it is corrupt: an empty sparse matrix has {shape[0]} rows")
        return kind.empty(spec)
    array = kind.of(spec, Parts(NDArray.from_values(values, cpu()), tuple(x.astype(np.int64) for x in indices)))
    if fault := array._fault_in(array._parts()):
        raise ValueError(f"it is corrupt: in a sparse array, {fault}")
    return array


def _packed(shape: Shape) -> bytes:
    return struct.pack(f"<i{len(shape)}q", len(shape), *shape)


def write_array(file: BinaryIO, array: Saved) -> None:
    """Write one array's record."""
    stored, indices, _ = array._canonical_parts() if isinstance(array, SparseArray) else (array, (), True)
    values = stored.asnumpy()
    version = V2 if array.shape else V3  # in V2, no axes means no values
    if is_np_shape() and not indices:  # MXNet then reads no other
        version = V3
    file.write(struct.pack("<Ii", version, len(indices)) + (_packed(values.shape) if indices else b""))
    file.write(_packed(array.shape) + struct.pack("<3i", cpu().device_typeid, 0, DTYPE_CODES.index(values.dtype.name)))
    for index in indices:
        file.write(struct.pack("<i", DTYPE_CODES.index("int64")) + _packed(index.shape))
    for part in (values, *indices):
        file.write(np.ascontiguousarray(part.reshape(-1), _stored_dtype(part.dtype.name)).data)


def read_array(record: bytes | bytearray) -> NDArray:
    """The array of such a record."""
    with reading("a pickled array"):
        return _Reader(io.BytesIO(record)).array()


def _write_params(file: BinaryIO, arrays: Sequence[Saved], names: Sequence[str]) -> None:
    file.write(struct.pack("<3Q", LIST_MAGIC, 0, len(arrays)))
    for array in arrays:
        write_array(file, array)
    file.write(struct.pack("<Q", len(names)))
    for name in map(str.encode, names):
        file.write(struct.pack("<Q", len(name)) + name)


def _safetensors() -> Any:
    try:
        import safetensors.numpy
    except ImportError:
        raise ImportError(".safetensors files need an extra: pip install 'gradloom[safetensors]'") from None
    return safetensors


def _read_safetensors(content: bytes) -> dict[str, NDArray]:
    library, arrays = _safetensors(), {}
    try:
        tensors = library.deserialize(content)
    except library.SafetensorError as error:
        raise ValueError(f"it is truncated or corrupt: {error}") from None
    for name, tensor in sorted(tensors, key=lambda pair: pair[0]):
        if tensor["dtype"] not in _SAFETENSORS_DTYPES:
            raise NotImplementedError(f"{name} has the dtype {tensor['dtype']}, which gradloom lacks")
        values = _decoded(tensor["data"], _SAFETENSORS_DTYPES[tensor["dtype"]], tuple(tensor["shape"]))
        arrays[name] = NDArray.from_values(values, cpu())
    return arrays


def _read(file: BinaryIO) -> Arrays:
    start = file.read(9)
    if start[8:] != b"{":  # a safetensors file has its header's length and then JSON, where MXNet's has zeros
        return _Reader(file).arrays()
    file.seek(0)
    return _read_safetensors(file.read())


def _check_path(fname: Any, caller: str) -> None:
    if not isinstance(fname, str | os.PathLike):
        raise BadType(f"fname must be a path, not {type(fname).__name__}", caller)


def save(fname: str | os.PathLike[str], data: Saved | Sequence[Saved] | Mapping[str, Saved]) -> None:
    """Write an array, a list of them or a dict of them. The old file stays whole if that fails.

    A name that ends in ``.safetensors`` chooses that format, which needs a dict.
    """
    _check_path(fname, "save")
    items: Any = [data] if isinstance(data, NDArray | Wrapper) else data
    names, arrays = (list(items), list(items.values())) if isinstance(items, Mapping) else ([], items)
    if not isinstance(arrays, list | tuple):
        raise BadValue(f"data must be an NDArray, or a list or dict of them, not {type(data).__name__}", "save")
    if not all(isinstance(array, NDArray | Wrapper) for array in arrays) or not all(
        isinstance(name, str) for name in names
    ):
        raise BadType("only NDArrays can be saved, and only strings can name them", "save")
    is_safetensors = os.fspath(fname).lower().endswith(".safetensors")
    if is_safetensors and not isinstance(data, Mapping):
        raise BadValue("a .safetensors file holds named arrays; pass a dict", "save")
    if is_safetensors and any(array.dtype == np.complex128 for array in arrays):
        raise BadType("a .safetensors file cannot hold complex128; use .params or .npz", "save")
    with replacing(fname) as file:
        if is_safetensors:
            file.write(_safetensors().numpy.save({name: array.asnumpy() for name, array in items.items()}))
        else:
            _write_params(file, arrays, names)


def load(fname: str | os.PathLike[str]) -> Arrays:
    """The arrays in a file, on the CPU: a dict if they have names, and else a list."""
    _check_path(fname, "load")
    with reading(fname), open(fname, "rb") as file:
        return _read(file)


def load_frombuffer(buf: bytes | bytearray | memoryview) -> Arrays:
    """Like ``load``, from a file's bytes."""
    if not isinstance(buf, bytes | bytearray | memoryview):
        raise BadType(f"buf must be bytes, not {type(buf).__name__}", "load_frombuffer")
    with reading("the buffer"):
        return _read(io.BytesIO(buf))
