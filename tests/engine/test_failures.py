"""Errors that depend on data, and allocations that cannot be met."""

import concurrent.futures

import numpy as np
import pytest

import gradloom as mx
from gradloom import MXNetError, autograd, nd
from tests.helpers import assert_close, leaf

each_size = pytest.mark.parametrize("size", [3, 1 << 18], ids=["inline", "queued"])


def failed(size):
    return nd.take(nd.ones(2), nd.full(size, 99), mode="raise")


@each_size
def test_all_that_is_computed_from_a_failure_raises_at_every_read(size):
    total = (failed(size) + 1).sum()
    for read in (total.asnumpy, total.wait_to_read, total.asscalar, total.reshape(1, 1).asnumpy):
        with pytest.raises(IndexError, match="take: index 99") as caught:
            read()
        assert isinstance(caught.value, MXNetError)


@pytest.mark.parametrize("waiting", [nd.linalg.inverse, lambda x: nd.contrib.boolean_mask(x, x[:, 0])])
def test_an_operator_that_waits_for_a_failed_input_is_not_blamed_for_it(waiting):
    with pytest.raises(IndexError, match=r"^take: index 99"):
        waiting(failed(4).reshape(2, 2)).asnumpy()


@each_size
def test_an_update_from_a_failure_is_skipped_and_raises_once(size):
    weights = nd.ones(size)
    weights -= failed(size)
    weights += 1
    with pytest.raises(IndexError, match="take"):
        weights.wait_to_read()
    assert_close(weights, np.full(size, 2))


@each_size
def test_only_rewriting_all_of_a_failed_array_mends_it(size):
    x = failed(size)
    x[:2] = 1
    x[1:][:] = 1
    with pytest.raises(IndexError):
        x.asnumpy()
    x[:] = 5
    assert_close(x, np.full(size, 5))


@each_size
def test_waitall_raises_an_unseen_failure_once_and_its_storage_is_clean_again(size):
    failed(size)
    with pytest.raises(IndexError, match="take"):
        nd.waitall()
    nd.waitall()
    for fresh in (nd.ones(size), nd.array(np.ones(size)), nd.ones(size, dtype="int64")):
        assert_close(fresh, np.ones(size))


@pytest.mark.parametrize("has_view", [False, True])
def test_a_failed_backward_leaves_no_stale_gradient_to_apply(has_view):
    w = leaf([1, 2, 3])
    views = [w.grad[:1]] * has_view
    for factor in (nd.ones(3), failed(3), nd.full(3, 2)):
        with autograd.record():
            loss = w * factor
        loss.backward()
        w -= w.grad
    with pytest.raises(IndexError):
        w.asnumpy()
    assert_close(w, [-2, -1, 0])
    assert all(view.asscalar() == 2 for view in views)


def test_a_sum_of_gradients_fails_with_any_of_its_terms():
    w = leaf([1, 2, 3], "add")
    for factor in (failed(3), nd.ones(3)):
        with autograd.record():
            loss = w * factor
        loss.backward()
        with pytest.raises(IndexError, match="take"):
            w.grad.asnumpy()


@pytest.mark.parametrize("shape", [(1 << 45,), (1 << 40, 1 << 40)])
def test_an_impossible_allocation_raises_at_the_call(shape):
    with pytest.raises(MemoryError, match=r"zeros: cannot allocate [\d,]+ bytes") as caught:
        nd.zeros(shape)
    assert isinstance(caught.value, MXNetError)
    assert nd.ones(2).sum().asscalar() == 2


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
