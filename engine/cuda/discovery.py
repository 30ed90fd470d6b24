"""Finds the GPUs, or says what is missing."""

import importlib.util
import os

from ..errors import MXNetError
from .device import Device

_OTHERWISE = "or set NUMBA_ENABLE_CUDASIM=1 to simulate a GPU"


def is_simulated() -> bool:
    """Whether Numba's own switch for simulating a GPU is on."""
    return os.environ.get("NUMBA_ENABLE_CUDASIM", "0") not in ("", "0")


def _has_packages() -> bool:
    return all(map(importlib.util.find_spec, ("cupy", "numba_cuda")))


def num_gpus() -> int:
    """How many GPUs can be used: none without a driver or the ``cuda`` extra, and one in the simulator."""
    if is_simulated():
        return 1
    if not _has_packages():
        return 0
    from . import hardware

    return hardware.count()


def open_device(number: int) -> Device:
    """The GPU with a number."""
    count = num_gpus()
    if not count and not _has_packages():
        raise MXNetError(f"gpu({number}) needs the CUDA packages; run pip install 'gradloom[cuda]', {_OTHERWISE}")
    if not count:
        raise MXNetError(f"no GPU was found; install an NVIDIA driver of version 580 or later, {_OTHERWISE}")
    if number >= count:
        raise MXNetError(f"there is no gpu({number}); the last is gpu({count - 1})")
    if is_simulated():
        from .simulator import Simulator

        return Simulator()
    from .hardware import Hardware

    return Hardware(number)
