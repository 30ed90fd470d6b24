"""Attributes as MXNet spells them: every value is a string. Reading one evaluates nothing."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from gradloom.ops.core.dtypes import as_dtype

# The dtype that each number stands for, in arrays' files and in a variable's ``__dtype__``.
DTYPE_CODES = (
    *("float32", "float64", "float16", "uint8", "int32", "int8", "int64", "bool"),
    *("int16", "uint16", "uint32", "uint64", "bfloat16"),
    *("complex64", "complex128"),  # which MXNet lacks
)
_DTYPE_MX_TO_NP = {-1: None} | {code: np.dtype(name).type for code, name in enumerate(DTYPE_CODES[:12])}
_DTYPE_NP_TO_MX = {dtype: code for code, dtype in _DTYPE_MX_TO_NP.items()}
STORAGE_CODES = ("default", "row_sparse", "csr")  # likewise, and in ``__storage_type__``
# Annotations that may be spelled with or without double underscores.
BARE_NOTES = ("ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage")

_CONSTANTS = {"None": None, "True": True, "true": True, "False": False, "false": False}
_INTEGER = re.compile(r"[-+]?[0-9]{1,20}L?")  # Python 2 wrote its long integers with an L
_FLOAT = re.compile(r"[-+]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity|nan)", re.IGNORECASE)
_ROW = r"[(\[][^()\[\]]*[)\]]"
_NESTED = re.compile(rf"[(\[]\s*{_ROW}(\s*,\s*{_ROW})*\s*,?\s*[)\]]")
_WORD = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")
_WORDY_NAMES = ("stype", "layout", "mode", "cudnn_tune")


def _item(text: str) -> Any:
    text = text.strip()
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if _INTEGER.fullmatch(text):
        return int(text.removesuffix("L"))
    if _FLOAT.fullmatch(text):
        return float(text)
    raise ValueError


def literal(text: str, name: str) -> Any:
    """None, a boolean, a number, a tuple of those, or a tuple of such tuples."""
    inner = text.strip()
    try:
        if _NESTED.fullmatch(inner):
            return tuple(literal(row, name) for row in re.findall(_ROW, inner))
        if inner[:1] + inner[-1:] not in ("()", "[]"):
            return _item(inner)
        inner = inner[1:-1].strip()
        return tuple(map(_item, inner.removesuffix(",").split(","))) if inner else ()
    except ValueError:
        raise ValueError(f"the attribute {name} is malformed: {text[:60]!r}") from None


def from_text(text: str, parameter: inspect.Parameter) -> Any:
    """An attribute's value, which must suit the parameter's annotation."""
    name, hint = parameter.name, parameter.annotation
    kinds = set((hint.__name__ if isinstance(hint, type) else str(hint)).split(" | ")) - {"None"}
    is_word = _WORD.fullmatch(text) and text not in _CONSTANTS
    takes_word = kinds & {"str", "_empty"} or isinstance(parameter.default, str) or name.endswith(_WORDY_NAMES)
    if is_word and name.endswith("dtype"):
        return as_dtype(text).name
    if (is_word and takes_word) or (kinds == {"str"} and text != "None"):
        return text
    value = literal(text, name)
    if value is None:
        return None
    if name.endswith("dtype"):
        raise ValueError(f"the attribute {name} must name a dtype, not be {text[:60]!r}")
    if kinds == {"bool"} and value in (0, 1):
        return bool(value)
    wanted = {"bool": bool, "int": int, "float": int | float}.get(kinds.pop() if len(kinds) == 1 else "", object)
    if not isinstance(value, wanted):
        raise ValueError(f"the attribute {name} cannot be {text[:60]!r}")
    return value


def as_text(value: Any, name: str = "") -> str:
    """An attribute's text."""
    if name.endswith("dtype") and value is not None:
        return np.dtype(value).name
    if isinstance(value, list | tuple | range | np.ndarray):
        return f"({', '.join(map(as_text, value))}{',' * (len(value) == 1)})"
    return str(value.item() if isinstance(value, np.generic) else value)


def is_dunder(key: str) -> bool:
    """Whether a key is spelled as an annotation."""
    return len(key) > 4 and key.startswith("__") and key.endswith("__")


def as_notes(given: Mapping[str, Any], on_operator: bool) -> dict[str, str]:
    """Annotations under their stored keys. On an operator all are ``__key__``, which tells them from its attributes."""
    return {
        f"__{key}__" if key in BARE_NOTES or (on_operator and not is_dunder(key)) else key: as_text(value)
        for key, value in given.items()
    }


def declared_shape(notes: Mapping[str, str]) -> tuple[int, ...] | None:
    """The shape that a variable was declared with."""
    shape = literal(notes.get("__shape__", "None"), "__shape__")
    sizes = (shape,) if isinstance(shape, int) else shape
    if sizes is not None and not (isinstance(sizes, tuple) and all(type(n) is int and n >= -1 for n in sizes)):
        raise ValueError(f"the attribute __shape__ cannot be {notes['__shape__'][:60]!r}")
    return sizes


def declared_dtype(notes: Mapping[str, str]) -> np.dtype[Any] | None:
    """The dtype that a variable was declared with."""
    code = literal(notes.get("__dtype__", "-1"), "__dtype__")
    if type(code) is not int or not -1 <= code <= DTYPE_CODES.index("bool"):
        raise ValueError(f"the attribute __dtype__ is {notes['__dtype__'][:60]!r}, which is no supported dtype")
    return None if code < 0 else np.dtype(DTYPE_CODES[code])


def declared_stype(notes: Mapping[str, str]) -> str:
    """The storage type that a variable was declared with."""
    code = literal(notes.get("__storage_type__", "0"), "__storage_type__")
    if type(code) is not int or not -1 <= code < len(STORAGE_CODES):
        raise ValueError(f"the attribute __storage_type__ cannot be {notes['__storage_type__'][:60]!r}")
    return STORAGE_CODES[max(code, 0)]
