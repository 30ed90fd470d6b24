"""Runs under MXNet's Python: executes each script that the tests send, and answers with its ``result``.

Each has a forked process of its own, since MXNet aborts on some calls and corrupts its heap on others.
"""

import os
import signal
import sys
import traceback

import mxnet as mx
import numpy as np
from wire import decode, encode

PATIENCE = 300  # seconds for one script


def answer(script, values):
    scope = {"mx": mx, "np": np, "nd": mx.nd, "autograd": mx.autograd, "result": None, **values}
    try:
        exec(script, scope)
        return encode((scope["result"], None))
    except Exception:
        return encode((None, traceback.format_exc()))


def serve():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what MXNet prints must not get into the answers
    mx.nd.ones(1).wait_to_read()  # starts its engine once for all
    for line in sys.stdin:
        if not os.fork():
            signal.alarm(PATIENCE)
            print(answer(*decode(line)), end="", file=answers, flush=True)
            os._exit(0)
        if os.wait()[1]:
            print(encode((None, "MXNet's process died")), end="", file=answers, flush=True)


if __name__ == "__main__":
    serve()
