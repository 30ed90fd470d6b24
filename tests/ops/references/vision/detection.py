import numpy as np
from scipy.special import softmax

from .anchors import decoded, encoded, without_gradient
from .boxes import contrib_bipartite_matching, overlap

VARIANCES = np.array([0.1, 0.1, 0.2, 0.2])


@without_gradient(0, 2)
def contrib_MultiBoxTarget(anchor, label, cls_pred, threshold, ignore_label, ratio, easy, least):
    anchors, batch = anchor[0], len(label)
    offsets, mask = np.zeros((2, batch, len(anchors), 4))
    classes = np.full((batch, len(anchors)), ignore_label)
    for n in range(batch):
        objects = label[n, label[n, :, 0] >= 0].astype(float)
        if not len(objects):
            continue
        overlaps = np.array([[overlap(a, row[1:]) for row in objects] for a in anchors], float)
        claimed = contrib_bipartite_matching(overlaps, False, 1e-6, -1)[0].astype(int)
        match = np.where((claimed < 0) & (overlaps.max(1) > threshold), overlaps.argmax(1), claimed)
        background = np.flatnonzero(match < 0).tolist()
        if ratio > 0:
            likelihood = softmax(cls_pred[n], 0)[0]
            background = sorted((i for i in background if overlaps[i].max() < easy), key=likelihood.__getitem__)
            del background[max(int(ratio * (match >= 0).sum()), least) :]
        classes[n, background] = 0
        for i in np.flatnonzero(match >= 0):
            offsets[n, i], mask[n, i] = encoded(objects[match[i], 1:], anchors[i]) / VARIANCES, 1
            classes[n, i] = objects[match[i], 0] + 1
    return [offsets.reshape(batch, anchors.size), mask.reshape(batch, anchors.size), classes]


@without_gradient(0, 1, 2)
def contrib_MultiBoxDetection(cls_prob, loc_pred, anchor, clip, threshold, background, limit, force, nms_topk):
    result = np.full((len(cls_prob), anchor.shape[1], 6), -1.0)
    for n, scores in enumerate(np.delete(cls_prob, background, 1)):
        boxes = np.array(
            [decoded(*pair) for pair in zip(loc_pred[n].reshape(-1, 4) * VARIANCES, anchor[0], strict=True)]
        )
        rows = np.column_stack([scores.argmax(0), scores.max(0), boxes.clip(0, 1) if clip else boxes])
        rows = rows[rows[:, 1] >= threshold]
        if limit:
            rows = rows[np.argsort(-rows[:, 1], kind="stable")]
            rows[nms_topk if nms_topk > 0 else len(rows) :, 0] = -1
            for i, best in enumerate(rows):
                for row in rows[i + 1 :] if best[0] >= 0 else ():
                    if (force or row[0] == best[0]) and overlap(best[2:], row[2:]) >= limit:
                        row[0] = -1
        result[n, : len(rows)] = rows
    return result


@without_gradient(0, 1)
def contrib_Proposal(
    cls_prob, bbox_pred, im_info, before, after, limit, least, scales, ratios, stride, scored, iou_loss
):
    sizes = [(w * s, int(w * r + 0.5) * s) for r in ratios for w in [round((stride**2 // r) ** 0.5)] for s in scales]
    far, rows = np.array([0, 0, 1, 1]), []
    for n, (height, width, _) in enumerate(im_info.astype(float)):
        found = []
        for i, j, k in np.ndindex(*cls_prob.shape[2:], len(sizes)):
            centre, offsets = np.array([j + 0.5, i + 0.5]) * stride, bbox_pred[n, 4 * k : 4 * k + 4, i, j]
            anchor = np.concatenate([centre - np.divide(sizes[k], 2), centre + np.divide(sizes[k], 2)])
            box = (anchor + offsets if iou_loss else decoded(offsets, anchor)) - far
            found.append([n, *box.clip(0, [width - 1, height - 1] * 2), cls_prob[n, len(sizes) + k, i, j]])
        kept = []
        for row in np.array(sorted(found, key=lambda row: -row[5])[:before]):
            if all(overlap(row[1:5] + far, other[1:5] + far) <= limit for other in kept):
                kept.append(row)
        rows += [kept[i % len(kept)] for i in range(after)]
    return np.split(np.array(rows), [5], 1) if scored else np.array(rows)[:, :5]


contrib_MultiProposal = contrib_Proposal
