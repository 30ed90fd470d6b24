"""Python callables on the engine."""

import contextlib
import gc
import threading
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gradloom import MXNetError, engine, nd
from tests.helpers import run_python

PATIENCE = 60  # seconds; only a failing test waits so long


def fail():
    raise KeyError("the kettle is empty")


variables = st.sets(st.integers(0, 4), max_size=3)


@given(st.lists(st.tuples(variables, variables, st.integers(0, 9)), max_size=60))
def test_random_programs_equal_serial_execution(program):
    tokens, cells = [engine.Var() for _ in range(5)], [0] * 5
    expected, failed = [0] * 5, set()

    def step(values, number, reads, writes, dice):
        if not dice:
            fail()
        total = hash((number, *(values[i] for i in sorted(reads))))
        for i in writes:
            values[i] = total

    for number, (reads, writes, dice) in enumerate(program):
        task = lambda arguments=(number, reads, writes, dice): step(cells, *arguments)  # noqa: E731
        engine.push(task, [tokens[i] for i in reads], [tokens[i] for i in writes])
        if not dice or reads & failed:
            failed |= writes
        else:
            failed -= writes
            step(expected, number, reads, writes, dice)
    for i in failed:
        for _ in range(2):
            with pytest.raises(KeyError, match="kettle"):
                engine.wait(tokens[i])
    try:
        nd.waitall()
    except KeyError:
        assert any(not dice for _, _, dice in program)
    assert cells == expected


def test_readers_run_together_and_a_writer_waits_for_them():
    var, meeting, log = engine.Var(), threading.Barrier(3, timeout=PATIENCE), []
    for _ in range(3):
        engine.push(lambda: (meeting.wait(), log.append("read")), reads=[var])
    engine.push(lambda: log.append("write"), writes=[var])
    engine.wait(var)
    assert log == ["read", "read", "read", "write"]


def test_blocked_callables_hold_up_no_kernel():
    gate, opened = threading.Event(), []
    for _ in range(2 * engine.num_threads()):
        engine.push(lambda: opened.append(gate.wait(PATIENCE)), writes=[engine.Var()])
    assert (nd.ones(1 << 20) * 2).sum().asscalar() == 1 << 21
    gate.set()
    nd.waitall()
    assert all(opened)


def test_a_callable_may_use_arrays_and_push():
    var, inner, results = engine.Var(), engine.Var(), []

    def task():
        results.append((nd.ones(1 << 18) + 1).asnumpy())
        engine.push(lambda: results.append("inner"), writes=[inner])
        engine.wait(inner)

    engine.push(task, writes=[var])
    engine.wait(var)
    assert np.all(results[0] == 2) and results[1] == "inner"


@pytest.mark.parametrize("wait", [engine.wait, lambda var: nd.waitall()])
def test_a_task_that_waits_for_itself_raises(wait):
    var = engine.Var()
    engine.push(lambda: wait(var), writes=[var])
    with pytest.raises(MXNetError, match="cannot wait"):
        engine.wait(var)


def test_a_rewritten_variable_still_reports_an_unseen_failure_once():
    var = engine.Var()
    engine.push(fail, writes=[var])
    engine.push(lambda: None, writes=[var])
    with pytest.raises(KeyError):
        engine.wait(var)
    engine.wait(var)


def test_tasks_go_on_when_no_further_thread_can_be_started():
    code = """
        import threading

        def refuse(thread):
            raise RuntimeError("can't start new thread")

        var, gate = engine.Var(), threading.Event()
        engine.push(int, writes=[var])
        engine.wait(var)
        threading.Thread.start = refuse
        for _ in range(5):
            engine.push(gate.wait, reads=[var])
        threading.Event().wait(0.1)
        gate.set()
        engine.push(lambda: print("done"), writes=[var])
    """
    assert run_python(code) == "done"


def test_a_failure_goes_when_its_variable_does():
    def fail_holding(array):
        var = engine.Var()
        engine.push(lambda: (var, array, fail()), writes=[var])
        with contextlib.suppress(KeyError):
            engine.wait(var)
        return weakref.ref(array)

    held = [fail_holding(np.ones(3)) for _ in range(20)]
    gc.collect()
    assert sum(reference() is not None for reference in held) <= 1  # a thread may not have left the last one yet


def test_bad_arguments():
    with pytest.raises(TypeError, match="callable"):
        engine.push(3)
    with pytest.raises(TypeError, match="reads"):
        engine.push(print, reads=[3])
    with pytest.raises(TypeError, match="Var"):
        engine.wait(3)


def test_the_serial_engine_runs_everything_at_the_push():
    code = """
        import threading
        seen = []
        engine.push(lambda: seen.append(threading.current_thread().name), writes=[engine.Var()])
        x = nd.ones(1 << 22).exp()
        print(seen, engine.statistics().pending_tasks, threading.active_count())
    """
    assert run_python(code, GRADLOOM_ENGINE="serial") == "['MainThread'] 0 1"
