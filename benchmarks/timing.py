"""What the benchmarks share: the timer, and their tables."""

import statistics
import time

AVX2_ALONE = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c,+bmi,+bmi2",
    "OPENBLAS_CORETYPE": "Haswell",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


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


def print_row(*cells):
    print("| " + " | ".join(cell if isinstance(cell, str) else f"{cell:.3g}" for cell in cells) + " |", flush=True)


def print_header(*titles):
    print_row(*titles)
    print("|---" * len(titles) + "|")
