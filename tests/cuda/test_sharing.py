"""DLPack on a GPU. The other library is CuPy on hardware, and NumPy in the simulator."""

import gc

import numpy as np
import pytest

import gradloom.numpy as xp
from gradloom import MXNetError, autograd, nd
from gradloom.engine import dlpack
from gradloom.engine.cuda.discovery import is_simulated
from tests.helpers import assert_close, leaf

from .comparing import GPU, needs_gpu, on_hardware

pytestmark = needs_gpu


@pytest.fixture
def other():
    return np if is_simulated() else pytest.importorskip("cupy")


class Offered:
    """Another library's array, which says that it is on the GPU."""

    def __init__(self, array, is_read_only=False):
        self.array, self.is_read_only = array, is_read_only

    def __dlpack_device__(self):
        return dlpack.CUDA, 0

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        if self.is_read_only:
            dlpack.mark_read_only(capsule)
        return capsule


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "uint8", "bool"])
def test_writes_show_on_both_sides(other, dtype):
    ours = nd.zeros((2, 3), GPU, dtype)
    theirs = other.from_dlpack(ours)
    theirs[0] = 1
    assert ours.asnumpy().tolist() == [[1, 1, 1], [0, 0, 0]] and theirs.dtype == dtype
    again = nd.from_dlpack(Offered(theirs))
    again[1] = 1
    assert again.context is GPU and theirs.tolist() == ours.asnumpy().tolist() == [[1, 1, 1]] * 2


def test_either_side_may_drop_the_memory_first(other):
    theirs, ours = other.from_dlpack(nd.full(100, 3, GPU)), nd.from_dlpack(Offered(other.full(100, 4.0)))
    gc.collect()
    squatters = [(nd.zeros(100, GPU), other.zeros(100)) for _ in range(5)]
    assert theirs.tolist() == [3] * 100 and ours.asnumpy().tolist() == [4] * 100 and squatters


def test_views_and_complex_numbers(other):
    values = np.arange(12).reshape(3, 4) * (1 + 2j)
    x = xp.asarray(values, device=GPU)
    for view in (lambda z: z, lambda z: z[::-1, 1:], lambda z: z.T.imag, lambda z: z[1:], lambda z: z[:0]):
        theirs = other.from_dlpack(view(x))
        assert theirs.tolist() == xp.from_dlpack(Offered(theirs)).tolist() == view(values).tolist()
    with pytest.raises(ValueError, match="contiguous"):
        nd.from_dlpack(Offered(other.ones((2, 3)).T))


def test_read_only_memory_stays_so(other):
    x = nd.from_dlpack(Offered(other.ones(3), is_read_only=True))
    with pytest.raises(MXNetError, match="not marked writable"):
        x += 1
    assert not x.writable and not dlpack.is_marked_writable(x.__dlpack__(max_version=(1, 0)))
    assert_close(x, [1, 1, 1])


def test_two_arrays_on_one_memory_are_known_to_overlap(other):
    memory = other.arange(2000.0)
    nd.from_dlpack(Offered(memory[1:]))[:] = nd.from_dlpack(Offered(memory[:-1]))
    assert memory.tolist() == [0, *range(1999)]


def test_a_later_write_by_the_other_library_does_not_reach_the_gradient(other):
    with GPU:
        x, before, after = leaf([1, 2]), nd.array([3, 4]), nd.array([5, 6])
    theirs = other.from_dlpack(before)
    with autograd.record():
        y, z = x * before, x * after
    theirs[:] = 0
    y.backward()
    assert_close(x.grad, [3, 4])
    theirs = other.from_dlpack(after)
    z.backward(retain_graph=True)
    theirs[1] = 0
    with pytest.raises(MXNetError, match="broadcast_mul"):
        z.backward()


@on_hardware
def test_each_stream_waits_for_the_other(other):
    x = nd.ones((4096, 4096), GPU)
    with other.cuda.Stream(non_blocking=True):
        for turn in range(1, 4):
            theirs = other.from_dlpack(nd.dot(x, x) * turn)
            assert float(theirs[-1, -1]) == 4096 * turn
            ours = nd.from_dlpack(theirs @ other.ones_like(theirs))
            assert ours[-1, -1].asscalar() == 4096**2 * turn
    assert nd.from_dlpack(nd.to_dlpack_for_read(x)).context is GPU
    assert np.from_dlpack(x[0], device="cpu").sum() == 4096
