"""Threads, signals, forks, memory and exit, each in a process of its own."""

import os
import sys

import pytest

from tests.helpers import IS_LONG, finish_python, run_python, start_python

pytestmark = pytest.mark.slow

only_on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses affinities, /proc or RLIMIT_AS")


@only_on_linux
def test_the_thread_count_follows_the_usable_cpus():
    code = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}]); print(engine.num_threads())"
    assert run_python(code, GRADLOOM_NUM_THREADS=None) == "1"
    assert run_python(code, GRADLOOM_NUM_THREADS=5) == "5"


@pytest.mark.parametrize("name", ["GRADLOOM_NUM_THREADS", "GRADLOOM_ENGINE", "GRADLOOM_POOL_MB"])
def test_a_bad_setting_is_named(name):
    code = "try: nd.array([1])\nexcept ValueError as error: print(error)"
    assert f"{name} must be" in run_python(code, **{name: "-3"})


def test_kernels_finish_while_the_caller_keeps_the_gil():
    code = """
        import sys
        sys.setswitchinterval(1000)
        x = nd.ones(1 << 20)
        for _ in range(8):
            x = x + 1
        while engine.statistics().pending_tasks:
            pass
        print(x[0].asscalar())
    """
    assert run_python(code, GRADLOOM_NUM_THREADS=2) == "9.0"


@only_on_linux
def test_idle_workers_go_to_sleep():
    code = """
        import os, pathlib, time
        nd.ones(1 << 22).exp().wait_to_read()
        others = [path for path in pathlib.Path("/proc/self/task").iterdir() if path.name != str(os.getpid())]
        while any((path / "stat").read_text().split()[2] != "S" for path in others):
            time.sleep(0.01)
        print(len(others) >= 3)
    """
    assert run_python(code, GRADLOOM_NUM_THREADS=4) == "True"


@pytest.mark.parametrize(
    "block", ["engine.wait(var)", "nd.waitall()", "[engine.push(int, [var]) for _ in range(10**6)]"]
)
def test_ctrl_c_ends_a_wait_or_a_held_push(block):
    code = f"""
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        gate, var = threading.Event(), engine.Var()
        engine.push(gate.wait, writes=[var])
        try:
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            {block}
        except KeyboardInterrupt:
            gate.set()
        nd.waitall()
        print((nd.ones(1 << 20) + 1)[0].asscalar())
    """
    assert run_python(code) == "2.0"


def test_ctrl_c_during_a_compilation_leaves_the_library_usable(tmp_path):
    code = f"""
        import os, signal, threading, time
        x = nd.array([0, 1])
        os.environ["GRADLOOM_CACHE_DIR"] = {str(tmp_path)!r}
        signal.signal(signal.SIGINT, signal.default_int_handler)
        interrupted = 0
        for delay in (0.1, 0.005, 0.01, 0.02, 0.04, 0.08):  # the first comes while Numba is being imported
            try:
                threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
                x.cos()
                for _ in range(300):
                    time.sleep(0.1)
            except KeyboardInterrupt:
                interrupted += 1
        print(interrupted, x.cos()[0].asscalar())
    """
    assert run_python(code) == "6 1.0"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_start_while_other_threads_push_and_compile(method, tmp_path):
    code = f"""
        import multiprocessing, operator, os, threading, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        x, stop = nd.ones(1 << 20) + 0, threading.Event()
        if {method!r} == "fork":
            os.environ["GRADLOOM_CACHE_DIR"] = {str(tmp_path)!r}

        def push():
            while not stop.is_set():
                x + 1
                engine.push(int, writes=[engine.Var()])

        threads = [threading.Thread(target=push), threading.Thread(target=lambda: [x.exp(), x.log(), x.tanh()])]
        for thread in threads:
            thread.start()
        for _ in range(3):
            with multiprocessing.get_context({method!r}).Pool(1) as pool:
                print(pool.apply(operator.add, (x + 1, 1))[0].asscalar())
        stop.set()
    """
    assert run_python(code, GRADLOOM_NUM_THREADS=3).split() == ["3.0"] * 3


def test_a_forked_child_sees_what_was_queued_and_runs_tasks():
    code = """
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        x, var = nd.zeros(1 << 20), engine.Var()
        engine.push(int, writes=[var])
        for _ in range(50):
            x += 1
        if child := os.fork():
            os.waitpid(child, 0)
        engine.push(lambda: print((x + 1)[-1].asscalar(), flush=True), writes=[var])
        engine.wait(var)
    """
    assert run_python(code).split() == ["51.0"] * 2


def test_a_child_can_plan_although_another_thread_was_planning_at_the_fork():
    code = """
        import os, signal, threading, time, warnings
        from gradloom.graph import CachedFunction
        warnings.simplefilter("ignore", DeprecationWarning)
        planning = threading.Event()
        graph = CachedFunction(lambda x: (planning.set(), time.sleep(0.2), [x + 1])[2])
        threading.Thread(target=graph, args=[nd.ones(2)]).start()
        planning.wait()
        if child := os.fork():
            os.waitpid(child, 0)
        else:
            signal.alarm(60)
            print(graph(nd.ones(3))[0].asnumpy(), flush=True)
            os._exit(0)
    """
    assert run_python(code) == "[2. 2. 2.]"


@pytest.mark.parametrize(
    "busy",
    [
        "hybrid(lambda F, x: (stay(), x)[1])(x)",
        "mx.gluon.Parameter('w', shape=1).initialize(lambda name, array: stay())",
        "with numba.core.compiler_lock.global_compiler_lock: stay(0.5)",
        "import gradloom.slow",
    ],
    ids=["tracing", "initializing", "numba", "importing"],
)
def test_a_child_is_not_held_up_by_what_another_thread_was_doing(busy, tmp_path):
    (tmp_path / "slow.py").write_text("import __main__; __main__.stay(0.5)")
    code = f"""
        import os, signal, threading, warnings, numba
        warnings.simplefilter("ignore", DeprecationWarning)
        mx.__path__.append({str(tmp_path)!r})
        x, inside, forked = nd.ones(1), threading.Event(), threading.Event()

        def stay(seconds=None):
            inside.set()
            forked.wait(seconds)

        def hybrid(function):
            block = mx.gluon.nn.HybridLambda(function)
            block.hybridize()
            return block

        def work():
            {busy}

        threading.Thread(target=work).start()
        inside.wait()
        if child := os.fork():
            forked.set()
            os.waitpid(child, 0)
        else:
            signal.alarm(60)
            forked.set()
            import gradloom.slow
            print(hybrid(lambda F, x: x + 1)(x).asscalar(), numba.njit(lambda: 3)(), flush=True)
            os._exit(0)
    """
    assert run_python(code) == "2.0 3"


@pytest.mark.parametrize("thread_pool", [True, False])
def test_a_stuck_loader_does_not_hold_up_the_exit(thread_pool):
    code = f"""
        import signal, time
        signal.signal(signal.SIGTERM, lambda *_: None)
        data = mx.gluon.data.SimpleDataset([0, 10**6]).transform(lambda seconds: time.sleep(seconds) or 1)
        batches = iter(mx.gluon.data.DataLoader(data, 1, num_workers=1, thread_pool={thread_pool}))
        print(next(batches).asscalar())
        signal.alarm(60)
    """
    assert run_python(code) == "1"


def test_processes_exit_quietly_while_daemon_threads_push_and_wait():
    code = """
        import threading
        started = threading.Barrier(4)

        def work(size):
            x = nd.ones(size) + 1
            started.wait()
            while True:
                (x + 1).asnumpy()

        for size in (3, 1 << 16, 1 << 21):
            threading.Thread(target=work, args=[size], daemon=True).start()
        started.wait()
    """
    for run in range(60 if IS_LONG else 3):
        assert run_python(code, GRADLOOM_NUM_THREADS=(1, 2, 16)[run % 3]) == ""


def test_processes_exit_quietly_with_work_queued():
    code = """
        import time
        x = nd.ones(1 << 21)
        for _ in range(30):
            x = x + 1
        engine.push(lambda: (time.sleep(0.05), print((x + 1)[0].asscalar())), writes=[engine.Var()])
    """
    for run in range(200 if IS_LONG else 4):
        assert run_python(code, GRADLOOM_NUM_THREADS=(1, 2, 4, 16)[run % 4]) == "32.0"


def test_an_error_that_nobody_saw_is_printed_at_exit():
    _, errors = finish_python(start_python("nd.take(nd.ones(2), nd.array([7]), mode='raise')"))
    assert "take: index 7 is out of range" in errors


def test_a_loop_that_never_waits_stays_bounded_and_the_pool_has_a_cap():
    code = """
        batch, total = np.ones(1 << 21, "float32"), nd.zeros(1 << 21)
        most = 0
        for _ in range(150):
            total += nd.array(batch).sin().cos()
            most = max(most, sum(engine.statistics()[::2]))
        arrays = [nd.zeros(1 << 22) for _ in range(40)]
        del arrays
        nd.waitall()
        print(most < 400 << 20, engine.statistics().kept_bytes <= 300 << 20)
    """
    assert run_python(code, GRADLOOM_POOL_MB=300) == "True True"


@only_on_linux
def test_work_goes_on_after_hitting_a_memory_limit():
    code = """
        import resource
        (nd.ones(1 << 20) + 1).wait_to_read()
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (400 << 20), -1))
        arrays = []
        try:
            while True:
                arrays.append(nd.ones(1 << 23))
        except MemoryError:
            del arrays
        print((nd.ones(1 << 25) + 1)[0].asscalar())  # needs the pool to give back what it kept
    """
    assert run_python(code) == "2.0"


@pytest.mark.parametrize(("start", "distinct"), [("pass", 2), ("mx.random.seed(1)", 1)])
def test_a_forked_child_draws_other_numbers_unless_there_is_a_seed(start, distinct):
    code = f"""
        import os, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        {start}
        if child := os.fork():
            os.waitpid(child, 0)
        print(nd.random.uniform(dtype="float64").asscalar())
    """
    assert len(set(run_python(code).split())) == distinct
