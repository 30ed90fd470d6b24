"""``mx.np`` and ``mx.npx`` against MXNet's: on arrays, in a hybridized block, and through each other's exports."""

import contextlib
import inspect
import itertools

import numpy as np
import pytest

import gradloom

from .numpy_calls import CALLS, NOT_HYBRIDIZED_BY_MXNET, RUN_IN_PYTHON_BY_MXNET


def block_for(mx, expression):
    class Block(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, *inputs):
            result = eval(expression, {"np": F.np, "npx": F.npx, **dict(zip("abc", inputs, strict=False))})
            return list(result) if isinstance(result, list | tuple) else result

    return Block()


def outcome_of(mx, block, inputs, with_gradients):
    arrays = [mx.np.array(x, dtype=x.dtype) for x in inputs]
    floats = [x for x in arrays if with_gradients and np.dtype(x.dtype).kind == "f"]
    for x in floats:
        x.attach_grad()
    with mx.autograd.record() if floats else contextlib.nullcontext():
        result = block(*arrays)
    outputs = result if isinstance(result, list) else [result]
    assert all(type(y) is mx.np.ndarray for y in outputs), "the results' class"
    if floats:
        outputs[0].backward(mx.np.array(np.cos(np.arange(outputs[0].size)).reshape(outputs[0].shape), outputs[0].dtype))
    return [y.asnumpy() for y in (*outputs, *[x.grad for x in floats])]


def run(mx, expression, inputs, with_gradients, path):
    with mx.util.np_shape(), mx.util.np_array():
        block = block_for(mx, expression)
        eager = outcome_of(mx, block, inputs, with_gradients)
        if path is None:
            return eager, eager
        block.hybridize()
        hybridized = outcome_of(mx, block, inputs, with_gradients)
        block.export(path)
        return eager, hybridized


def run_file(mx, inputs, path):
    with mx.util.np_shape(), mx.util.np_array():
        symbol = mx.sym.load(f"{path}-symbol.json").as_np_ndarray()
        names = ["data"] if len(inputs) == 1 else [f"data{i}" for i in range(len(inputs))]
        used = {name: x for name, x in zip(names, inputs, strict=True) if name in symbol.list_inputs()}
        block = mx.gluon.SymbolBlock(symbol, [mx.sym.var(name).as_np_ndarray() for name in used])
        return outcome_of(mx, block, list(used.values()), False)


def in_mxnet(mxnet, program, *arguments):
    source = "\n".join(map(inspect.getsource, (block_for, outcome_of, program)))
    return mxnet.run(f"import contextlib\n{source}\nresult = {program.__name__}(mx, *arguments)", arguments=arguments)


def drawn(description, seed):
    """An array from its dtype and sizes, such as "f4:2,3". Floats lie from 0.2 to 0.9, and integers from 0 to 2."""
    dtype, _, sizes = description.partition(":")
    shape, rng = [int(size) for size in sizes.split(",") if size], np.random.default_rng(seed)
    return np.asarray(rng.uniform(0.2, 0.9, shape) if dtype[0] == "f" else rng.integers(0, 3, shape)).astype(dtype)


def assert_agree(ours, theirs, where):
    assert len(ours) == len(theirs), where
    for i, (x, y) in enumerate(zip(ours, theirs, strict=True)):
        tolerance = 1e-2 if y.dtype == np.float16 else 1e-4
        np.testing.assert_allclose(x, y, tolerance, tolerance, err_msg=f"{where}, array {i}", strict=True)


@pytest.mark.parametrize(("expression", "descriptions", "with_gradients"), CALLS, ids=[f"{a} {b}" for a, b, _ in CALLS])
def test_a_call_agrees(mxnet, expression, descriptions, with_gradients, tmp_path):
    inputs = list(map(drawn, descriptions.split(), itertools.count()))
    here = str(tmp_path / "ours")
    there = None if any(name in expression for name in NOT_HYBRIDIZED_BY_MXNET) else str(tmp_path / "theirs")
    theirs = in_mxnet(mxnet, run, expression, inputs, with_gradients, there)
    ours = run(gradloom, expression, inputs, with_gradients, here)
    assert_agree(ours[0], theirs[0], "eager")
    assert_agree(ours[1], theirs[1], "hybridized")
    outputs = run_file(gradloom, inputs, here)
    assert_agree(outputs, theirs[1][: len(outputs)], "our file")
    if there:
        assert_agree(run_file(gradloom, inputs, there), outputs, "MXNet's file")
    if there and not any(name in expression for name in RUN_IN_PYTHON_BY_MXNET):
        assert_agree(outputs, in_mxnet(mxnet, run_file, inputs, here), "our file in MXNet")
