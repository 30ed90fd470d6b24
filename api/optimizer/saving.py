"""States as bytes, without pickle: a NumPy ``.npz`` archive of the arrays and of JSON that says where they belong."""

import io
import json
import math
import zipfile
from typing import Any

import numpy as np

from gradloom import lr_scheduler
from gradloom.engine.devices import cpu
from gradloom.engine.errors import BadType, BadValue
from gradloom.ops import NDArray, ops

from .optimizer import Optimizer

VERSION = 2

_PLAIN = (type(None), bool, int, float, str)
_ARRAYS = (NDArray, np.ndarray, np.generic)
_BELONG_TO_THE_MODEL = {"param_dict", "sym_info", "idx2name", "lr_scheduler"}


def dumps(value: Any) -> bytes:
    """Numbers, strings, arrays and ``None``, in any lists, tuples and dicts."""
    arrays: list[Any] = []

    def encode(item: Any) -> Any:
        if isinstance(item, _PLAIN):
            return item
        if isinstance(item, _ARRAYS):
            arrays.append(np.asarray(item))
            return ["nd" if isinstance(item, NDArray) else "numpy", len(arrays) - 1]
        if isinstance(item, dict):
            return ["dict", [[encode(key), encode(each)] for key, each in item.items()]]
        if isinstance(item, list | tuple):
            return ["list" if isinstance(item, list) else "tuple", list(map(encode, item))]
        raise BadType(f"a state holds a {type(item).__name__}; only arrays, numbers and strings can be saved")

    outline, file = json.dumps(encode(value)), io.BytesIO()
    np.savez(file, *arrays, outline=np.frombuffer(outline.encode(), np.uint8), allow_pickle=False)
    return file.getvalue()


def loads(data: bytes) -> Any:
    """What ``dumps`` was given, with its arrays on the CPU."""

    def decode(item: Any) -> Any:
        match item:
            case ["nd", number]:
                values = archive[f"arr_{number}"]
                return ops._array(values, cpu(), values.dtype)
            case ["numpy", number]:
                return archive[f"arr_{number}"][()]
            case ["dict", pairs]:
                return {decode(key): decode(each) for key, each in pairs}
            case [kind, items]:
                return {"list": list, "tuple": tuple}[kind](map(decode, items))
        return item

    if data[:1] == b"\x80":
        raise BadValue("these states are a pickle, as MXNet writes, and a pickle can run code; it was not loaded")
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(data)) as archive:
            return decode(json.loads(archive["outline"].tobytes()))
    except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise BadValue(f"these are not an optimizer's states, or they are damaged: {error}") from None


def _is_data(value: Any) -> bool:
    if isinstance(value, dict):
        return _is_data(list(value.items()))
    return all(map(_is_data, value)) if isinstance(value, list | tuple) else isinstance(value, _PLAIN + _ARRAYS)


def _attributes(owner: Any) -> dict[str, Any]:
    found = getattr(owner, "__dict__", {})
    return {name: value for name, value in found.items() if name not in _BELONG_TO_THE_MODEL and _is_data(value)}


def describe(optimizer: Optimizer) -> list[Any]:
    """The classes of an optimizer and its scheduler, and those of their attributes that are data."""
    return [(type(owner).__name__, _attributes(owner)) for owner in (optimizer, optimizer.lr_scheduler)]


def restore(optimizer: Optimizer, description: list[Any], version: int) -> None:
    """Bring an optimizer and its scheduler to where ``describe`` found them, or else change nothing."""
    (name, attributes), (schedule, progress) = description
    if name != type(optimizer).__name__:
        raise BadValue(f"the states are those of {name}, but the optimizer is {type(optimizer).__name__}")
    if schedule not in ("NoneType", type(optimizer.lr_scheduler).__name__):
        built_in = getattr(lr_scheduler, schedule, None)
        if not (isinstance(built_in, type) and issubclass(built_in, lr_scheduler.LRScheduler)):
            raise BadValue(f"the states were saved with the scheduler {schedule}; give the optimizer one first")
        optimizer.lr_scheduler = object.__new__(built_in)
    vars(optimizer).update(attributes)
    if progress:
        vars(optimizer.lr_scheduler).update(progress)
    if version == 1 and progress:
        _undo_decay(optimizer.lr_scheduler)


def _undo_decay(schedule: object) -> None:
    """Version 1 holds a stepped schedule's latest rate as its ``base_lr``, with a count of how far it had come."""
    if isinstance(schedule, lr_scheduler.FactorScheduler):
        times, floor = vars(schedule).pop("count", 0) // schedule.step, schedule.stop_factor_lr
    elif isinstance(schedule, lr_scheduler.MultiFactorScheduler):
        times, floor = vars(schedule).pop("cur_step_ind", 0), 0
    else:
        return
    decay = schedule.factor**times
    first = schedule.base_lr / decay if decay else math.inf
    # At the floor that is only an upper bound.
    schedule.base_lr = min(first, schedule.warmup_final_lr) if times and schedule.base_lr <= floor else first
