"""The real MXNet in a child process, since it needs an older NumPy and aborts on some calls."""

import inspect
import os
import subprocess
import textwrap
from pathlib import Path

from .wire import decode, encode

ENVIRONMENT = {
    "MXNET_SUBGRAPH_BACKEND": "NONE",  # its default fusion gives wrong outputs
    "MXNET_ENGINE_TYPE": "NaiveEngine",  # so that a failure belongs to the script that caused it
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class Refused(Exception):
    """MXNet raised an error, or its process died."""


class Peer:
    def __init__(self, python):
        command, pipe = [python, "-E", Path(__file__).with_name("server.py")], subprocess.PIPE
        self.child = subprocess.Popen(command, env=os.environ | ENVIRONMENT, stdin=pipe, stdout=pipe, text=True)

    def run(self, script, **values):
        """What a script assigns to ``result``. It sees ``mx``, ``nd``, ``autograd``, ``np`` and the given values.

        Values and results are numbers, strings, bytes, NumPy arrays, and lists, tuples and dicts of them. An NDArray
        arrives as a NumPy array. Each script starts from a fresh MXNet, its counters for names included.
        """
        print(encode((textwrap.dedent(script), values)), end="", file=self.child.stdin, flush=True)
        result, error = decode(self.child.stdout.readline())
        if error:
            raise Refused(error)
        return result

    def apply(self, function, *arguments):
        """``function(mx, *arguments)`` under MXNet. The function may use no globals but those of ``run``."""
        source = textwrap.dedent(inspect.getsource(function))
        return self.run(f"{source}\nresult = {function.__name__}(mx, *arguments)", arguments=arguments)

    def close(self):
        self.child.communicate()
