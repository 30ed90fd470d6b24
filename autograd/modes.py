"""Recording and training modes. Each thread has its own."""

from typing import Any

from gradloom.ops.core import state

from .tape import TAPE


def is_recording() -> bool:
    """Whether operators are being recorded for a backward pass."""
    return state.recorder is not None


def is_training() -> bool:
    """Whether operators such as ``Dropout`` behave as in training."""
    return state.training


def set_recording(is_recording: bool) -> bool:
    """Turn recording on or off, and return the earlier setting."""
    earlier, state.recorder = state.recorder is not None, TAPE if is_recording else None
    return earlier


def set_training(train_mode: bool) -> bool:
    """Turn training mode on or off, and return the earlier setting."""
    earlier, state.training = state.training, bool(train_mode)
    return earlier


class _Scope:
    def __init__(self, recording: bool | None, training: bool) -> None:
        self.recording, self.training = recording, training
        self.earlier: list[tuple[Any, bool]] = []

    def __enter__(self) -> None:
        self.earlier.append((state.recorder, state.training))
        if self.recording is not None:
            state.recorder = TAPE if self.recording else None
        state.training = bool(self.training)

    def __exit__(self, *exception: object) -> None:
        state.recorder, state.training = self.earlier.pop()


def record(train_mode: bool = True) -> _Scope:
    """A ``with`` scope in which operators are recorded, by default in training mode."""
    return _Scope(True, train_mode)


def pause(train_mode: bool = False) -> _Scope:
    """A ``with`` scope in which nothing is recorded, by default in prediction mode."""
    return _Scope(False, train_mode)


def train_mode() -> _Scope:
    """A ``with`` scope in training mode. It leaves recording as it is."""
    return _Scope(None, True)


def predict_mode() -> _Scope:
    """A ``with`` scope in prediction mode. It leaves recording as it is."""
    return _Scope(None, False)
