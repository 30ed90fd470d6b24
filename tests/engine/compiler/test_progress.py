"""The note that is shown while compiling lasts."""

import contextlib
import os
import pty
import subprocess
import sys

import pytest

PROGRAM = """
import time
from gradloom.engine.compiler import loader, progress

progress._PATIENCE = {patience}
for _ in range(2):
    with loader.compiling():
        time.sleep(0.4)
    print("between", flush=True)
"""


def on_a_terminal(patience, **variables):
    ours, theirs = pty.openpty()
    command, environment = [sys.executable, "-c", PROGRAM.format(patience=patience)], os.environ | variables
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # which is how a terminal ends
            while piece := os.read(ours, 4096):
                shown += piece
    os.close(ours)
    return shown.decode()


def test_it_is_gone_before_the_program_prints():
    *parts, last = on_a_terminal(0, TERM="xterm").split("between")
    assert len(parts) == 2 and last.strip() == ""
    assert all("compiling kernels" in part and part.endswith("\x1b[K") for part in parts)


@pytest.mark.parametrize(("patience", "terminal"), [(600, "xterm"), (0, "dumb")])
def test_a_short_wait_or_a_plain_terminal_gets_none(patience, terminal):
    assert on_a_terminal(patience, TERM=terminal).split() == ["between"] * 2


def test_a_log_gets_none():
    done = subprocess.run([sys.executable, "-c", PROGRAM.format(patience=0)], capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (["between"] * 2, "")
