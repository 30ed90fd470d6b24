"""``python -m gradloom script.py args...`` runs a program that was written for MXNet."""

import argparse
import runpy
import sys
from pathlib import Path

from ._compat import spawned
from ._compat.alias import alias_mxnet


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m gradloom", description="Run a Python program in which 'import mxnet' gives gradloom."
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module's name")
    parser.add_argument("--warm", action="store_true", help="first compile the usual kernels into the cache")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="a script, and its arguments")
    options = parser.parse_args()
    if options.warm:
        from ._support.warming import warm

        warm()
        if not options.program:
            return
    if not options.program:
        parser.error("name a script to run")
    sys.argv, target = options.program, options.program[0]
    if not options.is_module:
        if not Path(target).exists():
            parser.error(f"there is no file {target}")
        if not sys.flags.safe_path:
            sys.path[0] = str(Path(target).resolve().parent)
    sys.path.insert(1, spawned.__path__[0])
    alias_mxnet()
    if options.is_module:
        runpy.run_module(target, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(target, run_name="__main__")


if __name__ == "__main__":
    main()
