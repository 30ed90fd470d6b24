import pytest

from gradloom import MXNetError, autograd, nd
from tests.helpers import assert_close, leaf


def value_and_gradient(function, point, head=None):
    x = leaf(point)
    with autograd.record():
        y = function(x)
    y.backward(head and nd.array(head))
    return y, x.grad


@pytest.mark.parametrize(
    "choose",
    [
        lambda x: nd.choose_element_0index(x, nd.array([2, 0])),
        lambda x: nd.pick(x, nd.array([2, 0])),
        lambda x: nd.batch_take(x, nd.array([2, 0])),
        lambda x: nd.concat(x[0][2], x[1, 0], dim=0),
        lambda x: x[[0, 1], [2, 0]],
    ],
)
def test_a_chosen_element_has_a_gradient(choose):
    assert_close(value_and_gradient(lambda x: choose(x) ** 2, [[3, 4, 5], [6, 7, 8]])[1], [[0, 0, 10], [12, 0, 0]])


@pytest.mark.parametrize(
    "gather",
    [
        lambda x, i: nd.gather_nd(x, i.reshape(1, 4)),
        lambda x, i: nd.take(x, i),
        lambda x, i: nd.take(x, i + 3, mode="wrap"),
        lambda x, i: nd.Embedding(i, x.reshape(3, 1), 3, 1).reshape(4),
        lambda x, i: x[i],
    ],
)
def test_repeated_indices_sum_their_gradients(gather):
    gradient = value_and_gradient(lambda x: gather(x, nd.array([2, 1, 2, 2])), [1, 2, 3], [1, 10, 100, 1000])[1]
    assert_close(gradient, [0, 10, 1101])


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x[[0, 7]],
        lambda x: x[2],
        lambda x: x[0, -4],
        lambda x: x[0, 0, 0],
        lambda x: nd.take(x[:0], nd.zeros(1)),
        lambda x: nd.take(x[:0], nd.zeros(1), mode="wrap"),
        lambda x: nd.pick(x[:, :0], nd.zeros(2)),
        lambda x: nd.pick(x, nd.zeros(3)),
        lambda x: nd.gather_nd(x, nd.array([[2], [0]])),
        lambda x: nd.gather_nd(x, nd.zeros((3, 1))),
        lambda x: nd.scatter_nd(x[0], nd.array([[0, 1, 9]]), (3,)),
        lambda x: nd.SequenceLast(x, nd.array([1, 2, 3]), use_sequence_length=True),
        lambda x: nd.topk(x, k=4),
        lambda x: x[:0].max(),
        lambda x: x[:0].argmax(0),
        lambda x: nd.reshape(x, (5,)),
        lambda x: x.reshape(-1, -1),
        lambda x: x.reshape(4, -1),
        lambda x: x.transpose((0, 0)),
        lambda x: x.sum(2),
        lambda x: x.expand_dims(4),
        lambda x: x.squeeze(0),
        lambda x: x.split(2, axis=1),
        lambda x: x.split(0),
        lambda x: x.repeat(-1),
        lambda x: x.tile((-1,)),
        lambda x: x.broadcast_to((2, 6)),
        lambda x: x.slice((0,), (2,), (0,)),
        lambda x: nd.concat(x, x.T),
        lambda x: nd.one_hot(x, -1),
        lambda x: nd.zeros((2, -3)),
        lambda x: nd.arange(0, 1, 0),
        lambda x: nd.pad(x.reshape(1, 1, 2, 3), "reflect", (0, 0, 0, 0, 2, 2, 0, 0)),
        lambda x: nd.Pooling(x.reshape(1, 1, 2, 3), kernel=(3, 3)),
        lambda x: nd.Pooling(x.reshape(1, 1, 2, 3), kernel=(1, 1), stride=(0, 0)),
        lambda x: nd.Convolution(
            x.reshape(1, 1, 2, 3), nd.ones((1, 1, 3, 3)), kernel=(3, 3), num_filter=1, no_bias=True
        ),
        lambda x: nd.FullyConnected(x, x, nd.ones(3), 2),
        lambda x: nd.LayerNorm(x, nd.ones(2), nd.ones(2)),
        lambda x: nd.Dropout(x, p=1.5, mode="always"),
        lambda x: nd.exp(x, out=nd.zeros(5)),
        lambda x: x.copyto(nd.zeros(5)),
    ],
)
def test_what_would_leave_an_array_raises(call):
    with pytest.raises(MXNetError):
        call(nd.ones((2, 3))).asnumpy()
