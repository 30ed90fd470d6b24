"""Each workload's memory, its first step, and how it scales with threads and with the batch."""

import sys
import tempfile

from contestants import HERE, SIZES, measure

sys.path.append(str(HERE.parent))
from timing import print_header, print_row

print_header(
    "",
    *("MB, eager", "MB, hybrid", "MB, PyTorch eager"),
    *("First step, cold (s)", "First step, warm (s)", "2 threads / 1", "10x batch: time", "10x batch: memory"),
)
for workload in sys.argv[1:] or SIZES:
    sizes = SIZES[workload]
    larger = {key: 10 * size if key in ("batch", "n") else size for key, size in sizes.items()}

    with tempfile.TemporaryDirectory() as folder:

        def ours(mode="hybrid", sizes=sizes, threads=2, workload=workload):
            environment = {"GRADLOOM_CACHE_DIR": folder, "GRADLOOM_NUM_THREADS": str(threads)}
            return measure(f"gradloom {mode}", workload, sizes, **environment)

        cold, _, _ = ours(), ours("eager"), ours(sizes=larger)  # memory is measured without the compiler's
        eager, one, two, large = ours("eager"), ours(threads=1), ours(), ours(sizes=larger)
    memory = eager["mb"], two["mb"], measure("torch eager", workload, sizes)["mb"]
    scaling = one["ms"] / two["ms"], large["ms"] / two["ms"], large["mb"] / two["mb"]
    print_row(workload, *memory, cold["first_s"], two["first_s"], *scaling)
