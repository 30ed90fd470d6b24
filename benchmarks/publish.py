"""Runs the benchmarks, and writes what each prints into the manual, between the marks that bear its name.

Name some to run only those. Nothing else may run on the machine meanwhile.
"""

import argparse
import os
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from gradloom.engine.compiler import host

HERE = Path(__file__).parent
PAGES = sorted((HERE.parent / "docs").glob("*.md"))
MARKED = r"(<!-- benchmarks/({}) -->\n).*?(<!-- end -->)"


def machine():
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = re.sub(r"\((R|TM)\)| Processor", "", name[1]) if name else "a processor"
    vectors = "AVX-512" if host.has_feature("avx512f") else "AVX2" if host.has_feature("avx2") else "no wide vectors"
    peers = f"PyTorch {version('torch').partition('+')[0]}, JAX {version('jax')}"
    return f"*{os.cpu_count()} cores of {processor} ({host.processor()[0]}, {vectors}); {peers}.*"


def output_of(script, options):
    arguments = ["--mxnet", options.mxnet] if script == "race/race.py" else []
    # Some machines set these for old builds of OpenBLAS, and they would slow the peers.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    command = [sys.executable, HERE / script, *arguments]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def main():
    marked = {found[1]: page for page in PAGES for found in re.findall(MARKED.format(r"\S+"), page.read_text(), re.S)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="*", help=", ".join(marked))
    parser.add_argument("--mxnet", required=True, help="a Python with MXNet 1.9.1")
    options = parser.parse_args()
    for script in options.scripts or marked:
        text, page = f"{output_of(script, options)}\n\n{machine()}\n", marked[script]
        print(text, flush=True)
        found = re.search(MARKED.format(re.escape(script)), old := page.read_text(), re.S)
        page.write_text(old[: found.end(1)] + text + old[found.start(3) :])


if __name__ == "__main__":
    main()
