"""Programs with loops and branches, for ``nd`` or ``sym`` of either library. It imports neither."""

import numpy as np


def inputs_for():
    rng = np.random.default_rng(0)
    shapes = {"data": (4, 3), "a": (3,), "b": (3,), "w": (3,)}
    return {name: rng.uniform(0.5, 1, shape).astype("float32") for name, shape in shapes.items()}


def foreach(F, data, a, b, w):
    outer = w * 2
    ys, states = F.contrib.foreach(lambda x, s: ([x * outer + s[0], s[1]], [F.tanh(s[1] + x), s[0]]), data, [a, b])
    return [*ys, *states]


def while_loop(F, data, a, b, w):
    ys, states = F.contrib.while_loop(lambda p, q: F.sum(p) < 7, lambda p, q: (q * w, [p + w, q * p]), [a, b], 6)
    return [ys, *states]


def while_loop_without_outputs(F, data, a, b, w):
    return F.contrib.while_loop(lambda p, q: F.sum(p) < 99, lambda p, q: ([], [p + w, q * p]), [a, b], 3)[1]


def cond(F, data, a, b, w):
    return F.contrib.cond(F.sum(a) < F.sum(b), lambda: [a * w, data * 2], lambda: [b + w, data * data])


def nested(F, data, a, b, w):
    def turn(x, state):
        y = F.contrib.cond(F.sum(x) > 2.1, lambda: x * state, lambda: state - w)
        return y, y * b

    return list(F.contrib.foreach(turn, data, a))


PROGRAMS = {f.__name__: f for f in (foreach, while_loop, while_loop_without_outputs, cond, nested)}
