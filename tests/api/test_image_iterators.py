"""Iterators over images. ``tests/mxnet`` compares what is not random in them with MXNet's."""

import io
import random

import numpy as np
import pytest
from PIL import Image

import gradloom as mx
from gradloom import MXNetError, nd


@pytest.fixture
def records(tmp_path):
    """Seven images, each with its number for a label and, ten times over, for a colour."""
    writer = mx.recordio.MXRecordIO(path := str(tmp_path / "images.rec"), "w")
    for i in range(7):
        Image.fromarray(np.full((12 + i, 16, 3), 10 * i, "uint8")).save(encoded := io.BytesIO(), "png")
        writer.write(mx.recordio.pack(mx.recordio.IRHeader(0, i, i, 0), encoded.getvalue()))
    writer.close()
    return {"path_imgrec": path, "data_shape": (3, 8, 8), "batch_size": 3}


def epoch(batches):
    batches.reset()
    found = [(x.data[0].asnumpy()[: 3 - x.pad], x.label[0].asnumpy()[: 3 - x.pad]) for x in batches]
    return [np.concatenate(part) for part in zip(*found, strict=True)]


@pytest.mark.parametrize("kind", [mx.io.ImageRecordIter, mx.image.ImageIter])
def test_shuffled_and_cropped_images_keep_their_labels(kind, records):
    data, labels = epoch(kind(**records, shuffle=True, rand_crop=True, rand_mirror=True, resize=10))
    assert sorted(labels) == list(range(7))
    assert (data == 10 * labels[:, None, None, None]).all()


def test_a_seed_decides_the_batches_whatever_the_threads(records):
    options = {"shuffle": True, "seed": 3, "seed_aug": 3, "brightness": 0.5, "max_rotate_angle": 30, "rand_crop": True}
    one, several = (epoch(mx.io.ImageRecordIter(**records, **options, preprocess_threads=n)) for n in (1, 4))
    np.testing.assert_array_equal(one[0], several[0])


def test_parts_hold_each_image_once(records):
    parts = [epoch(mx.io.ImageRecordIter(**records, num_parts=2, part_index=i))[1] for i in range(2)]
    assert np.concatenate(parts).tolist() == list(range(7))


def test_what_is_left_rolls_over(records):
    batches = mx.image.ImageIter(**records, last_batch_handle="roll_over")
    assert [epoch(batches)[1].tolist() for _ in range(2)] == [[0, 1, 2, 3, 4, 5], [6, 0, 1, 2, 3, 4]]


def test_mistakes_are_named(records, tmp_path):
    with pytest.raises(MXNetError, match="rand_miror"):
        mx.io.ImageRecordIter(**records, rand_miror=True)
    (tmp_path / "list").write_text("0\t1\ta.png\n1 1 b.png\n")
    with pytest.raises(MXNetError, match=r"line 2 .* tabs"):
        mx.image.ImageIter(1, (3, 8, 8), path_imglist=tmp_path / "list")


@pytest.mark.parametrize("seed", range(5))
def test_a_box_follows_its_object(seed):
    random.seed(seed), mx.random.seed(seed)
    pixels, label = np.zeros((40, 40, 3), "uint8"), np.array([[0, 0.25, 0.5, 0.5, 0.75]])
    pixels[20:30, 10:20] = 255
    image = nd.array(pixels, dtype="uint8")
    options = {"rand_crop": 1, "rand_pad": 1, "rand_mirror": True, "min_object_covered": 0.9, "pad_val": (0, 0, 0)}
    for augmenter in mx.image.CreateDetAugmenter((3, 100, 100), **options):
        image, label = augmenter(image, label)
    rows, columns = np.nonzero(image.asnumpy()[..., 0] > 127)
    np.testing.assert_allclose(100 * label[0, 1:], [columns.min(), rows.min(), columns.max(), rows.max()], atol=2)
