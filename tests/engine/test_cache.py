"""The kernel cache. Each test starts from a folder that holds only the scheduler, which is slow to compile."""

import os
import shutil
import stat
import types

import pytest

from gradloom.engine import settings
from gradloom.engine.kernels.fingerprint import fingerprint
from tests.helpers import finish_python, run_python, start_python

from .training import ROOT

WORK = """
    import sys
    print((nd.array([1, 2]) * 3 + 1).asnumpy(), "numba" in sys.modules)
"""


@pytest.fixture(scope="module")
def scheduler_entries():
    code = """
        from gradloom.engine.kernels import loader
        engine.Var()
        print(*loader._addresses)
    """
    return [settings.cache_folder() / f"{key}.kernel" for key in run_python(code).split()]


@pytest.fixture
def folder(tmp_path, scheduler_entries):
    (tmp_path / "gradloom").mkdir()
    for entry in scheduler_entries:
        shutil.copy(entry, tmp_path / "gradloom")
    return tmp_path / "gradloom"


def test_importing_compiles_nothing_and_a_warm_start_needs_no_numba(folder):
    assert run_python("import sys; print('numba' in sys.modules)") == "False"
    assert run_python(WORK, GRADLOOM_CACHE_DIR=folder) == "[4. 7.] True"
    assert run_python(WORK, GRADLOOM_CACHE_DIR=None, XDG_CACHE_HOME=folder.parent) == "[4. 7.] False"


def test_concurrent_cold_processes_share_their_kernels(folder):
    children = [start_python(WORK, GRADLOOM_CACHE_DIR=folder) for _ in range(3)]
    assert all(finish_python(child)[0].startswith("[4. 7.]") for child in children)
    assert run_python(WORK, GRADLOOM_CACHE_DIR=folder) == "[4. 7.] False"


@pytest.mark.parametrize(
    "harm", [lambda path: os.truncate(path, 500), lambda path: path.chmod(0o666)], ids=["truncated", "exposed"]
)
def test_an_unsound_entry_is_compiled_again(folder, harm):
    before = set(folder.iterdir())
    run_python(WORK, GRADLOOM_CACHE_DIR=folder)
    for path in set(folder.iterdir()) - before:
        harm(path)
    assert run_python(WORK, GRADLOOM_CACHE_DIR=folder) == "[4. 7.] True"
    assert run_python(WORK, GRADLOOM_CACHE_DIR=folder) == "[4. 7.] False"


def test_the_folder_may_be_deleted_or_unwritable_and_is_private_when_made(folder):
    code = f"""
        import os, pathlib, shutil
        x = nd.array([1, 2])
        shutil.rmtree({str(folder)!r})
        pathlib.Path({str(folder)!r}).touch()  # not even root can write under a file
        y = x * 3
        os.remove({str(folder)!r})
        print((y + 1).asnumpy())
    """
    assert run_python(code, GRADLOOM_CACHE_DIR=folder) == "[4. 7.]"
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600]


def test_the_oldest_entries_go_when_it_is_over_its_limit(folder):
    stale, other = folder / "stale.kernel", folder / "not-ours.txt"
    for path in (stale, other):
        path.write_bytes(bytes(2 << 20))
        os.utime(path, (0, 0))
    run_python(WORK, GRADLOOM_CACHE_DIR=folder, GRADLOOM_CACHE_MB=1)
    assert other.exists() and not stale.exists()
    assert run_python(WORK, GRADLOOM_CACHE_DIR=folder) == "[4. 7.] False"


def test_a_second_process_needs_no_numba_for_any_operator_or_for_training():
    """A key that holds an address, or depends on the order of a set, would be new in every process."""
    code = """
        import random, sys
        from gradloom.ops import registry
        from gradloom.ops.core import Draw
        from tests.engine.training import trained
        from tests.ops.sampled import outcome

        for name, op in registry.items():
            if op.is_public and name == op.name:
                outcome(op, op.declared["sample"](Draw(random.Random(0).randint, op.dtypes[0], "gradients")))
        for hybridize in (False, True):
            trained(hybridize)
        print("numba" in sys.modules)
    """
    assert [run_python(code, PYTHONPATH=ROOT, PYTHONHASHSEED=seed) for seed in (1, 2)][1] == "False"


def test_a_key_follows_submodules_and_keyword_defaults():
    def key(constant, default):
        package = types.ModuleType("package")
        package.part = types.ModuleType("package.part")
        package.part.CONSTANT, package.part.package = constant, package
        scope = {"package": package, "default": default, "__name__": "user"}
        return fingerprint(eval("lambda x, *, scale=default: package.part.CONSTANT * scale * x", scope))

    assert len({key(1, 1), key(2, 1), key(1, 2), key(1, 1)}) == 3


def test_a_key_follows_helpers_and_captured_values():
    def make(helper, factor):
        return lambda x: helper(x) * factor

    keys = [fingerprint(make(*parts)) for parts in [(lambda x: x + 1, 2), (lambda x: x + 2, 2), (lambda x: x + 1, 2.0)]]
    assert len(set(keys)) == 3 and keys[0] == fingerprint(make(lambda x: x + 1, 2))
