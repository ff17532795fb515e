"""How a holder turns its prepared columns into a few whole numbers a row. No label is used."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from vfl.config.job import Job
from vfl.data.features import Features, column_inputs
from vfl.data.preprocessing import Preprocessor
from vfl.data.splines import Splines
from vfl.errors import DataError
from vfl.maths.arrays import Arrays, prefixed, section
from vfl.maths.components import linear_weights
from vfl.train.secure.design import whitening_penalty
from vfl.train.secure.network import VALUE_BITS
from vfl.train.secure.ring import Words, encode

_SAMPLE_ROWS, _SAMPLE_CELLS = 16_384, 2**24
_PIECE_ROWS = 256  # they stay in cache, and are too few for BLAS to start threads
_NO_VARIANCE = 1e-6
_SPLINES, _SPLINE_ROWS = 40, 4  # a component counts if it varies as much as a flag on so many rows
# On these grids the projection is exact in float64, so a row's inputs do not depend on its batch.
_COLUMN_BITS, _PROJECTION_BITS, _MOST_COLUMN = 12, 16, 2.0**12


@dataclass(frozen=True)
class Reduction:
    """The leading principal components of the columns and their splines, whitened."""

    splines: Splines
    mean: np.ndarray  # float32 [columns]
    projection: np.ndarray  # whole numbers as float64 [inputs, columns]

    @classmethod
    def fit(cls, features: Features, rows: np.ndarray, most: int, job: Job) -> Self:
        rows = rows[features.held(rows)]
        sample = features.sample(rows, min(_SAMPLE_ROWS, _SAMPLE_CELLS // (features.width + 1)))
        linear = job.model.kind == "linear"  # splines of no columns leave the rows as they are
        splines = Splines.fit(
            sample[:, :0] if linear else sample, _SPLINES, _SPLINE_ROWS / len(sample)
        )
        sample = splines.apply(sample)
        mean, axes = sample.mean(axis=0), np.zeros((1, sample.shape[1]))
        if (sample := sample - mean).any():
            axes = linear_weights(sample, min(most, *sample.shape), job.seed)
        variances = np.square(sample @ axes.T).mean(axis=0, dtype=np.float64)
        whitened = axes / np.sqrt(variances + whitening_penalty(len(rows)))[:, None]
        kept = max(np.count_nonzero(variances > _NO_VARIANCE), 1)
        return cls(splines, mean, np.rint(whitened[:kept] * 2**_PROJECTION_BITS))

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(Splines(**section("splines", arrays)), arrays["mean"], arrays["projection"])

    def to_arrays(self) -> Arrays:
        splines = prefixed("splines", vars(self.splines))
        return {"mean": self.mean, "projection": self.projection, **splines}

    def apply(self, features: Features, rows: np.ndarray, limit: int) -> Words:
        """[inputs, rows], in units of 2^-VALUE_BITS and clipped to `limit`. Zeros for rows
        that the holder lacks, which is the mean of the others."""
        pieces = (
            self.of_rows(block[start : start + _PIECE_ROWS], limit)
            for block in features.chunks(rows)
            for start in range(0, len(block), _PIECE_ROWS)
        )
        return np.hstack(list(pieces)) * features.held(rows)

    def of_rows(self, prepared: np.ndarray, limit: int) -> Words:
        return _rounded(self.projection @ self._centred(prepared), limit)

    def shifts(self, prepared: np.ndarray, columns: Preprocessor, limit: int) -> Iterator[Words]:
        """For each of the table's `columns`, what the inputs gain when it takes its mean."""
        centred = self._centred(prepared)
        inputs = _rounded(sums := self.projection @ centred, limit)
        for own in column_inputs(columns, self.splines).values():
            yield _rounded(sums - self.projection[:, own] @ centred[own], limit) - inputs

    def _centred(self, prepared: np.ndarray) -> np.ndarray:
        centred = (self.splines.apply(prepared) - self.mean).clip(-_MOST_COLUMN, _MOST_COLUMN)
        return np.rint(centred * 2**_COLUMN_BITS).astype(np.float64).T


def _rounded(sums: np.ndarray, limit: int) -> Words:
    if np.isnan(sums).any():
        raise DataError("a row has a value that is not a number once it is prepared")
    scale = 2.0 ** (VALUE_BITS - _COLUMN_BITS - _PROJECTION_BITS)
    return encode(np.rint(sums * scale).clip(-limit, limit))
