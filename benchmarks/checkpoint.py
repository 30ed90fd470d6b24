"""The time of one prediction with an MXNet checkpoint. Run it with gradloom's Python, and then with MXNet's.

python benchmarks/checkpoint.py gradloom PREFIX 1 3 480 640
"""

import importlib
import sys

from timing import median_seconds

mx, prefix, shape = importlib.import_module(sys.argv[1]), sys.argv[2], tuple(map(int, sys.argv[3:]))
symbol, parameters, states = mx.model.load_checkpoint(prefix, 0)
executor = symbol.simple_bind(mx.cpu(), grad_req="null", data=shape)
executor.copy_params_from(parameters, states, allow_extra_params=True)
executor.arg_dict["data"][:] = mx.nd.random.uniform(0, 255, shape)
print(f"{median_seconds(lambda: executor.forward(is_train=False), mx.nd.waitall, seconds=2) * 1e3:.2f} ms")
