"""A script that ends an MPICH job if one of this host's ranks has gone. It runs until its input is closed.

Its arguments are the socket to the launcher, and the number of ranks on this host.
"""

import contextlib
import select
import socket
import sys
import time
from pathlib import Path


def running_children(parent: int) -> int:
    """How many of a process's children have not ended."""
    count = 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError):
            state, its_parent = path.read_bytes().rpartition(b")")[2].split()[:2]
            count += int(its_parent) == parent and state != b"Z"
    return count


def watch(line: socket.socket, expected: int) -> None:
    launcher = int.from_bytes(line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)[:4], sys.byteorder)
    misses = 0  # the launcher may still be starting them
    while launcher and not select.select([sys.stdin], [], [], 1)[0]:
        misses = misses + 1 if 0 < running_children(launcher) < expected else 0
        if misses == 3:
            print("gradloom: another rank has ended before it made its store", file=sys.stderr, flush=True)
            time.sleep(0.2)  # the launcher drops the output that it has not yet passed on
            line.sendall(b"cmd=abort exitcode=1\n")


if __name__ == "__main__":
    watch(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))
