import numpy as np
import pytest

from gradloom import MXNetError, nd
from tests.helpers import assert_close
from tests.ops.references.vision.boxes import contrib_box_nms

NONE = [-1] * 6


def test_boxes_without_area_overlap_nothing():
    boxes = nd.array([[0, 0, 0, 0], [1, 1, 0, 0], [0, 0, 1, 1]])
    assert_close(nd.contrib.box_iou(boxes, boxes), np.diag([0, 0, 1]))


def test_ties_keep_their_order_and_the_threshold_itself_does_not_suppress():
    rows = [[0, 0.5, 0, 0, 1, 1], [0, 0.5, 0, 0, 1, 2], [0, np.nan, 5, 5, 6, 6], [0, 0, 7, 7, 8, 8]]
    assert_close(nd.contrib.box_nms(nd.array(rows)), [*rows[:2], NONE, NONE])
    assert_close(nd.contrib.box_nms(nd.array(rows), 0.49), [rows[0], NONE, NONE, NONE])


def test_boxes_with_negative_coordinates_are_converted():
    found = nd.contrib.box_nms(nd.array([[0, 1, -5, -5, -1, -3]]), out_format="center")
    assert_close(found, [[0, 1, -3, -4, 4, 2]])


def test_many_detections():
    data = np.random.default_rng(0).random((3, 301, 6)) * [3, 1, 9, 9, 4, 4]
    options = 0.3, 0.1, 200, 2, 1, 0, 2, False, "center", "corner"
    expected = contrib_box_nms(data, *options, data.dtype)
    assert_close(nd.contrib.box_nms(nd.array(data, dtype="float64"), *options), expected)


@pytest.mark.parametrize("option", [{"coord_start": 3}, {"score_index": -1}, {"id_index": 6}, {"in_format": "xywh"}])
def test_bad_options(option):
    with pytest.raises(MXNetError, match=f"box_nms: {next(iter(option))}"):
        nd.contrib.box_nms(nd.ones((2, 6)), **option)


def test_float16_boxes_whose_areas_it_cannot_hold():
    boxes = nd.array([[0, 0, 400, 400], [0, 0, 400, 200]], dtype="float16")
    assert_close(nd.contrib.box_iou(boxes, boxes), [[1, 0.5], [0.5, 1]])
