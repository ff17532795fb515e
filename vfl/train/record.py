"""What a party keeps of its own outgoing messages, for `vfl audit`."""

from pathlib import Path

import numpy as np

from vfl.storage.files import Arrays, read_arrays, write_arrays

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

    def kept(self, batch: np.ndarray) -> np.ndarray:
        """The positions in `batch` of the rows that are recorded."""
        return np.flatnonzero(self._slots[batch] >= 0)

    def add(self, batch: np.ndarray, gradients: dict[str, np.ndarray]) -> None:
        slots, kept = self._slots[batch], self.kept(batch)
        for recipient, values in gradients.items():
            values = values[kept]
            self._add(f"gradients/{recipient}", slots[kept], values)
            self._add(f"norms/{recipient}", slots[kept], np.sqrt((values * values).sum(axis=1)))

    def _add(self, name: str, slots: np.ndarray, values: np.ndarray) -> None:
        if name not in self.sums:
            self.sums[name] = np.zeros((self._count, *values.shape[1:]), np.float32)
        self.sums[name][slots] += values
