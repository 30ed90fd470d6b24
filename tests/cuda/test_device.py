"""The GPU beside the CPU, at sizes that reach every path of its kernels. It runs on hardware or in the simulator."""

import threading

import numpy as np
import pytest

import gradloom as mx
from gradloom import MXNetError, autograd, gluon, nd
from gradloom.engine.cuda import steps
from gradloom.engine.cuda.discovery import is_simulated
from gradloom.engine.launch import Launch, Program, Scratch, Slot, Write
from tests.helpers import assert_close, leaf, run_python

from .comparing import CPU, GPU, compare, needs_gpu, on_hardware

pytestmark = needs_gpu


@pytest.mark.parametrize("shapes", [((1031,), (1031,)), ((7, 1, 45), (6, 1)), ((129,), (1,))], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
def test_elementwise(shapes, dtype):
    compare(lambda a, b: a * b + a, *shapes, dtype=dtype)


@pytest.mark.parametrize("reduce", [nd.sum, nd.mean, nd.max])
@pytest.mark.parametrize(
    ("shape", "axis"),
    [((4100,), 0), ((2, 300), 1), ((9, 40), 1), ((300, 3), 0), ((3, 5, 7, 20), (0, 3)), ((4096, 2), 1)],
    ids=str,
)
def test_reductions(reduce, shape, axis):
    compare(lambda x: reduce(x, axis), shape)


def test_halves_are_accumulated_in_float32():
    assert nd.ones(5000, GPU, "float16").sum().asscalar() == 5000


@pytest.mark.parametrize("function", [nd.softmax, nd.log_softmax])
@pytest.mark.parametrize("shape", [(300, 3), (9, 37), (2, 300), (2, 1100), (1, 12_300)], ids=str)
def test_softmax(function, shape):
    compare(function, shape)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize(("shape", "axes"), [((33, 70), (1, 0)), ((17, 2, 32), (2, 1, 0))], ids=str)
def test_transpose(shape, axes, dtype):
    compare(lambda x: x.transpose(axes), shape, dtype=dtype)


@pytest.mark.parametrize("transpose_a", [False, True])
@pytest.mark.parametrize("transpose_b", [False, True])
def test_products(transpose_a, transpose_b):
    shapes = (3, 7, 5) if transpose_a else (3, 5, 7), (3, 4, 7) if transpose_b else (3, 7, 4)
    compare(lambda a, b: nd.batch_dot(a[1:], b[:2], transpose_a, transpose_b), *shapes)


def test_product_with_a_bias():
    compare(lambda x, w, b: nd.FullyConnected(x, w, b, 3), (5, 7), (3, 7), (3,))


@on_hardware
@pytest.mark.parametrize(
    "function", [lambda x: x * x[0], lambda x: x.sum(0), lambda x: x.sum(1), nd.mean, nd.softmax, nd.transpose]
)
def test_many_blocks(function):
    compare(function, (4099, 1031))


@on_hardware
def test_more_elements_than_32_bits_count():
    x = nd.ones((1 << 32) + 5, GPU, "uint8")
    x[-2:] = 7
    assert (x + x).max().asscalar() == 14


def test_threads_share_bounded_scratch_by_taking_several_items(monkeypatch):
    def body(start, stop, out, first, second):
        for i in range(start, stop):
            first[19], second[0] = i, 2 * i
            out[i] = first[19] + second[0]

    monkeypatch.setattr(steps, "_SCRATCH_BYTES", 1000)
    out = Slot.new((50,), "int64", True)
    launch = Launch(body, Write(out), Scratch((20,), out.dtype), Scratch((1,), out.dtype), over=50, cost=1)
    buffer = GPU.backend.compile(Program([launch], [], [], [out]))()
    assert_close(GPU.backend.download(buffer, out.shape, out.dtype), 3 * np.arange(50))


def test_copies_between_devices_carry_gradients():
    with CPU:
        x = leaf([1, 2, 3])
    with autograd.record():
        y = (x.as_in_context(GPU) ** 2).copyto(CPU)
    y.backward()
    assert x.grad.context is CPU
    assert_close(x.grad, [2, 4, 6])


def test_a_copy_is_ordered_with_writes_on_both_sides():
    x, y = nd.zeros(3000, CPU), nd.zeros(3000, GPU)
    x += 1
    x.copyto(y)
    x += 1
    back = y.copyto(CPU)
    y += 5
    assert [z.asnumpy()[-1] for z in (x, y, back)] == [2, 6, 1]


def test_mixing_devices_raises():
    with pytest.raises(ValueError, match="different devices"):
        nd.ones(2, CPU) + nd.ones(2, GPU)


def test_a_device_that_is_not_there():
    with pytest.raises(MXNetError, match="there is no gpu"):
        nd.ones(2, mx.gpu(mx.context.num_gpus()))


def test_a_bad_index_is_the_same_error_on_both():
    messages = set()
    for context in (CPU, GPU):
        with context, pytest.raises(IndexError) as caught:
            nd.take(nd.ones(4), nd.array([1, 9]), mode="raise").asnumpy()
        messages.add(str(caught.value))
    assert messages == {"take: index 9 is out of range for an axis of size 4"}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_seed_gives_the_same_uniform_numbers(dtype):
    draws = []
    for context in (CPU, GPU):
        mx.random.seed(3)
        draws.append(nd.random.uniform(shape=500, ctx=context, dtype=dtype).asnumpy())
    np.testing.assert_array_equal(*draws)


def test_backward_notices_a_write_through_a_view():
    with GPU:
        x, w = leaf([1, 2]), nd.ones(2)
    with autograd.record():
        y = x * w
    w[1:][:] = 3
    with pytest.raises(MXNetError, match="broadcast_mul"):
        y.backward()


def test_storage_is_sole_until_it_has_a_view():
    x = nd.ones(4, GPU)
    assert GPU.backend.is_sole(x._data, 16)
    view = x[1:]
    assert not GPU.backend.is_sole(x._data, 16) and GPU.backend.overlaps(x._data, view._data)
    del view
    assert GPU.backend.is_sole(x._data, 16)


def test_threads_can_share_a_device():
    total = nd.zeros(40, GPU)

    def work():
        for _ in range(20):
            nd.add(total, nd.ones((3, 40), GPU).sum(0), out=total)

    threads = [threading.Thread(target=work) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_close(total, np.full(40, 180))


def test_memory_can_be_measured_and_given_back():
    kept = nd.ones(10, GPU)
    GPU.empty_cache()
    free, total = mx.context.gpu_memory_info()
    assert 0 < free <= total and kept.sum().asscalar() == 10


@pytest.mark.skipif(is_simulated() or mx.context.num_gpus() < 2, reason="needs two GPUs")
def test_the_second_gpu_alone_makes_no_context_on_the_first():
    code = "nd.ones(2, mx.gpu(1)).asnumpy()\nfrom cuda.bindings import driver\n"
    assert run_python(code + "print(driver.cuDevicePrimaryCtxGetState(driver.cuDeviceGet(0)[1])[2])") == "0"


def test_a_hybridized_network_trains_as_on_the_cpu():
    weights = []
    for context in (CPU, GPU):
        mx.random.seed(0)
        net = gluon.nn.HybridSequential()
        net.add(gluon.nn.Dense(6, "tanh"), gluon.nn.Dense(3))
        net.initialize(ctx=context)
        net.hybridize()
        trainer, loss = gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.9}), gluon.loss.SoftmaxCELoss()
        x, labels = nd.random.uniform(shape=(4, 5), ctx=context), nd.array([0, 2, 1, 2], context)
        for _ in range(3):
            with autograd.record():
                error = loss(net(x), labels)
            error.backward()
            trainer.step(4)
        weights.append(net[0].weight.data().asnumpy())
    assert_close(*weights)
