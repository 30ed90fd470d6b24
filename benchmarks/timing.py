"""The timer that the benchmarks share."""

import statistics
import time


def median_seconds(step, finish=lambda: None, seconds=0.2, repeat=1):
    """The median time of a step, after a warm-up. ``finish`` waits for each batch of ``repeat`` steps."""
    times, end = [], None
    while len(times) < 7 or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(repeat):
            step()
        finish()
        times.append((time.perf_counter() - start) / repeat)
        end = end or time.perf_counter() + seconds
    return statistics.median(times[2:])


def let_other_pools_sleep():
    """A library's threads spin for a while after its last call, and would slow the next contestant."""
    time.sleep(0.15)
