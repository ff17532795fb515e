"""What a finished job leaves with the label owner: the head, the report and the rows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from vfl.align.split import PARTS, Alignment
from vfl.config.job import Job
from vfl.label_owner.head import Head
from vfl.label_owner.table import Labelled
from vfl.learning import metrics
from vfl.learning.refit import Predictor
from vfl.select.base import Selection
from vfl.storage.files import Arrays
from vfl.storage.manifest import Manifest
from vfl.storage.results import ROWS, write_frame, write_report
from vfl.train.record import recorded, write_record
from vfl.train.splitnn import History
from vfl.wire.federation_pb2 import PREDICT, Stage
from vfl.wire.jobs_pb2 import Tally

_STAGES = {number: name.lower() for name, number in Stage.items() if number != PREDICT}


def quality(head: Head, predictions: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    """The report's account of how good `predictions` are."""
    target, calibration = head.design.target, head.predictor.calibration
    scores = {
        "main": metrics.main_metric(target),
        "test": metrics.score(target, calibration, predictions, truth),
        "interval": metrics.interval(target, calibration, predictions, truth),
    }
    if target.task == "regression":
        return {"metrics": scores, "residuals": metrics.residuals(target, predictions, truth)}
    labels: dict[str, Any] = {"classes": target.classes}
    if target.positive is not None:
        labels |= {"positive": target.classes[target.positive], "threshold": calibration.threshold}
    confusion = metrics.confusion(target, calibration, predictions, truth)
    return {"metrics": scores, "labels": labels, "confusion": confusion}


def costs(tally: Tally) -> dict[str, Any]:
    seconds, traffic = dict.fromkeys(_STAGES.values(), 0.0), dict.fromkeys(_STAGES.values(), 0)
    sent: dict[str, dict[str, int]] = {}
    for entry in tally.times:
        seconds[_STAGES[entry.stage]] = round(entry.seconds, 3)
    for hop in tally.traffic:
        traffic[_STAGES[hop.stage]] += hop.sent + hop.received
        sent.setdefault(hop.party, dict.fromkeys(_STAGES.values(), 0))[_STAGES[hop.stage]] = (
            hop.sent
        )
    return {
        "seconds": {**seconds, "total": round(sum(seconds.values()), 3)},
        "bytes": {**traffic, "total": sum(traffic.values())},
        "bytes_sent": sent,
    }


@dataclass(frozen=True)
class Results:
    head: Head
    report: dict[str, Any]
    rows: pl.DataFrame
    record: Arrays

    @classmethod
    def of(
        cls,
        job: Job,
        labelled: Labelled,
        rows: Alignment,
        ids: pl.Series,
        truth: np.ndarray,
        selection: Selection,
        history: History,
        head: Head,
        predictions: np.ndarray,
    ) -> Self:
        target, selected = head.design.target, rows.train[selection.rows]
        report = quality(head, predictions, truth[rows.test])
        report["metrics"]["constant_guess"] = metrics.constant_guess(
            target, truth[rows.train], truth[rows.test]
        )
        counts = {part: len(getattr(rows, part)) for part in PARTS}
        exposed = _exposed_training_rows(job, rows, selection, history)
        report |= {
            "rows": {
                "label_owner": len(labelled.labels) + labelled.unlabelled,
                "unlabelled": labelled.unlabelled,
                "aligned": len(ids),
                **counts,
                "selected": job.select.rows(len(selected))
                if job.select.method == "rotating"
                else len(selected),
                "exposed": exposed + (counts["validation"] + counts["test"]) * bool(exposed),
            },
            "matched_share": len(ids) / len(labelled.labels),
            "steps": history.steps,
            "cuts": head.design.cuts,
            "signature_bits": job.bits,
            "curves": {
                "train": history.losses,
                "validation": history.validation_losses,
                "refit": head.predictor.curves if isinstance(head.predictor, Predictor) else {},
            },
        }
        record = _record(job, truth, rows, selection, history)
        return cls(head, report, _rows(ids, rows, selection), record)

    def write(self, folder: Path, manifest: Manifest, tally: Tally, warnings: list[str]) -> None:
        job = manifest.job
        report = {
            "model": manifest.model,
            "version": manifest.version,
            "task": job.task,
            "recipe": job.recipe,
            "clients": manifest.clients,
            **self.report,
            **costs(tally),
            "warnings": warnings,
            "settings": job.model_dump(mode="json"),
        }
        self.head.write(folder)
        write_report(folder, report)
        write_frame(folder / ROWS, self.rows)
        write_record(folder, self.record)


def _exposed_training_rows(
    job: Job, rows: Alignment, selection: Selection, history: History
) -> int:
    if job.refit == "all":
        return len(rows.train)
    if job.refit == "none":
        return history.rows_seen
    return len(selection.rows) if job.refit == "selected" else 0


def _rows(ids: pl.Series, rows: Alignment, selection: Selection) -> pl.DataFrame:
    """Each common id with its part, and its weight if it was selected."""
    parts = np.full(len(ids), len(PARTS), np.uint8)
    for number, part in enumerate(PARTS):
        parts[getattr(rows, part)] = number
    weights = np.full(len(ids), np.nan)
    weights[rows.train[selection.rows]] = 1 if selection.weights is None else selection.weights
    names = pl.Series([*PARTS, "unused"], dtype=pl.Enum([*PARTS, "unused"])).gather(parts)
    return pl.DataFrame({"id": ids, "part": names, "weight": pl.Series(weights).fill_nan(None)})


def _record(
    job: Job, truth: np.ndarray, rows: Alignment, selection: Selection, history: History
) -> Arrays:
    """What the clients were told, beside the true labels that it should not give away."""
    labels = truth[rows.train]
    is_selected = np.zeros(len(labels), bool)
    is_selected[selection.rows] = True
    record = {"train_labels": labels, "is_selected": is_selected, **history.record}
    if job.trains:
        record["labels"] = labels[selection.rows[recorded(len(selection.rows))]]
    return record
