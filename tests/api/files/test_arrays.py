"""Files of arrays. The samples of each version are written out field by field."""

import os
import pickle
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradloom import MXNetError, nd
from gradloom._support.files.atomic import replacing
from gradloom.ops.core import dtypes
from tests.helpers import assert_close, start_python

from .mutations import damaged

V1, V2, V3 = (struct.pack("<I", 0xF993FAC8 + i) for i in range(3))
MATRIX = np.float32([[1, 0, 2], [0, 0, 0], [0, 3, 0]])


def ints(*values):
    return struct.pack(f"<{len(values)}i", *values)


def shape(*sizes):
    return struct.pack(f"<i{len(sizes)}q", len(sizes), *sizes)


def raw(values, dtype):
    return np.array(values, dtype).tobytes()


def file_of(*records, names=()):
    labels = b"".join(struct.pack("<Q", len(name)) + name for name in names)
    return struct.pack("<3Q", 0x112, 0, len(records)) + b"".join(records) + struct.pack("<Q", len(names)) + labels


def vector(code, values, dtype):
    return V2 + ints(0) + shape(len(values)) + ints(1, 0, code) + raw(values, dtype)


def row_sparse(rows, size=3, stored=2):
    head = V2 + ints(1) + shape(stored, 3) + shape(size, 3) + ints(1, 0, 0) + ints(6) + shape(2)
    return head + raw(MATRIX[::2], "<f4") + raw(rows, "<i8")


def csr(starts, columns, stored=3):
    head = V2 + ints(2) + shape(stored) + shape(3, 3) + ints(1, 0, 0) + ints(6) + shape(4) + ints(6) + shape(3)
    return head + raw([1, 2, 3], "<f4") + raw(starts, "<i8") + raw(columns, "<i8")


RECORDS = {
    "V0": (ints(2, 3, 3) + ints(1, 0, 0) + raw(MATRIX, "<f4"), MATRIX),
    "V1": (V1 + shape(3, 3) + ints(1, 0, 1) + raw(MATRIX, "<f8"), MATRIX.astype("float64")),
    "V2 from a GPU": (V2 + ints(0) + shape(3, 3) + ints(2, 3, 0) + raw(MATRIX, "<f4"), MATRIX),
    "V2 unset": (V2 + ints(0) + shape(), np.float32([])),
    "V3 scalar": (V3 + ints(0) + shape() + ints(1, 0, 4) + ints(7), np.int32(7)),
    "V3 empty": (V3 + ints(0) + shape(0, 2) + ints(1, 0, 0), np.zeros((0, 2), "float32")),
    "row-sparse": (row_sparse([0, 2]), MATRIX),
    "CSR": (csr([0, 2, 2, 3], [0, 2, 1]), MATRIX),
    "row-sparse, saved before it was counted": (row_sparse([0, 2], stored=0), MATRIX),
    "CSR, saved before it was counted": (csr([0, 2, 2, 3], [0, 2, 1], stored=0), MATRIX),
    "bool": (vector(7, [0, 1, 2], "u1"), np.array([False, True, True])),
    "int16": (vector(8, [-3], "<i2"), np.int16([-3])),
    "uint32": (vector(10, [2**32 - 1], "<u4"), np.uint32([2**32 - 1])),
    "uint64": (vector(11, [2**63], "<u8"), np.uint64([2**63])),
    "bfloat16": (vector(12, [0x3FC0, 0xC000], "<u2"), np.float32([1.5, -2])),
}


def assert_same(array, expected):
    np.testing.assert_array_equal(array.asnumpy(), expected, strict=True)


@pytest.mark.parametrize("kind", RECORDS)
def test_every_version_loads(kind):
    record, expected = RECORDS[kind]
    (only,) = nd.load_frombuffer(file_of(record))
    assert_same(only, expected)
    assert_same(nd.load_frombuffer(file_of(record, record, names=[b"a", "é".encode()]))["é"], expected)


def test_the_bytes_that_are_written(tmp_path):
    nd.save(tmp_path / "x", {"w": nd.array([1, 2], dtype="int8")})
    assert (tmp_path / "x").read_bytes() == file_of(vector(5, [1, 2], "i1"), names=[b"w"])


@pytest.mark.parametrize("name", ["x.params", "x.safetensors"])
def test_round_trip(tmp_path, name):
    values = {dtype.name: MATRIX.astype(dtype) for dtype in dtypes.ALL}
    values |= {"scalar": np.array(2, "float32"), "empty": np.zeros((0, 2), "int32")}
    nd.save(tmp_path / name, {key: nd.array(x, dtype=x.dtype) for key, x in values.items()})
    for loaded in (nd.load(tmp_path / name), nd.load_frombuffer((tmp_path / name).read_bytes())):
        assert loaded.keys() == values.keys()
        for key, expected in values.items():
            assert_same(loaded[key], expected)


def test_arrays_without_names_load_as_a_list(tmp_path):
    for data, count in ((nd.ones(1), 1), ([nd.ones(1)] * 2, 2), ([], 0)):
        nd.save(tmp_path / "x", data)
        assert [x.shape for x in nd.load(tmp_path / "x")] == [(1,)] * count


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a file of MXNet arrays"),
        (b"version https://git-lfs", "not a file of MXNet arrays"),
        (file_of(RECORDS["V1"][0])[:-20], "truncated"),
        (struct.pack("<3Q", 0x112, 0, 2**60), "truncated"),
        (file_of(V1 + shape(2**20, 2**20) + ints(1, 0, 0)), r"\(1048576, 1048576\) needs 4398046511104 bytes"),
        (file_of(V1 + shape(-2, -2) + ints(1, 0, 0)), r"shape \(-2, -2\)"),
        (file_of(ints(2**30)), "1073741824 axes"),
        (file_of(V3 + ints(0, -1)), "without a shape"),
        (file_of(vector(40, [1], "u1")), "40 is no dtype"),
        (file_of(row_sparse([0, 3])), "in a sparse array"),
        (file_of(csr([0, 2**40, 2, 3], [0, 2, 1])), "in a sparse array"),
        (file_of(RECORDS["V0"][0], names=[b"a", b"b"]), "2 names for 1 arrays"),
        (file_of(*[RECORDS["V0"][0]] * 2, names=[b"a", b"a"]), "same name"),
        (struct.pack("<Q", 2**40) + b"{}", "truncated or corrupt"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, cause):
    (tmp_path / "bad.params").write_bytes(content)
    with pytest.raises(MXNetError, match=f"bad.params: .*{cause}"):
        nd.load(tmp_path / "bad.params")


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent: No such file") as caught:
        nd.load(tmp_path / "absent")
    assert isinstance(caught.value, MXNetError)


SAMPLES = [file_of(record, record, names=[b"a", b"b"]) for record, _ in RECORDS.values()]
_HEADER = b'{"w":{"dtype":"F32","shape":[3,3],"data_offsets":[0,36]}}'
SAMPLES.append(struct.pack("<Q", len(_HEADER)) + _HEADER + raw(MATRIX, "<f4"))


@settings(max_examples=settings().max_examples * 40)
@given(st.sampled_from(SAMPLES).flatmap(damaged))
def test_damage_gives_arrays_or_an_error_and_takes_little_memory(content):
    tracemalloc.start()
    try:
        loaded = nd.load_frombuffer(content)
        for x in loaded.values() if isinstance(loaded, dict) else loaded:
            stored = x if x.stype == "default" else x.data  # a sound sparse array may have any number of empty rows
            assert stored.asnumpy().shape == stored.shape
            if stored is not x:
                x.check_format()
    except MXNetError as error:
        assert str(error).startswith("the buffer: ")
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 1 << 28


def test_a_failed_save_keeps_the_old_file(tmp_path):
    path = tmp_path / "x.params"
    nd.save(path, nd.ones(1))
    failed = nd.take(nd.ones(2), nd.array([5]), mode="raise")
    for data in ([nd.zeros(1), failed], [np.ones(1)], {1: nd.ones(1)}, "text"):
        with pytest.raises(MXNetError):
            nd.save(path, data)
    with pytest.raises(MXNetError, match="pass a dict"):
        nd.save(tmp_path / "x.safetensors", [nd.ones(1)])
    assert os.listdir(tmp_path) == ["x.params"] and nd.load(path)[0].asscalar() == 1


def test_replacing_keeps_links_and_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_bytes(b"old")
    real.chmod(0o600)
    link.symlink_to(real)
    with replacing(link) as file:
        file.write(b"new")
        assert real.read_bytes() == b"old"
    assert link.is_symlink() and real.read_bytes() == b"new" and real.stat().st_mode & 0o777 == 0o600
    with pytest.raises(FileNotFoundError, match="absent/x"), replacing(tmp_path / "absent" / "x"):
        pass


def test_a_save_clears_the_drafts_of_killed_saves_and_no_others(tmp_path):
    code = f"""
        import time
        from gradloom._support.files.atomic import replacing
        with replacing({str(tmp_path / "first")!r}):
            print(flush=True)
            time.sleep(100)
    """
    with start_python(code) as child:
        try:
            child.stdout.readline()
            (theirs,) = tmp_path.iterdir()
            with replacing(tmp_path / "second"):
                nd.save(tmp_path / "third", nd.ones(1))
            assert theirs.exists()
        finally:
            child.kill()
    recent, old = (tmp_path / f".gradloom-00000000-{digit * 16}.tmp" for digit in "01")  # another host's
    for path in (recent, old, tmp_path / ".mine.tmp"):
        path.touch()
    os.utime(old, (0, 0))
    nd.save(tmp_path / "third", nd.ones(1))
    assert {path.name for path in tmp_path.iterdir()} == {"second", "third", ".mine.tmp", recent.name}


def test_arrays_of_any_shape_and_views_survive_a_file_and_a_pickle(tmp_path):
    whole = nd.arange(6).reshape(3, 2)
    arrays = {"scalar": nd.array(2.5), "empty": nd.zeros((0, 2)), "row": whole[1], "größe/a:b": whole, "": whole[2:]}
    nd.save(tmp_path / "arrays", arrays)
    for loaded in (nd.load(tmp_path / "arrays"), pickle.loads(pickle.dumps(arrays))):
        assert list(loaded) == list(arrays)
        for name, array in arrays.items():
            assert_close(loaded[name], array)
