"""Noise that a party adds to its activations."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import ndtri

from vfl.maths.prf import derive, keyed_hash, private_rng


@dataclass(frozen=True)
class Noise:
    """Standard Gaussian noise that is fixed for an id, so that asking again averages nothing."""

    secret: bytes
    ids: pl.Series
    index: np.ndarray  # row i has the id `ids[index[i]]`

    def fixed(self, rows: np.ndarray, width: int) -> np.ndarray:
        ids, keys = self.ids.gather(self.index[rows]), range(math.ceil(width / 4))
        words = np.hstack([keyed_hash(derive(self.secret, key), ids) for key in keys])
        return ndtri((words.view(np.uint32)[:, :width] + 0.5) / 2**32).astype(np.float32)

    def fresh(self, epoch: int, shape: tuple[int, ...]) -> np.ndarray:
        """More noise for one epoch: fixed noise alone would cancel between two epochs."""
        return private_rng(self.secret, "epoch", epoch).standard_normal(shape, np.float32)
