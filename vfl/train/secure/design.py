"""The size of the network and its schedule. They follow from the job and public counts alone."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from vfl.config.job import Job
from vfl.maths.arrays import fixed_sample

INPUTS = 64  # at most, from each holder
LEAST_BATCH, MOST_BATCH = 32, 4096

_EPOCHS = 3
_LEAST_VISITS, _MOST_VISITS = 30_000, 560_000  # rows, summed over all steps
_MOST_CELLS = 2**27  # of shared inputs: 512 MB at the label owner and at the lead client
_CHECKPOINTS, _CHECKPOINT_STEPS = 4, 250
_WARM_UP = 0.05
# Shares of the rows from which training may leave holders out. It costs a precise regression most.
_OUTAGES, _REGRESSION_OUTAGES, _LEFT_JOIN_OUTAGES = 0.12, 0.04, 0.55
# Fewer would say too much about single rows, and the ranks of more would not fit into a word.
LEAST_VARIANT_ROWS, MOST_VARIANT_ROWS = 100, 2**15


@dataclass(frozen=True)
class StepSchedule:
    rows: int  # how many of the training rows are read
    batch_size: int
    steps: int
    learning_rate: float

    @classmethod
    def of(cls, job: Job, training_rows: int, inputs: int) -> Self:
        train = job.train
        visits = min(max(_EPOCHS * training_rows, _LEAST_VISITS), _MOST_VISITS)
        visits *= 4 if job.effort == "thorough" else 1
        visits *= 2 if job.align.join == "left" else 1  # it learns a model for each set of holders
        batch_size = train.batch_size or min(2 ** math.ceil(math.log2(visits / 500)), 1024)
        if batch_size > training_rows:
            visits, batch_size = visits * training_rows // batch_size, training_rows
        if train.epochs:
            visits = train.epochs * training_rows
        steps = train.steps or math.ceil(visits / batch_size)
        rows = min(training_rows, steps * batch_size, max(_MOST_CELLS // inputs, batch_size))
        return cls(rows, batch_size, steps, train.learning_rate or 0.006)

    def rate(self, step: int) -> float:
        """It rises, then falls to zero in a straight line."""
        rising, falling = (step + 1) / _WARM_UP, (self.steps - step) / (1 - _WARM_UP)
        return self.learning_rate * min(rising, falling, self.steps) / self.steps

    def segments(self) -> list[range]:
        """The steps between checkpoints."""
        length = min(math.ceil(self.steps / _CHECKPOINTS), _CHECKPOINT_STEPS)
        return [range(*ends) for ends in pairwise([*range(0, self.steps, length), self.steps])]

    def variant_rows(self, validation: np.ndarray, variants: int, wanted: int = 0) -> np.ndarray:
        """Those `validation` rows on which so many variants, such as coalitions, are scored.

        Together they predict an eighth as many rows as training visits, or up to as many so that
        each has the `wanted` number.
        """
        visits = self.steps * self.batch_size // variants
        affordable = max(visits // 8, min(visits, wanted), 256)
        rows = fixed_sample(validation, min(affordable, MOST_VARIANT_ROWS))
        return rows if len(rows) >= LEAST_VARIANT_ROWS else rows[:0]


def weight_decay(job: Job, rows: int, shares: np.ndarray) -> float:
    """Times half the squared weights, beside the loss summed over the rows.

    It follows the largest variance of the labels, given the classes' `shares`. With few rows or a
    rare class, more would hold a network at zero.
    """
    if job.train.weight_decay is not None:
        return job.train.weight_decay
    if job.task == "regression":
        return min(0.5 * math.sqrt(rows), 15)
    variance = np.linalg.eigvalsh(np.diag(shares) - np.outer(shares, shares))[-1]
    return min(1.1 * math.sqrt(rows * variance), 50)


def coalition_rows(job: Job) -> int:
    """On a few hundred, equal parties get shares that are points apart. A left join needs more,
    since each party holds only some of them."""
    return 4096 if job.align.join == "left" else 1024


def outage_share(job: Job) -> float:
    """A linear model has no spare weights, so with the inner join it learns only whole rows."""
    if job.align.join == "left":
        return _LEFT_JOIN_OUTAGES
    if job.model.kind == "linear":
        return 0
    return _REGRESSION_OUTAGES if job.task == "regression" else _OUTAGES


def layer_widths(job: Job, training_rows: int, inputs: int, outputs: int) -> list[int]:
    """A hidden unit costs traffic in every step, so few rows get few of them."""
    if job.model.kind == "linear":
        return [inputs, outputs]
    if "hidden" in job.model.model_fields_set:
        return [inputs, *job.model.hidden, outputs]
    first = min(max(8 * round(training_rows ** (2 / 3) / 384), 16), 96)
    first *= 2 if job.effort == "thorough" else 1
    return [inputs, first, first // 2, outputs]


def whitening_penalty(training_rows: int) -> float:
    """Components of less variance than this stay small, so weight decay holds them back more."""
    return min(max(300 / training_rows, 0.01), 0.5)
