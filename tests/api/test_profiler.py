import json

import pytest

from gradloom import autograd, nd, profiler
from gradloom.graph import CachedFunction
from gradloom.ops.core.thread_state import State, state
from tests.helpers import leaf


def test_a_block_counts_calls_time_and_memory_by_the_operators_that_were_called(tmp_path):
    x, big = leaf([[1, 2]]), nd.ones(1 << 20)
    fused = CachedFunction(lambda x: [(x * x).tanh()])
    with profiler.profile(tmp_path / "trace.json") as result, profiler.scope("all"):
        for _ in range(3):
            with autograd.record():
                y = nd.dot(x, x, transpose_b=True) + fused(x)[0]
            y.backward()
            big.exp().sum()
    big.log()
    rows = result.statistics()["operator"]
    names = "dot", "dot backward", "exp", "sum", "fused(broadcast_mul, tanh)"
    assert [rows[name]["count"] for name in names] == [3] * 5 and "log" not in rows
    assert rows["exp"]["memory"] == pytest.approx(3 * 4.194304) and rows["exp"]["min"] > 0
    assert any(name.startswith("fused") and name.endswith("backward") for name in rows)
    assert "Calls" in str(result) and type(state) is State

    records = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    events = [record for record in records if record["ph"] == "X"]
    (whole,) = [event for event in events if event["name"] == "all"]
    assert all(whole["ts"] <= event["ts"] <= whole["ts"] + whole["dur"] for event in events)
    assert {event["tid"] for event in events} == {record["tid"] for record in records if record["ph"] == "M"}


def test_mxnets_functions(tmp_path):
    x = nd.ones(3)
    profiler.set_config(profile_all=True, aggregate_stats=True, filename=tmp_path / "profile.json")
    profiler.set_state("run")
    x.exp()
    profiler.pause()
    x.log()
    profiler.resume()
    x.exp()
    profiler.dump()
    x.exp()
    assert "exp" in profiler.dumps(sort_by="count") and "exp" in (tmp_path / "profile.json").read_text()
    rows = json.loads(profiler.dumps(reset=True, format="json"))["operator"]
    assert {name: row["count"] for name, row in rows.items()} == {"exp": 2}
    assert not profiler.dumps()


@pytest.mark.parametrize(
    ("call", "kind"),
    [
        (lambda: profiler.set_config(colour=True), TypeError),
        (lambda: profiler.set_config(continuous_dump=True), NotImplementedError),
        (lambda: profiler.set_state("go"), ValueError),
        (lambda: profiler.dumps(sort_by="size"), ValueError),
    ],
)
def test_bad_options(call, kind):
    with pytest.raises(kind, match="profiler"):
        call()
