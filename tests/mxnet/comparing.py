"""Makes one generated call in both libraries, and finds what differs."""

import inspect
import random
import re

import numpy as np
from scipy import stats

import gradloom
from gradloom.ops.core import Draw, Fixed
from gradloom.ops.random.keys import random_key

from .wire import decode, encode

# Both compute in float32, each with its own order of sums and its own elementary functions.
RELATIVE, OVERALL = 1e-4, 2e-5

WANTING_INTEGERS = ("batch_take", "softmax")  # MXNet's other operators want indices in the data's dtype


def path_of(name):
    """Where a registry name is found under ``nd``."""
    return re.sub(r"^(contrib|image|linalg|sparse|random(?=_.*_like$))_", r"\1.", name)


def generated(op, purpose, seed):
    """An operator's sample call with its arguments by name, and the names of those that are differentiated."""
    call = op.declared["sample"](Draw(random.Random(seed).randint, op.dtypes[0], purpose))
    names = [*op.positional, *(f"*{i}" for i in range(len(call.args)))]
    given = dict(zip(names, call.args, strict=False)) | call.kwargs
    smooth = [name for name, value in given.items() if isinstance(value, np.ndarray) and value.dtype.kind == "f"]
    index_type = "int32" if op.name in WANTING_INTEGERS else op.dtypes[0]
    defaults = with_defaults(op, {})
    arguments = {
        name: value.values.astype(index_type) if isinstance(value, Fixed) else value
        for name, value in given.items()
        if value is not None or defaults[name] not in (None, ())  # MXNet misreads an explicit None
    }
    return decode(encode(arguments)), smooth if purpose == "gradients" else []


def with_defaults(op, arguments):
    """All the arguments of a call, those that it leaves out included."""
    return {name: parameter.default for name, parameter in inspect.signature(op).parameters.items()} | arguments


def outcome(mx, path, arguments, smooth, training):
    """Runs in either library: a call's outputs, the gradients for fixed head gradients, and the inputs afterwards."""
    function = mx.nd
    for part in path.split("."):
        function = getattr(function, part)
    arrays = {name: mx.nd.array(x, dtype=x.dtype) for name, x in arguments.items() if isinstance(x, np.ndarray)}
    given = {**arguments, **arrays}
    listed = [given.pop(name) for name in list(given) if name.startswith("*")]
    for name in smooth:
        arrays[name].attach_grad()
    with (mx.autograd.record if smooth else mx.autograd.pause)(training):
        if path == "concatenate":
            given["arrays"] = [x.reshape(given["arrays"].shape[1:]) for x in given["arrays"]]
        result = function(*listed, **given)
        outputs = list(result) if isinstance(result, (list, tuple)) else [result]
        heads = [y for y in outputs if y.dtype == np.float32] + [arrays[name] * 0 for name in smooth]
    found = {f"output {i}": y.asnumpy() for i, y in enumerate(outputs)}
    if smooth:
        heads = [y for y in heads if getattr(y, "_node", True)]
        seeds = [mx.nd.array(np.cos(np.arange(y.size)).reshape(y.shape)) for y in heads]
        mx.autograd.backward(heads, seeds, train_mode=training)
    found.update({f"gradient of {name}": arrays[name].grad.asnumpy() for name in smooth})
    found.update({f"state {name}": x.asnumpy() for name, x in arrays.items()})
    return found


def our_outcome(*call):
    """The outcome here, and whether it is random."""
    gradloom.random.seed(0)
    first_key = random_key()
    gradloom.random.seed(0)
    return outcome(gradloom, *call), random_key() != first_key


def _agree(ours, theirs, is_random):
    if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
        return False
    if is_random:
        return ours.size < 9 or stats.ks_2samp(ours.ravel(), theirs.ravel(), method="asymp").pvalue > 1e-5
    scale = np.max(np.abs(ours, dtype=float), initial=1, where=np.isfinite(ours))
    return np.allclose(ours, theirs, RELATIVE, OVERALL * min(scale, 1e3), equal_nan=True)


def disagreements(ours, theirs, is_random):
    """The parts of two outcomes that differ. Random outputs are compared by their distributions."""
    parts = [part for part in ours | theirs if not is_random or part.startswith("output")]
    return [
        part
        for part in parts
        if part not in ours or part not in theirs or not _agree(ours[part], theirs[part], is_random)
    ]
