"""Ctrl-C in a user's loop that never ends. Each loop here ends on 1, which compiles it, and not on 2."""

import re
import signal
import time

import numba
import pytest

from gradloom.engine.compiler import internals, polling
from gradloom.engine.runtime import native
from tests.helpers import finish_python, run_python, start_python

pytestmark = pytest.mark.slow

LOOPS = """
        import os, signal, threading, time
        signal.signal(signal.SIGINT, signal.default_int_handler)

        @mx.elementwise
        def root(x):
            y = x
            while abs(y * y - x) > 1e-9:
                y = (y + x / y) / 2
            return y

        @mx.kernel(grad=mx.NO_GRADIENT)
        def sweep(x, out):
            for turn in range(1 if x[0] == 1 else 1 << 62):
                out[:] = np.sqrt(out + x)

        def ctrl_c(action):
            try:
                threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
                action()
            except KeyboardInterrupt:
                return
            raise AssertionError("it was not interrupted")

        one, two = nd.ones(1), nd.full(1, 2)
        many = nd.full(1 << 16, 2)
        for x in (one, many - 1):
            root(x).wait_to_read(), sweep(x).wait_to_read()
"""


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_stops_it_wherever_it_runs_and_work_goes_on(threads):
    code = """
        for loop in (root, sweep):
            for x in (two, many):
                ctrl_c(lambda: loop(x).asnumpy())
                nd.waitall()
        print(root(one).asscalar())
    """
    assert run_python(LOOPS + code, GRADLOOM_NUM_THREADS=threads) == "1.0"


def test_what_was_stopped_raises_and_what_was_only_waited_for_is_right():
    code = """
        lost = [root(many) for _ in range(20)]
        kept = root(many - 1)
        ctrl_c(nd.waitall)
        for x in (lost[0], lost[0], lost[-1] + 1):
            try:
                x.asnumpy()
            except mx.MXNetError as error:
                print("root: its loop was stopped" in str(error))
        print(kept[0].asscalar())
    """
    assert run_python(LOOPS + code, GRADLOOM_NUM_THREADS=2).split() == ["True"] * 3 + ["1.0"]


def test_loops_in_compiled_helpers_and_in_graphs_are_stopped():
    code = """
        import numba

        @numba.vectorize(["f4(f4)"])
        def wander(x):
            while x != 1:
                x = 5 - x
            return x

        @mx.kernel(grad=mx.NO_GRADIENT)
        def talks(x, out):
            if x[0] < 0:
                print(x[0])
            out[0] = wander(x[0])

        net = mx.gluon.nn.HybridLambda(lambda F, x: root(F.dot(x, x.reshape(1, 1)) * 2 - 1))
        net.hybridize()
        for loop in (talks, net):
            loop(one).wait_to_read()
        ctrl_c(lambda: talks(two).asnumpy())
        ctrl_c(lambda: net(nd.zeros(1)).asnumpy())
    """
    assert run_python(LOOPS + code) == ""


def test_a_programs_own_handler_decides():
    code = """
        def handler(*_):
            calls.append(root(one).asscalar())
            if len(calls) == 2:
                raise KeyboardInterrupt
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()

        calls = []
        signal.signal(signal.SIGINT, handler)
        ctrl_c(lambda: root(two))
        print(calls == [1, 1])
    """
    assert run_python(LOOPS + code) == "True"


def test_a_handler_cannot_wait_for_the_kernel_beneath_it():
    code = """
        signal.signal(signal.SIGINT, lambda *_: nd.waitall())
        try:
            ctrl_c(lambda: root(two))
        except mx.MXNetError as error:
            print(error)
    """
    assert "a handler of Ctrl-C cannot wait" in run_python(LOOPS + code)


@pytest.mark.parametrize(
    "ending",
    [
        "root(many)",
        "root(many); time.sleep(100)",
        "threading.Thread(target=root, args=[two], daemon=True).start(); time.sleep(100)",
    ],
    ids=["at exit", "asleep", "another thread"],
)
def test_one_ctrl_c_ends_the_process(ending):
    child = start_python(f"{LOOPS}\n        print(flush=True); {ending}", GRADLOOM_NUM_THREADS=2)
    try:
        child.stdout.readline()
        time.sleep(1)
        child.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in child.communicate(timeout=60)[1]
        assert child.returncode in (0, -signal.SIGINT)
    finally:
        child.kill()


def test_a_slow_small_kernel_keeps_its_turn_while_other_threads_run():
    code = """
        import threading, time

        @mx.kernel(grad=mx.NO_GRADIENT)
        def slow(x, out, *, turns):
            first = x[0]
            for _ in range(turns):
                out[0] = np.cos(out[0])
            out[0] = x[int(out[0])] - first

        x = nd.ones(1)
        x += slow(x, turns=1)
        threading.Timer(0.1, x.__iadd__, [1]).start()
        print(slow(x, turns=10**8).asscalar())
    """
    assert finish_python(start_python(code))[0] == "0.0\n"


def test_a_while_loop_is_still_vectorised():
    def double(x, out):
        i = 0
        while i < x.size:
            out[i] = 2 * x[i]
            i += 1

    native.ensure_started()
    dispatchers = [numba.njit(double), polling.make_stoppable(numba.njit(double))]
    codes = [internals.compile_for(each, [numba.int32[::1]] * 2).library.get_llvm_str() for each in dispatchers]
    usual, stoppable = (len(re.findall(r"store <\d+ x", code)) for code in codes)
    assert usual == stoppable
