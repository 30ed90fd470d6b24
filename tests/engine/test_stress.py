"""Long training, limits on memory and disk, other libraries' memory, and very large arrays."""

import gc
import signal
import sys

import numpy as np
import pytest

import gradloom as mx
from gradloom import engine, nd
from gradloom.graph import CachedFunction
from tests.helpers import IS_LONG, run_python, start_python

from .training import ROOT

pytestmark = pytest.mark.slow

only_on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses /proc")
each_mode = pytest.mark.parametrize("hybridize", [False, True], ids=["eager", "hybridized"])


@only_on_linux
@each_mode
@pytest.mark.parametrize("collects", [True, False], ids=["collector on", "collector off"])
def test_training_keeps_memory_flat(hybridize, collects):
    steps = 100_000 if IS_LONG else 2_000
    code = f"""
        import gc, os, sys
        from tests.engine.training import perceptron, stepper

        def memory_after(steps):
            for _ in range(steps):
                step(8, 12)
            nd.waitall()
            resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            return np.array([engine.statistics().live_bytes, sys.getallocatedblocks(), resident])

        step = stepper(perceptron(), {hybridize})
        memory_after(10)
        gc.collect()
        (gc.enable if {collects} else gc.disable)()
        before = memory_after(2100)  # Python keeps up to 2000 spare tuples of each length
        print(*memory_after({steps}) - before)
    """
    arrays, objects, resident = map(int, run_python(code, PYTHONPATH=ROOT).split())
    assert arrays == 0 and objects < 200 and resident < 1 << 20


@each_mode
def test_training_is_bit_identical_at_any_thread_count(hybridize):
    code = f"from tests.engine.training import trained; print(trained({hybridize}, {100 if IS_LONG else 5}))"
    engines = [{"GRADLOOM_ENGINE": "serial"}, *({"GRADLOOM_NUM_THREADS": count} for count in (2, 3, 16))]
    assert len({run_python(code, PYTHONPATH=ROOT, **engine) for engine in engines}) == 1


@only_on_linux
@each_mode
def test_training_goes_on_after_running_out_of_memory(hybridize):
    """The batches are ever larger, so that memory runs out at various points of the forward and backward passes."""
    code = f"""
        import resource
        from tests.engine.training import perceptron, stepper

        net = perceptron()
        step = stepper(net, {hybridize})
        step(8, 12), step(1 << 17, 12).wait_to_read()
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (200 << 20), -1))
        live, failures = set(), 0
        for rows in np.geomspace(1 << 18, 1 << 23, {60 if IS_LONG else 15}).astype(int).tolist():
            before = net[0].weight.data().asnumpy()
            try:
                step(rows, 12).wait_to_read()
            except MemoryError:
                failures += 1
                assert np.array_equal(net[0].weight.data().asnumpy(), before)
            assert np.isfinite(step(8, 12).asnumpy()).all()
            assert not np.array_equal(net[0].weight.data().asnumpy(), before)
            live.add(engine.statistics().live_bytes)
        print(failures > 5, max(live) - min(live) < 1 << 16)
    """
    assert run_python(code, PYTHONPATH=ROOT) == "True True"


SAVES = {
    "arrays": "nd.save(path, {'weight': net.weight.data()})",
    "parameters": "net.save_parameters(path)",
    "trainer": "trainer.save_states(path)",
}


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("kills", [False, True], ids=["full disk", "killed"])
def test_a_save_that_is_cut_short_leaves_the_earlier_file_whole(save, kills, tmp_path):
    """Going past the limit on a file's size fails the write or, by default, ends the process in the middle of it."""
    path = tmp_path / "saved"
    code = f"""
        import errno, pathlib, resource, signal
        path, net = {str(path)!r}, mx.gluon.nn.Dense(300, in_units=300, use_bias=False)
        net.initialize()
        trainer = mx.gluon.Trainer(net.collect_params(), "adam")

        def step():
            with autograd.record():
                y = net(nd.ones((1, 300)))
            y.backward()
            trainer.step(1)

        step()
        {SAVES[save]}
        pathlib.Path(path + ".copy").write_bytes(pathlib.Path(path).read_bytes())
        step()
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if {kills} else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        try:
            {SAVES[save]}
        except OSError as error:
            print(errno.errorcode[error.errno])
    """
    child = start_python(code)
    output, errors = child.communicate(timeout=600)
    assert (child.returncode, output.strip()) == ((-signal.SIGXFSZ, "") if kills else (0, "EFBIG")), errors
    assert path.read_bytes() == path.with_suffix(".copy").read_bytes()
    assert kills or len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("owner", ["ours", "theirs"])
@pytest.mark.parametrize("dropped", ["ours", "theirs"])
def test_shared_memory_outlives_whichever_side_drops_it_first(library, owner, dropped):
    other, size = pytest.importorskip(library), 1 << 20
    for _ in range(200 if IS_LONG else 3):
        if owner == "ours":
            ours = nd.ones(size) + 1  # still pending as it is shared
            theirs = other.from_dlpack(ours)
        else:
            theirs = other.full((size,), 2, dtype=other.float32)
            ours = nd.from_dlpack(theirs)
        ours += 1
        pending = ours * 2 + 1
        theirs += 1
        kept = theirs if dropped == "ours" else ours[1:]
        del ours, theirs
        gc.collect(0)
        # These would take the memory over if either side had freed it.
        squatters = [nd.zeros(size) for _ in range(4)], [other.full((size,), 0, dtype=other.float32) for _ in range(4)]
        kept += 1
        nd.waitall()
        assert (np.from_dlpack(kept) == 5).all() and (pending.asnumpy() == 7).all()
        assert not any(np.from_dlpack(x).any() for group in squatters for x in group)


COLUMNS = 1 << 15
ROWS = (1 << 16) + 1  # the last row is past 2**31 elements


@pytest.fixture(scope="module")
def huge():
    """Zeros, but for a 3 and a 5 at the ends of the last row."""
    x = nd.full((ROWS, COLUMNS), 1, dtype="int8")
    x -= 1
    x[-1, :: COLUMNS - 1] = nd.array([3, 5], dtype="int8")
    return x


def corners(matrix):
    return [matrix[i, j].asscalar() for i in (0, -1) for j in (0, -1)]


def test_reductions_and_gathers_past_two_to_the_31_elements(huge):
    assert corners(huge) == [0, 0, 3, 5] and huge.sum().asscalar() == 8
    assert huge.sum(axis=1)[-2:].asnumpy().tolist() == [0, 8] and huge.max(axis=0)[-2:].asnumpy().tolist() == [0, 5]
    assert huge[:, -1][-2:].asnumpy().tolist() == [0, 5]
    assert nd.take(huge.reshape(-1), nd.array([1 << 31, huge.size - 1], dtype="int64")).asnumpy().tolist() == [3, 5]
    assert CachedFunction(lambda x: [(x * x + x).sum()])(huge)[0].asscalar() == 42


@pytest.mark.skipif(not IS_LONG, reason="holds several arrays of 2 GB")
def test_maps_and_copies_past_two_to_the_31_elements(huge):
    assert corners(huge * 2 + nd.ones((ROWS, 1), dtype="int8")) == [1, 1, 7, 11]
    assert corners(huge.T) == [0, 3, 0, 5]
    assert corners(huge[::-1, ::-1]) == [5, 3, 0, 0]
    assert corners(nd.concat(huge[:, -1:], huge, dim=1)) == [0, 0, 5, 5]
    assert huge.asnumpy()[-1, -1] == 5
    assert nd.argmax(huge.reshape(-1), axis=0, dtype="int64").asscalar() == huge.size - 1


def test_memory_stays_bounded_when_the_caller_feeds_a_custom_operator():
    class Step(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], in_data[0] + in_data[1].sum())

    @mx.operator.register("running_total")
    class StepProp(mx.operator.CustomOpProp):
        def list_arguments(self):
            return ["total", "batch"]

        def create_operator(self, ctx, shapes, dtypes):
            return Step()

    total, batch, before = nd.zeros(1), np.ones(1 << 18, "float32"), engine.statistics().live_bytes
    for _ in range(64):
        total = nd.Custom(total, nd.array(batch), op_type="running_total")
        assert engine.statistics().live_bytes - before < 4 * batch.nbytes
    assert total.asscalar() == 64 * batch.size
