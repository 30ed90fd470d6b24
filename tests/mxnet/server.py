"""Runs under MXNet's Python: executes each script that the tests send, and answers with its ``result``."""

import os
import sys
import traceback

import numpy as np
from wire import decode, encode


def serve():
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what MXNet prints must not get into the answers
    import mxnet as mx

    for line in sys.stdin:
        script, values = decode(line)
        scope = {"mx": mx, "np": np, "nd": mx.nd, "autograd": mx.autograd, "result": None, **values}
        try:
            with mx.name.NameManager():
                exec(script, scope)
            answer = encode((scope["result"], None))
            mx.nd.waitall()
        except Exception:
            answer = encode((None, traceback.format_exc()))
        answers.write(answer)
        answers.flush()


if __name__ == "__main__":
    serve()
