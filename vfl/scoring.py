"""Scoring with a stored model, as the label owner asks for it: locally or in a federation."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from vfl.config.job import Scoring
from vfl.data.ids import KEY_SEPARATOR
from vfl.storage.manifest import Manifest
from vfl.storage.results import IDS, PREDICTIONS, read_frame, read_report, write_frame
from vfl.storage.state import State
from vfl.transport.remote import job_message
from vfl.wire.federation_pb2 import Job


@dataclass(frozen=True)
class Scorer:
    """Ids and predictions pass through the label owner's state folder, never through the job."""

    state: State
    manifest: Manifest
    settings: dict[str, Any]  # of `Scoring`
    perform: Callable[[Job], None]

    def predict(self, ids: pl.Series) -> pl.DataFrame:
        job = self._job(labelled=False)
        folder = self.state.job(job.id)
        try:
            write_frame(folder / IDS, pl.DataFrame({"id": ids}))
            self.perform(job)
            return read_frame(folder / PREDICTIONS)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def evaluate(self) -> dict[str, Any]:
        """Measure the model on the label owner's labelled rows."""
        job = self._job(labelled=True)
        self.perform(job)
        return read_report(self.state.job(job.id))

    def _job(self, labelled: bool) -> Job:
        manifest = self.manifest
        scoring = Scoring(**self.settings, clients=tuple(manifest.clients), labelled=labelled)
        return job_message(scoring, Job.SCORING, manifest.model, manifest.version)


def with_key_columns(rows: pl.DataFrame, key: Sequence[str]) -> pl.DataFrame:
    """Write a composite `id` as the columns that it was made of."""
    if len(key) == 1:
        return rows
    parts = rows["id"].str.split_exact(KEY_SEPARATOR, len(key) - 1).struct.rename_fields(key)
    return parts.struct.unnest().hstack(rows.drop("id"))
