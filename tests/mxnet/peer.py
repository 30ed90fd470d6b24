"""The real MXNet in a child process, since it needs an older NumPy and aborts on some calls."""

import inspect
import os
import subprocess
import textwrap
import threading
from pathlib import Path

from .wire import decode, encode

PATIENCE = 120  # seconds for one script

ENVIRONMENT = {
    "MXNET_SUBGRAPH_BACKEND": "NONE",  # its default fusion gives wrong outputs
    "MXNET_ENGINE_TYPE": "NaiveEngine",  # so that a failure belongs to the script that caused it
    "OMP_NUM_THREADS": "1",
}


class Refused(Exception):
    """MXNet raised an error, or its process died."""


class Peer:
    def __init__(self, python):
        self.command, self.child = [python, "-E", str(Path(__file__).with_name("server.py"))], None

    def run(self, script, **values):
        """What a script assigns to ``result``. It sees ``mx``, ``nd``, ``autograd``, ``np`` and the given values.

        Values and results are numbers, strings, bytes, NumPy arrays, and lists, tuples and dicts of them. An NDArray
        arrives as a NumPy array. MXNet's counters for names start anew in each script.
        """
        if self.child is None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            self.child = subprocess.Popen(self.command, env=os.environ | ENVIRONMENT, **pipes)
        watchdog = threading.Timer(PATIENCE, self.child.kill)
        watchdog.start()
        try:
            self.child.stdin.write(encode((textwrap.dedent(script), values)))
            self.child.stdin.flush()
            line = self.child.stdout.readline()
        finally:
            watchdog.cancel()
        if not line:
            self.close()
            raise Refused("MXNet's process died")
        result, error = decode(line)
        if error:
            raise Refused(error)
        return result

    def apply(self, function, *arguments):
        """``function(mx, *arguments)`` under MXNet. The function may use no globals but those of ``run``."""
        source = textwrap.dedent(inspect.getsource(function))
        return self.run(f"{source}\nresult = {function.__name__}(mx, *arguments)", arguments=arguments)

    def close(self):
        if self.child is not None:
            child, self.child = self.child, None
            child.kill()
            child.communicate()
