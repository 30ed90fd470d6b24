"""GluonNLP: its models in small sizes, its search and its loaders."""

import gluonnlp as nlp
import mxnet as mx
import numpy as np
from common import IS_GRADLOOM, ids, job, life_of, mean_square, sample, train
from mxnet import gluon, nd


@job
def bert():
    encoder = nlp.model.BERTEncoder(num_layers=2, units=16, hidden_size=32, max_length=12, num_heads=2)
    net = nlp.model.BERTModel(encoder, vocab_size=30, token_type_vocab_size=2, units=16, embed_size=16)
    net.initialize()
    inputs = [nd.array(x) for x in (ids(30, 3, 8), ids(2, 3, 8), [8, 5, 7], ids(5, 3, 2))]
    return life_of(net, inputs)


@job
def bert_classifier():
    encoder = nlp.model.BERTEncoder(num_layers=1, units=16, hidden_size=32, max_length=12, num_heads=2)
    base = nlp.model.BERTModel(encoder, 30, 2, 16, 16, use_decoder=False, use_classifier=False)
    net = nlp.model.BERTClassifier(base, 3)
    net.initialize()
    net.hybridize(static_alloc=True)
    inputs, loss = [nd.array(x) for x in (ids(30, 3, 8), ids(2, 3, 8), [8, 5, 7])], gluon.loss.SoftmaxCELoss()
    trainer, results = gluon.Trainer(net.collect_params(), "bertadam", {"learning_rate": 0.01, "epsilon": 1e-3}), []
    for _ in range(3):
        with mx.autograd.record():
            results.append(loss(net(*inputs), nd.arange(3)).mean())
        results[-1].backward()
        trainer.allreduce_grads()
        nlp.utils.clip_grad_global_norm([p for p in net.collect_params().values() if p.grad_req != "null"], 1)
        trainer.update(1)
    return {"losses": results}


@job
def translation():
    encoder, decoder, step = nlp.model.transformer.get_transformer_encoder_decoder(2, 2, units=8, hidden_size=16)
    vocab = nlp.Vocab(nlp.data.count_tokens("abcdefgh"))
    net = nlp.model.translation.NMTModel(vocab, vocab, encoder, decoder, step, embed_size=8)
    net.initialize()
    inputs = [nd.array(x) for x in (ids(12, 2, 5), ids(12, 2, 4, seed=1), [5, 3], [4, 2])]
    smooth, loss = nlp.loss.LabelSmoothing(units=12), nlp.loss.MaskedSoftmaxCELoss(sparse_label=False)
    results = {"eager": train(net, lambda: loss(net(*inputs)[0], smooth(inputs[1]), inputs[3]).sum())}
    net.hybridize(), loss.hybridize()
    return results | {"hybridized": train(net, lambda: loss(net(*inputs)[0], smooth(inputs[1]), inputs[3]).sum())}


@job
def awd_lstm():
    net = nlp.model.train.AWDRNN(
        "lstm", 20, 6, 8, 2, True, dropout=0, weight_drop=1e-9, drop_h=0, drop_i=0, drop_e=1e-9
    )
    net.initialize()
    words, loss = nd.array(ids(20, 6, 3)), gluon.loss.SoftmaxCELoss()
    penalty = nlp.loss.ActivationRegularizationLoss(1), nlp.loss.TemporalActivationRegularizationLoss(1)

    def total():
        scores, _, raw, dropped = net(words[:-1], net.begin_state(batch_size=3, func=nd.zeros))
        return loss(scores.reshape((-3, 0)), words[1:].reshape((-1,))).mean() + penalty[0](*dropped) + penalty[1](*raw)

    results = {"eager": train(net, total, rate=0.1)}
    net.hybridize()
    results["hybridized"] = train(net, total, rate=0.1)
    net.save_parameters("awd.params")
    twin = nlp.model.AWDRNN("lstm", 20, 6, 8, 2, True, 0, 1e-9, 0, 0, 1e-9)
    twin.load_parameters("awd.params")
    return results | {"reloaded": twin(words, twin.begin_state(batch_size=3, func=nd.zeros))}


@job
def elmo():
    net = nlp.model.ELMoBiLM("lstmpc", 6, [[1, 4], [2, 4]], 4, 262, 1, "relu", 50, 6, 8, 6, 2, 3, 3)
    net.initialize()
    letters, mask = nd.array(ids(262, 2, 5, 50)), nd.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])

    def run(mask=mask):
        return net(letters, net.begin_state(nd.zeros, batch_size=2), mask)[0]

    results = {"first": run(), "eager": train(net, lambda: mean_square(run()))}
    net.hybridize()  # its mask does not broadcast in a symbol
    return results | {"hybridized": train(net, lambda: mean_square(run(None)))}


class Decoder(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        with self.name_scope():
            self.embed, self.cell = gluon.nn.Embedding(9, 4), gluon.rnn.GRUCell(5, input_size=4)
            self.scores = gluon.nn.Dense(9, in_units=5)

    def hybrid_forward(self, F, words, states):
        output, states = self.cell(8 * self.embed(words), states)
        return 8 * self.scores(output), states


@job
def beam_search():
    decoder, scorer = Decoder(), nlp.model.BeamSearchScorer(alpha=0.6, K=5, from_logits=False)
    decoder.initialize()
    start = nd.array([1, 2]), [nd.array(sample(2, 5))]
    plain = nlp.model.BeamSearchSampler(3, decoder, 0, scorer, max_length=6)
    hybrid = nlp.model.HybridBeamSearchSampler(2, 3, decoder, 0, scorer, max_length=6, vocab_size=9)
    results = {"plain": plain(*start), "eager": hybrid(*start)}
    hybrid.hybridize(IS_GRADLOOM)
    drawn = nlp.model.SequenceSampler(3, decoder, 0, max_length=6, top_k=4)(*start)
    return results | {"hybridized": hybrid(*start), "drawn": np.array(drawn[1].shape)}


@job
def word_vectors():
    tokens = {str(i): i for i in range(50)}
    net, results = nlp.model.train.CSREmbeddingModel(tokens, 4, sparse_grad=True), []
    net.initialize(mx.init.Uniform())
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "groupadagrad", {"learning_rate": 0.1})
    for step in range(3):
        words = nd.sparse.csr_matrix(
            (np.ones(6), ids(25, 6, seed=step) * 2 // 2, np.arange(7)), (6, 50), dtype="float32"
        )
        with mx.autograd.record():
            loss = mean_square(net(words) - 1)
        loss.backward()
        trainer.step(1)
        results += [loss, net.weight.grad().indices]
    return {"steps": results, "weight": net.weight.data()}


@job
def loaders():
    samples = gluon.data.SimpleDataset([(np.arange(1 + i % 7), i) for i in range(20)])
    batchify = nlp.data.batchify.Tuple(nlp.data.batchify.Pad(pad_val=0, ret_length=True), nlp.data.batchify.Stack())
    lengths = [len(words) for words, _ in samples]
    buckets, shards = (nlp.data.FixedBucketSampler(lengths, 3, 2, num_shards=count) for count in (0, 2))
    return {
        "plain": list(gluon.data.DataLoader(samples, batch_sampler=buckets, batchify_fn=batchify, num_workers=2)),
        "sharded": list(nlp.data.ShardedDataLoader(samples, batch_sampler=shards, batchify_fn=batchify, num_workers=2)),
    }
