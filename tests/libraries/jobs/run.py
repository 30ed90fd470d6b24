"""``run.py MODULE JOB`` writes the job's results to results.npz in the current folder."""

import importlib
import random
import sys

import common
import mxnet as mx
import numpy as np

module, name = sys.argv[1:]
importlib.import_module(module)
common.share_initial_weights()
for seed in (random.seed, np.random.seed, mx.random.seed):
    seed(0)
results = common.JOBS[name]()
np.savez("results.npz", **{f"{key} {i}": x for key, nest in results.items() for i, x in enumerate(common.leaves(nest))})
