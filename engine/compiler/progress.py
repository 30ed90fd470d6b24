"""Tells someone at a terminal why nothing is happening, once compiling has gone on for a while."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator

_PATIENCE, _TICK, _PAUSE = 1.5, 0.25, 1.0  # seconds. Compilations with no such pause between them count as one

# The note follows whatever is on the line, is cut off at its end, and leaves the cursor where it was.
_SHOW, _ERASE = "\x1b7\x1b[?7l{}\x1b[K\x1b[?7h\x1b8", "\x1b[K"


class _Progress:
    def __init__(self) -> None:
        self.kernels = 0
        self._began = self._ended = -_PAUSE
        self._is_open = self._is_shown = False

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        """A scope that compiles. The note is gone when it ends, so it is never among the program's own output."""
        if self._is_open or not os.isatty(2) or os.environ.get("TERM") == "dumb":
            yield
            return
        if time.monotonic() - self._ended > _PAUSE:
            self._began, self.kernels = time.monotonic(), 0
        done = threading.Event()
        ticker = threading.Thread(target=self._tick, args=(done,), name="gradloom-progress", daemon=True)
        self._is_open = True
        try:
            with contextlib.suppress(RuntimeError):  # at a limit, or as Python exits
                ticker.start()
            yield
        finally:
            done.set()
            if ticker.is_alive():
                ticker.join()
            if self._is_shown:
                _write(_ERASE)
            self._ended, self._is_open, self._is_shown = time.monotonic(), False, False

    def _tick(self, done: threading.Event) -> None:
        while not done.is_set():
            if (seconds := time.monotonic() - self._began) > _PATIENCE:
                self._is_shown = True
                _write(_SHOW.format(f"gradloom is compiling kernels for its cache: {self.kernels} in {seconds:.0f} s"))
            done.wait(_TICK)


def _write(text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(2, text.encode())


progress = _Progress()
