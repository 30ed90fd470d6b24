"""The kernel cache. Each test starts from a folder that holds only the scheduler, which is slow to compile."""

import functools
import os
import shutil
import stat
import types

import numpy as np
import pytest

from gradloom.engine import settings
from gradloom.engine.compiler.fingerprint import fingerprint, is_local
from tests.engine.training import ROOT
from tests.helpers import finish_python, run_python, start_python

pytestmark = pytest.mark.slow

WORK = """
    import sys
    print((nd.array([1, 2]) * 3 + 1).asnumpy(), "numba" in sys.modules)
"""


@pytest.fixture(scope="module")
def scheduler_entries():
    code = """
        from gradloom.engine.compiler import loader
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


# A helper, and what a kernel computes with it. Each gives 2, and 3 after the edit.
EDITS = {
    "vectorize": ("@numba.vectorize\ndef h(a): return a * {v}", "h(x[0])"),
    "frozen_global": ("C = {v}\n@numba.vectorize(['f4(f4)'])\ndef h(a): return a * C\nC = 0", "h(x[0])"),
    "jitclass": ("@jitclass([('a', numba.f8)])\nclass J:\n def __init__(self): self.a = {v}", "J().a"),
    "cfunc": ("@numba.cfunc('f8(f8)')\ndef h(a): return a * {v}", "h(x[0])"),
    "ctypes": ("h = ctypes.CDLL(None).{rounding}\nh.argtypes, h.restype = [c_double], c_double", "h(2.5)"),
    "intrinsic": ("@intrinsic\ndef h(t): return numba.i8(), lambda c, *_: c.get_constant(numba.i8, {v})", "h()"),
    "enum": ("class M(enum.IntEnum): A = {v}", "M.A.value"),
    "fields": ("p = collections.namedtuple('P', '{order}')(2., 3.)", "p.a"),
    "field_order": ("P = collections.namedtuple('P', '{order}')", "P(2., 3.).a"),
    "parameters": ("def h({order}): return {order[0]}", "h(a=2., b=3.)"),
    "default": ("@numba.njit\ndef g(): return {v}\nt = (g,)\ndef h(a=np.full(1, 0)): return t[0]() + a[0]", "h()"),
    "array_in_tuple": ("t = (np.zeros(2000),)\nt[0][1000] = {v}", "t[0][1000]"),
    "signature": ("@numba.njit('{kind}(f4[:])')\ndef h(a): return a[0] * 2.5", "np.ceil(h(x))"),
    "argument": ("@numba.njit('f8({kind})')\ndef h(a): return a", "np.ceil(h(2.5))"),
    "locals": ("@numba.njit(locals=dict(t=numba.{kind}))\ndef h(a):\n t = a\n return t", "np.ceil(h(2.5))"),
    "standard_name": ("import statistics", "statistics.f(x[0])"),
    "submodule": ("import statistics\nstatistics.part = statistics", "statistics.part.f(x[0])"),
    "disguised": ("h = functools.wraps(np.mean)(lambda: {v})", "h()"),
    "patched": ("math.scale = {v}", "math.scale"),
    # These come last, since nothing is stored after them.
    "overload": ("def h(): return 0\noverload(h)(lambda: lambda: {v})", "h()"),
    "method": ("overload_method(numba.types.Array, 'h')(lambda a: lambda a: {v})", "x.h()"),
}
EDITED = """
import collections, ctypes, enum, functools, math, sys, numba
from ctypes import c_double
from numba.experimental import jitclass
from numba.extending import intrinsic, overload, overload_method
sys.dont_write_bytecode = True
"""


def test_no_edit_to_a_helper_is_served_old_code(folder):
    for v, order, kind, rounding in ((2, "a, b", "i8", "floor"), (3, "b, a", "f8", "ceil")):
        (folder.parent / "statistics.py").write_text(f"import numba\n@numba.njit\ndef f(a): return a * {v}\n")
        code = EDITED
        for name, (helper, value) in EDITS.items():
            code += helper.format(v=v, order=order, kind=kind, rounding=rounding)
            code += f"\n@mx.kernel(grad=mx.NO_GRADIENT)\ndef k(x, out): out[0] = {value}\n"
            code += f"print('{name}', k(nd.ones(1)).asscalar())\n"
        output, _ = finish_python(start_python(code, GRADLOOM_CACHE_DIR=folder, PYTHONPATH=folder.parent))
        assert dict(map(str.split, output.splitlines())) == dict.fromkeys(EDITS, f"{v}.0")


def test_a_users_kernel_with_ordinary_constants_is_cached(folder):
    code = """
        import collections, enum, math, sys
        Mode, pair = enum.Enum("Mode", "A B"), collections.namedtuple("Pair", "a b")(np.arange(3), np.float32(2))
        size = object()  # the name of an attribute that the kernel uses

        @mx.kernel(grad=mx.NO_GRADIENT)
        def k(x, out):
            if x.size > 9:
                raise ValueError("too long")
            for i in range(x.size):
                out[i] = math.floor(np.pi) + pair.a[i] * pair.b + Mode.B.value

        print(k(nd.ones(2)).asnumpy(), "numba" in sys.modules)
    """
    assert [run_python(code, GRADLOOM_CACHE_DIR=folder) for _ in range(2)] == ["[5. 7.] True", "[5. 7.] False"]


@pytest.mark.parametrize("change", ["os.environ['NUMBA_OPT'] = '0'", "numba.config.LOOP_VECTORIZE = 0"])
def test_code_is_not_stored_once_numbas_settings_have_changed(folder, change):
    before = set(folder.iterdir())
    code = f"import os, numba\nx = nd.array([1])\n{change}\nprint((x + 1).asscalar())"
    assert run_python(code, GRADLOOM_CACHE_DIR=folder) == "2.0"
    assert set(folder.iterdir()) == before


def test_a_key_follows_the_settings_that_change_code(tmp_path):
    def key(**variables):
        code = f"import os; os.chdir({str(tmp_path)!r}); print(engine.compiler.toolchain.key_of())"
        return run_python(code, **variables)

    usual = key()
    assert key(NUMBA_NUM_THREADS=1) == usual != key(NUMBA_OPT=0)
    (tmp_path / ".numba_config.yaml").write_text("opt: '0'")
    (tmp_path / "yaml.py").touch()
    assert key() != usual


def test_debug_logging_is_not_flooded(folder):
    code = (
        "import logging\nlogging.basicConfig(level=logging.DEBUG)\nnd.ones(3)\nprint(logging.getLogger('numba').level)"
    )
    assert run_python(code, GRADLOOM_CACHE_DIR=folder) == "0"


def test_what_is_not_understood_is_never_taken_for_something_else():
    class Alike:
        def __repr__(self):
            return "alike"

    def make(thing):
        return lambda: thing

    thing = Alike()
    functions = [make(x) for x in (thing, thing, Alike(), Alike, functools.partial(abs), np.array([thing]))]
    keys = [fingerprint(function) for function in functions]
    assert all(map(is_local, keys)) and len(set(keys)) == len(keys) and keys[0] == fingerprint(functions[0])


def test_a_key_follows_a_captured_module_and_a_change_since_the_last_key():
    module = types.ModuleType("json")

    def function():
        return module.value

    keys = set()
    for module.value in (1, 1.0, True, (1,), np.nan, -np.nan, np.eye(2), np.eye(2, order="F"), np.float32(1)):
        keys.add(fingerprint(function))
    assert len(keys) == 9 and not any(map(is_local, keys))
