"""The array as Python, NumPy and the rest of the library see it."""

import copy
import itertools
import math
import operator
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
import scipy.special

import gradloom as mx
import gradloom.numpy as xp
from gradloom import autograd, gluon, nd
from gradloom.numpy._conversion import SUPPORTED

DTYPES = sorted(map(str, SUPPORTED))
each_dtype = pytest.mark.parametrize("dtype", DTYPES)


def outcome(function, *args):
    with warnings.catch_warnings(action="ignore"):
        try:
            result = np.asarray(function(*args))
        except (TypeError, OverflowError) as error:
            return TypeError if isinstance(error, TypeError) else OverflowError
    return result.dtype, result.tolist()


@each_dtype
def test_promotion(dtype):
    values = np.array([1, 2, 100]).astype(dtype)
    others = [np.array([2, 1, 4]).astype(other) for other in DTYPES] + [
        True,
        2,
        -1,
        300,
        0.5,
        1j,
        np.float32(2),
        np.int8(2),
    ]
    for op, other in itertools.product([operator.add, operator.lt, operator.iadd], others):
        ours = xp.asarray(other) if isinstance(other, np.ndarray) else other
        assert outcome(op, xp.array(values), ours) == outcome(op, values.copy(), other), (op, other)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "uint64", "float64"])
def test_operators_at_the_ends_of_a_range(dtype):
    limits = np.finfo(dtype) if dtype == "float64" else np.iinfo(dtype)
    values = np.array([limits.min, limits.max, 0, 1, 7, limits.max - 6 if dtype[0] == "u" else -7], dtype)
    for name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "and_", "or_", "xor", "lshift", "rshift", "ge"]:
        op = getattr(operator, name)
        np.testing.assert_equal(
            outcome(op, xp.array(values)[:, None], xp.array(values)), outcome(op, values[:, None], values)
        )


@each_dtype
def test_printing_pickling_and_copying(dtype):
    values = (np.arange(6).reshape(2, 3) * 1.25).astype(dtype)
    x = xp.array(values)
    for key in (..., 1, (0, 1), (0, 1, ...)):
        assert (repr(x[key]), str(x[key]), f"{x[key]}") == (repr(values[key]), str(values[key]), f"{values[key]}")
        for twin in (pickle.loads(pickle.dumps(x[key])), copy.copy(x[key]), copy.deepcopy(x[key])):
            assert repr(twin) == repr(values[key]) and not xp.shares_memory(twin, x)


@each_dtype
@pytest.mark.parametrize("suffix", [".params", ".safetensors", ".npy", ".npz"])
def test_files_keep_dtypes(dtype, suffix, tmp_path):
    values = np.array([0, 1, np.iinfo(dtype).max if "int" in dtype else 1.5 + 2j if "complex" in dtype else 1.5], dtype)
    x, path = xp.array(values)[::-1], tmp_path / f"x{suffix}"
    if suffix == ".npy":
        xp.save(path, x)
        found = xp.load(path)
    elif suffix == ".npz":
        xp.savez(path, x=x)
        found = xp.load(path)["x"]
    elif (dtype, suffix) == ("complex128", ".safetensors"):
        with pytest.raises(TypeError, match="cannot hold complex128"):
            nd.save(path, {"x": x})
        return
    else:
        nd.save(path, {"x": x})
        found = nd.load(path)["x"].as_np_ndarray()
    np.testing.assert_array_equal(found.asnumpy(), values[::-1], strict=True)


def test_objects_are_never_unpickled(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], object))
    with pytest.raises(ValueError, match=r"load: .*allow_pickle"):
        xp.load(tmp_path / "x.npy")


def test_scalars_serve_as_numbers():
    count, total = xp.arange(3).sum(), xp.ones(2).sum()
    assert list(range(count)) == [0, 1, 2] and [0] * count == [0, 0, 0] and {3: "a"}[count] == "a"
    assert f"{total:.2f}" == "2.00" and round(total / 3, 2) == 0.67 and math.floor(total) == 2
    earlier = total
    total += 1
    assert (earlier, total) == (2, 3)
    with pytest.raises(ValueError, match="ambiguous"):
        bool(xp.ones(2))


def test_both_kinds_share_storage_and_history():
    old = nd.zeros((2, 2))
    new = old.as_np_ndarray()
    new[0] = 1
    new[1].as_nd_ndarray()[:] = 2
    assert old.asnumpy().tolist() == new.tolist() == [[1, 1], [2, 2]]
    old.attach_grad()
    with autograd.record():
        loss = nd.square(xp.cumsum(old.as_np_ndarray()).as_nd_ndarray())[1]
    loss.backward()
    assert old.grad.asnumpy().tolist() == [[4, 4], [0, 0]]


def test_dlpack_shares_views():
    x = xp.arange(6.0).reshape(2, 3) * 1j
    shared = np.from_dlpack(x[::-1, 1:].imag)
    shared[0, 0] = -1
    assert x[1, 1] == -1j and xp.from_dlpack(np.arange(3)).tolist() == [0, 1, 2]


def test_plain_numpy_code_is_differentiated():
    matrix, values = np.arange(6.0).reshape(2, 3), np.array([0.1, 0.2, 0.3])

    def f(x):
        assert isinstance(x, xp.ndarray)
        y = np.zeros(2, like=x)
        y += matrix @ np.sin(x)
        return y.sum() + np.linalg.norm(x) + scipy.special.gammaln(x).sum()

    expected = matrix.sum(0) * np.cos(values) + values / np.linalg.norm(values) + scipy.special.psi(values)
    gradient = mx.grad(f)(values)
    assert type(gradient) is np.ndarray
    np.testing.assert_allclose(gradient, expected)
    assert isinstance(mx.grad(f)(xp.array(values)), xp.ndarray)
    autograd.value_and_grad(lambda x: x.sum() if isinstance(x, nd.NDArray) else None)(values)


def test_transforms_of_numbers_nests_and_constant_branches():
    assert mx.grad(mx.grad(lambda x: x**3))(2) == 12
    assert mx.grad(lambda x: x if x > 0 else 0.0)(-1.0) == 0
    found = mx.grad(lambda p: (p["w"] ** 2).sum() * p["b"])({"w": [1.0, 2.0], "b": 3.0})
    assert found["w"].tolist() == [6, 12] and found["b"] == 5
    np.testing.assert_array_equal(mx.jacobian(np.cumsum)(np.ones(3)), np.tri(3))
    np.testing.assert_array_equal(mx.hessian(lambda x: x @ x)(np.ones(2)), 2 * np.eye(2))


def test_complex_gradients_point_uphill():
    assert mx.grad(lambda z: abs(z) ** 2)(1 + 2j) == pytest.approx(2 + 4j)
    with pytest.raises(TypeError, match="real number"):
        mx.grad(lambda z: z * z)(1j)


def write_to_numpys(x):
    total = np.zeros(2)
    total += x
    return total


def fill_numpys(x):
    np.zeros(2)[0] = x[0]


ESCAPES = [
    np.asarray,
    lambda x: math.exp(x[0]),
    lambda x: x[0].item(),
    lambda x: x.tolist(),
    pickle.dumps,
    np.from_dlpack,
]
ESCAPES += [
    lambda x: np.array([x[0], x[1]]),
    np.i0,
    scipy.special.j0,
    write_to_numpys,
    fill_numpys,
    lambda x: hash(x[0]),
]
ESCAPES += [lambda x: np.setdiff1d(x, [1]), lambda x: x.view("int64"), xp.random.gamma]


@pytest.mark.parametrize("escape", ESCAPES)
def test_no_gradient_is_dropped(escape):
    with pytest.raises((TypeError, ValueError)) as caught:
        mx.grad(lambda x: (escape(x), x.sum())[1])(np.ones(2))
    assert "gradient" in f"{caught.value} {caught.value.__cause__}"


def test_what_we_lack_raises_unless_it_is_a_transforms_constant():
    with pytest.raises(TypeError, match=r"numpy\.i0: gradloom\.numpy lacks it"):
        np.i0(xp.ones(2))
    assert mx.grad(lambda x, data: x * np.i0(data).sum())(1.0, np.zeros(2)) == 2


def test_users_operators_and_blocks_give_the_kind_that_they_get():
    @mx.elementwise
    def cube(x, factor):
        return factor * x**3

    @mx.njit
    def smooth(x):
        for i in range(1, len(x)):
            x[i] += 0.5 * x[i - 1]
        return x[-1]

    x = xp.arange(6.0).reshape(2, 3)
    assert isinstance(cube(x, 2), xp.ndarray) and cube(xp.arange(3), np.ones(3)).tolist() == [0, 1, 8]
    last = smooth(x[:, 1])
    assert isinstance(last, xp.ndarray) and last == x[1, 1] == 4.5
    assert mx.grad(lambda x: smooth(cube(x, 1)))(np.ones(2)).tolist() == [1.5, 3]
    for is_hybrid in (False, True):
        net = gluon.nn.HybridSequential()
        net.add(gluon.nn.Dense(2), gluon.nn.BatchNorm())
        net.initialize()
        net.hybridize(is_hybrid)
        data, found = xp.asarray(x, "float32"), []
        for inputs in (data, data.as_nd_ndarray()):
            with autograd.record():
                loss = gluon.loss.L2Loss()(net(inputs), inputs[:, :2])
            loss.backward()
            assert type(loss) is type(inputs)
            found.append(net[0].weight.grad().asnumpy())
        np.testing.assert_array_equal(*found)


@pytest.mark.slow
def test_importing_compiles_nothing(tmp_path):
    code = "import sys, gradloom.numpy; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, env={"GRADLOOM_CACHE_DIR": str(tmp_path)})
    assert not list(tmp_path.rglob("*.*"))
