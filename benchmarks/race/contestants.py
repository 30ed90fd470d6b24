"""Runs one contestant on one workload, in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
SIZES = json.loads((HERE / "sizes.json").read_text())

# Each one's script and mode, and the module that runs MXNet's API.
CONTESTANTS = {
    "gradloom eager": ("with_mx.py", "eager", "gradloom"),
    "gradloom hybrid": ("with_mx.py", "compiled", "gradloom"),
    "mxnet eager": ("with_mx.py", "eager", "mxnet"),
    "torch eager": ("with_torch.py", "eager", ""),
    "mxnet hybrid": ("with_mx.py", "compiled", "mxnet"),
    "torch.compile": ("with_torch.py", "compiled", ""),
    "jax.jit": ("with_jax.py", "compiled", ""),
}


def measure(contestant, workload, sizes, python=sys.executable, **environment):
    """Its first step's seconds, its median milliseconds and its whole process's peak megabytes."""
    script, mode, module = CONTESTANTS[contestant]
    variables = os.environ | {"MX_MODULE": module, "OMP_NUM_THREADS": str(os.cpu_count())} | environment
    command = [python, HERE / script, workload, mode, json.dumps(sizes)]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stderr}\n{workload} failed for {contestant}")
    return json.loads(done.stdout.splitlines()[-1])
