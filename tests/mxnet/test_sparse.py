"""Sparse arrays, lazy updates and their files against MXNet's."""

import numpy as np
import pytest

from .programs import assert_agree, assert_runs_alike, here, in_mxnet, sample


def thinned(mx, shape, stype, seed=0):
    values = sample(shape, seed)
    return mx.nd.array(values * (sample(shape if stype == "csr" else (shape[0], 1), seed + 1) > 0)).tostype(stype)


def parts_of(x):
    return [
        x.stype,
        x.asnumpy(),
        *[getattr(x, name) for name in ("data", "indices", "indptr") if hasattr(x, name) and x.stype != "default"],
    ]


def computed(mx, expression):
    names = {"nd": mx.nd, "dense": mx.nd.array(sample((6, 4), 9)), "rows": mx.nd.array([1, 2, 5])}
    names |= {"csr": thinned(mx, (6, 4), "csr"), "other_csr": thinned(mx, (6, 4), "csr", 2)}
    names |= {"rsp": thinned(mx, (6, 4), "row_sparse"), "other_rsp": thinned(mx, (6, 4), "row_sparse", 4)}
    return parts_of(eval(expression, names))


@pytest.mark.parametrize(
    "expression",
    """csr; rsp; rsp - other_rsp; rsp * other_rsp; csr * 2; rsp / 2; csr + 1
    -rsp; csr + dense; rsp * dense; nd.elemwise_add(csr, other_csr).tostype('default'); nd.abs(csr)
    nd.exp(rsp); nd.square(rsp); csr[1:4]; csr[2]; nd.slice(csr, (1, 1), (5, 3)); nd.take(csr, rows)
    nd.sparse.retain(rsp, rows); nd.dot(csr, dense.T); nd.dot(csr, dense, transpose_a=True); nd.dot(dense.T, csr)
    nd.dot(csr, rsp.tostype('default').T.tostype('row_sparse')); nd.sum(csr, axis=0); nd.mean(csr, axis=1); rsp.norm()
    nd.concat(csr, other_csr, dim=0); nd.add_n(rsp, other_rsp); nd.clip(rsp, -0.5, 0.5); csr.astype('float64')
    nd.broadcast_mul(csr, dense[0:1]); nd.contrib.getnnz(csr, axis=1); nd.Embedding(rows, rsp, 6, 4); csr > 0
    nd.sparse.csr_matrix(([1, 2, 3], [1, 0, 3], [0, 1, 1, 3]))
    nd.sparse.row_sparse_array(([[1, 2], [3, 4]], [1, 4]), shape=(6, 2)); nd.zeros_like(rsp)""".replace(
        "\n", ";"
    ).split(";"),
)
def test_an_operator_gives_the_same_parts(mxnet, expression):
    assert_runs_alike(mxnet, computed, expression.strip())


def embed(mx, optimizer, options, hybridized, devices):
    contexts, net = [mx.cpu(i) for i in range(devices)], mx.gluon.nn.Embedding(12, 3, sparse_grad=True)
    net.initialize(ctx=contexts)
    net.weight.set_data(mx.nd.array(sample((12, 3))))
    net.hybridize(hybridized)
    trainer, found = mx.gluon.Trainer(net.collect_params(), optimizer, {"learning_rate": 0.1, **options}), []
    for ids in ([1, 4, 4, 7], [2, 4, 9, 9], [1, 1, 3, 2]):
        with mx.autograd.record():
            losses = [(net(x) - 1) ** 2 for x in mx.gluon.utils.split_and_load(np.array(ids), contexts)]
        mx.autograd.backward(losses)
        found.append(parts_of(net.weight.grad(contexts[0])))
        trainer.step(4)
    return found, net.weight.list_data()


@pytest.mark.parametrize(("hybridized", "devices"), [(False, 1), (True, 1), (False, 2)])
@pytest.mark.parametrize(
    ("optimizer", "options"),
    [
        ("sgd", {"wd": 0.1}),
        ("sgd", {"momentum": 0.9, "wd": 0.1}),
        ("sgd", {"momentum": 0.9, "wd": 0.1, "lazy_update": False}),
        ("adam", {"wd": 0.1}),
        ("adam", {"lazy_update": False}),
        ("adagrad", {}),
        ("groupadagrad", {}),
        ("ftrl", {}),
        ("rmsprop", {}),
    ],
)
def test_training_an_embedding(mxnet, optimizer, options, hybridized, devices):
    assert_runs_alike(mxnet, embed, optimizer, options, hybridized, devices)


def linear_model(mx, path):
    batches = mx.io.LibSVMIter(data_libsvm=path, data_shape=(9,), batch_size=2)
    weight = mx.sym.var("weight", stype="row_sparse", shape=(9, 2))
    scores = mx.sym.sparse.dot(mx.sym.var("data", stype="csr"), weight)
    module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"))
    module.bind(batches.provide_data, batches.provide_label)
    module.set_params({"weight": mx.nd.array(sample((9, 2))).tostype("row_sparse")}, {})
    module.init_optimizer(mx.kv.create("local"), "adam", {"learning_rate": 0.1, "wd": 0.1})
    found = []
    for batch in batches:
        module.prepare(batch, lambda batch: {"weight": batch.data[0].indices})
        module.forward_backward(batch)
        module.update()
        found.append([parts_of(batch.data[0]), batch.label[0].copy(), batch.pad, module.get_outputs()[0].copy()])
    module.prepare(None, lambda batch: {"weight": mx.nd.arange(9, dtype="int64")})
    return found, module.get_params()[0]["weight"].asnumpy()


def test_a_linear_model_on_a_libsvm_file(mxnet, tmp_path):
    (path := tmp_path / "data.libsvm").write_text("1 0:0.5 3:2\n0 3:1 8:-1\n1 1:1.5\n0 0:1 1:1 5:2\n1 8:3\n")
    assert_runs_alike(mxnet, linear_model, str(path))


def pull_rows(mx):
    store, out = mx.kv.create("local"), mx.nd.sparse.zeros("row_sparse", (6, 4))
    store.init("w", mx.nd.array(sample((6, 4))).tostype("row_sparse"))
    store.set_optimizer(mx.optimizer.SGD(learning_rate=0.5, wd=0.1))
    store.push("w", [thinned(mx, (6, 4), "row_sparse", seed) for seed in (0, 2)])
    store.row_sparse_pull("w", out=out, row_ids=mx.nd.array([4, 1, 1, 0], dtype="int64"))
    return parts_of(out)


def test_pulling_rows(mxnet):
    assert_runs_alike(mxnet, pull_rows)


def write(mx, path):
    mx.nd.save(path, {stype: thinned(mx, (6, 4), stype) for stype in ("csr", "row_sparse")})
    return read(mx, path)


def read(mx, path):
    return {name: parts_of(x) for name, x in sorted(mx.nd.load(path).items())}


def test_files_pass_both_ways(mxnet, tmp_path):
    ours, theirs = str(tmp_path / "ours"), str(tmp_path / "theirs")
    written, expected = here(write, ours), in_mxnet(mxnet, write, theirs)
    assert_agree([written, here(read, theirs), in_mxnet(mxnet, read, ours)], [expected] * 3)
