"""Module, its relatives and the cells of ``mx.rnn`` against MXNet's, from the same weights."""

import numpy as np
import pytest

from .programs import assert_agree, assert_runs_alike, here, in_mxnet, sample


def by_name(mx):
    class ByName(mx.init.Initializer):
        def _init_weight(self, name, array):
            array[:] = sample(array.shape, sum(name.encode())) / 2

    return ByName()


def classifier(mx, hidden=True):
    x = mx.sym.var("data")
    if hidden:
        x = mx.sym.Activation(mx.sym.BatchNorm(mx.sym.FullyConnected(x, num_hidden=6), fix_gamma=False), "tanh")
    return mx.sym.SoftmaxOutput(mx.sym.FullyConnected(x, num_hidden=3), name="softmax")


def batches(mx, count=22, size=4):
    return mx.io.NDArrayIter(sample((count, 5)), np.arange(count) % 3, size)


def in_order(params):
    return [dict(sorted(part.items())) for part in params]


def fit(mx, devices, optimizer, options):
    module = mx.mod.Module(classifier(mx), context=[mx.cpu(i) for i in range(devices)], **options)
    seen, schedule = [], mx.lr_scheduler.FactorScheduler(4, 0.5)
    module.fit(
        batches(mx, 24),
        batches(mx, 8),
        num_epoch=2,
        optimizer=optimizer,
        optimizer_params={"learning_rate": 0.05, "wd": 0.01, "lr_scheduler": schedule},
        initializer=by_name(mx),
        batch_end_callback=lambda info: seen.append((info.epoch, info.nbatch)),
    )
    scores = [np.array(value, float) for _, value in module.score(batches(mx, 12), ["acc", "ce"])]
    return seen, scores, module.predict(batches(mx)), in_order(module.get_params())


@pytest.mark.parametrize("options", [{}, {"fixed_param_names": ["fullyconnected0_weight"]}], ids=["all", "fixed"])
@pytest.mark.parametrize("optimizer", ["sgd", "nag", "adadelta"])
@pytest.mark.parametrize("devices", [1, 2])
def test_fit(mxnet, devices, optimizer, options):
    assert_runs_alike(mxnet, fit, devices, optimizer, options)


def by_hand(mx):
    module = mx.mod.Module(classifier(mx, False))
    module.bind([("data", (4, 5))], [("softmax_label", (4,))], inputs_need_grad=True)
    module.init_params(by_name(mx))
    module.init_optimizer()
    found = [list(map(tuple, module.data_shapes)), module.output_shapes, module.output_names]
    for size in (4, 2, 6):
        module.forward_backward(mx.io.DataBatch([mx.nd.array(sample((size, 5)))], [mx.nd.arange(size) % 3]))
        module.update()
        found += [module.get_outputs()[0].copy(), module.get_input_grads()[0].copy()]
    return found


def test_steps_by_hand_with_changing_batch_sizes(mxnet):
    assert_runs_alike(mxnet, by_hand)


def write(mx, prefix):
    module = mx.mod.Module(classifier(mx))
    module.fit(
        batches(mx, 24), num_epoch=1, initializer=by_name(mx), epoch_end_callback=mx.callback.do_checkpoint(prefix)
    )
    return module.predict(batches(mx))


def read(mx, prefix):
    module = mx.mod.Module.load(prefix, 1)
    module.bind(batches(mx).provide_data, batches(mx).provide_label, for_training=False)
    return module.predict(batches(mx)), mx.model.FeedForward.load(prefix, 1).predict(batches(mx))


def test_checkpoints_pass_both_ways(mxnet, tmp_path):
    ours, theirs = str(tmp_path / "ours"), str(tmp_path / "theirs")
    written, expected = here(write, ours), in_mxnet(mxnet, write, theirs)
    assert_agree([written, *here(read, theirs)], [expected] * 3)
    assert_agree(in_mxnet(mxnet, read, ours), [expected] * 2)


def chained(mx):
    first = mx.mod.Module(mx.sym.tanh(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=4)), label_names=[])
    module = mx.mod.SequentialModule().add(first)
    module.add(mx.mod.Module(classifier(mx, False)), take_labels=True, auto_wiring=True)
    module.fit(batches(mx, 24), num_epoch=2, initializer=by_name(mx), optimizer_params={"learning_rate": 0.1})
    return module.predict(batches(mx)), in_order(module.get_params())


def test_sequential_module(mxnet):
    assert_runs_alike(mxnet, chained)


def feed_forward(mx):
    model = mx.model.FeedForward(classifier(mx), num_epoch=2, initializer=by_name(mx), learning_rate=0.1, momentum=0.9)
    model.fit(batches(mx, 24))
    return model.predict(sample((7, 5))), np.array(model.score(batches(mx, 12)), float)


def test_feed_forward(mxnet):
    assert_runs_alike(mxnet, feed_forward)


def cell_for(mx, expression):
    def stack(*cells):
        whole = mx.rnn.SequentialRNNCell()
        for cell in cells:
            whole.add(cell)
        return whole

    return eval(expression, vars(mx.rnn) | {"stack": stack})


def bucketed(mx, expression):
    cell = cell_for(mx, expression)

    def network(length):
        words = mx.sym.Embedding(mx.sym.var("data"), input_dim=7, output_dim=4, name="embed")
        cell.reset()
        outputs, _ = cell.unroll(length, words, merge_outputs=True)
        scores = mx.sym.FullyConnected(outputs, num_hidden=7, flatten=False, name="scores").reshape((-1, 7))
        labels = mx.sym.var("softmax_label").reshape((-1,))
        return mx.sym.SoftmaxOutput(scores, labels, name="softmax"), ("data",), ("softmax_label",)

    module, outputs = mx.mod.BucketingModule(network, 5), []
    module.bind([("data", (2, 5))], [("softmax_label", (2, 5))])
    shapes = dict(
        zip(
            module.symbol.list_arguments(), module.symbol.infer_shape(data=(2, 5), softmax_label=(2, 5))[0], strict=True
        )
    )
    module.set_params(
        {
            name: mx.nd.array(sample(x, len(name)))
            for name, x in shapes.items()
            if name not in ("data", "softmax_label")
        },
        {},
    )
    module.init_optimizer(optimizer_params={"learning_rate": 0.1, "momentum": 0.5})
    for length in (3, 5, 2, 3):
        words = mx.nd.arange(2 * length).reshape(2, length) % 7
        shapes = {"provide_data": [("data", words.shape)], "provide_label": [("softmax_label", words.shape)]}
        module.forward_backward(mx.io.DataBatch([words], [6 - words], bucket_key=length, **shapes))
        module.update()
        outputs.append(module.get_outputs()[0].copy())
    return outputs, in_order([cell.unpack_weights(module.get_params()[0])])


@pytest.mark.parametrize(
    "cell",
    [
        "RNNCell(4, 'relu')",
        "stack(LSTMCell(3, prefix='a_'), DropoutCell(0), GRUCell(4, prefix='b_'))",
        "BidirectionalCell(LSTMCell(2, prefix='l_'), GRUCell(3, prefix='r_'))",
        "ResidualCell(GRUCell(4))",
        "ZoneoutCell(RNNCell(4))",
        "FusedRNNCell(3, 2, 'lstm', bidirectional=True)",
        "FusedRNNCell(3, 1, 'gru')",
        "FusedRNNCell(3, 2, 'lstm').unfuse()",
    ],
)
def test_bucketing_with_cells(mxnet, cell):
    assert_runs_alike(mxnet, bucketed, cell)


def sentences(mx):
    words, vocabulary = mx.rnn.encode_sentences(
        [list("abcab"[: 2 + i % 4]) for i in range(16)], invalid_label=0, start_label=1
    )
    batches = mx.rnn.BucketSentenceIter(words, 4, [2, 3, 4, 5], invalid_label=0)
    return vocabulary, sorted(
        (x.bucket_key, x.data[0].asnumpy().tolist(), x.label[0].asnumpy().tolist()) for x in batches
    )


def test_sentences_in_buckets(mxnet):
    assert_runs_alike(mxnet, sentences)
