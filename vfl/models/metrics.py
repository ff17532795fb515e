"""Scores of predictions against true labels.

Throughout, `predictions` are what `Calibration.apply` gives (probabilities [n, classes] or
standardised values [n]) and `labels` are what `Target.encode` gives. `weights` are sample weights
[n]. The tests compare these scores with scikit-learn's, whose import would cost every job a second.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from vfl.errors import TrainingError
from vfl.models.calibration import Calibration
from vfl.models.target import Target

_Z = 1.959964  # 95% of a normal distribution lies within this many deviations.
_CONFUSION_CLASSES = 20
_RESIDUAL_BINS = 30
_RESIDUAL_GROUPS = 20


@dataclass(frozen=True)
class Ranking:
    """The rates at each distinct score as the threshold falls. The first two begin with a zero."""

    false_rate: np.ndarray
    recall: np.ndarray
    precision: np.ndarray

    @classmethod
    def of(cls, scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray) -> Self:
        """Both kinds of row must occur, and the weights be above zero."""
        order = np.argsort(-scores)
        ends = np.append(np.diff(scores[order]) != 0, True)
        hits, false = (
            np.append(0, (weights * kind)[order].cumsum(dtype=np.float64)[ends])
            for kind in (is_positive, ~is_positive)
        )
        return cls(false / false[-1], hits / hits[-1], hits[1:] / (hits + false)[1:])

    @property
    def auc(self) -> float:
        return float(np.trapezoid(self.recall, self.false_rate))

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall) @ self.precision)


def main_metric(target: Target) -> str:
    if target.task == "regression":
        return "rmse"
    return "accuracy" if target.positive is None else "auc"


def score(
    target: Target,
    calibration: Calibration,
    predictions: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray | None = None,
) -> dict[str, float]:
    """Every metric that these rows define. Regression errors are in the label's units."""
    predictions, labels, weights = _counted(predictions, labels, weights)
    if len(labels) == 0:
        return {}
    if not np.isfinite(predictions).all():
        raise TrainingError("a prediction is not finite: a party's row may have extreme values")
    if target.task == "regression":
        scores = _regression_scores(target.units(predictions), target.units(labels), weights)
    else:
        scores = _decision_scores(target, calibration.decide(predictions), labels, weights)
        scores |= _probability_scores(predictions, labels, weights)
        if target.positive is not None:
            scores |= _ranking_scores(
                predictions[:, target.positive], labels == target.positive, weights
            )
    return {name: float(value) for name, value in scores.items() if math.isfinite(value)}


def interval(
    target: Target,
    calibration: Calibration,
    predictions: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray | None = None,
) -> tuple[float, float] | None:
    """A 95% interval for the main metric, over the draw of the rows; None if it is undefined."""
    predictions, labels, weights = _counted(predictions, labels, weights)
    if len(labels) < 2:
        return None
    if target.task == "regression":
        return _rmse_interval(target.units(predictions) - target.units(labels), weights)
    if target.positive is None:
        accuracy = np.average(calibration.decide(predictions) == labels, weights=weights)
        return _wilson(accuracy, _effective_rows(weights))
    return _auc_interval(predictions[:, target.positive], labels == target.positive, weights)


def paired(
    metric: str,
    first: tuple[np.ndarray, np.ndarray],
    second: tuple[np.ndarray, np.ndarray],
    weights: np.ndarray,
) -> tuple[float, float, tuple[float, float]] | None:
    """Two models' main metric on the same rows, and a 95% interval for the first less the second.

    Each model has scores [n] and outcomes [n]: whether a row is positive, whether it was classed
    right, or its true value. For AUC this is DeLong's test. None if there are too few rows.
    """
    if len(weights) < 2 or (metric == "auc" and min(first[1].sum(), (~first[1]).sum()) < 2):
        return None
    (ours, our_terms), (theirs, their_terms) = (
        _linearised(metric, *model, weights) for model in (first, second)
    )
    half = _Z * float(np.linalg.norm(our_terms - their_terms))
    return ours, theirs, (ours - theirs - half, ours - theirs + half)


def constant_guess(
    target: Target,
    train_labels: np.ndarray,
    labels: np.ndarray,
    train_weights: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> dict[str, float]:
    """The scores of always predicting the training rows' class shares or mean."""
    if target.task == "regression":
        guess = np.average(train_labels.astype(np.float64), weights=train_weights)
    else:
        sizes = np.bincount(train_labels, train_weights, target.outputs)
        guess = sizes / sizes.sum()
    guesses = np.broadcast_to(guess, (len(labels), *guess.shape))
    return score(target, Calibration.unchanged(target), guesses, labels, weights)


def confusion(
    target: Target, calibration: Calibration, predictions: np.ndarray, labels: np.ndarray
) -> dict[str, Any]:
    """`counts[true][predicted]` over `classes`. Of many classes, the rarer ones are pooled."""
    sizes = np.bincount(labels, minlength=target.outputs)
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_CONFUSION_CLASSES])
    names = [target.classes[number] for number in shown]
    if len(shown) < target.outputs:
        names.append(f"({target.outputs - len(shown)} more)")
    place = np.full(target.outputs, len(shown))
    place[shown] = np.arange(len(shown))
    decided = calibration.decide(predictions)
    counts = np.zeros((len(names), len(names)), np.int64)
    np.add.at(counts, (place[labels], place[decided]), 1)
    return {"classes": names, "counts": counts.tolist()}


def residuals(target: Target, predictions: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """Summarise a regression's errors, in the label's units.

    `edges` and `counts` are a histogram of actual minus predicted, whose outer bins take in the
    tails. `predicted` and `actual` are the means of equal groups of rows, by rising prediction.
    """
    if len(labels) == 0:
        return {"edges": [], "counts": [], "predicted": [], "actual": []}
    predicted, actual = target.units(predictions), target.units(labels)
    errors = actual - predicted
    counts, edges = np.histogram(errors.clip(*np.quantile(errors, [0.005, 0.995])), _RESIDUAL_BINS)
    groups = np.array_split(np.argsort(predicted), min(_RESIDUAL_GROUPS, len(labels)))
    return {
        "edges": edges.tolist(),
        "counts": counts.tolist(),
        "predicted": [float(predicted[group].mean()) for group in groups],
        "actual": [float(actual[group].mean()) for group in groups],
    }


def _counted(
    predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows that have a weight above zero."""
    if weights is None:
        return predictions, labels, np.ones(len(labels))
    kept = weights > 0
    return predictions[kept], labels[kept], weights[kept].astype(np.float64)


def _regression_scores(
    predicted: np.ndarray, actual: np.ndarray, weights: np.ndarray
) -> dict[str, float]:
    errors = np.subtract(actual, predicted, dtype=np.float64)
    squared = np.average(errors**2, weights=weights)
    variance = np.cov(actual, aweights=weights, bias=True) if np.ptp(actual) else math.nan
    return {
        "rmse": math.sqrt(squared),
        "mae": np.average(np.abs(errors), weights=weights),
        "r2": float(1 - squared / variance),
    }


def _decision_scores(
    target: Target, decided: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> dict[str, float]:
    """F1 is that of the positive class, or else the mean over the classes that occur."""
    hits = np.bincount(labels, weights * (decided == labels), target.outputs)
    actual, predicted = (np.bincount(some, weights, target.outputs) for some in (labels, decided))
    with np.errstate(invalid="ignore"):
        recalls, f1s = hits / actual, 2 * hits / (actual + predicted)
    return {
        "accuracy": np.average(decided == labels, weights=weights),
        "balanced_accuracy": np.nanmean(recalls),
        "f1": np.nanmean(f1s) if target.positive is None else f1s[target.positive],
    }


def _probability_scores(
    probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> dict[str, float]:
    """The Brier score sums over classes; for two it is halved, to be that of the positive one.

    scikit-learn's versions expand the labels to [n, classes], which is slow for many classes.
    """
    of_truth = probabilities[np.arange(len(labels)), labels].astype(np.float64)
    squares = np.einsum("nk,nk->n", probabilities, probabilities, dtype=np.float64)
    brier = np.average(squares - 2 * of_truth + 1, weights=weights)
    return {
        "brier": brier / 2 if probabilities.shape[1] == 2 else brier,
        "log_loss": -np.average(np.log(np.maximum(of_truth, 1e-15)), weights=weights),
    }


def _ranking_scores(
    scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray
) -> dict[str, float]:
    if is_positive.all() or not is_positive.any():
        return {}
    ranking = Ranking.of(scores, is_positive, weights)
    return {
        "auc": ranking.auc,
        "average_precision": ranking.average_precision,
        "ks": np.abs(ranking.recall - ranking.false_rate).max(),
    }


def _auc_interval(
    scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray
) -> tuple[float, float] | None:
    """Wilson's interval for the number of trials that has DeLong's variance."""
    groups = is_positive, ~is_positive
    if min(group.sum() for group in groups) < 2:
        return None
    auc, terms = _linearised("auc", scores, is_positive, weights)
    variance, rarer = terms @ terms, min(_effective_rows(weights[own]) for own in groups)
    return _wilson(min(auc, 1), auc * (1 - auc) / variance if variance > 1e-20 else rarer)


def _linearised(
    metric: str, scores: np.ndarray, outcomes: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """A main metric, and each row's term in its error. Their squares sum to its variance."""
    if metric == "accuracy":
        return _mean_and_terms(outcomes, weights)
    if metric == "rmse":
        mean, terms = _mean_and_terms((scores - outcomes) ** 2, weights)
        return math.sqrt(mean), terms / (2 * math.sqrt(mean) or 1)

    def wins(own: np.ndarray) -> np.ndarray:
        """For each of the `own` rows, the share of the others that it outscores; ties are half."""
        order = np.argsort(scores[~own])
        below = np.append(0, weights[~own][order].cumsum()) / weights[~own].sum()
        left, right = (scores[~own][order].searchsorted(scores[own], s) for s in ("left", "right"))
        return (below[left] + below[right]) / 2

    terms = np.empty(len(scores))
    auc, terms[outcomes] = _mean_and_terms(wins(outcomes), weights[outcomes])
    _, terms[~outcomes] = _mean_and_terms(1 - wins(~outcomes), weights[~outcomes])
    return auc, terms


def _effective_rows(weights: np.ndarray) -> float:
    return weights.sum() ** 2 / (weights @ weights)


def _mean_and_terms(values: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    mean = float(np.average(values, weights=weights))
    unbiased = math.sqrt(len(values) / (len(values) - 1))
    return mean, (values - mean) * weights / weights.sum() * unbiased


def _wilson(share: float, trials: float) -> tuple[float, float]:
    pull = _Z**2 / trials
    centre = (share + pull / 2) / (1 + pull)
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(float(centre - half), 0.0), min(float(centre + half), 1.0)


def _rmse_interval(errors: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Normal on the logarithm of the mean squared error, which keeps it positive."""
    mean, terms = _mean_and_terms(errors**2, weights)
    if mean == 0:
        return 0.0, 0.0
    spread = math.exp(_Z * np.linalg.norm(terms) / mean)
    return math.sqrt(mean / spread), math.sqrt(mean * spread)
