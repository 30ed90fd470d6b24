"""Run by ``make test-install`` from outside the checkout, whose path is its argument, against an installed wheel."""

import importlib.metadata
import sys
from pathlib import Path

import gradloom as mx

checkout = Path(sys.argv[1])
sources = {
    Path("gradloom", *path.relative_to(checkout).parts[folder == "api" :])
    for folder in ("api", "autograd", "engine", "graph", "ops")
    for path in (checkout / folder).rglob("*.py*")
    if path.suffix != ".pyc"
}
installed = {Path(file) for file in importlib.metadata.files("gradloom") if file.suffix != ".pyc"}
installed -= {file for file in installed if file.parts[0].endswith(".dist-info")}
assert installed == sources | {Path("gradloom/py.typed")}, installed ^ sources
assert Path(mx.__file__).is_relative_to(sys.prefix)

net = mx.gluon.nn.Dense(1, weight_initializer="ones")
net.initialize()
net.hybridize()
with mx.autograd.record():
    y = net(mx.nd.array([[1, 2]]))
y.backward()
assert y.asscalar() == 3 and net.weight.grad().asnumpy().tolist() == [[1, 2]]
print("The wheel holds gradloom alone, and works with no extras.")
