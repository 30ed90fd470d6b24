import colorsys
import gzip

import numpy as np
import pytest

import gradloom as mx
from gradloom import image, nd, recordio
from gradloom.gluon.data import DataLoader, vision
from gradloom.gluon.data.vision import transforms
from tests.helpers import assert_close

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


def picture(values=PIXELS):
    return nd.array(values, dtype=values.dtype)


def test_mnist_files(tmp_path):
    images = tmp_path / "t10k-images-idx3-ubyte"
    images.write_bytes(np.array([0x803, 2, 1, 3], ">u4").tobytes() + bytes(range(6)))
    with pytest.raises(FileNotFoundError, match="t10k-labels-idx1-ubyte"):
        vision.MNIST(tmp_path, train=False)
    (tmp_path / "t10k-labels-idx1-ubyte.gz").write_bytes(gzip.compress(np.array([0x801, 2], ">u4").tobytes() + b"\7\5"))
    sample, label = vision.MNIST(tmp_path, train=False)[1]
    assert (sample.asnumpy().tolist(), sample.dtype, label) == ([[[3], [4], [5]]], np.uint8, 5)
    images.write_bytes(images.read_bytes()[:-1])
    with pytest.raises(ValueError, match="not a whole IDX file"):
        vision.MNIST(tmp_path, train=False)
    images.with_suffix(".gz").write_bytes(gzip.compress(images.read_bytes())[:-9])
    with pytest.raises(ValueError, match=r"ubyte\.gz is not a whole gzip file"):
        vision.MNIST(tmp_path, train=False)


def test_cifar_files(tmp_path):
    (tmp_path / "train.bin").write_bytes(bytes([3, 77] + [1] * 1024 + [2] * 1024 + [9] * 1024))
    sample, label = vision.CIFAR100(tmp_path, fine_label=True)[0]
    assert label == 77 and sample.shape == (32, 32, 3) and (sample.asnumpy() == [1, 2, 9]).all()


def test_image_folders(tmp_path):
    pillow = pytest.importorskip("PIL.Image")
    for name in ("dog", "cat"):
        (tmp_path / name).mkdir()
        pillow.fromarray(PIXELS).save(tmp_path / name / "a.png")
    (tmp_path / "dog" / "b.jpg").write_text("no image")
    dataset = vision.ImageFolderDataset(tmp_path)
    assert (dataset.synsets, len(dataset), dataset[1][1]) == (["cat", "dog"], 3, 1)
    assert_close(dataset[0][0], PIXELS)
    assert vision.ImageFolderDataset(tmp_path, flag=0)[0][0].shape == (6, 8, 1)
    with pytest.raises(ValueError, match=r"b\.jpg: the data is not"):
        dataset[2]


def test_exif_turns_an_image_only_where_mxnet_does(tmp_path):
    pillow, path = pytest.importorskip("PIL.Image"), tmp_path / "class" / "a.png"
    exif = pillow.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    path.parent.mkdir()
    pillow.fromarray(PIXELS).save(path, exif=exif)
    with recordio.MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "w") as writer:
        writer.write_idx(0, record := recordio.pack((0, 0, 0, 0), path.read_bytes()))
    datasets = vision.ImageFolderDataset(tmp_path), vision.ImageRecordDataset(tmp_path / "a.rec")
    for found in (image.imread(path), image.imdecode(path.read_bytes()), *(dataset[0][0] for dataset in datasets)):
        assert_close(found, PIXELS)
    assert_close(recordio.unpack_img(record)[1], PIXELS[..., ::-1])
    assert_close(recordio.unpack_img(record, 1)[1], np.rot90(PIXELS, -1)[..., ::-1])


def test_resizing_takes_the_pixels_that_mxnet_takes():
    nearest = image.imresize(nd.arange(12).reshape(1, 12, 1), 34, 1, interp=0)
    assert nearest.asnumpy()[0, 14:19, 0].tolist() == [4, 5, 5, 5, 6]  # 17 * 12 / 34 is 6, but not in floats
    wider_and_lower = image.imresize(nd.arange(3).reshape(3, 1, 1), 2, 1, interp=3)
    assert_close(wider_and_lower, np.full((1, 2, 1), 2 / 3))


def test_image_records_through_workers(tmp_path):
    pytest.importorskip("PIL")
    with recordio.MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "w") as writer:
        for i in range(6):
            writer.write_idx(i, record := recordio.pack_img((0, i, i, 0), PIXELS + i, img_fmt=".png"))
    assert_close(recordio.unpack_img(record)[1], PIXELS + 5)
    for i, (batch, label) in enumerate(DataLoader(vision.ImageRecordDataset(tmp_path / "a.rec"), 1, num_workers=2)):
        assert_close(batch[0], PIXELS[..., ::-1] + i)
        assert label.asscalar() == i


def test_resizing():
    row = picture(np.array([0, 4, 8, 20], "float32").reshape(1, 4, 1))
    found = [image.imresize(row, *size).asnumpy().ravel() for size in [(2, 1, 0), (8, 1, 1), (3, 1, 3)]]
    assert_close(np.concatenate(found), [0, 8, 0, 1, 3, 5, 7, 11, 17, 20, 1, 6, 17])
    for interp in range(5):
        assert_close(image.imresize(picture(), 8, 6, interp), PIXELS)
    assert transforms.Resize(3, keep_ratio=True)(picture(np.stack([PIXELS] * 2))).shape == (2, 3, 4, 3)


def test_crops():
    assert_close(transforms.CenterCrop((4, 2))(picture()), PIXELS[2:4, 2:6])
    assert_close(transforms.CropResize(1, 2, 3, 4)(picture()), PIXELS[2:6, 1:4])
    assert transforms.CenterCrop(7)(picture()).shape == (7, 7, 3)
    assert transforms.RandomResizedCrop((5, 3))(picture()).shape == (3, 5, 3)
    with pytest.raises(mx.MXNetError, match="not within 8 by 6"):
        transforms.CropResize(6, 0, 3, 3)(picture())


@pytest.mark.parametrize("hybridized", [False, True])
def test_the_usual_pipeline(hybridized):
    pipeline = transforms.Compose(
        [transforms.ToTensor(), transforms.Normalize((0, 0.5, 1), 2), transforms.Cast("float64")]
    )
    pipeline.hybridize(hybridized)
    assert_close(pipeline(picture()), ((PIXELS / 255 - [0, 0.5, 1]) / 2).transpose(2, 0, 1), "float32")


@pytest.mark.parametrize(
    ("transform", "changed"),
    [
        (transforms.RandomFlipLeftRight(), PIXELS[:, ::-1]),
        (transforms.RandomFlipTopBottom(), PIXELS[::-1]),
        (transforms.RandomApply([transforms.CenterCrop(6)]), PIXELS[:, 1:7]),
    ],
)
def test_half_of_the_time(transform, changed):
    mx.random.seed(0)
    results = [transform(picture()).asnumpy() for _ in range(60)]
    counts = [sum(np.array_equal(result, outcome) for result in results) for outcome in (PIXELS, changed)]
    assert sum(counts) == 60 and min(counts) > 18


def test_colours():
    mx.random.seed(0)
    pixels, luma = PIXELS.astype("float64"), [0.299, 0.587, 0.114]
    bright, contrast, saturated, turned, lit = (
        getattr(transforms, f"Random{name}")(0.4)(picture(pixels)).asnumpy()
        for name in ("Brightness", "Contrast", "Saturation", "Hue", "Lighting")
    )
    for result, centre in [(bright, 0), (contrast, (pixels @ luma).mean()), (saturated, (pixels @ luma)[..., None])]:
        factor = np.abs(result - centre).sum() / np.abs(pixels - centre).sum()
        assert 0 < abs(factor - 1) < 0.4
        assert_close(result, centre + factor * (pixels - centre))
    before, after = (np.apply_along_axis(lambda rgb: colorsys.rgb_to_hsv(*rgb), 2, x) for x in (pixels, turned))
    turn = (after - before)[..., 0] % 1
    assert_close(after[..., 1:], before[..., 1:])
    assert turn.std() < 1e-9 < turn.mean()
    assert (lit - pixels).std((0, 1)).max() < 1e-9 < abs(lit - pixels).mean()


def test_rotation():
    square = PIXELS[:, :6].transpose(2, 0, 1).astype("float64")
    assert_close(transforms.Rotate(90)(picture(square)), np.rot90(square, axes=(1, 2)))
    assert_close(transforms.RandomRotation((10, 80), zoom_in=True)(nd.ones((2, 1, 9, 9))), np.ones((2, 1, 9, 9)))
