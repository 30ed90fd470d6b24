import hashlib

import numpy as np
import pytest

import gradloom as mx
from gradloom import nd
from gradloom.gluon import utils
from tests.helpers import assert_close


def test_a_batch_is_split_among_devices():
    contexts = [mx.cpu(0), mx.cpu(1)]
    slices = utils.split_and_load(np.arange(5)[None], contexts, batch_axis=1, even_split=False)
    assert [(x.asnumpy().tolist(), x.context) for x in slices] == [([[0, 1, 2]], mx.cpu(0)), ([[3, 4]], mx.cpu(1))]
    with pytest.raises(ValueError, match="even_split=False"):
        utils.split_data(nd.ones(5), 2)


@pytest.mark.parametrize("check_isfinite", [True, False])
@pytest.mark.parametrize(("limit", "scale"), [(1, 0.2), (10, 1)])
def test_clipping_scales_all_arrays_alike(limit, scale, check_isfinite):
    arrays = [nd.array([[3]]), nd.array([0, 4], mx.cpu(1))]
    assert float(utils.clip_global_norm(arrays, limit, check_isfinite)) == pytest.approx(5)
    assert_close(arrays[0], [[3 * scale]])
    assert_close(arrays[1], [0, 4 * scale])


def test_clipping_warns_of_a_norm_that_is_not_finite():
    with pytest.warns(UserWarning, match="nan or inf"):
        utils.clip_global_norm([nd.array([np.inf])], 1)


def test_check_sha1(tmp_path):
    (tmp_path / "file").write_bytes(b"loom")
    assert utils.check_sha1(tmp_path / "file", hashlib.sha1(b"loom").hexdigest())
    assert not utils.check_sha1(tmp_path / "file", hashlib.sha1(b"").hexdigest())


@pytest.mark.parametrize(
    ("scale", "limit", "dtype"), [(8e37, 1e-9, "float32"), (1e200, 1, "float64"), (1.5e4, 1e-3, "float16")]
)
def test_clipping_a_norm_or_by_a_factor_that_the_dtype_cannot_hold(scale, limit, dtype):
    arrays = [nd.array([size * scale], dtype=dtype) for size in (3, 4)]
    assert utils.clip_global_norm(arrays, limit) == pytest.approx(5 * scale, 1e-3)
    assert [float(x) / limit for x in arrays] == pytest.approx([0.6, 0.8], 1e-3)


def test_integers_are_not_clipped():
    with pytest.raises(ValueError, match="astype"):
        utils.clip_global_norm([nd.ones(2, dtype="int8")], 1)
