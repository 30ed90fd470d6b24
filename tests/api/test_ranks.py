"""Jobs of two ranks on this machine."""

import os
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest

from gradloom import nd
from tests.helpers import assert_close, run_python

pytestmark = pytest.mark.slow

pytest.importorskip("mpi4py")

MPIEXEC = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
EXAMPLE = Path(__file__).parents[2] / "examples" / "data_parallel.py"

PRELUDE = """
import sys
import gradloom as mx
from gradloom import autograd, gluon, nd
store = mx.kv.create("dist_sync")
rank = store.rank
w = gluon.Parameter("w", shape=(2,))
w.initialize(mx.init.Constant(5 + rank))
trainer = gluon.Trainer([w], "sgd", {"learning_rate": 1}, kvstore=store)
def step(factor=1):
    with autograd.record():
        head = w.data() * factor
    head.backward()
    trainer.step(1)
"""


def launch(*arguments, ranks=2):
    command = [MPIEXEC, "-n", str(ranks), sys.executable, *map(str, arguments)]
    environment = os.environ | {"GRADLOOM_NUM_THREADS": "1", "MPIEXEC_TIMEOUT": "240"}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


def run(code):
    return launch("-c", PRELUDE + textwrap.dedent(code))


def test_two_ranks_train_as_one_process_does(tmp_path):
    for ranks in (1, 2):
        job = launch(EXAMPLE, "--steps", 5, "--save", tmp_path / f"{ranks}.params", ranks=ranks)
        assert job.returncode == 0, job.stderr
    alone, together = (nd.load(str(tmp_path / f"{ranks}.params")) for ranks in (1, 2))
    assert alone and alone.keys() == together.keys()
    for name in alone:
        assert_close(together[name], alone[name])


def test_sums_broadcasts_and_stale_gradients():
    job = run("""
        assert store.num_workers == 2 and w.data().asnumpy().tolist() == [5, 5]

        kinds = [(3, "float16"), (700_000, "float32"), (0, "float32"), (5, "float32"), (2, "int64")]
        keys, arrays = list("abcde"), [nd.full(size, 1 + rank, dtype=dtype) for size, dtype in kinds]
        store.broadcast(keys, arrays, shared := [nd.zeros_like(array) for array in arrays])
        store.pushpull(keys, arrays)
        assert all((x.asnumpy() == 1).all() for x in shared) and all((x.asnumpy() == 3).all() for x in arrays)

        step(1 + rank)
        if rank == 1:
            w.data().backward()
        trainer.step(1, ignore_stale_grad=True)
        trainer.step(1, ignore_stale_grad=True)
        assert w.data().asnumpy().tolist() == [1, 1]
    """)
    assert (job.returncode, job.stderr) == (0, "")


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        ("raise KeyError('the cause')", "KeyError: 'the cause'"),
        ("sys.exit()", "but rank 1 has ended"),
        ("step(nd.take(nd.ones(2), nd.array([0, 9]), mode='raise'))", "take: "),
        ("store.init('extra', nd.ones(2))", "at another exchange"),
    ],
)
def test_trouble_on_one_rank_ends_the_job(mishap, message):
    job = run(f"""
        step()
        if rank == 1:
            {mishap}
        step()
        nd.waitall()
    """)
    assert job.returncode != 0
    assert message in job.stderr or (mishap == "sys.exit()" and "rank 1 is at the end of the program" in job.stderr)


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        ("import gradloom; raise KeyError('the cause')", "KeyError: 'the cause'"),
        ("import gradloom; from mpi4py import MPI; raise KeyError('the cause')", "KeyError: 'the cause'"),
        pytest.param(
            "raise SystemExit",
            "another rank has ended",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="uses /proc"),
        ),
    ],
)
def test_a_rank_that_ends_before_it_has_a_store_ends_the_job(mishap, message):
    job = launch("-c", f"import os\nif os.environ['PMI_RANK'] == '1': {mishap}" + PRELUDE)
    assert job.returncode != 0 and message in job.stderr


def test_a_ranks_subprocess_may_fail_and_a_rank_may_be_late():
    job = launch(
        "-c",
        "import os, subprocess, sys, time\n"
        "subprocess.run([sys.executable, '-c', 'import gradloom; 1 / 0'], capture_output=True)\n"
        "time.sleep(4 * int(os.environ['PMI_RANK']))" + PRELUDE,
    )
    assert (job.returncode, job.stderr) == (0, "")


def test_finalize_waits_for_the_sums():
    job = run("""
        import time
        from mpi4py import MPI
        step()
        mx.engine.push(lambda: time.sleep(0.3 * rank), writes=store._ranks.turn)
        mx.engine.num_threads = lambda: 2  # or the step would wait
        step()
        MPI.Finalize()
        assert w.data().asnumpy().tolist() == [1, 1]
        try:
            step()
        except mx.MXNetError as error:
            print(error)
    """)
    assert (job.returncode, job.stderr, job.stdout.count("MPI has ended")) == (0, "", 2)


def test_a_launch_that_mpi_knows_nothing_of_is_refused():
    code = """
        import os
        from mpi4py import MPI
        for setting in ("DMLC_NUM_WORKER=4", "DMLC_ROLE=server", "DMLC_ROLE=scheduler", "WORLD_SIZE=2",
                        "OMPI_COMM_WORLD_SIZE=2", "PMI_SIZE=2", "PMIX_RANK=1", "SLURM_STEP_NUM_TASKS=2"):
            name, value = setting.split("=")
            os.environ[name] = value
            try:
                print(mx.kv.create("local").num_workers, mx.kv.create("dist_sync"))
            except mx.MXNetError as error:
                assert name in str(error) and "mpiexec" in str(error)
            del os.environ[name]
        os.environ.update(DMLC_ROLE="worker", DMLC_NUM_WORKER="1", SLURM_NTASKS="4")
        print(mx.kv.create("dist_sync").num_workers)
    """
    assert run_python(code) == "1"
