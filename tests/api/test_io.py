import pickle

import numpy as np
import pytest

from gradloom import io, nd, recordio

MAGIC = bytes.fromhex("0a23d7ce")


def epoch(batches):
    found = [(batch.data[0].asnumpy().tolist(), batch.pad) for batch in batches]
    batches.reset()
    return found


@pytest.mark.parametrize(
    ("handle", "size", "first", "second"),
    [
        ("pad", 2, [([0, 1], 0), ([2, 0], 1)], None),
        ("pad", 7, [([0, 1, 2, 0, 1, 2, 0], 4)], None),
        ("discard", 2, [([0, 1], 0)], None),
        ("roll_over", 2, [([0, 1], 0)], [([2, 0], 1), ([1, 2], 0)]),
    ],
)
def test_the_last_batch(handle, size, first, second):
    batches = io.NDArrayIter(np.arange(3), batch_size=size, last_batch_handle=handle)
    assert [epoch(batches) for _ in range(3)] == [first, second or first, first]


def test_shuffling_keeps_labels_with_their_data():
    np.random.seed(0)
    batches = io.NDArrayIter({"x": np.arange(20).reshape(1, 20)}, np.arange(20), 20, shuffle=True, layout="TN")
    assert (batches.provide_data, batches.provide_label) == ([("x", (1, 20))], [("softmax_label", (20,))])
    batch = next(batches)
    labels = batch.label[0].asnumpy().tolist()
    assert batch.data[0].asnumpy().tolist() == [labels] and labels != sorted(labels) == list(range(20))
    with pytest.raises(ValueError, match="different numbers of samples"):
        io.NDArrayIter(nd.ones(3), nd.ones(4))


def test_csv_files_and_resized_epochs(tmp_path):
    (tmp_path / "x.csv").write_text("1,2\n3,4\n")
    batches = io.ResizeIter(io.CSVIter(tmp_path / "x.csv", (2,), batch_size=1), 3)
    assert epoch(batches) == [([[1, 2]], 0), ([[3, 4]], 0), ([[1, 2]], 0)]


def test_records_have_mxnets_bytes(tmp_path):
    with recordio.MXRecordIO(tmp_path / "a.rec", "w") as writer:
        writer.write(b"abcd" + MAGIC + MAGIC + b"e" + MAGIC)
    expected = "0a23d7ce 04000020 61626364 0a23d7ce 00000040 0a23d7ce 05000060 650a23d7 ce000000"
    assert (tmp_path / "a.rec").read_bytes().hex(" ", 4) == expected


def test_records_by_order_and_by_key(tmp_path):
    records = {5: b"", 3: MAGIC, 9: b"abc" + MAGIC * 3, 1: MAGIC * 2 + b"x"}
    paths = tmp_path / "a.idx", tmp_path / "a.rec"
    with recordio.MXIndexedRecordIO(*paths, "w") as writer:
        for key, record in records.items():
            writer.write_idx(key, record)
    with recordio.MXIndexedRecordIO(*paths, "r") as reader:
        assert list(iter(reader.read, None)) == list(records.values()) and reader.keys == list(records)
        assert reader.read_idx(3) == MAGIC
        assert pickle.loads(pickle.dumps(reader)).read() == records[9]


def test_every_cut_of_a_record_is_noticed(tmp_path):
    path = tmp_path / "a.rec"
    with recordio.MXRecordIO(path, "w") as writer:
        writer.write(b"abcd" + MAGIC + b"efgh")
    whole = path.read_bytes()
    for size in range(1, len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"a\.rec: "), recordio.MXRecordIO(path, "r") as reader:
            reader.read()


def test_headers():
    assert recordio.unpack(recordio.pack((7, 1.5, 3, 4), b"x")) == ((0, 1.5, 3, 4), b"x")
    header, rest = recordio.unpack(recordio.pack(recordio.IRHeader(0, [1, 2], 3, 4), b"x"))
    assert (header.flag, header.label.tolist(), rest) == (2, [1, 2], b"x")
    with pytest.raises(ValueError, match="too short"):
        recordio.unpack(b"\xff" * 30)


def test_integers_in_a_csv_file_may_be_written_as_floats(tmp_path):
    (tmp_path / "data").write_text(f"1.0e+01,{2**53 + 1}")
    batch = next(io.CSVIter(tmp_path / "data", (2,), 1, dtype="int64"))
    assert batch.data[0].asnumpy().tolist() == [[10, 2**53 + 1]]
    (tmp_path / "data").write_text("1.5")
    with pytest.raises(ValueError, match=r"1\.5"):
        io.CSVIter(tmp_path / "data", (1,), 1, dtype="int64")


def test_mnist_files_keep_images_with_their_labels(tmp_path):
    (tmp_path / "x").write_bytes(np.array([0x803, 5, 1, 2], ">u4").tobytes() + bytes(range(10)))
    (tmp_path / "y").write_bytes(np.array([0x801, 5], ">u4").tobytes() + bytes(range(5)))
    batches = list(io.MNISTIter(tmp_path / "x", tmp_path / "y", 2, flat=True))
    assert len(batches) == 2
    for batch in batches:
        np.testing.assert_array_equal(batch.data[0].asnumpy() * 256, 2 * batch.label[0].asnumpy()[:, None] + [0, 1])


def test_prefetching_joins_and_renames_iterators():
    sources = [io.NDArrayIter(np.arange(3) * scale, batch_size=2) for scale in (1, 10)]
    joined = io.PrefetchingIter(sources, rename_data=[{"data": "a"}, {"data": "b"}])
    assert joined.provide_data == [("a", (2,)), ("b", (2,))]
    for _ in range(2):
        found = [([x.asnumpy().tolist() for x in batch.data], batch.pad) for batch in joined]
        assert found == [([[0, 1], [0, 10]], 0), ([[2, 0], [20, 0]], 1)]
        joined.reset()
    with pytest.raises(ValueError, match="different numbers"):
        list(io.PrefetchingIter([io.NDArrayIter(np.ones(n)) for n in (1, 2)]))
