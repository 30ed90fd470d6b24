"""A user's script, for ``make test-install`` to check with mypy. Each ignored error is one that mypy must find."""

from typing import assert_type

import gradloom as mx
from gradloom import gluon, nd

a = nd.array([[1.0, 2.0]])
assert_type(a, nd.NDArray)
assert_type(mx.nd.relu(a * a + 1), nd.NDArray)
assert_type(a.sum(axis=1).exp(), nd.NDArray)
assert_type(a.grad, nd.NDArray | None)
assert_type(nd.random.normal(shape=3), nd.NDArray)
assert_type(nd.linalg.gemm2(a, a, transpose_b=True), nd.NDArray)
assert_type(nd.moments(a), list[nd.NDArray])
assert_type(mx.sym.FullyConnected(mx.sym.var("x"), num_hidden=3).relu(), mx.sym.Symbol)
assert_type(mx.gluon.nn.Dense(3), gluon.nn.Dense)
nd.save("a.params", [a])

nd.rellu(a)  # type: ignore[attr-defined]
mx.nd.linalg.gemm3(a)  # type: ignore[attr-defined]
mx.sym.rellu()  # type: ignore[attr-defined]
a.rellu()  # type: ignore[attr-defined]
nd.softmax(a, axes=1)  # type: ignore[call-arg]
nd.relu("a")  # type: ignore[arg-type]
