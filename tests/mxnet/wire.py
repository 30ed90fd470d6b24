"""Messages between the two interpreters: a line of JSON each, with arrays in NumPy's format inside."""

import base64
import io
import json

import numpy as np


def _packed(value):
    if hasattr(value, "asnumpy"):
        value = value.asnumpy()
    if isinstance(value, np.ndarray):
        buffer = io.BytesIO()
        np.save(buffer, value, allow_pickle=False)
        return {"array": base64.b64encode(buffer.getvalue()).decode()}
    if isinstance(value, bytes):
        return {"bytes": base64.b64encode(value).decode()}
    if isinstance(value, dict):
        return {"dict": [[_packed(key), _packed(item)] for key, item in value.items()]}
    if isinstance(value, tuple):
        return {"tuple": [_packed(item) for item in value]}
    if isinstance(value, list):
        return [_packed(item) for item in value]
    if isinstance(value, slice):
        return {"slice": _packed([value.start, value.stop, value.step])}
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    return value.item() if isinstance(value, np.generic) else value


_READERS = {
    "array": lambda text: np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False),
    "bytes": base64.b64decode,
    "dict": dict,
    "tuple": tuple,
    "slice": lambda bounds: slice(*bounds),
}


def _unpacked(tagged):
    ((kind, content),) = tagged.items()
    return _READERS[kind](content)


def encode(value):
    return json.dumps(_packed(value)) + "\n"


def decode(line):
    return json.loads(line, object_hook=_unpacked)
