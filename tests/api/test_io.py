import pickle

import numpy as np
import pytest

from gradloom import MXNetError, io, nd, recordio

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


def csv_samples(folder, data, labels=None, width=2, **options):
    for name, content in (("x.csv", data), ("y.csv", labels or b"")):
        (folder / name).write_bytes(content)
    batches = io.CSVIter(folder / "x.csv", (width,), 1, labels and folder / "y.csv", **options)
    return [(*batch.data[0].asnumpy()[0].tolist(), batch.label[0].asscalar()) for batch in batches]


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf1,2\r\n3,4\r\n",
        b"1,2\r3,4",
        b"1,2,,\n3,4,\n,,,\n\n",
        b'"1","2"\n 3 , 4.0E+00 \n',
        b"\n1,2\n,\n3,4\n",
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_csv_as_spreadsheets_save_it(tmp_path, data, dtype):
    assert csv_samples(tmp_path, data, b"\xef\xbb\xbf5,\r\n6,\r\n", dtype=dtype) == [(1, 2, 5), (3, 4, 6)]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (b"1,2\n#N/A,4\n", {}, "x.csv: line 2: column 1 holds '#N/A'"),
        (b"1,2\n3,4#5\n", {}, "x.csv: line 2: column 2 holds '4#5'"),
        (b"a,b\n1,2\n", {}, "x.csv: line 1: .*no header"),
        (b"1,5;2,5\n", {}, "x.csv: line 1: column 2 holds '5;2'"),
        (b"1,2\n,4\n", {}, "x.csv: line 2: column 1 holds ''"),
        (b"1,2\n\n3,\n", {}, "x.csv: line 3: it has 1 values"),
        (b'1,"2\n', {}, "x.csv: line 1: "),
        ("1,2\n".encode("utf-16"), {}, "x.csv: line 1: .*UTF-8"),
        (b"1,70000\n", {"dtype": "float16"}, "x.csv: line 1: column 2 holds '70000', which is no float16"),
        (b"1,256\n", {"dtype": "uint8"}, "x.csv: line 1: column 2"),
        (b"\n", {}, "x.csv: it holds no numbers"),
        (b"1\n\n3\n", {"width": 1}, "x.csv: line 2 has no value"),
        (b"1,2\n3,4\n5,6\n", {"labels": b"1\n\n3\n"}, "y.csv: line 2 has no values"),
        (b"1,2\n,\n5,6\n7,8\n", {"labels": b"1\n2\n\n4\n"}, "x.csv: line 2 has no values"),
    ],
)
def test_a_fault_in_a_csv_file_is_given_with_its_line(tmp_path, data, options, message):
    with pytest.raises(MXNetError, match=message):
        csv_samples(tmp_path, data, **options)


def test_an_index_as_editors_save_it(tmp_path):
    paths = tmp_path / "a.idx", tmp_path / "a.rec"
    paths[1].touch()
    paths[0].write_bytes(b"\xef\xbb\xbfa\t0\t\r\n\r\nb\t12 \r\n\t\r\n")
    with recordio.MXIndexedRecordIO(*paths, "r", key_type=str) as reader:
        assert reader.idx == {"a": 0, "b": 12}
    for content, message in {b"1\t0\n\n2 12\n": "a.idx: line 3", b"\xff\xfe1": "a.idx: .*utf-8"}.items():
        paths[0].write_bytes(content)
        with pytest.raises(MXNetError, match=message):
            recordio.MXIndexedRecordIO(*paths, "r")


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
