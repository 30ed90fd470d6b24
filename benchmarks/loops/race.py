"""Times gradients of Numba functions: six losses against JAX, and kernels against their value alone."""

import copy
import resource
import statistics
import sys
import time
from pathlib import Path

import inputs
import numpy as np
import programs
from scientific import KERNELS

import gradloom

sys.path.append(str(Path(__file__).parents[1]))
from timing import let_other_pools_sleep, median_seconds

SIZES = {
    "ode": (20, 2000),
    "wave": (128, 200),
    "pairs": (1500,),
    "soft_dtw": (400, 300),
    "garch": (100_000,),
    "rays": (128, 5000),
}


def milliseconds(step):
    let_other_pools_sleep()
    return 1e3 * median_seconds(step, seconds=0.5)


def seconds_of_one_call(function, arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def long_wave():
    """It comes before JAX is imported, so that the process's peak memory is its own."""
    gradient = gradloom.value_and_grad(programs.wave)
    for steps in (50, 5000):
        arguments = inputs.wave(512, steps)
        seconds = min(seconds_of_one_call(gradient, arguments) for _ in range(2))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"- `wave` at 512 x 512 for {steps:,} steps: {1e3 * seconds / steps:.2f} ms a step, and {peak} MB")


def race(name, sizes):
    """The least of three medians for each contestant, which take turns."""
    import jax
    import with_jax

    function, arguments = getattr(programs, name), getattr(inputs, name)(*sizes)
    ours, theirs = gradloom.value_and_grad(function), jax.jit(jax.value_and_grad(getattr(with_jax, name)))
    on_device = list(map(jax.numpy.asarray, arguments))
    for found, expected in zip(ours(*arguments), theirs(*on_device), strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-7 * np.abs(expected).max())
    steps = lambda: function(*arguments), lambda: jax.block_until_ready(theirs(*on_device)), lambda: ours(*arguments)
    return np.min([list(map(milliseconds, steps)) for _ in range(3)], axis=0)


def against_jax():
    print("\n| ms | Numba, value only | jax.jit | gradloom | ratio |\n|---|---|---|---|---|")
    ratios = []
    for name, sizes in SIZES.items():
        times = race(name, sizes)
        ratios.append(times[1] / times[2])
        print(f"| {name} | " + " | ".join(f"{x:.3g}" for x in (*times, ratios[-1])) + " |", flush=True)
    print(f"| geometric mean | | | | {statistics.geometric_mean(ratios):.2f} |")


def against_the_function_alone():
    """A kernel writes to its arguments, so each call gets copies, which are made beforehand."""
    costs = {}
    for name, (function, make_arguments, size) in KERNELS.items():
        arguments = make_arguments(size)
        floats = tuple(i for i, x in enumerate(arguments) if getattr(x, "dtype", None) == np.float64)
        times = []
        for each in (function, gradloom.value_and_grad(function, floats)):
            let_other_pools_sleep()
            times.append(1e3 * statistics.median(seconds_of_one_call(each, copy.deepcopy(arguments)) for _ in range(9)))
        costs[name] = times[1] / times[0]
        print(f"{name}: {times[0]:.3g} ms, and {times[1]:.3g} with the gradient", file=sys.stderr)
    mean, geometric = statistics.mean(costs.values()), statistics.geometric_mean(costs.values())
    dearest = ", ".join(f"`{name}` {costs[name]:.1f}" for name in sorted(costs, key=costs.get)[:-4:-1])
    print(f"\nValue and gradient of the {len(costs)} kernels cost {mean:.2f} times the value alone on average,")
    print(f"and {geometric:.2f} by geometric mean. The dearest are {dearest}.")


if __name__ == "__main__":
    long_wave()
    against_jax()
    against_the_function_alone()
