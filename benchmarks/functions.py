"""Array programs under jit, grad, vmap and scan, beside JAX. Both libraries run the same text.

Each is run in a process of its own, twice over, so that its first call is timed with the kernels on disk.
"""

import itertools
import json
import statistics
import subprocess
import sys
import time

import numpy
from timing import median_seconds

rng = numpy.random.default_rng(0)


def drawn(*shape, scale=1.0, dtype="float64"):
    return np.asarray(rng.normal(0, scale, shape).astype(dtype))


def dense_layers(widths, dtype):
    pairs = itertools.pairwise(widths)
    return [(drawn(m, n, scale=m**-0.5, dtype=dtype), drawn(n, scale=0.1, dtype=dtype)) for m, n in pairs]


def predict(layers, x):
    *hidden, (weight, bias) = layers
    for w, b in hidden:
        x = np.tanh(x @ w + b)
    return x @ weight + bias


def chain():
    """The gradient of 200 operators on 64 elements."""

    def horner(x):
        total = x
        for _ in range(100):
            total = total * x + x
        return total.sum()

    return library.grad(horner), drawn(64, scale=0.1, dtype="float32")


def sgd_step():
    """A step of a small network."""

    def step(layers, x, y):
        slopes = library.grad(lambda layers: np.mean((predict(layers, x) - y) ** 2))(layers)
        return [(w - 0.1 * dw, b - 0.1 * db) for (w, b), (dw, db) in zip(layers, slopes, strict=True)]

    return step, dense_layers([64, 64, 64, 10], "float32"), *(drawn(32, n, dtype="float32") for n in (64, 10))


def clipped_gradients():
    """The sum of each example's gradient, cut to a length of 1."""
    gradient = library.grad(lambda layers, x, y: np.sum((predict(layers, x) - y) ** 2))

    def total(layers, x, y):
        each = [g for layer in library.vmap(gradient, (None, 0, 0))(layers, x, y) for g in layer]
        lengths = np.sqrt(sum((g**2).reshape(len(x), -1).sum(1) for g in each))
        return [np.tensordot(np.minimum(1, 1 / lengths), g, 1) for g in each]

    return total, dense_layers([100, 128, 10], "float32"), *(drawn(64, n, dtype="float32") for n in (100, 10))


def pinn():
    """The gradient of a network's error in an oscillator's equation, which takes third derivatives."""

    def error(layers, t):
        def position(t):
            return predict(layers, t[None])[0]

        return library.grad(library.grad(position))(t) + 4 * position(t)

    loss = library.grad(lambda layers, times: np.mean(library.vmap(error, (None, 0))(layers, times) ** 2))
    return loss, dense_layers([1, 32, 32, 1], "float64"), drawn(512)


def leapfrog():
    """100 steps on the posterior of a logistic regression."""
    features, signs = drawn(200, 10), np.sign(drawn(200))
    force = library.grad(lambda q: -np.sum(np.logaddexp(0.0, -signs * (features @ q))) - q @ q / 2)

    def step(state, _):
        momentum = state[1] + 0.01 * force(state[0])
        return (state[0] + 0.01 * momentum, momentum), None

    return (lambda *state: loops.scan(step, state, None, length=100)[0]), drawn(10), drawn(10)


def kalman():
    """The likelihood of 500 observations under a filter of 4 states, and its gradient."""
    sensor = drawn(2, 4)

    def likelihood(motion, observations):
        def step(belief, seen):
            mean, spread = motion @ belief[0], motion @ belief[1] @ motion.T + 0.1 * np.eye(4)
            surprise, doubt = seen - sensor @ mean, sensor @ spread @ sensor.T + np.eye(2)
            gain = np.linalg.solve(doubt, sensor @ spread).T
            cost = surprise @ np.linalg.solve(doubt, surprise) + np.linalg.slogdet(doubt)[1]
            return (mean + gain @ surprise, spread - gain @ sensor @ spread), cost

        return loops.scan(step, (np.zeros(4), np.eye(4)), observations)[1].sum()

    return library.value_and_grad(likelihood), drawn(4, 4, scale=0.3), drawn(500, 2)


def gaussian_process():
    """The marginal likelihood of 400 points, and its gradient."""

    def likelihood(log_scales, x, y):
        scaled = x / np.exp(log_scales)
        distances = ((scaled[:, None] - scaled[None]) ** 2).sum(-1)
        factor = np.linalg.cholesky(np.exp(-distances / 2) + 0.1 * np.eye(len(x)))
        return np.sum(np.linalg.solve(factor, y) ** 2) / 2 + np.log(np.diagonal(factor)).sum()

    return library.value_and_grad(likelihood), drawn(4, scale=0.1), drawn(400, 4), drawn(400)


def conjugate_gradients():
    """A screened Poisson equation on 128 by 128 cells, solved to convergence."""

    def step(state):
        solution, residual, direction, error = state
        around = np.pad(direction, 1)
        image = 4.1 * direction - around[2:, 1:-1] - around[:-2, 1:-1] - around[1:-1, 2:] - around[1:-1, :-2]
        length = error / np.sum(direction * image)
        residual = residual - length * image
        new_error = np.sum(residual * residual)
        return solution + length * direction, residual, residual + new_error / error * direction, new_error

    def solve(source):
        return loops.while_loop(lambda state: state[3] > 1e-12, step, (0 * source, source, source, np.sum(source**2)))[
            0
        ]

    return solve, drawn(128, 128)


PROGRAMS = [chain, sgd_step, clipped_gradients, pinn, leapfrog, kalman, gaussian_process, conjugate_gradients]


def arrays_in(nest):
    return [x for part in nest for x in arrays_in(part)] if isinstance(nest, list | tuple) else [nest]


def measure(program, wait):
    """The milliseconds of a call, the seconds of the first, and a number that sums the results up."""
    function, *arguments = program()
    compiled, start = library.jit(function), time.perf_counter()
    results = list(map(numpy.asarray, arrays_in(compiled(*arguments))))
    first = time.perf_counter() - start
    seconds = median_seconds(lambda: list(map(wait, arrays_in(compiled(*arguments)))), seconds=1)
    return 1e3 * seconds, first, sum(float(abs(x).sum()) for x in results)


def in_a_process(program, name):
    command = [sys.executable, __file__, program.__name__, name]
    runs = [json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout) for _ in range(2)]
    return numpy.min(runs, axis=0)


def race():
    print("\n| | jax.jit (ms) | gradloom (ms) | Ratio | First call: JAX (s) | gradloom (s) |\n" + "|---" * 6 + "|")
    ratios = []
    for program in PROGRAMS:
        theirs, ours = in_a_process(program, "jax"), in_a_process(program, "gradloom")
        numpy.testing.assert_allclose(ours[2], theirs[2], rtol=1e-4)
        ratios.append(theirs[0] / ours[0])
        row = theirs[0], ours[0], ratios[-1], theirs[1], ours[1]
        print(f"| {program.__name__} | " + " | ".join(f"{x:.3g}" for x in row) + " |", flush=True)
    print(f"| geometric mean | | | {statistics.geometric_mean(ratios):.2f} | | |")


if len(sys.argv) == 1:
    race()
elif sys.argv[2] == "jax":
    import jax as library
    import jax.lax as loops
    import jax.numpy as np

    library.config.update("jax_enable_x64", True)
    print(json.dumps(measure(globals()[sys.argv[1]], lambda x: x.block_until_ready())))
else:
    import gradloom as library
    import gradloom as loops
    import gradloom.numpy as np

    print(json.dumps(measure(globals()[sys.argv[1]], lambda x: x.wait_to_read())))
