"""Times prediction on gradloom and on the engines that people serve with, each in a process of its own.

A ratio is the fastest peer's time over gradloom's. Only OpenVINO and gradloom can be held to AVX2.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent))
from timing import AVX2_ALONE, print_header, print_row  # noqa: E402

PEERS = {"PyTorch": "torch", "ONNX Runtime": "onnxruntime", "OpenVINO": "openvino"}
ROUNDS = 2


def milliseconds(engine, model, sizes, environment):
    script = HERE / ("with_mx.py" if engine == "gradloom" else "with_torch.py")
    command = [sys.executable, script, model, engine, json.dumps(sizes)]
    return float(subprocess.run(command, env=os.environ | environment, check=True, stdout=subprocess.PIPE).stdout)


def in_turn(engines, model, sizes, environment):
    """The least of each one's medians."""
    rounds = [[milliseconds(engine, model, sizes, environment) for engine in engines] for _ in range(ROUNDS)]
    return list(map(min, zip(*rounds, strict=True)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--sizes", type=Path, default=HERE / "sizes.json")
    options = parser.parse_args()
    sizes, ratios = json.loads(options.sizes.read_text()), []
    print_header("ms", *PEERS, "gradloom", "Ratio", "AVX2 alone: OpenVINO", "gradloom", "Ratio")
    for model in options.models or sizes:
        *theirs, ours = in_turn([*PEERS.values(), "gradloom"], model, sizes[model], {})
        narrow = in_turn(["openvino", "gradloom"], model, sizes[model], AVX2_ALONE)
        ratios.append((min(theirs) / ours, narrow[0] / narrow[1]))
        print_row(model, *theirs, ours, ratios[-1][0], *narrow, ratios[-1][1])
    wide, narrow = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print_row("geometric mean", *[""] * 4, wide, "", "", narrow)


if __name__ == "__main__":
    main()
