"""What every contestant's script shares: it is given a workload, a mode and sizes, and prints its figures."""

import json
import statistics
import sys
import time


def peak_megabytes():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def median_ms(step, sync, seconds=1.0):
    """The median time of one step, each waited for, after a warm-up."""
    for _ in range(5):
        sync(step())
    times, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end or len(times) < 5:
        start = time.perf_counter()
        sync(step())
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3


def main(workloads, sync):
    name, mode, sizes = sys.argv[1:4]
    start = time.perf_counter()
    step = workloads[name](mode == "compiled", **json.loads(sizes))
    sync(step())
    first = time.perf_counter() - start
    ms = median_ms(step, sync)
    print(json.dumps({"first_s": first, "ms": ms, "mb": peak_megabytes()}))
