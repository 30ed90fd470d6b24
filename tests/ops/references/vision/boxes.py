import numpy as np


def corners_of(box, format):
    x, y, width, height = box
    return box if format == "corner" else np.array([x - width / 2, y - height / 2, x + width / 2, y + height / 2])


def overlap(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared and shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def contrib_box_iou(lhs, rhs, format):
    left, right = ([corners_of(box, format) for box in boxes.reshape(-1, 4)] for boxes in (lhs, rhs))
    return np.reshape([overlap(a, b) for a in left for b in right], lhs.shape[:-1] + rhs.shape[:-1])


def contrib_box_nms(
    data, limit, valid, topk, start, score, label, background, force_suppress, in_format, out_format, data_dtype
):
    valid = np.asarray(valid, data_dtype)  # as in any comparison with a number
    result, box = np.full_like(data, -1), slice(start, start + 4)
    for image in np.ndindex(data.shape[:-2]):
        rows = [
            row.copy() for row in data[image] if row[score] > valid and (label < 0 or int(row[label]) != background)
        ]
        rows, kept = sorted(rows, key=lambda row: -row[score])[: None if topk < 0 else topk], 0
        while rows:
            best = rows.pop(0)
            corners = corners_of(best[box], in_format)
            rows = [
                row
                for row in rows
                if overlap(corners, corners_of(row[box], in_format)) <= limit
                or (label >= 0 and not force_suppress and int(row[label]) != int(best[label]))
            ]
            centre = [*(corners[:2] + corners[2:]) / 2, *(corners[2:] - corners[:2])]
            best[box] = corners if out_format == "corner" else centre
            result[image][kept], kept = best, kept + 1
    return result


def contrib_bipartite_matching(data, is_ascend, threshold, topk):
    rows, columns = np.full(data.shape[:-1], -1.0), np.full(data.shape[:-2] + data.shape[-1:], -1.0)
    for matrix in np.ndindex(data.shape[:-2]):
        left = -data[matrix] if is_ascend else data[matrix].copy()
        for _ in range(min(*left.shape, topk if topk > 0 else left.size)):
            i, j = np.unravel_index(left.argmax(), left.shape)
            if left[i, j] > (-threshold if is_ascend else threshold):
                rows[matrix][i], columns[matrix][j] = j, i
                left[i] = left[:, j] = -np.inf
    return [rows, columns]
