"""No launch handles a million elements with fewer than 10,000 threads.

Each operator's sample calls are grown, along one axis at a time and along all, and made forward and backward on a
device that only notes its launches. The kernels that only such sizes reach are compiled too.
"""

import math
import random
import types

import numpy as np
import pytest

import gradloom as mx
import gradloom.numpy as xp
from gradloom import nd
from gradloom.engine import devices
from gradloom.engine.cuda import steps
from gradloom.engine.cuda.backend import CudaBackend
from gradloom.engine.cuda.simulator import Simulator
from gradloom.engine.cuda.teams import BLOCK, WARP
from gradloom.ops import ops
from gradloom.ops.core import Call, Draw, Fixed, dtypes
from gradloom.testing.calls import arrays_of, as_function, float_outputs, gradients_from, variable
from tests.ops.test_registry import OPERATORS, label

from .compiling import check_new, name_of

MILLION, FEWEST_THREADS, SAMPLES = 1_000_000, 10_000, 6


def for_each_thread(count):
    return lambda launch: count * launch.over


def size_of(position):
    """That of an argument, or of the first array if that is absent."""
    return lambda launch: (launch.args[position] or next(launch.uses())[0]).size


# How many elements the kernels handle that pick some out of large arrays, or put some into them.
SELECTIVE = {
    **dict.fromkeys(["selection._gather_elements", "selection._gather_lines"], for_each_thread(1)),
    **dict.fromkeys(["choices._search_totals", "standardise._finish_statistics"], for_each_thread(1)),
    **dict.fromkeys(["warping._read_points", "cuda_loops._transpose", "elementwise"], for_each_thread(4)),
    **dict.fromkeys(["selection._write_at", "cuda_scatter._write_last", "warping._slopes_at_points"], size_of(0)),
    **dict.fromkeys(
        ["cuda_scatter._add_stretches", "portable_pooling._find_winners", "roi_pooling._play_off"], size_of(1)
    ),
    "portable_pooling._pick": size_of(2),
    "resizing._mix_elements": lambda launch: launch.args[0].size // launch.args[0].shape[1] * launch.args[-1].size,
}
# Each step of these needs the one before it, so a sequence or an image can use a block at most. A step is as wide as an
# axis of the first argument.
SEQUENTIAL = {"ctc._align": 2, "boxes._suppress": 1, "boxes._match_in_order": 1}
ON_HOST = {"histogram", *(op.name for op in OPERATORS if op.__module__.endswith("factorisations"))}


def ones(*shape):
    return np.ones(shape, "float32")


def proposals():
    return [Call(Fixed(ones(1, 24, 200, 200)), Fixed(ones(1, 48, 200, 200)), Fixed(ones(1, 3) * 3200))]


def deformed(*mask):
    arrays = ones(1, 16, 258, 258), ones(1, 18, 256, 256), *mask, ones(8, 16, 3, 3), ones(8)
    return [Call(*arrays, kernel=(3, 3), num_filter=8)]


# For the operators whose samples have fixed sizes, or cannot all be grown.
LARGE_CALLS = {
    "RNN": lambda: [
        Call(ones(2, 1024, 512), ones(525_312), ones(1, 1024, 512), state_size=512, num_layers=1, mode="rnn_tanh")
    ],
    "tile": lambda: [Call(ones(1), MILLION), Call(ones(MILLION), 2)],
    "sample_multinomial": lambda: [Call(ones(MILLION), get_prob=True), Call(ones(2), MILLION, True)],
    "arange": lambda: [Call(MILLION)],
    "Correlation": lambda: [Call(ones(1, 16, 256, 256), ones(1, 16, 256, 256))],
    "contrib_MultiBoxPrior": lambda: [Call(Fixed(ones(1, 1, 1000, 1000)))],
    "contrib_Proposal": proposals,
    "contrib_MultiProposal": proposals,
    "contrib_DeformableConvolution": deformed,
    "contrib_ModulatedDeformableConvolution": lambda: deformed(ones(1, 9, 256, 256)),
}


class Counter(Simulator):
    """It has no memory, and runs nothing."""

    def __init__(self):
        self.kernels = []

    def allocate(self, nbytes):
        return types.SimpleNamespace(ptr=0)

    def write(self, address, values):
        pass

    def read(self, address, values):
        values[...] = 0

    def load(self, kernel):
        self.kernels.append(kernel)
        return lambda grid, words: None

    def multiply(self, *arguments):
        pass


@pytest.fixture
def launches(monkeypatch, request):
    """Each launch that is prepared, with its threads. The GPU has a new number, so no plan has been made for it."""
    found, number, prepare = [], 1000 + request.session.items.index(request.node), steps._KernelStep.__init__

    def prepare_and_note(step, launch, device):
        prepare(step, launch, device)
        found.append((launch, min(step.grid.blocks * step.grid.threads, launch.over)))

    monkeypatch.setattr(steps._KernelStep, "__init__", prepare_and_note)
    monkeypatch.setitem(devices._gpus, number, CudaBackend(Counter()))
    with mx.gpu(number):
        yield found
    check_new(devices._gpus[number].device.kernels)


def check_threads(launches):
    """Gives whether any launch had a large array."""
    for launch, threads in launches:
        name = "elementwise" if "items" in launch.body.__code__.co_varnames else name_of(launch.body)
        shapes, fewest = [slot.shape for slot, _, _ in launch.uses()], FEWEST_THREADS
        elements = SELECTIVE[name](launch) if name in SELECTIVE else max(map(math.prod, shapes), default=0)
        if name in SEQUENTIAL:
            width = shapes[0][SEQUENTIAL[name]]
            fewest = min(fewest, shapes[0][0] * (min(width, BLOCK) if width > WARP else 1))
        assert elements < MILLION or threads >= fewest, f"{name} has {threads} threads for {shapes}"
    return any(slot.size >= MILLION for launch, _ in launches for slot, _, _ in launch.uses())


class TooLarge(Exception):
    pass


class Growing(Draw):
    """One of the sizes that it draws is replaced, or all of them. Its arrays cost no memory."""

    def __init__(self, seed, dtype, chosen, size):
        super().__init__(random.Random(seed).randint, dtype, "gradients")
        self.chosen, self.grown, self.count = chosen, size, 0

    def size(self, most=4):
        usual, self.count = super().size(most), self.count + 1
        return self.grown if self.chosen in (None, self.count) else usual

    def array(self, shape, *limits, **options):
        if math.prod(shape) > 16 * MILLION:
            raise TooLarge
        return np.broadcast_to(super().array((), *limits, **options), shape)

    def operand(self, shape, domain):
        return self.array(shape, domain.low, domain.high)

    def indices(self, shape, stop, start=0):
        return Fixed(self.array(shape, 0, 0).astype("int32"))


def grown_calls(op):
    dtype = dtypes.FLOAT32 if dtypes.FLOAT32 in op.dtypes else op.dtypes[0]
    for seed in range(SAMPLES):
        op.declared["sample"](counting := Growing(seed, dtype, 0, 0))
        for chosen in (None, *range(1, counting.count + 1)):
            for power in range(3, 21):
                try:
                    call = op.declared["sample"](Growing(seed, dtype, chosen, 1 << power))
                except TooLarge:
                    break
                shapes = [x.shape for x in arrays_of(call)] or [(1 << power,) * (counting.count if not chosen else 1)]
                if max(map(math.prod, shapes)) >= MILLION:
                    yield call
                    break


def forward_and_backward(function, arrays, training=True):
    outputs = float_outputs(function, arrays, training)
    if arrays:
        gradients_from(outputs, arrays, [ops.ones_like(y.detach()) for y in outputs], training, False)


@pytest.mark.parametrize("op", [op for op in OPERATORS if op.name not in ON_HOST], ids=label)
def test_operator(op, launches):
    for number, call in enumerate(LARGE_CALLS[op.name]() if op.name in LARGE_CALLS else grown_calls(op)):
        forward_and_backward(as_function(op, call), [variable(x) for x in arrays_of(call, True)], number % 3 < 2)
    assert check_threads(launches), "no call was large"


def on_numpys(function):
    return lambda *arrays: function(*map(xp.asarray, arrays))._stored()


def ids(count):
    return nd.zeros(count, dtype="int64")


PROGRAMS = {
    "Embedding": (lambda w: nd.Embedding(ids((32, 512)), w), (30_000, 768)),
    "take": (lambda x: nd.take(x, ids(4 * MILLION)), (100,)),
    "topk": (lambda x: nd.topk(x, k=5, ret_typ="value"), (64, 50_000)),
    "BatchNorm": (lambda x, w: nd.BatchNorm(x, w, w, nd.zeros(3), nd.ones(3), fix_gamma=False), (8, 3, 224, 224), (3,)),
    "max pooling": (lambda x: nd.Pooling(x, (500, 500), "max", stride=(500, 500)), (1, 1, 1000, 1000)),
    "ROIPooling": (lambda x: nd.ROIPooling(x, nd.zeros((1, 5)), (2, 2), 1.0), (1, 1, 1000, 1000)),
    "ROIAlign": (lambda x: nd.contrib.ROIAlign(x, nd.zeros((1, 5)), (2, 2), 1.0), (1, 1, 1000, 1000)),
    "margins": (lambda x: nd.pad(x, "reflect", (0, 0, 0, 0, 1, 1, 1, 1)), (1, 1, 1000, 1000)),
    "depthwise": (lambda x, w: nd.Convolution(x, w, None, 1, num_filter=1, no_bias=True), (MILLION, 1, 2), (1, 1, 1)),
    "cumprod": (on_numpys(xp.cumprod), (MILLION,)),
    "convolve": (on_numpys(xp.convolve), (MILLION,), (3,)),
    "sparse product": (lambda x, w: ops._sparse_product(x, ids(MILLION), ids(MILLION), w, size=9), (MILLION,), (9, 1)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, launches):
    function, *shapes = PROGRAMS[name]
    forward_and_backward(function, [variable(ones(*shape)) for shape in shapes])
    assert check_threads(launches)


def test_a_kernel_with_few_threads_is_noticed(launches, monkeypatch):
    monkeypatch.setattr(ops._running_sum, "cuda", None)
    nd.cumsum(nd.ones(MILLION, dtype="float64"))
    with pytest.raises(AssertionError, match="has 1 threads"):
        check_threads(launches)
