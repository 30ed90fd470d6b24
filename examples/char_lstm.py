"""Train a character-level LSTM on a text file, and let it write some more."""

import argparse
from pathlib import Path

import numpy as np
from tqdm import trange

import gradloom as mx
from gradloom import autograd, gluon, nd
from gradloom.gluon import nn, rnn

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("text", type=Path, help="a UTF-8 text file")
parser.add_argument("--steps", type=int, default=2000, help="batches to train on")
parser.add_argument("--hidden", type=int, default=256, help="the size of the LSTM")
parser.add_argument("--window", type=int, default=64, help="characters in each sample")
parser.add_argument("--batch", type=int, default=32, help="samples in each batch")
parser.add_argument("--write", type=int, default=400, help="characters to write at the end")
options = parser.parse_args()

try:
    text = options.text.read_text(encoding="utf-8")
except (OSError, UnicodeError) as error:
    parser.error(f"cannot read {options.text}: {error}")
if len(text) <= options.window:
    parser.error(f"the text must be longer than the window, which is {options.window} characters")
alphabet, ids = np.unique(list(text), return_inverse=True)


class CharModel(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(len(alphabet), 32, weight_initializer=mx.init.Normal(1))
        self.lstm = rnn.LSTM(options.hidden)
        self.scores = nn.Dense(len(alphabet), flatten=False)

    def hybrid_forward(self, F, chars, states):
        hidden, states = self.lstm(self.embed(chars), states)
        return self.scores(hidden), states


mx.random.seed(0)
random = np.random.default_rng(0)
model, cross_entropy = CharModel(), gluon.loss.SoftmaxCrossEntropyLoss(batch_axis=1)
model.initialize(mx.init.Xavier())
model.hybridize()
params = model.collect_params()
trainer = gluon.Trainer(params, "adam", {"learning_rate": 0.005})

for _ in (progress := trange(options.steps, unit="batch")):
    starts = random.integers(len(ids) - options.window, size=options.batch)
    windows = nd.array(ids[np.arange(options.window + 1)[:, None] + starts])  # time, then batch
    with autograd.record():
        scores, _ = model(windows[:-1], model.lstm.begin_state(options.batch))
        loss = cross_entropy(scores, windows[1:]).mean()
    loss.backward()
    gluon.utils.clip_global_norm([param.grad() for param in params.values()], 1)
    trainer.step(1)
    progress.set_postfix(bits_per_character=loss.asscalar() / np.log(2), refresh=False)

written, states = [ids[0]], model.lstm.begin_state(1)
for _ in range(options.write):
    scores, states = model(nd.array([written[-1:]]), states)
    written.append(nd.random.multinomial(nd.softmax(scores[0], temperature=0.7)).asscalar())
print("".join(alphabet[written]))
