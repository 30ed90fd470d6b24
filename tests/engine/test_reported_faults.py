"""Faults of the engine that users have met in MXNet and its peers."""

import concurrent.futures

import numpy as np
import pytest

import gradloom as mx
from gradloom import engine, nd
from tests.helpers import assert_close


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


def test_a_failure_in_one_thread_spoils_no_work_of_the_others():
    def work(index):
        return nd.take(nd.arange(4), nd.full(1 << 16, index), mode="raise").mean().asscalar()

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        results = [pool.submit(work, index) for index in [1, 9, 2] * 10]
    assert [each.result() for each in results[::3] + results[2::3]] == [1] * 10 + [2] * 10
    assert all(isinstance(each.exception(), IndexError) for each in results[1::3])


def test_a_failed_result_is_not_saved_printed_or_tested(tmp_path):
    failed = nd.take(nd.ones(2), nd.array([9]), mode="raise")
    for use in (lambda x: nd.save(tmp_path / "x", x), repr, bool, np.asarray, lambda x: x.copyto(mx.cpu(1)).asnumpy()):
        with pytest.raises(IndexError, match="take"):
            use(failed)
    assert not list(tmp_path.iterdir())


def test_a_queued_read_comes_before_a_later_write_and_outlives_its_array():
    x = nd.ones(1 << 20)
    totals = []
    for _ in range(8):
        totals.append((x * 1).mean())
        x[-(1 << 19) :] += 2
    del x
    assert_close(nd.concat(*totals, dim=0), np.arange(1, 9))


def test_a_seed_takes_effect_after_the_draws_that_are_queued_and_in_every_thread():
    mx.random.seed(5)
    first = nd.random.normal(shape=1 << 20)
    mx.random.seed(5)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        second = pool.submit(nd.random.normal, shape=1 << 20).result()
    np.testing.assert_array_equal(first.asnumpy(), second.asnumpy())
