"""Random pushes, failures, views and writes, against NumPy and the serial engine."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradloom import nd
from tests.helpers import IS_LONG, assert_close, run_python

from .programs import ARRAYS, KINDS, ROWS, model, play

arrays = st.integers(0, ARRAYS - 1)
programs = st.lists(st.tuples(st.sampled_from(KINDS), arrays, arrays, arrays, st.integers(0, ROWS - 1)), max_size=60)


@settings(max_examples=10 * settings().max_examples)
@given(programs, st.sampled_from([3, 20_000, 100_001]))
def test_programs_equal_numpy(program, width):
    assert play(program, width) == model(program, width)
    with contextlib.suppress(IndexError):
        nd.waitall()


@pytest.mark.parametrize("engine", ["serial", 1, 2, 3, 16])
def test_several_pushing_threads_equal_serial_execution(engine):
    """Each thread's program is checked against NumPy, and so against every other engine. All share the pool."""
    code = f"""
        import contextlib
        from concurrent.futures import ThreadPoolExecutor
        from tests.engine.programs import model, play, random_program

        def agrees(seed):
            program, width = random_program(seed, {250_000 if IS_LONG else 2_000}), (3, 500, 20_000, 30_001)[seed]
            return play(program, width) == model(program, width)

        print(list(ThreadPoolExecutor(4).map(agrees, range(4))))
        with contextlib.suppress(IndexError):
            nd.waitall()
    """
    choice = {"GRADLOOM_ENGINE": engine} if engine == "serial" else {"GRADLOOM_NUM_THREADS": engine}
    assert run_python(code, PYTHONPATH=Path(__file__).parents[2], **choice) == str([True] * 4)


def test_results_are_bit_identical_at_any_thread_count():
    code = """
        import hashlib
        mx.random.seed(5)
        x, w = nd.random.normal(shape=(3000, 200)), nd.random.uniform(-0.1, 0.1, (130, 200))
        w.attach_grad()
        for _ in range(3):
            with autograd.record():
                loss = nd.log_softmax(nd.dot(x, w, transpose_b=True).tanh()).mean()
            loss.backward()
            w -= w.grad
        print(hashlib.sha256(w.asnumpy().tobytes() + loss.asnumpy().tobytes()).hexdigest())
    """
    assert len({run_python(code, GRADLOOM_NUM_THREADS=count) for count in (1, 2, 7)}) == 1


def test_a_queued_read_comes_before_a_later_write_and_outlives_its_array():
    x = nd.ones(1 << 20)
    totals = []
    for _ in range(8):
        totals.append((x * 1).mean())
        x[-(1 << 19) :] += 2
    del x
    assert_close(nd.concat(*totals, dim=0), np.arange(1, 9))
