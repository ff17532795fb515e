"""The only way from true labels to labels that may influence a message."""

import json
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np
import polars as pl

from vfl.config.job import Job
from vfl.config.party import LabelledDataset
from vfl.models.target import Target, Task
from vfl.privacy.label_ledger import ERASED, LabelLedger
from vfl.privacy.labels import (
    TrainingLabels,
    blind_responses,
    from_responses,
    plain_labels,
    randomised_labels,
)
from vfl.privacy.plan import JobPlan

if TYPE_CHECKING:
    from vfl.align.split import Alignment


def label_setting(job: Job, dataset: LabelledDataset, classes: list[str] | None) -> str:
    """What a ledger calls one way to randomise labels."""
    return json.dumps([dataset.label, job.task, job.epsilon, dataset.label_edges, classes])


class LabelGuard:
    """Checks the budget when it is built, and spends it only when labels are first asked for."""

    def __init__(
        self,
        plan: JobPlan,
        dataset: LabelledDataset,
        ledger: LabelLedger,
        rows: "Alignment",
        labels: pl.Series,
    ) -> None:
        """`labels` are the true ones of the aligned rows."""
        self._plan, self._dataset, self._ledger = plan, dataset, ledger
        self._rows, self._labels, job = rows, labels, plan.job
        if job.supervised:
            self.target = Target.fit(cast(Task, job.task), labels, rows.train, dataset.positive)
        else:  # to whatever scores with the model, the clusters are classes named by number
            names = list(map(str, range(job.model.clusters or 0)))
            self.target = Target(task="classification", classes=names)
        self._setting = label_setting(job, dataset, self.target.classes)
        if plan.uses_labels:
            ledger.check(job.epsilon, rows.index, lambda found: found.setting == self._setting)

    def labels(self) -> TrainingLabels:
        """One for each aligned row; randomised unless protection is off."""
        return self._released

    @cached_property
    def _released(self) -> TrainingLabels:
        target, rows, ledger, epsilon = (
            self.target,
            self._rows,
            self._ledger,
            self._plan.job.epsilon,
        )
        zeros = np.zeros(len(rows.index), np.int64)
        if not self._plan.job.supervised:
            return TrainingLabels(zeros, zeros, 1, None)
        if epsilon is None:
            if not self._plan.trainer.on_shares:
                ledger.charge(self._setting, None, None, rows.index, zeros)
            return plain_labels(target, self._labels, rows.train)
        edges = list(self._dataset.label_edges or ()) or ledger.edges(self._setting)
        ids, secret = ledger.ids.gather(rows.index), ledger.state.secret
        drawn = randomised_labels(
            target, self._labels, ids, rows.train, epsilon, secret, self._setting, edges
        )
        responses = ledger.charge(self._setting, epsilon, drawn.edges, rows.index, drawn.strata)
        if (erased := responses == ERASED).any():
            count = target.outputs if drawn.edges is None else len(drawn.edges) + 1
            responses[erased] = blind_responses(ids.filter(erased), count, secret, self._setting)
        return from_responses(target, responses, drawn.edges, epsilon)
