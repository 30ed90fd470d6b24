"""RecordIO: files of byte strings, with an optional index, in MXNet's format."""

import io
import os
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from gradloom.engine.errors import BadValue, MXNetError

from ._support.files.errors import reading
from .image import pixels as images

_MAGIC = struct.pack("<I", 0xCED7230A)
_LENGTH_BITS = 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)  # a record is split wherever it holds the magic number, aligned
_HEADER = struct.Struct("<IfQQ")


class MXRecordIO:
    """Reads (``flag='r'``) or writes (``'w'``) records in order. A reader may be forked or pickled."""

    def __init__(self, uri: str | Path, flag: str) -> None:
        self.is_open = False
        if flag not in ("r", "w"):
            raise BadValue(f"flag must be 'r' or 'w', not {flag!r}", type(self).__name__)
        self.uri, self.flag, self.writable = os.fspath(uri), flag, flag == "w"
        self.open()

    def open(self) -> None:
        """Start at the beginning. A writer empties the file."""
        self.close()
        # Unbuffered and read by position, so that a forked process disturbs nothing.
        self._file, self._position, self.is_open = io.FileIO(self.uri, self.flag), 0, True

    reset = open

    def close(self) -> None:
        """Close the file."""
        if self.is_open:
            self.is_open = False
            self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        if self.writable and self.is_open:
            raise MXNetError("an open writer cannot be copied", self.uri)
        return {name: value for name, value in vars(self).items() if name != "_file"}

    def __setstate__(self, members: dict[str, Any]) -> None:
        vars(self).update(members)
        if self.is_open:
            self._file = io.FileIO(self.uri)

    def _require(self, flag: str) -> None:
        if not self.is_open or self.flag != flag:
            raise MXNetError(f"the file is not open with the flag {flag!r}", self.uri)

    def tell(self) -> int:
        """The offset of the next record."""
        return self._position

    def write(self, buf: bytes) -> None:
        """Add a record."""
        self._require("w")
        data = bytes(memoryview(buf))
        if len(data) >> _LENGTH_BITS:
            raise BadValue(f"a record must be under 512 MiB, but this one has {len(data):,} bytes", self.uri)
        cuts = 4 * np.flatnonzero(np.frombuffer(data, "S4", len(data) // 4) == _MAGIC)
        parts = [data[start:stop] for start, stop in zip([0, *cuts + 4], [*cuts, None], strict=True)]
        kinds = [_FIRST, *[_MIDDLE] * (len(parts) - 2), _LAST] if cuts.size else [_WHOLE]
        record = b"".join(
            _MAGIC + struct.pack("<I", kind << _LENGTH_BITS | len(part)) + part + bytes(-len(part) % 4)
            for kind, part in zip(kinds, parts, strict=True)
        )
        written = 0
        while written < len(record):
            written += os.pwrite(self._file.fileno(), record[written:], self._position + written)
        self._position += written

    def read(self) -> bytes | None:
        """The next record, or ``None`` at the end."""
        record, self._position = self._read_at(self._position)
        return record

    def _offsets(self) -> list[int]:
        """Where each record begins, from their heads alone."""
        offsets, position = [], 0
        while head := os.pread(self._file.fileno(), 8, position):
            kind, length = divmod(int.from_bytes(head[4:], "little"), 1 << _LENGTH_BITS)
            if len(head) < 8 or head[:4] != _MAGIC:
                raise BadValue(f"there is no record at byte {position}; the file is damaged", self.uri)
            offsets += [position] * (kind in (_WHOLE, _FIRST))
            position += 8 + length + -length % 4
        return offsets

    def _read_at(self, position: int) -> tuple[bytes | None, int]:
        self._require("r")
        parts: list[bytes] = []
        while (head := os.pread(self._file.fileno(), 8, position)) or parts:
            kind, length = divmod(int.from_bytes(head[4:], "little"), 1 << _LENGTH_BITS)
            expected = (_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)
            if len(head) < 8 or head[:4] != _MAGIC or kind not in expected:
                raise BadValue(f"there is no record at byte {position}; the file or its index is damaged", self.uri)
            parts.append(os.pread(self._file.fileno(), length, position + 8))
            if len(parts[-1]) < length:
                raise BadValue(f"the record at byte {position} is cut short", self.uri)
            position += 8 + length + -length % 4
            if kind in (_WHOLE, _LAST):
                return _MAGIC.join(parts), position
        return None, position


class MXIndexedRecordIO(MXRecordIO):
    """Records by key. The index is a text file with a key, a tab and an offset on each line."""

    def __init__(self, idx_path: str | Path, uri: str | Path, flag: str, key_type: Callable[[Any], Any] = int) -> None:
        self.idx_path, self.key_type = os.fspath(idx_path), key_type
        super().__init__(uri, flag)

    def open(self) -> None:
        self.idx: dict[Any, int] = {}
        self.keys: list[Any] = []
        if self.writable:
            Path(self.idx_path).write_text("")
        with reading(self.idx_path):
            lines = Path(self.idx_path).read_text("utf-8-sig").splitlines()
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                key, offset = line.rstrip().split("\t")
                self._note(self.key_type(key), int(offset))
            except ValueError:
                raise BadValue(f"line {number} is not a key, a tab and an offset", self.idx_path) from None
        super().open()

    reset = open

    def _note(self, key: Any, offset: int) -> None:
        self.idx[key] = offset
        self.keys.append(key)

    def seek(self, idx: Any) -> None:
        """Go to the record with a key."""
        self._require("r")
        self._position = self.idx[idx]

    def read_idx(self, idx: Any) -> bytes:
        """The record with a key. Threads may call this at once."""
        record, self._position = self._read_at(self.idx[idx])
        if record is None:
            raise BadValue(f"the index puts the key {idx!r} beyond the end of the file", self.uri)
        return record

    def write_idx(self, idx: Any, buf: bytes) -> None:
        """Add a record with a key."""
        key, offset = self.key_type(idx), self._position
        line = f"{key}\t{offset}"
        if line.count("\t") > 1 or len(line.splitlines()) > 1:
            raise BadValue(f"the key {key!r} holds a tab or a line break", self.idx_path)
        self.write(buf)
        with Path(self.idx_path).open("a", encoding="utf-8") as index:
            print(line, file=index)
        self._note(key, offset)


class IRHeader(NamedTuple):
    """What ``pack`` puts before an image. The label is a number, or an array whose length ``flag`` then holds."""

    flag: int
    label: Any
    id: int
    id2: int


def pack(header: Any, s: bytes) -> bytes:
    """A record of a header and some bytes."""
    _, label, *ids = header
    if np.ndim(label) == 0:
        return _HEADER.pack(0, label, *ids) + s
    labels = np.asarray(label, "<f4")
    return _HEADER.pack(labels.size, 0, *ids) + labels.tobytes() + s


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """The header and the bytes of a record from ``pack``."""
    start = _HEADER.size + 4 * int.from_bytes(s[:4], "little")
    if len(s) < start:
        raise BadValue(f"a record of {len(s)} bytes is too short for its header", "recordio.unpack")
    header = IRHeader(*_HEADER.unpack_from(s))
    if header.flag:
        header = header._replace(label=np.frombuffer(s, "<f4", header.flag, _HEADER.size))
    return header, s[start:]


def pack_img(header: Any, img: Any, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """A record of a header and a NumPy image, whose colours are in the order blue, green, red."""
    formats = {".jpg": ("JPEG", {"quality": quality}), ".png": ("PNG", {"compress_level": min(quality, 9)})}
    formats[".jpeg"] = formats[".jpg"]
    if img_fmt.lower() not in formats:
        raise BadValue(f"img_fmt must be '.jpg' or '.png', not {img_fmt!r}", "recordio.pack_img")
    (name, options), file = formats[img_fmt.lower()], io.BytesIO()
    pixels = images.swap_red_and_blue(np.atleast_3d(images.as_dtype(np.asarray(img), np.uint8)))
    images.pillow().fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(file, name, **options)
    return pack(header, file.getvalue())


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, Any]:
    """The header and the NumPy image of a record: in colour (1), in grey (0), or as it was stored (-1).

    As in MXNet, the first two are turned as their EXIF data says.
    """
    header, data = unpack(s)
    pixels = images.swap_red_and_blue(images.decode(data, iscolor, upright=iscolor >= 0))
    return header, pixels[..., 0] if pixels.shape[2] == 1 else pixels
