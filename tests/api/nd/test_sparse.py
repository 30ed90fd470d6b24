"""Sparse arrays against dense ones, and that what is sparse is never made dense."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gradloom as mx
from gradloom import MXNetError, autograd, gluon, nd
from tests.helpers import assert_close

HUGE = 10**12  # rows that no machine holds densely
both_formats = pytest.mark.parametrize("stype", ["csr", "row_sparse"])


def thinned(seed, shape=(5, 4)):
    rng = np.random.default_rng(seed)
    return (rng.uniform(1, 2, shape) * (rng.random(shape) < 0.6) * (rng.random((shape[0], 1)) < 0.7)).astype("float32")


CALLS = [
    lambda a, b: a + b,
    lambda a, b: a * b - a,
    lambda a, b: nd.sqrt(a + 1) / 2,
    lambda a, b: nd.dot(a, b.tostype("default"), transpose_a=True),
    lambda a, b: nd.dot(b.tostype("default"), a, transpose_b=True),
    lambda a, b: nd.sum(a, axis=1, keepdims=True) * nd.mean(b, axis=0),
    lambda a, b: nd.concat(a, b, dim=0),
    lambda a, b: nd.slice(a, (1, 1), (4, 3)),
    lambda a, b: nd.take(a, nd.array([3, 0, 3])),
    lambda a, b: nd.Embedding(nd.array([[4, 0], [1, 1]]), a, 5, 4),
    lambda a, b: nd.softmax(a),
]


@both_formats
@pytest.mark.parametrize("call", CALLS)
@given(seed=st.integers(0, 999))
def test_values_and_gradients_are_those_of_dense_arrays(stype, call, seed):
    def outcome(stype):
        arrays = [nd.array(thinned(seed + i)).tostype(stype) for i in range(2)]
        plain = call(*arrays)
        for x in arrays:
            x.attach_grad(stype="default")
        with autograd.record():
            y = call(*arrays)
        y.backward(nd.arange(y.size).reshape(y.shape))
        return [x.asnumpy() for x in (plain, y, arrays[0].grad, arrays[1].grad)]

    for found, expected in zip(outcome(stype), outcome("default"), strict=True):
        assert_close(found, expected)


@both_formats
def test_writes_copies_and_files_keep_the_format(stype, tmp_path):
    x = nd.array(thinned(0)).tostype(stype)
    copy = x.copy()
    x *= 2
    nd.save(tmp_path / "x.params", [x])
    for twin in (nd.load(tmp_path / "x.params")[0], pickle.loads(pickle.dumps(x)), x.as_in_context(mx.cpu(1))):
        assert twin.stype == stype
        assert_close(twin, 2 * thinned(0))
    x[:] = thinned(1)
    assert (x.stype, copy.asnumpy().tolist()) == (stype, thinned(0).tolist())
    assert np.count_nonzero(x.data.asnumpy()) == np.count_nonzero(thinned(1))


def test_only_stored_entries_cost_anything(tmp_path):
    table = nd.sparse.row_sparse_array(([[1, 2], [3, 4]], [7, HUGE - 1]), shape=(HUGE, 2))
    ids = nd.array([HUGE - 1, 0], dtype="int64")
    assert_close(nd.Embedding(ids, -table * 2 + table, HUGE, 2), [[-3, -4], [0, 0]])
    assert table.retain(ids).indices.asnumpy().tolist() == [0, HUGE - 1]
    matrix = nd.sparse.csr_matrix(([2, 5], [7, 8], [0, 2, 2]), shape=(2, HUGE))
    assert_close(nd.dot(matrix, table), [[2, 4], [0, 0]])
    assert nd.dot(matrix, nd.ones((2, 3)), transpose_a=True).indices.asnumpy().tolist() == [7, 8]
    nd.save(tmp_path / "table.params", [table])
    assert_close(nd.load(tmp_path / "table.params")[0].data, [[1, 2], [3, 4]])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: nd.sparse.csr_matrix(([1], [3], [0, 1]), shape=(1, 3)) * 2, "indices must be from 0 to below 3"),
        (lambda: nd.sparse.csr_matrix(([1], [0], [0, 2]), shape=(1, 3)).asnumpy(), "indptr must hold"),
        (lambda: nd.sparse.row_sparse_array(([[1]], [0.5])), "row_sparse_array: .*whole"),
        (lambda: nd.sparse.row_sparse_array(([[1], [2]], [1, 0])).check_format(), "must rise"),
        (lambda: nd.ones((2, 2)).tostype("csr").reshape(4), "no views"),
        (lambda: nd.ones((2, 2)).tostype("row_sparse").retain([2]), "from 0 to below 2"),
    ],
)
def test_mistakes_are_named(make, cause):
    with pytest.raises(MXNetError, match=cause):
        make()


def embedding(sparse_grad, grad_req="write"):
    net = gluon.nn.Embedding(6, 2, sparse_grad=sparse_grad)
    net.initialize(mx.init.One())
    net.weight.grad_req = grad_req
    return net


@pytest.mark.parametrize("hybridized", [False, True])
@pytest.mark.parametrize("grad_req", ["write", "add"])
def test_a_gradient_has_the_rows_that_were_read(hybridized, grad_req):
    sparse, dense = embedding(True, grad_req), embedding(False, grad_req)
    for net in (sparse, dense):
        net.hybridize(hybridized)
        for ids in ([5, 0], [1, 3, 3]):
            with autograd.record():
                y = net(nd.array(ids)) * net(nd.array([4]))
            y.backward()
    assert sparse.weight.grad().indices.asnumpy().tolist() == ([1, 3, 4] if grad_req == "write" else [0, 1, 3, 4, 5])
    assert_close(sparse.weight.grad(), dense.weight.grad().asnumpy())


def test_a_table_that_is_also_used_whole_gets_all_of_its_gradient():
    net = embedding(True)
    with autograd.record():
        y = net(nd.array([2])).sum() + net.weight.data().sum()
    y.backward()
    assert_close(net.weight.grad(), 1 + (np.arange(6) == 2)[:, None] * np.ones(2))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("name", "options"), [("sgd", {"momentum": 0.9}), ("adam", {}), ("adagrad", {})])
def test_a_lazy_step_leaves_other_rows_alone(name, options, dtype, tmp_path):
    weights = []
    for sparse_grad in (True, False):
        net = embedding(sparse_grad)
        net.cast(dtype)
        trainer = gluon.Trainer(net.collect_params(), name, {"learning_rate": 0.1, "wd": 0.1, **options})
        for ids in ([1, 2], [2, 2]):
            with autograd.record():
                y = net(nd.array(ids))
            y.backward()
            trainer.step(1)
            trainer.save_states(tmp_path / "states")
            trainer.load_states(tmp_path / "states")
        weights.append(net.weight.data().asnumpy())
    lazy, whole = weights
    assert (lazy[[0, 3, 4, 5]] == 1).all() and (whole[0] < 1).all() and (whole[1] < lazy[1]).all()
    assert_close(lazy[2], whole[2])


def test_a_row_sparse_parameter_gives_the_rows_that_are_asked_for():
    net = gluon.contrib.nn.SparseEmbedding(6, 2)
    net.initialize(mx.init.One())
    assert net.weight.row_sparse_data(nd.array([4, 1])).indices.asnumpy().tolist() == [1, 4]
    with autograd.record():
        y = net(nd.array([4]))
    y.backward()
    gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1}).step(1)
    assert_close(net(nd.array([4, 1])), [[0, 0], [1, 1]])
    with pytest.raises(MXNetError, match="row_sparse_data"):
        net.weight.data()


@pytest.mark.parametrize("text", ["1 0:2 2:.5\n0\n", "\ufeff1\tqid:3 2:0.5  0:2 # note\r\n\r\n0 \r\n"])
def test_a_libsvm_file(text, tmp_path):
    (tmp_path / "data").write_bytes(text.encode())
    (batch,) = mx.io.LibSVMIter(data_libsvm=tmp_path / "data", data_shape=(3,), batch_size=2)
    assert batch.data[0].stype == "csr"
    assert (batch.data[0].asnumpy().tolist(), batch.label[0].asnumpy().tolist()) == ([[2, 0, 0.5], [0, 0, 0]], [1, 0])


@pytest.mark.parametrize(("text", "cause"), [("1 0:1\n1 3:1", "line 2: the index 3"), ("1 0:1,5", "decimal points")])
def test_a_bad_libsvm_file(text, cause, tmp_path):
    (tmp_path / "data").write_text(text)
    with pytest.raises(MXNetError, match=cause):
        mx.io.LibSVMIter(data_libsvm=tmp_path / "data", data_shape=(3,), batch_size=1)
