"""Run an MXNet checkpoint or export on the samples in a .npy file, and save its outputs."""

import argparse

import numpy as np
from tqdm import trange

import gradloom as mx

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("symbol", help="the graph, such as model-symbol.json")
parser.add_argument("params", help="its parameters, such as model-0000.params")
parser.add_argument("samples", help="a .npy file with the samples along its first axis")
parser.add_argument("--input", default="data", help="the name of the graph's input")
parser.add_argument("--batch", type=int, default=32)
parser.add_argument("--save", default="outputs.npz", help="where to save the outputs")
options = parser.parse_args()

samples, symbol = np.load(options.samples, mmap_mode="r"), mx.sym.load(options.symbol)
# A graph that was saved for training still takes labels, although its predictions do not depend on them.
labels = [name for name in symbol.list_arguments() if name.endswith("label")]
net = mx.gluon.SymbolBlock.imports(options.symbol, [options.input, *labels], options.params, ignore_extra=True)

results = []
for start in trange(0, len(samples), options.batch, unit="batch"):
    batch = mx.nd.array(samples[start : start + options.batch])
    shapes = dict(zip(symbol.list_arguments(), symbol.infer_shape(**{options.input: batch.shape})[0], strict=True))
    outputs = net(batch, *[mx.nd.zeros(shapes[name]) for name in labels])
    results.append([output.asnumpy() for output in (outputs if isinstance(outputs, list) else [outputs])])

joined = dict(zip(symbol.list_outputs(), map(np.concatenate, zip(*results, strict=True)), strict=True))
np.savez(options.save, **joined)
for name, values in joined.items():
    print(f"{name}: shape {values.shape}, from {values.min():.4g} to {values.max():.4g}")
