"""What a party keeps of its own outgoing messages, for `vfl audit`."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from vfl.maths.arrays import Arrays
from vfl.storage.files import read_arrays, write_arrays

FORMAT = 1
FILE = "record.safetensors"
RECORDED_ROWS = 5_000

# Given positions in a step's batch, the gradients that each recipient was sent for them.
Sent = Callable[[np.ndarray], dict[int, np.ndarray]]


def recorded(rows: int) -> np.ndarray:
    """Evenly spread positions among `rows`. All parties record the same ones."""
    return np.unique(np.linspace(0, rows - 1, min(rows, RECORDED_ROWS)).astype(np.int64))


def write_record(folder: Path, record: Arrays) -> None:
    write_arrays(folder / FILE, record, FORMAT)


def read_record(folder: Path) -> Arrays:
    return read_arrays(folder / FILE, FORMAT)[0]


class GradientRecord:
    """Per recipient and recorded row, the sums over all epochs of its gradient and its norm."""

    def __init__(self, selected: int, saved: Arrays) -> None:
        self.sums = saved
        rows = recorded(selected)
        self._count, self._slots = len(rows), np.full(selected, -1, np.int32)
        self._slots[rows] = np.arange(len(rows))

    def add(self, batch: np.ndarray, sent: Sent, name_at: Callable[[int], str]) -> None:
        slots = self._slots[batch]
        kept = np.flatnonzero(slots >= 0)
        for seat, values in sent(kept).items():
            recipient = name_at(seat)
            self._add(f"gradients/{recipient}", slots[kept], values)
            self._add(f"norms/{recipient}", slots[kept], np.sqrt((values * values).sum(axis=1)))

    def _add(self, name: str, slots: np.ndarray, values: np.ndarray) -> None:
        if name not in self.sums:
            self.sums[name] = np.zeros((self._count, *values.shape[1:]), np.float32)
        self.sums[name][slots] += values
