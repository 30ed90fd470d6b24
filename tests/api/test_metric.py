import math

import numpy as np
import pytest

from gradloom import metric, nd

LABELS = np.array([0, 1, 1, 1, 0])
SCORES = np.array([[0.75, 0.25], [0.25, 0.75], [0.125, 0.875], [0.625, 0.375], [0.375, 0.625]])
LIKELIHOODS = SCORES[range(5), LABELS]


@pytest.mark.parametrize(
    ("name", "options", "preds", "expected"),
    [
        ("acc", {}, SCORES, 0.6),
        ("acc", {}, SCORES.argmax(1), 0.6),
        ("acc", {"axis": 0}, SCORES.T, 0.6),
        ("top_k_acc", {"top_k": 2}, np.c_[SCORES, np.full(5, 0.3), np.full(5, 0.4)], 0.6),
        ("f1", {}, SCORES, 2 / 3),
        ("mcc", {"average": "micro"}, SCORES, 1 / 6),
        ("pcc", {}, SCORES, 1 / 6),
        ("ce", {}, SCORES, -np.log(LIKELIHOODS).mean()),
        ("nll_loss", {}, SCORES, -np.log(LIKELIHOODS).mean()),
        ("perplexity", {"ignore_label": 0}, SCORES, LIKELIHOODS[1:4].prod() ** (-1 / 3)),
        ("mae", {}, SCORES[:, 1:], (1 - LIKELIHOODS).mean()),
        ("mse", {}, SCORES[:, 1], np.square(1 - LIKELIHOODS).mean()),
        ("rmse", {}, SCORES[:, 1], np.square(1 - LIKELIHOODS).mean() ** 0.5),
        ("pearsonr", {}, SCORES[:, 1], np.corrcoef(LABELS, SCORES[:, 1])[0, 1]),
        ("loss", {}, SCORES, 0.5),
    ],
)
def test_scores_resets_and_configs(name, options, preds, expected):
    original = metric.create(name, **options)
    copy = metric.create(original.get_config())
    assert copy.name == original.name and math.isnan(copy.get()[1])
    copy.update(nd.array(LABELS), nd.array(preds))
    copy.update([nd.array(LABELS)], [nd.array(preds)])
    assert copy.get()[1] == pytest.approx(expected)
    copy.reset_local()
    assert math.isnan(copy.get()[1]) and copy.get_global()[1] == pytest.approx(expected)


def mean_error(label, pred):
    return (pred - label).mean()


@pytest.mark.parametrize(
    ("name", "preds"),
    [
        *((name, SCORES) for name in ("acc", "top_k_acc", "f1", "mcc", "pcc", "ce", "loss")),
        *((name, SCORES[:, 1]) for name in ("mae", "mse", "rmse", mean_error)),
        ("pearsonr", 1e6 + SCORES[:, 1]),
    ],
)
def test_a_score_does_not_depend_on_the_batches(name, preds):
    whole, parts = metric.create(name), metric.create(name)
    whole.update(LABELS, preds)
    parts.update(LABELS[:1], preds[:1])
    parts.update([LABELS[1:2], LABELS[2:]], [preds[1:2], preds[2:]])
    assert parts.get()[1] == parts.get_global()[1] == pytest.approx(whole.get()[1])


def test_a_macro_average_is_over_updates():
    scorer = metric.F1(average="macro")
    scorer.update(LABELS[:2], SCORES[:2])
    scorer.update(LABELS[2:], SCORES[2:])
    assert scorer.get()[1] == 0.75


@pytest.mark.parametrize(("name", "best"), [("mae", 0), ("mse", 0), ("rmse", 0), ("pearsonr", 1), ("acc", 1)])
def test_axes_of_size_one_do_not_matter(name, best):
    scorer, labels = metric.create(name), np.arange(9).reshape(3, 3)
    scorer.update([labels, labels[:, None], labels[0]], [labels[..., None], labels, labels[:1].T])
    assert scorer.get()[1] == pytest.approx(best)


@pytest.mark.parametrize(
    ("name", "labels", "preds"),
    [("mse", (3,), (3, 3)), ("mae", (3, 2), (1, 2)), ("rmse", (3, 2), (2, 3)), ("ce", (3, 2), (2, 3, 4))],
)
def test_labels_are_neither_broadcast_nor_transposed(name, labels, preds):
    with pytest.raises(ValueError, match="give each prediction one label"):
        metric.create(name).update(np.zeros(labels), np.zeros(preds))


@pytest.mark.parametrize("preds", [SCORES[:, 1], SCORES[:, 1:]])
def test_a_probability_is_not_cut_down_to_a_class(preds):
    with pytest.raises(ValueError, match=r"prediction 0\.25 is no class"):
        metric.Accuracy().update(LABELS, preds)


def test_composite_and_custom_metrics():
    both = metric.create(["acc", lambda label, pred: (label.sum(), label.size * 2)])
    both.output_names = ["scores"]
    both.update_dict({"y": nd.array(LABELS)}, {"extra": None, "scores": nd.array(SCORES)})
    assert both.get_name_value() == [("accuracy", 0.6), ("custom(<lambda>)", 0.3)]


@pytest.mark.parametrize(
    ("name", "labels", "message"),
    [("acc", [0, 1], "2 labels for 5"), ("ce", [0, 0, 0, 0, -1], "label -1"), ("f1", [0, 1, 2, 0, 0], "class 2")],
)
def test_a_bad_batch_is_refused_and_counts_for_nothing(name, labels, message):
    scorer = metric.create(name)
    with pytest.raises((ValueError, IndexError), match=message):
        scorer.update([nd.array(LABELS), nd.array(labels)], [nd.array(SCORES)] * 2)
    assert scorer.num_inst == 0
