"""Runs the tests and then the benchmark on a real GPU, from a checkout that is not installed.

Arguments are passed to pytest.
"""

import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TESTS = [
    *(
        f"tests/cuda/test_{name}.py"
        for name in ("device", "parallel_kernels", "own_operators", "transforms", "sharing", "interop")
    ),
    "tests/engine/test_failures.py",
    "tests/ops/test_registry.py",
]


def link_packages(folder):
    """Lay the checkout's folders out as the installed package."""
    places = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-dir"]
    package = folder / "gradloom"
    package.mkdir()
    for path in (ROOT / places.pop("gradloom")).iterdir():
        (package / path.name).symlink_to(path)
    for name, place in places.items():
        (package / name.removeprefix("gradloom.")).symlink_to(ROOT / place)


def main():
    with tempfile.TemporaryDirectory() as folder:
        link_packages(Path(folder))
        search = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))

        def run(*arguments, **variables):
            environment = os.environ | {"PYTHONPATH": search} | variables
            return subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment).returncode

        if status := run("-c", "import gradloom as mx; print(mx.nd.ones(2, mx.gpu()) + 1)"):
            return status
        options = ["-q", "--device=gpu", "--numprocesses=auto", "--maxprocesses=16", "--dist=worksteal", *sys.argv[1:]]
        failed = run("-m", "pytest", *options, *TESTS, GRADLOOM_NUM_THREADS="1")
        return run("benchmarks/gpu.py") or failed


if __name__ == "__main__":
    sys.exit(main())
