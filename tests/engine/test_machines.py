"""Other machines and settings: control groups, processors without FMA, and Numba switched off."""

import platform

import numpy as np
import pytest

from gradloom.engine import limits, settings
from gradloom.engine.compiler.builtin import Scalar, Target
from gradloom.engine.compiler.specialise import Specialiser
from tests.helpers import run_python

GIGABYTE = 1 << 30
NESTED_V2 = (
    "0::/slurm/job/step",
    {
        "slurm/job/step/cpu.max": "max 100000",
        "slurm/job/cpu.max": "250000 100000",
        "slurm/job/step/memory.max": "max",
        "slurm/memory.max": GIGABYTE,
    },
)
V1 = (
    "5:cpu,cpuacct:/docker/abc\n4:memory:/docker/abc\n1:name=systemd:/a:b",
    {
        "cpu,cpuacct/cpu.cfs_quota_us": 300000,  # in a container its own group is the root, whatever its name
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
        "cpu,cpuacct/docker/cpu.cfs_quota_us": -1,
        "cpu,cpuacct/docker/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": 9223372036854771712,
        "memory/docker/abc/memory.limit_in_bytes": GIGABYTE,
    },
)


@pytest.fixture
def groups(tmp_path, monkeypatch):
    """Lays out a machine of 64 processors."""

    def lay_out(memberships, files):
        for name, content in {"memberships": memberships, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    monkeypatch.setattr(limits, "_MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(limits, "_MOUNT", tmp_path)
    monkeypatch.setattr(limits.loky, "cpu_count", lambda: 64)
    for name in ("usable_cpus", "usable_memory"):
        monkeypatch.setattr(settings, name, getattr(limits, name).__wrapped__)
    for name in ("GRADLOOM_NUM_THREADS", "GRADLOOM_POOL_MB"):
        monkeypatch.delenv(name, raising=False)
    return lay_out


@pytest.mark.parametrize("layout", [NESTED_V2, V1], ids=["v2", "v1"])
def test_the_tightest_limit_of_any_group_counts(groups, layout):
    groups(*layout)
    assert (settings.num_threads(), settings.usable_memory()) == (3, GIGABYTE)
    assert settings.pool_limit() == settings.pending_limit() == GIGABYTE // 8


def test_a_system_without_groups(groups):
    assert settings.num_threads() == 64 and settings.usable_memory() > GIGABYTE


def test_small_integers_take_the_compute_type_in_every_python():
    specialiser = Specialiser(Target("cpu", np.dtype("float32")), lambda function: function, lambda real: specialiser)
    assert {type(specialiser.value(Scalar(f))()) for f in (lambda: 1, lambda: -1, lambda: 0, lambda: 300)} == {
        np.float32
    }


FUNCTIONS = """
import scipy.special
from gradloom.engine.compiler import loader
link, imports = loader._link, set()
loader._link = lambda compiled: imports.update(compiled.imports) or link(compiled)
values = np.linspace(-6, 6, 1001, dtype="float32")
exact = values.astype("float64")
gelu = lambda x: nd.LeakyReLU(x, act_type="gelu"), lambda x: x * scipy.special.ndtr(x)
for ours, reference in ((nd.exp, np.exp), (nd.tanh, np.tanh), (nd.arctan, np.arctan), (nd.sin, np.sin), gelu):
    np.testing.assert_allclose(ours(nd.array(values)).asnumpy(), reference(exact), 2e-6)
    np.testing.assert_allclose(ours(nd.array(exact, dtype="float64")).asnumpy(), reference(exact), 1e-13)
print(bool(imports), sorted(imports & {"fma", "fmaf"}))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="every 64-bit Arm has FMA")
def test_without_fma_no_kernel_calls_the_c_librarys():
    assert run_python(FUNCTIONS, NUMBA_CPU_NAME="nehalem", NUMBA_CPU_FEATURES="+sse4.2") == "True []"


WITH_NUMBA_OFF = """
import numba

@numba.njit
def cubes(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i] ** 3
    return total

@mx.kernel
def doubled(x, out):
    out[:] = 2 * x

x = nd.array([[2, 1]])
print(nd.sort(nd.dot(x.T, x) + 1).asnumpy().tolist(), doubled(x).asnumpy().tolist(), end=" ")
print(mx.grad(cubes)(np.ones(2)).tolist(), mx.njit(cubes) is cubes, numba.config.DISABLE_JIT)
"""


@pytest.mark.slow
def test_switching_numba_off_leaves_the_kernels_alone(tmp_path):
    (script := tmp_path / "script.py").write_text(WITH_NUMBA_OFF)
    code = f"exec(compile(open({str(script)!r}).read(), {str(script)!r}, 'exec'))"
    found = run_python(code, NUMBA_DISABLE_JIT=1, GRADLOOM_CACHE_DIR=tmp_path / "cache")
    assert found == "[[3.0, 5.0], [2.0, 3.0]] [[4.0, 2.0]] [3.0, 3.0] True 1"
