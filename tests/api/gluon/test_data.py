import multiprocessing
import os
import random
import threading
import time

import numpy as np
import pytest

import gradloom as mx
from gradloom import nd
from gradloom.gluon import data

TEN = data.SimpleDataset(range(10))
WORKERS = [{}, {"num_workers": 2}, {"num_workers": 2, "thread_pool": True}, {"num_workers": 3, "prefetch": 0}]


def values(loader):
    return [batch.asnumpy().tolist() for batch in loader]


def test_selections_and_transforms():
    assert [list(TEN.shard(4, i)) for i in range(4)] == [[0, 1, 2], [3, 4, 5], [6, 7], [8, 9]]
    assert list(TEN.filter(lambda x: x % 3 == 0).take(3).transform(lambda x: -x, lazy=False)) == [0, -3, -6]
    assert data.ArrayDataset([1, 2], nd.array([3, 4])).transform_first(str)[1] == ("2", 4)
    with pytest.raises(ValueError, match=r"lengths \[1, 2\]"):
        data.ArrayDataset([1], [1, 2])


def test_records_with_an_empty_index_are_no_empty_dataset(tmp_path):
    with mx.recordio.MXRecordIO(tmp_path / "a.rec", "w") as writer:
        writer.write(b"sample")
    (tmp_path / "a.idx").touch()
    with pytest.raises(ValueError, match=r"a\.idx lists none"):
        data.RecordFileDataset(tmp_path / "a.rec")


@pytest.mark.parametrize("loop", [list, lambda dataset: list(reversed(dataset)), lambda dataset: -1 in dataset])
def test_an_error_in_a_sample_is_not_the_end_of_the_data(loop):
    with pytest.raises(IndexError):
        loop(TEN.transform(lambda i: [10, 11][i]))
    with pytest.raises(RuntimeError, match="StopIteration"):
        loop(TEN.transform(lambda i: next(iter(()))))


@pytest.mark.parametrize(
    ("last", "epochs"),
    [("keep", [[[0, 1], [2]]] * 2), ("discard", [[[0, 1]]] * 2), ("rollover", [[[0, 1]], [[2, 0], [1, 2]]])],
)
def test_the_last_batch(last, epochs):
    loader = data.DataLoader(TEN.take(3), 2, last_batch=last)
    assert [(len(loader), values(loader)) for _ in epochs] == [(len(epoch), epoch) for epoch in epochs]


@pytest.mark.parametrize("workers", WORKERS, ids=str)
def test_batches_are_the_same_however_they_are_loaded(workers):
    x, y = np.arange(60).reshape(10, 3, 2), np.arange(10)
    dataset = data.ArrayDataset(nd.array(x), y, x.astype("uint8"))
    for source in (dataset, dataset.transform_first(lambda sample: sample + 0)):
        np.random.seed(0)
        batches = list(data.DataLoader(source, 4, shuffle=True, **workers))
        assert [field.dtype for field in batches[0]] == [np.float32, np.int64, np.uint8]
        first, order, last = (
            np.concatenate([field.asnumpy() for field in each]) for each in zip(*batches, strict=True)
        )
        assert order.tolist() == np.random.RandomState(0).permutation(10).tolist()
        assert (first == x[order]).all() and (last == x[order]).all()


def test_large_requests_and_batches_do_not_block_each_other():
    loader = data.DataLoader(data.ArrayDataset(np.arange(1_000_000)), 200_000, num_workers=1, prefetch=4)
    assert [batch.asnumpy()[-1] for batch in loader] == list(range(199_999, 1_000_000, 200_000))


def test_workers_have_their_own_streams_which_follow_the_seed():
    noise = TEN.transform(lambda _: np.array([random.random(), np.random.rand(), nd.random.uniform().asscalar()]))

    def two_epochs(count):
        mx.random.seed(0)
        loader = data.DataLoader(noise, 1, num_workers=count)
        return values(loader) + values(loader)

    drawn = two_epochs(2)
    assert len(np.unique(drawn)) == 60 and drawn == two_epochs(3)


@pytest.mark.parametrize("workers", WORKERS[:3], ids=str)
def test_an_error_comes_at_its_batch(workers):
    batches = iter(data.DataLoader(TEN.transform(lambda x: 6 // (x - 1)), 1, **workers))
    assert next(batches).asscalar() == -6
    with pytest.raises(ZeroDivisionError):
        next(batches)
    assert not multiprocessing.active_children()


def fail_with_a_local_class(_):
    class Local(Exception):
        pass

    raise Local("the cause")


@pytest.mark.parametrize(
    ("transform", "timeout", "message"),
    [
        (fail_with_a_local_class, 120, "Local: the cause"),
        (lambda _: os._exit(7), 120, "exit code 7"),
        (lambda _: time.sleep(600), 0.1, "within 0.1 seconds"),
    ],
)
def test_a_worker_that_cannot_answer(transform, timeout, message):
    with pytest.raises(mx.MXNetError, match=message):
        list(data.DataLoader(TEN.transform(transform), 1, num_workers=2, timeout=timeout))
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("thread_pool", [False, True])
def test_abandoned_workers_stop(thread_pool):
    for _ in data.DataLoader(TEN, 1, num_workers=2, thread_pool=thread_pool, pin_memory=True):
        threads = [thread for thread in threading.enumerate() if thread.name.startswith("gradloom-loader")]
        assert threads if thread_pool else multiprocessing.active_children()
        break
    for thread in threads:
        thread.join(60)
    assert not multiprocessing.active_children() and not any(thread.is_alive() for thread in threads)


@pytest.mark.parametrize(
    "options",
    [{}, {"batch_size": 0}, {"batch_size": 1, "last_batch": "pad"}, {"batch_size": 1, "batch_sampler": [[0]]}],
)
def test_bad_options(options):
    with pytest.raises(ValueError, match="batch"):
        data.DataLoader(TEN, **options)
