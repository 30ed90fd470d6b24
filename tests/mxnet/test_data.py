"""Metrics, iterators, records and images agree with MXNet's."""

import numpy as np
import pytest

import gradloom as mx
from tests.helpers import assert_close


def scores(mx, name, options, batches):
    metric, found = mx.metric.create(name, **options), []
    for i, (label, pred) in enumerate(batches):
        metric.update([mx.nd.array(label)], [mx.nd.array(pred)])
        found.append(float(metric.get()[1]))
        if i == 1 and name != "pearsonr":  # MXNet's micro average of that one outlives reset_local
            metric.reset_local()
    return metric.name, found


@pytest.mark.parametrize(
    ("name", "options", "classes"),
    [
        *((name, {}, 4) for name in ("acc", "ce", "nll_loss", "pcc", "loss")),
        ("top_k_acc", {"top_k": 2}, 4),
        ("perplexity", {"ignore_label": 1}, 4),
        *((name, {"average": average}, 2) for name in ("f1", "mcc") for average in ("macro", "micro")),
        *(("pearsonr", {"average": average}, 0) for average in ("macro", "micro")),
    ],
    ids=str,
)
def test_metric(mxnet, name, options, classes):
    rng = np.random.default_rng(0)
    batches = [
        (rng.integers(0, classes, n), rng.dirichlet([1] * classes, n)) if classes else tuple(rng.normal(size=(2, n)))
        for n in (20, 31, 17, 40)
    ]
    ours, theirs = scores(mx, name, options, batches), mxnet.apply(scores, name, options, batches)
    assert ours[0] == theirs[0]
    assert_close(ours[1], theirs[1], "float32")


@pytest.mark.parametrize("name", ["mae", "mse", "rmse"])
def test_an_error_over_batches_is_mxnets_over_one(mxnet, name):
    whole = np.random.default_rng(0).normal(size=(2, 51))
    ours = scores(mx, name, {}, [tuple(whole[:, :20]), tuple(whole[:, 20:])])
    theirs = mxnet.apply(scores, name, {}, [tuple(whole)])
    assert ours[0] == theirs[0]
    assert_close(ours[1][-1], theirs[1][-1], "float32")


def epochs(mx, handle):
    np.random.seed(0)
    batches, found = mx.io.NDArrayIter(np.arange(7), batch_size=3, shuffle=True, last_batch_handle=handle), []
    for _ in range(4):
        found.append([(batch.data[0].asnumpy().tolist(), batch.pad) for batch in batches])
        batches.reset()
    loader = mx.gluon.data.DataLoader(list(range(7)), 3, shuffle=True)
    return found, [batch.asnumpy().tolist() for batch in loader]


@pytest.mark.parametrize("handle", ["pad", "discard", "roll_over"])
def test_a_seed_gives_the_same_batches(mxnet, handle):
    assert epochs(mx, handle) == mxnet.apply(epochs, handle)


def write_records(mx, stem, png):
    writer = mx.recordio.MXIndexedRecordIO(f"{stem}.idx", f"{stem}.rec", "w")
    writer.write_idx(4, mx.recordio.pack(mx.recordio.IRHeader(0, [1, 2], 3, 0), png))
    writer.close()


def read_records(mx, stem):
    picture, label = mx.gluon.data.vision.ImageRecordDataset(f"{stem}.rec")[0]
    return picture.asnumpy().tolist(), label.tolist()


def test_records_pass_both_ways(mxnet, tmp_path):
    pixels = np.arange(24, dtype="uint8").reshape(2, 4, 3)
    ours, theirs = str(tmp_path / "ours"), str(tmp_path / "theirs")
    png = mx.recordio.unpack(mx.recordio.pack_img((0, 0, 0, 0), pixels, img_fmt=".png"))[1]
    write_records(mx, ours, png)
    mxnet.apply(write_records, theirs, png)
    assert mxnet.apply(read_records, ours) == read_records(mx, theirs) == (pixels[..., ::-1].tolist(), [1, 2])


def decoded_shapes(mx, path):
    with open(path, "rb") as file:
        data = file.read()
    return [x.shape for x in (mx.image.imdecode(data), mx.image.imdecode(data, flag=0), mx.image.imread(path))]


def test_exif_orientation(mxnet, tmp_path):
    exif, path = mx.image.pixels.pillow().Exif(), str(tmp_path / "a.jpg")
    exif[0x0112] = 6
    mx.image.pixels.pillow().new("RGB", (4, 2)).save(path, exif=exif)
    assert decoded_shapes(mx, path) == mxnet.apply(decoded_shapes, path)


def resized(mx, pixels, width, height, interp):
    return mx.image.imresize(mx.nd.array(pixels), width, height, interp).asnumpy()


@pytest.mark.parametrize("size", [(5, 4), (17, 20), (5, 20), (17, 4), (148, 111), (68, 51)])
@pytest.mark.parametrize("interp", range(5))
def test_resizing(mxnet, size, interp):
    pixels = np.random.default_rng(0).random((9, 12, 3))
    assert_close(resized(mx, pixels, *size, interp), mxnet.apply(resized, pixels, *size, interp))


def rotated(mx, pixels, options):
    return mx.image.imrotate(mx.nd.array(pixels), 30, **options).asnumpy()


@pytest.mark.parametrize("options", [{}, {"zoom_in": True}, {"zoom_out": True}], ids=str)
@pytest.mark.parametrize("shape", [(2, 5, 5), (1, 4, 7)])
def test_rotation(mxnet, shape, options):
    pixels = np.random.default_rng(0).random(shape)
    assert_close(rotated(mx, pixels, options), mxnet.apply(rotated, pixels, options))
