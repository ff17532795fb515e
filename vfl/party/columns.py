"""A holder's columns within one session, in training or in scoring."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from vfl.config.encoder import EncoderSettings
from vfl.config.job import Job
from vfl.config.party import Dataset
from vfl.data.features import Features
from vfl.data.noise import NoisyFeatures
from vfl.data.table import Table
from vfl.encoders import encode
from vfl.party.attempt import Attempt
from vfl.train.modules import torch_threads
from vfl.transport.link import Link


@dataclass(frozen=True)
class Columns:
    attempt: Attempt
    job: Job
    dataset: Dataset
    table: Table

    def encoded(
        self, link: Link, index: np.ndarray, encoders: Sequence[EncoderSettings]
    ) -> tuple[pl.DataFrame, np.ndarray]:
        """A frame with the encoders' outputs, and where the table's rows `index` stand in it."""
        table, data = self.table, self.dataset.data
        if not encoders:
            return table.features, index
        columns = [column.gather(index) for column in table.features]
        with torch_threads(self.attempt.config.threads):
            columns += [
                encode(
                    table.reserved[encoder.column].gather(index),
                    encoder,
                    folder=data if data.is_dir() else data.parent,
                    cache=self.attempt.cache,
                    progress=link.progress,
                    ids=table.ids.gather(index),
                )
                for encoder in encoders
            ]
        return pl.DataFrame(columns), np.arange(len(index))

    def noisy(self, features: Features, index: np.ndarray, level: float) -> Features:
        """The `features` of the table's rows `index`, as they may influence a message."""
        if not level:
            return features
        secret = self.attempt.secret("noise", self.job.dataset)
        return NoisyFeatures(features, self.table.ids.gather(index), level, secret)
