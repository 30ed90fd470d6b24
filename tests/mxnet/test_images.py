"""Iterators over images, and augmenters, against MXNet's. The images are PNG files, which decode alike."""

import io

import numpy as np
import pytest
from PIL import Image

import gradloom

from .programs import assert_runs_alike, sample


@pytest.fixture
def folder(tmp_path):
    """Five images as files with a list, and as records with one label or with boxes."""
    pack, lines = gradloom.recordio.pack, []
    writers = [
        gradloom.recordio.MXIndexedRecordIO(str(tmp_path / f"{x}.idx"), str(tmp_path / f"{x}.rec"), "w")
        for x in ("plain", "boxes")
    ]
    for i in range(5):
        Image.fromarray((127 + 127 * sample((12, 12, 3), i)).astype("uint8")).save(encoded := io.BytesIO(), "png")
        (tmp_path / f"{i}.png").write_bytes(encoded.getvalue())
        lines.append(f"{i}\t{i % 3}\t{i}.png\n")
        boxes = [2, 5, *[1, 0.1, 0.2, 0.6, 0.9] * (1 + i % 2)]
        for writer, label in zip(writers, (i % 3, boxes), strict=True):
            writer.write_idx(i, pack(gradloom.recordio.IRHeader(0, label, i, 0), encoded.getvalue()))
    for writer in writers:
        writer.close()
    (tmp_path / "all.lst").write_text("".join(lines))
    return str(tmp_path)


def epochs(mx, expression, folder):
    batches = eval(expression, {"io": mx.io, "image": mx.image, "at": lambda name: f"{folder}/{name}", "np": np})
    found = [[(x[0], tuple(x[1])) for x in (*batches.provide_data, *batches.provide_label)]]
    for _ in range(2):
        found += [(batch.data[0].asnumpy(), batch.label[0].asnumpy(), batch.pad) for batch in batches]
        batches.reset()
    return found


RECORDS = "path_imgrec=at('plain.rec'), batch_size=2, data_shape="


@pytest.mark.parametrize(
    "expression",
    [
        f"io.ImageRecordIter({RECORDS}(3, 12, 12), preprocess_threads=2)",
        f"io.ImageRecordIter({RECORDS}(3, 8, 8), mean_r=100, mean_g=110, std_b=50, scale=0.5, mirror=True)",
        f"io.ImageRecordIter({RECORDS}(3, 14, 14), pad=1, fill_value=7)",
        f"io.ImageRecordUInt8Iter({RECORDS}(3, 10, 10))",
        f"image.ImageIter({RECORDS}(3, 8, 8), mean=True, std=True)",
        f"image.ImageIter({RECORDS}(3, 12, 12), last_batch_handle='discard')",
        "image.ImageIter(2, (3, 12, 12), path_imglist=at('all.lst'), path_root=at(''))",
        "image.ImageIter(2, (3, 12, 12), imglist=[[1, '0.png'], [2, '3.png']], path_root=at(''))",
        "image.ImageDetIter(2, (3, 12, 12), path_imgrec=at('boxes.rec'), path_imgidx=at('boxes.idx'))",
    ],
)
def test_an_iterator_gives_the_same_batches(mxnet, folder, expression):
    assert_runs_alike(mxnet, epochs, expression, folder)


def augmented(mx, expression):
    pixels = mx.nd.array(127 + 127 * sample((8, 10, 3)))
    return eval(expression, {name: getattr(mx.image, name) for name in dir(mx.image)} | {"x": pixels, "nd": mx.nd})


@pytest.mark.parametrize(
    "expression",
    [
        "CenterCropAug((4, 6))(x)",
        "HorizontalFlipAug(1)(x)",
        "RandomGrayAug(1)(x)",
        "ColorNormalizeAug(nd.array([1, 2, 3]), nd.array([4, 5, 6]))(x)",
        "ColorJitterAug(0, 0, 0)(x)",
        "nd.image.adjust_lighting(x, (0.1, -0.2, 0.3))",
        "nd.image.random_brightness(x, 0.5, 0.5)",
        "nd.image.random_contrast(x, 0.5, 0.5)",
        "DetHorizontalFlipAug(1)(x, nd.array([[1, 0.1, 0.2, 0.6, 0.9]]).asnumpy())",
        "[type(each).__name__ for each in CreateAugmenter((3, 8, 8), 9, True, True, True, True, True, 0.1, hue=0.1)]",
    ],
)
def test_an_augmenter_gives_the_same_image(mxnet, expression):
    assert_runs_alike(mxnet, augmented, expression)
