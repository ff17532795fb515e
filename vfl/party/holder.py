"""A job at a party with columns: a client, or the label owner if it has any."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from vfl.align.split import Alignment
from vfl.config.encoder import EncoderSettings
from vfl.config.job import Job
from vfl.config.party import Dataset
from vfl.data.features import Features
from vfl.data.preprocessing import Preprocessor
from vfl.data.table import Table
from vfl.errors import DataError
from vfl.learning.defaults import cut_width
from vfl.learning.networks import linear_bottom, weights_of
from vfl.party.attempt import Attempt
from vfl.party.part import Design, Part
from vfl.party.tables import encoded
from vfl.select import method_named
from vfl.select.base import HolderView, Selection
from vfl.storage.checkpoints import SELECTED, Checkpoints
from vfl.storage.files import Arrays
from vfl.train import splitnn
from vfl.train.bottom import Bottom
from vfl.train.forward import Sender
from vfl.train.modules import custom_module
from vfl.train.noise import Noise
from vfl.train.record import recorded
from vfl.transport.link import Link
from vfl.transport.session import OWNER
from vfl.wire.federation_pb2 import EVALUATE, PREDICT, PREPARE, REFIT, SELECT, TRAIN
from vfl.wire.train_pb2 import Ready

log = logging.getLogger(__name__)

SAMPLE_ROWS = 8_192


@dataclass(frozen=True)
class Holder:
    attempt: Attempt
    link: Link
    job: Job
    dataset: Dataset
    table: Table

    def train(
        self, rows: Alignment, saved: Checkpoints, expose: Callable[[np.ndarray], None]
    ) -> tuple[Part, Arrays]:
        """Returns this party's part of the model, and a record of what it sent.

        `expose` is told the rows whose activations are about to leave, and may refuse.
        """
        link, job = self.link, self.job

        link.enter(PREPARE)
        frame, index = self._encoded(rows.index, self.dataset.encoders)
        features = Features(frame, Preprocessor.fit(frame, index[rows.train]), index)
        if not features.width:
            raise DataError("it has no column that varies among the training rows")
        sample = features.take(rows.train[:: max(1, len(rows.train) // SAMPLE_ROWS)])
        bottom = self._new_bottom(features, sample, rows.index)
        link.send(OWNER, Ready(cut=bottom.cut))

        link.enter(SELECT)
        secret = self.attempt.secret("select", job.dataset)
        view, method = (
            HolderView(link, job, features, rows.train, secret),
            method_named(job.select.method),
        )
        selection = Selection.from_arrays(
            saved.stage(SELECTED, lambda: method.at_holder(view).to_arrays())
        )
        selected = rows.train[selection.rows]
        refitted = rows.train if job.refit == "all" else selected
        if job.predicts_from_activations:
            expose(np.concatenate([refitted, rows.validation, rows.test]))

        link.enter(TRAIN)
        if job.trains:
            splitnn.at_holder(link, job, bottom, selected, rows.validation, saved)
        bottom.scale_noise(sample)

        link.enter(EVALUATE if job.refit == "none" else REFIT)
        sender = Sender(link, job, bottom, selection.kept)
        if job.refit in ("selected", "all"):
            sender.send(refitted, signatures=False)
        sender.send(rows.validation)

        link.enter(EVALUATE)
        sender.send(rows.test)
        record = sender.record(rows.validation)
        if job.trains:
            record["selected_features"] = features.take(selected[recorded(len(selected))])
        design = Design(
            preprocessor=features.preprocessor,
            encoders=list(self.dataset.encoders),
            bottom=self.dataset.bottom,
            noise_level=self.dataset.noise,
        )
        return Part(design, weights_of(bottom.module), bottom.noise_scale, selection.kept), record

    def score(self, part: Part, index: np.ndarray) -> list[str]:
        """Send what the label owner needs to predict the table's rows `index`; report drift."""
        design = part.design
        self.link.enter(PREDICT)
        if not len(index):
            return []
        frame, positions = self._encoded(index, design.encoders)
        features = Features(frame, design.preprocessor, positions)
        noise = self._noise(index)
        bottom = Bottom(part.module(), features, noise, design.noise_level, part.noise_scale)
        Sender(self.link, self.job, bottom, part.hashing).send(np.arange(len(index)))
        sample = positions[:: max(1, len(positions) // SAMPLE_ROWS)]
        drift = design.preprocessor.drift(frame[sample])
        for warning in drift:
            log.warning("job %s: %s", self.attempt.order.id, warning)
        return drift

    def _encoded(
        self, index: np.ndarray, encoders: Sequence[EncoderSettings]
    ) -> tuple[pl.DataFrame, np.ndarray]:
        data: Path = self.dataset.data
        return encoded(
            self.table,
            index,
            encoders,
            folder=data if data.is_dir() else data.parent,
            cache=self.attempt.cache,
            threads=self.attempt.config.threads,
            progress=self.link.progress,
        )

    def _new_bottom(self, features: Features, sample: np.ndarray, index: np.ndarray) -> Bottom:
        job, dataset = self.job, self.dataset
        cut = min(
            job.model.cut or cut_width(features.width, frozen=not job.trains), dataset.max_cut
        )
        seed = job.seed + self.link.seat
        if dataset.bottom:
            module = custom_module(dataset.bottom, features.width, cut, seed)
        else:
            module = linear_bottom(sample, cut, seed)
        return Bottom(
            module, features, self._noise(index), dataset.noise, np.zeros(cut, np.float32)
        )

    def _noise(self, index: np.ndarray) -> Noise:
        return Noise(self.attempt.secret("noise", self.job.dataset), self.table.ids, index)
