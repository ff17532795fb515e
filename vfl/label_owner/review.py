"""What a model's review adds to its metrics: curves, calibration, deciles and segments.

Shares and means are weighted by the sample weights, and counts of rows are not.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from vfl.label_owner.segments import LEAST_ROWS, Grouping
from vfl.models import metrics
from vfl.models.calibration import Calibration
from vfl.models.target import Target
from vfl.storage.report import (
    ClassCurve,
    Decile,
    Evaluation,
    Reliability,
    Scores,
    Segment,
    SegmentGroup,
)
from vfl.train.head import StoredHead

CURVE_CLASSES = 6
_CURVE_POINTS = 100


@dataclass(frozen=True)
class LabelledPredictions:
    """Predictions and encoded labels, as `vfl.models.metrics` takes them."""

    target: Target
    calibration: Calibration
    predictions: np.ndarray
    truth: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(
        cls,
        head: StoredHead,
        predictions: np.ndarray,
        labels: pl.Series,
        weights: np.ndarray | None,
    ) -> Self:
        target = head.design.target
        weights = np.ones(len(labels)) if weights is None else weights
        return cls(target, head.calibration, predictions, target.encode(labels), weights)

    def __getitem__(self, rows: np.ndarray) -> "LabelledPredictions":
        return replace(
            self,
            predictions=self.predictions[rows],
            truth=self.truth[rows],
            weights=self.weights[rows],
        )

    def mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.weights))

    def outcomes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's score, and the outcome that it estimates.

        That is the label's value, or whether the row is positive, or with many classes whether the
        likeliest is right.
        """
        target, predictions = self.target, self.predictions
        if target.task == "regression":
            return target.units(predictions), target.units(self.truth)
        if target.positive is None:
            return predictions.max(axis=1), predictions.argmax(axis=1) == self.truth
        return predictions[:, target.positive], self.truth == target.positive


def add_review(
    evaluation: Evaluation, scored: LabelledPredictions, groupings: list[Grouping]
) -> None:
    counted = np.flatnonzero(scored.weights)
    if not len(counted):
        return
    scored = scored[counted]
    evaluation.rates = _rates(scored)
    evaluation.deciles = deciles = _deciles(scored)
    evaluation.segments = [_segment(scored, grouping[counted]) for grouping in groupings]
    if scored.target.task == "classification":
        evaluation.roc, evaluation.precision_recall = _curves(scored)
        evaluation.calibration = Reliability(
            predicted=[one.predicted for one in deciles],
            actual=[one.actual for one in deciles],
            error=sum(one.share * abs(one.predicted - one.actual) for one in deciles),
        )


def _curves(scored: LabelledPredictions) -> tuple[list[ClassCurve], list[ClassCurve]]:
    """For the positive class, or for each of the commonest classes against the rest."""
    target, roc, precision_recall = scored.target, [], []
    sizes = np.bincount(scored.truth, scored.weights, target.outputs)
    commonest = np.sort(np.argsort(-sizes, kind="stable")[:CURVE_CLASSES])
    for number in commonest if target.positive is None else [target.positive]:
        is_class, name = scored.truth == number, target.classes[number]
        if is_class.all() or not is_class.any():
            continue
        rates = metrics.Ranking.of(scored.predictions[:, number], is_class, scored.weights)
        roc.append(_thinned(name, rates.false_rate, rates.recall, rates.auc))
        curve = _thinned(name, rates.recall[1:], rates.precision, rates.average_precision)
        precision_recall.append(curve)
    return roc, precision_recall


def _thinned(name: str, x: np.ndarray, y: np.ndarray, area: float) -> ClassCurve:
    """Points at equal distances along the curve."""
    length = np.hypot(np.diff(x, prepend=x[0]), np.diff(y, prepend=y[0])).cumsum()
    kept = np.unique(length.searchsorted(np.linspace(0, length[-1], _CURVE_POINTS)))
    return ClassCurve(
        name=name, x=x[kept].round(5).tolist(), y=y[kept].round(5).tolist(), area=area
    )


def _deciles(scored: LabelledPredictions) -> list[Decile]:
    """Tenths by falling score. Rows with the same score stay together, so there may be fewer."""
    scores, outcomes = scored.outcomes()
    order = np.argsort(-scores)
    scores, outcomes, shares = scores[order], outcomes[order], scored.weights[order]
    shares = shares / shares.sum(dtype=np.float64)
    ties = np.flatnonzero(np.diff(scores, prepend=np.inf))
    tied_shares = np.add.reduceat(shares, ties)
    tenths = (10 * (tied_shares.cumsum() - tied_shares / 2)).astype(int).clip(max=9)
    starts = ties[np.diff(tenths, prepend=-1) > 0]
    total, deciles = shares @ outcomes, []
    has_lift = total > 0 and outcomes.min() >= 0
    for start, end in zip(starts, [*starts[1:], len(scores)], strict=True):
        rows = slice(start, end)
        share = shares[rows].sum()
        actual, captured = shares[rows] @ outcomes[rows] / share, shares[:end] @ outcomes[:end]
        decile = Decile(
            rows=end - start,
            share=share,
            lowest=scores[end - 1],
            highest=scores[start],
            predicted=shares[rows] @ scores[rows] / share,
            actual=actual,
            lift=actual / total if has_lift else None,
            captured=captured / total if has_lift else None,
        )
        deciles.append(decile)
    return deciles


def _rates(scored: LabelledPredictions) -> Scores:
    """A rate is left out where no row counts towards it."""
    (scores, outcomes), positive = scored.outcomes(), scored.target.positive
    rates = {"predicted": scored.mean(scores), "actual": scored.mean(outcomes)}
    if scored.target.task == "regression":
        return rates
    decided = scored.calibration.decide(scored.predictions)
    wrong = decided != scored.truth
    rates["error_rate"] = scored.mean(wrong)
    if positive is None:
        return rates
    selected = decided == positive
    rates |= {"selection_rate": scored.mean(selected), "approval_rate": scored.mean(~selected)}
    for name, values, among in (
        ("false_positive_rate", wrong, ~outcomes),
        ("false_negative_rate", wrong, outcomes),
        ("recall", ~wrong, outcomes),
        ("precision", ~wrong, selected),
    ):
        if among.any():
            rates[name] = float(np.average(values[among], weights=scored.weights[among]))
    return rates


def _segment(scored: LabelledPredictions, grouping: Grouping) -> Segment:
    groups, rates = [], []
    for number, name in enumerate(grouping.names):
        if not len(rows := np.flatnonzero(grouping.numbers == number)):
            continue
        group = SegmentGroup(name=name, rows=len(rows))
        if len(rows) >= LEAST_ROWS:
            part = scored[rows]
            measured = part.target, part.calibration, part.predictions, part.truth, part.weights
            group.metrics, group.interval = metrics.score(*measured), metrics.interval(*measured)
            group.rates = _rates(part)
            rates.append(group.rates)
        groups.append(group)
    ratios = {}
    for name in ("selection_rate", "approval_rate"):
        values = [one[name] for one in rates if name in one]
        if len(values) > 1 and max(values):
            ratios[name] = min(values) / max(values)
    return Segment(column=grouping.column, feature=grouping.feature, groups=groups, ratios=ratios)
