"""Recording and training modes. Each thread has its own."""

from gradloom.ops.core import modes, state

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


class _Recording(modes):
    """Every step of training enters one, so it names its two modes."""

    __slots__ = ("_training",)

    def __init__(self, training: bool) -> None:
        self._training, self._earlier = training, None

    def __enter__(self) -> None:
        active = state.__dict__
        self._earlier = active["recorder"], active["training"], self._earlier
        active["recorder"], active["training"] = TAPE, self._training

    def __exit__(self, kind: object, exception: object, traceback: object) -> None:
        active = state.__dict__
        active["recorder"], active["training"], self._earlier = self._earlier


def record(train_mode: bool = True) -> modes:
    """A ``with`` scope in which operators are recorded, by default in training mode."""
    return _Recording(bool(train_mode))


def pause(train_mode: bool = False) -> modes:
    """A ``with`` scope in which nothing is recorded, by default in prediction mode."""
    return modes(recorder=None, training=bool(train_mode))


def train_mode() -> modes:
    """A ``with`` scope in training mode. It leaves recording as it is."""
    return modes(training=True)


def predict_mode() -> modes:
    """A ``with`` scope in prediction mode. It leaves recording as it is."""
    return modes(training=False)
