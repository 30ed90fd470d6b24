"""Times training steps on gradloom and its peers in turn, once gradloom's results agree with PyTorch's.

A ratio is the fastest peer's time over gradloom's: above 1, gradloom leads.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
from contestants import CONTESTANTS, HERE, SIZES, measure

sys.path.append(str(HERE.parent))
from timing import print_header, print_row

RIVALS = {
    "gradloom hybrid": [name for name in CONTESTANTS if not name.startswith("gradloom")],
    "gradloom eager": ["mxnet eager", "torch eager"],
}


def draw(ratios, path):
    figure, axes = plt.subplots(figsize=(8, 3.4), layout="constrained")
    labels = "hybridized, against the fastest of five", "eager, against the faster eager peer"
    for shift, label, row in zip((-0.2, 0.2), labels, ratios.values(), strict=True):
        bars = axes.bar([i + shift for i in range(len(row))], row.values(), 0.4, label=label)
        axes.bar_label(bars, fmt="%.2f", fontsize=8)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set(xticks=range(len(row)), xticklabels=list(row), ylabel="times the peer's speed")
    axes.margins(y=0.25)
    axes.legend(loc="upper left", ncols=2, frameon=False)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--mxnet", required=True, help="a Python with MXNet 1.9.1; this one needs torch and jax")
    parser.add_argument("--sizes", type=lambda path: json.loads(Path(path).read_text()), default=SIZES)
    parser.add_argument("--rounds", type=int, default=2, help="each time is the least of this many medians")
    parser.add_argument("--chart", default=HERE.parents[1] / "docs" / "race.png")
    options = parser.parse_args()
    sizes = {workload: options.sizes[workload] for workload in options.workloads or options.sizes}
    subprocess.run([sys.executable, HERE / "agreement.py", json.dumps(sizes)], check=True, stdout=sys.stderr)

    print_header("ms a step", *CONTESTANTS, "hybrid ratio", "eager ratio")
    ratios = {ours: {} for ours in RIVALS}
    for workload in sizes:
        times = dict.fromkeys(CONTESTANTS, float("inf"))
        for name in list(CONTESTANTS) * options.rounds:
            python = options.mxnet if name.startswith("mxnet") else sys.executable
            times[name] = min(times[name], measure(name, workload, sizes[workload], python)["ms"])
        for ours, rivals in RIVALS.items():
            ratios[ours][workload] = min(times[rival] for rival in rivals) / times[ours]
        print_row(workload, *times.values(), *(row[workload] for row in ratios.values()))
    print_row(
        "geometric mean", *[""] * len(CONTESTANTS), *(statistics.geometric_mean(r.values()) for r in ratios.values())
    )
    draw(ratios, options.chart)


if __name__ == "__main__":
    main()
