"""einops finds the array libraries that it can use among the subclasses of its own back end."""

from typing import Any

from einops._backends import NumpyBackend

from ._array import ndarray


class GradloomBackend(NumpyBackend):
    """The NumPy functions that it calls dispatch to ours."""

    framework_name = "gradloom.numpy"

    def is_appropriate_type(self, tensor: Any) -> bool:
        return isinstance(tensor, ndarray)
