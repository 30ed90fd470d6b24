"""Another library's writes never change a gradient unnoticed, and its read-only memory is never written."""

import mmap

import numpy as np
import pytest

from gradloom import MXNetError, autograd, nd
from gradloom.graph import CachedFunction
from tests.helpers import assert_close, leaf


class Product(autograd.Function):
    def forward(self, x, w):
        self.save_for_backward(x)
        self.again = x
        return x * w

    def backward(self, g):
        return None, g * (self.saved_tensors[0] + self.again) / 2


PRODUCTS = {
    "operator": lambda x, w: x * w,
    "view": lambda x, w: nd.dot(x.reshape(1, 2), w),
    "graph": lambda x, w: CachedFunction(lambda x, w: [x * w])(x, w)[0],
    "function": lambda x, w: Product()(x, w),
}
each_product = pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)


def adopted():
    values = np.array([1, 2], "float32")
    return nd.from_numpy(values), values


def exported():
    x = nd.array([1, 2])
    return x, np.from_dlpack(x)


@each_product
@pytest.mark.parametrize("share", [adopted, exported])
def test_backward_sees_the_values_that_forward_did(product, share):
    (x, values), w = share(), leaf([1, 1])
    with autograd.record():
        y = product(x, w)
    values[:] = 9
    y.backward()
    assert_close(w.grad, [1, 2])


@each_product
def test_sharing_after_forward_is_harmless_until_it_is_written(product):
    x, w = nd.array([1, 2]), leaf([1, 1])
    with autograd.record():
        y = product(x, w)
    values = np.from_dlpack(x)
    y.backward(retain_graph=True)
    assert_close(w.grad, [1, 2])
    values[:] = 2, 1
    with pytest.raises(MXNetError, match="overwritten"):
        y.backward()


def test_a_checkpoint_notices_that_its_input_has_changed():
    (x, values), w = adopted(), leaf([1, 1])
    with autograd.record():
        y = autograd.checkpoint(lambda w: x * w)(w)
    y.backward(retain_graph=True)
    values[0] = 9
    with pytest.raises(MXNetError, match="overwritten"):
        y.backward()


class OldProducer:
    """It hands out capsules that cannot say whether they may be written."""

    def __init__(self, values):
        self.values = values

    def __dlpack__(self, stream=None):
        return self.values.__dlpack__()


def mapped(path):
    path.write_bytes(np.arange(4, dtype="float32").tobytes())
    with path.open("rb") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), "float32")


def as_if_writable(values):
    class Liar:
        __array_interface__ = {**values.__array_interface__, "data": (values.ctypes.data, False)}  # noqa: RUF012
        owner = values

    return np.asarray(Liar())


@pytest.mark.parametrize(
    "share",
    [
        nd.from_numpy,
        nd.from_dlpack,
        lambda values: nd.from_dlpack(values.__dlpack__(max_version=(1, 0))),
        lambda values: nd.from_dlpack(OldProducer(as_if_writable(values))),
        lambda values: nd.from_dlpack(as_if_writable(values).__dlpack__()),
    ],
)
def test_read_only_memory_can_be_read_and_not_written(share, tmp_path):
    x = share(mapped(tmp_path / "column"))
    assert not x.writable and not np.from_dlpack(x).flags.writeable
    for write in (lambda: x.__iadd__(1), lambda: x[1:].__setitem__(0, 5), lambda: nd.softmax(x, out=x)):
        with pytest.raises(ValueError, match=r"not marked writable.*copy"):
            write()
    assert_close(x + 1, [1, 2, 3, 4])
