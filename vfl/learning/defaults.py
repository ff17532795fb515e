"""Sizes and rates for a job that does not set them."""

import math
from dataclasses import dataclass

HIDDEN = (128, 128)
SIGNATURE_BITS = 128


@dataclass(frozen=True)
class Schedule:
    """How SplitNN trains. The rates are the peaks of a one-cycle schedule."""

    epochs: int
    batch_size: int
    learning_rate: float
    bottom_rate: float


def cut_width(columns: int, frozen: bool) -> int:
    """How many activations a client with this many columns sends for a row."""
    width = min(max(16, 8 * math.ceil(columns / 16)), 128)
    return min(width, columns) if frozen else width


def schedule(rows: int, *, refit: bool, protected: bool) -> Schedule:
    """The schedule for SplitNN on `rows` selected rows.

    Without a `refit` its model is the final one. `protected` says that the labels are randomised.
    """
    if refit:
        return Schedule(4, 256, 0.003, 0.0003 if protected else 0.003)
    batch_size = min(max(2 ** int(math.log2(max(rows, 1) / 32)), 32), 1024)
    epochs = 20 if rows > 20_000 else 60
    return Schedule(epochs, batch_size, 0.01, 0.01)
