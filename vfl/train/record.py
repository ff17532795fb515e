"""What a party keeps of its own outgoing messages, for `vfl audit`."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from vfl.maths.arrays import Arrays
from vfl.storage.files import read_arrays, write_arrays

FORMAT = 1
FILE = "record.safetensors"
RECORDED_ROWS = 5_000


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
        self._noted: list[tuple[np.ndarray, np.ndarray]] = []

    def note(self, batch: np.ndarray, gradients: np.ndarray) -> None:
        slots = self._slots[batch]
        kept = slots >= 0
        self._noted.append((slots[kept], gradients[kept]))

    def add_up(self, as_received: Callable[[np.ndarray], dict[str, np.ndarray]]) -> None:
        """Call this before a row comes again. `as_received` gives each recipient's share."""
        slots, gradients = map(np.concatenate, zip(*self._noted, strict=True))
        self._noted.clear()
        for recipient, values in as_received(gradients).items():
            self._add(f"gradients/{recipient}", slots, values)
            self._add(f"norms/{recipient}", slots, np.sqrt((values * values).sum(axis=1)))

    def _add(self, name: str, slots: np.ndarray, values: np.ndarray) -> None:
        if name not in self.sums:
            self.sums[name] = np.zeros((self._count, *values.shape[1:]), np.float32)
        self.sums[name][slots] += values
