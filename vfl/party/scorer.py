"""A holder's side of scoring and serving: its part of a stored model, over its present table."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from vfl.config.job import Job
from vfl.config.party import Dataset
from vfl.data.features import Features
from vfl.data.table import Table
from vfl.party.attempt import Attempt
from vfl.party.part import Part
from vfl.party.tables import encoded
from vfl.train.bottom import Bottom
from vfl.train.forward import Sender
from vfl.train.noise import Noise
from vfl.transport.link import Link
from vfl.transport.session import OWNER
from vfl.wire.session_pb2 import Ack

log = logging.getLogger(__name__)

DRIFT_ROWS = 1_000  # scored between two comparisons with training
SAMPLE_ROWS = 8_192


def warn(attempt: Attempt, warnings: list[str]) -> None:
    """Tell this party alone: in its log, and in the job's notes."""
    job_id = attempt.order.id
    for warning in warnings:
        log.warning("job %s: %s", job_id, warning)
    if warnings:
        attempt.state.note_warnings(job_id, attempt.state.warnings(job_id) + warnings)


@dataclass(frozen=True)
class PartScorer:
    attempt: Attempt
    job: Job
    dataset: Dataset
    part: Part
    table: Table

    def send(self, link: Link, queries: Iterable[np.ndarray]) -> None:
        """For the table's rows of each query, send what the label owner predicts from."""
        design, nothing = self.part.design, np.empty(0, np.int64)
        secret = self.attempt.secret("noise", self.job.dataset)
        bottom = Bottom(
            self.part.module(),
            Features(self.table.features, design.preprocessor, nothing),
            Noise(secret, self.table.ids, nothing),
            design.noise_level,
            self.part.noise_scale,
        )
        sender = Sender(link, self.job, bottom, self.part.hashing)
        recent, drifted = nothing, False
        for index in queries:
            if not len(index):
                link.send(OWNER, Ack(), gather=True)
                continue
            frame, positions = self._encoded(link, index)
            bottom.features = Features(frame, design.preprocessor, positions)
            bottom.noise = Noise(secret, self.table.ids, index)
            sender.send(np.arange(len(index)))
            if not drifted:
                recent = np.union1d(recent, index[:: max(1, len(index) // SAMPLE_ROWS)])
            if len(recent) >= DRIFT_ROWS:
                recent, drifted = nothing, self._warn_of_drift(link, recent)
        if len(recent):
            self._warn_of_drift(link, recent)

    def _warn_of_drift(self, link: Link, index: np.ndarray) -> bool:
        frame, positions = self._encoded(link, index)
        drift = self.part.design.preprocessor.drift(frame[positions])
        warn(self.attempt, drift)
        return bool(drift)

    def _encoded(self, link: Link, index: np.ndarray) -> tuple[pl.DataFrame, np.ndarray]:
        data: Path = self.dataset.data
        return encoded(
            self.table,
            index,
            self.part.design.encoders,
            folder=data if data.is_dir() else data.parent,
            cache=self.attempt.cache,
            threads=self.attempt.config.threads,
            progress=link.progress,
        )
