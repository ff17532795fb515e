"""A training job at a party with columns: a client, or the label owner if it has any."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vfl.align.split import Alignment
from vfl.config.job import Job
from vfl.config.party import Dataset
from vfl.data.features import Features
from vfl.data.preprocessing import Preprocessor
from vfl.data.table import Table
from vfl.errors import DataError
from vfl.learning.networks import weights_of
from vfl.party.attempt import Attempt
from vfl.party.part import Design, Part
from vfl.party.tables import encoded
from vfl.select import select_at_holder
from vfl.select.base import HolderView, Selection
from vfl.storage.checkpoints import SELECTED, Checkpoints
from vfl.storage.files import Arrays
from vfl.train.base import HolderSide, stage_at_holder
from vfl.train.bottom import Bottom
from vfl.train.clustering import send_all
from vfl.train.forward import Sender
from vfl.train.modules import infer
from vfl.train.noise import Noise
from vfl.train.record import recorded
from vfl.train.trainers import trainer_of
from vfl.transport.link import Link
from vfl.transport.session import OWNER
from vfl.wire.federation_pb2 import EVALUATE, PREPARE, REFIT, SELECT, TRAIN
from vfl.wire.train_pb2 import Ready

SAMPLE_ROWS = 8_192

Expose = Callable[
    [np.ndarray], None
]  # is told the rows whose values are about to leave; may refuse


@dataclass(frozen=True)
class Holder:
    attempt: Attempt
    link: Link
    job: Job
    dataset: Dataset
    table: Table

    def prepare(self, rows: Alignment) -> Features:
        self.link.enter(PREPARE)
        data = self.dataset.data
        frame, index = encoded(
            self.table,
            rows.index,
            self.dataset.encoders,
            folder=data if data.is_dir() else data.parent,
            cache=self.attempt.cache,
            threads=self.attempt.config.threads,
            progress=self.link.progress,
        )
        features = Features(frame, Preprocessor.fit(frame, index[rows.train]), index)
        if not features.width:
            raise DataError("it has no column that varies among the training rows")
        return features

    def train(self, rows: Alignment, saved: Checkpoints, expose: Expose) -> tuple[Part, Arrays]:
        return self.fit(self.prepare(rows), rows, saved, expose)

    def fit(
        self, features: Features, rows: Alignment, saved: Checkpoints, expose: Expose
    ) -> tuple[Part, Arrays]:
        """Returns this party's part of the model, and a record of what it sent."""
        link, job, dataset = self.link, self.job, self.dataset
        sample = features.sample(rows.train, SAMPLE_ROWS)
        bottom = self._new_bottom(features, sample, rows)
        link.send(OWNER, Ready(cut=bottom.cut))

        link.enter(SELECT)
        selection = self._select(features, rows, saved)
        selected = rows.train[selection.rows]
        exposed = exposed_rows(job, rows, selected)
        if len(exposed):
            expose(exposed)

        link.enter(TRAIN)
        shown = trainer_of(job).at_holder(HolderSide(link, job, saved, rows, selected, bottom))
        bottom.scale_noise(sample)

        link.enter(EVALUATE if job.refit == "none" else REFIT)
        sender = Sender(link, job, bottom, selection.kept)
        if job.task == "clustering":
            send_all(link, sender, features, rows)
        else:
            self._send_for_head(sender, rows, selected)

        record = sender.record(rows.validation)
        if shown is not None:  # the audit should judge the rows that a solver showed most of
            more = record["features"] @ shown.T.astype(np.float32)
            record["activations"] = np.hstack([record["activations"], more])
        record["rows"] = np.array([len(exposed), len(rows.index), len(self.table.ids)])
        if job.trains:
            record["selected_features"] = features.take(selected[recorded(len(selected))])
        design = Design(
            preprocessor=features.preprocessor,
            encoders=list(dataset.encoders),
            bottom=dataset.bottom,
            noise_level=dataset.noise,
        )
        return Part(design, weights_of(bottom.module), bottom.noise_scale, selection.kept), record

    def _new_bottom(self, features: Features, sample: np.ndarray, rows: Alignment) -> Bottom:
        job, dataset = self.job, self.dataset
        module = trainer_of(job).new_bottom(job, dataset, sample, job.seed + self.link.seat)
        noise = Noise(self.attempt.secret("noise", job.dataset), self.table.ids, rows.index)
        no_noise_yet = np.zeros_like(infer(module, sample[:2])[0])
        return Bottom(module, features, noise, dataset.noise, no_noise_yet)

    def _select(self, features: Features, rows: Alignment, saved: Checkpoints) -> Selection:
        secret = self.attempt.secret("select", self.job.dataset)
        view = HolderView(self.link, self.job, features, rows.train, secret)
        return Selection.from_arrays(
            stage_at_holder(self.link, saved, SELECTED, lambda: select_at_holder(view).to_arrays())
        )

    def _send_for_head(self, sender: Sender, rows: Alignment, selected: np.ndarray) -> None:
        """The rows on which the label owner fits, tunes and tests the final model."""
        if self.job.refit in ("selected", "all"):
            sender.send(rows.train if self.job.refit == "all" else selected, signatures=False)
        sender.send(rows.validation)
        self.link.enter(EVALUATE)
        sender.send(rows.test)


def exposed_rows(job: Job, rows: Alignment, selected: np.ndarray) -> np.ndarray:
    """The aligned rows whose activations leave a holder."""
    if job.task == "clustering":
        return np.arange(len(rows.index))
    if not job.predicts_from_activations:
        return np.arange(0)
    training = rows.train if job.exposes_all_training_rows else selected
    return np.concatenate([training, rows.validation, rows.test])
