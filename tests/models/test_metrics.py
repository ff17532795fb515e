import json

import numpy as np
import pytest
from scipy.special import ndtr, softmax
from scipy.stats import ks_2samp
from sklearn import metrics as reference

from vfl.errors import TrainingError
from vfl.models import metrics
from vfl.models.calibration import Calibration
from vfl.models.target import Target

REGRESSION = Target(task="regression", mean=100, scale=10)


def classes(count, positive=None):
    target = Target(task="classification", classes=list(map(str, range(count))), positive=positive)
    threshold = None if positive is None else 0.3
    return target, Calibration(slope=1, bias=[0] * count, positive=positive, threshold=threshold)


def predictions(count, rows, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(count, size=rows)
    return random.standard_normal((rows, count)) + np.eye(count)[labels], labels


@pytest.mark.parametrize("positive", [0, 1])
def test_two_class_scores_agree_with_scikit_learn_despite_ties(positive):
    logits, labels = predictions(2, 500)
    chance = softmax(logits, axis=1)[:, positive].round(1).clip(0.05, 0.95)
    probabilities = np.column_stack([chance, 1 - chance] if positive == 0 else [1 - chance, chance])
    truth, flagged = labels == positive, chance >= 0.3
    assert metrics.score(*classes(2, positive), probabilities, labels) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(truth, flagged),
            "balanced_accuracy": reference.balanced_accuracy_score(truth, flagged),
            "f1": reference.f1_score(truth, flagged),
            "brier": reference.brier_score_loss(truth, chance),
            "log_loss": reference.log_loss(truth, chance),
            "auc": reference.roc_auc_score(truth, chance),
            "average_precision": reference.average_precision_score(truth, chance),
            "ks": ks_2samp(chance[truth], chance[~truth]).statistic,
        }
    )


def test_many_class_scores_agree_with_scikit_learn():
    logits, labels = predictions(4, 500)
    probabilities, decided = softmax(logits, axis=1), logits.argmax(axis=1)
    assert metrics.score(*classes(4), probabilities, labels) == pytest.approx(
        {
            "accuracy": reference.accuracy_score(labels, decided),
            "balanced_accuracy": reference.balanced_accuracy_score(labels, decided),
            "f1": reference.f1_score(labels, decided, average="macro"),
            "brier": reference.brier_score_loss(labels, probabilities),
            "log_loss": reference.log_loss(labels, probabilities),
        }
    )


def test_errors_are_in_the_labels_units():
    scores = metrics.score(REGRESSION, None, np.float32([0, 1, 2]), np.float32([-1, 1, 3]))
    assert scores == pytest.approx({"rmse": (200 / 3) ** 0.5, "mae": 20 / 3, "r2": 0.75})


def test_a_prediction_that_is_not_finite_gives_no_score():
    with pytest.raises(TrainingError, match="not finite"):
        metrics.score(*classes(2, 1), np.float32([[0.9, 0.1], [np.nan] * 2]), np.arange(2))


def test_undefined_scores_are_left_out():
    negatives = (*classes(2, 1), np.float32([[0.9, 0.1]] * 3), np.zeros(3, np.int64))
    assert set(metrics.score(*negatives)) == {"accuracy", "balanced_accuracy", "brier", "log_loss"}
    assert metrics.interval(*negatives) is None
    assert "r2" not in metrics.score(REGRESSION, None, np.zeros(2), np.ones(2))
    assert metrics.score(REGRESSION, None, np.zeros(0), np.zeros(0)) == {}


def binary_case(seed):
    logits, labels = predictions(2, 300, seed)
    return *classes(2, 1), softmax(logits, axis=1), labels


def three_class_case(seed):
    labels = (np.random.default_rng(seed).random(300) < 0.2).astype(np.int64)
    return *classes(3), np.tile([0.6, 0.3, 0.1], (300, 1)), labels


def regression_case(seed):
    return REGRESSION, None, np.zeros(300), np.random.default_rng(seed).standard_normal(300)


@pytest.mark.parametrize(
    ("case", "metric", "truth"),
    [
        (binary_case, "auc", ndtr(1)),
        (three_class_case, "accuracy", 0.8),
        (regression_case, "rmse", 10),
    ],
)
def test_the_interval_covers_the_truth_nineteen_times_in_twenty(case, metric, truth):
    assert metrics.main_metric(case(0)[0]) == metric
    low, high = np.array([metrics.interval(*case(seed)) for seed in range(600)]).T
    assert np.mean((low < truth) & (truth < high)) == pytest.approx(0.95, abs=0.025)


def test_the_constant_guess_is_the_training_prior_or_mean():
    guess = metrics.constant_guess(classes(2, 1)[0], np.array([0, 0, 0, 1]), np.array([0, 1]))
    assert (guess["accuracy"], guess["auc"], guess["brier"]) == (0.5, 0.5, 0.3125)
    assert metrics.constant_guess(REGRESSION, np.float32([0, 2]), np.float32([3, -1]))["rmse"] == 20


def test_confusion_counts_true_against_predicted_and_pools_rare_classes():
    small = metrics.confusion(*classes(3), np.eye(3)[[0, 2, 2]], np.array([0, 1, 2]))
    assert small == {"classes": ["0", "1", "2"], "counts": [[1, 0, 0], [0, 0, 1], [0, 0, 1]]}
    labels = np.concatenate([np.arange(1000), np.full(5, 999)])
    large = metrics.confusion(*classes(1000), np.eye(1000)[labels], labels)
    assert large["classes"][-2:] == ["999", "(980 more)"]
    assert np.diag(large["counts"]).tolist() == [1] * 19 + [6, 980]


def test_residuals_count_every_row_in_the_labels_units():
    predicted = np.linspace(-1, 1, 200, dtype=np.float32)
    summary = json.loads(json.dumps(metrics.residuals(REGRESSION, predicted, 2 * predicted)))
    assert sum(summary["counts"]) == 200
    assert summary["edges"][-1] == pytest.approx(9.9, abs=0.01)
    np.testing.assert_allclose(summary["actual"], 2 * np.array(summary["predicted"]) - 100)


@pytest.mark.parametrize("case", [binary_case, three_class_case, regression_case])
def test_a_weight_counts_like_so_many_copies_of_a_row(case):
    target, calibration, predicted, labels = case(0)
    copies = np.random.default_rng(0).integers(4, size=len(labels))
    repeated = predicted.repeat(copies, axis=0), labels.repeat(copies)
    weighted = metrics.score(target, calibration, predicted, labels, copies / 7)
    assert weighted == pytest.approx(metrics.score(target, calibration, *repeated))
    guess = metrics.constant_guess(target, labels, labels, copies, copies)
    assert guess == pytest.approx(metrics.constant_guess(target, repeated[1], repeated[1]))
    # Copies are not new evidence, so the interval is wider than that of the rows once each.
    low, high = metrics.interval(target, calibration, predicted, labels, copies)
    assert low < weighted[metrics.main_metric(target)] < high
    assert high - low > np.ptp(metrics.interval(target, calibration, predicted, labels))
