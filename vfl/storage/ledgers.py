"""What a party has given away over all jobs. An entry is stored before anything is sent."""

import threading
from pathlib import Path

import numpy as np
import polars as pl

from vfl.errors import RefusedError
from vfl.maths.prf import keyed_hash
from vfl.storage.files import read_arrays, read_json, write_arrays, write_json

ROWS_FILE = "rows.safetensors"
ROWS_FORMAT = 1
LABELS_FORMAT = 1
_WRITING = threading.Lock()  # a cancelled job's thread may still run beside the next job's


def exposed_rows(folder: Path) -> np.ndarray:
    """Sorted keyed hashes, uint64 [n], of the ids whose activations have left in training."""
    path = folder / ROWS_FILE
    return read_arrays(path, ROWS_FORMAT)[0]["rows"] if path.exists() else np.empty(0, np.uint64)


class RowLedger:
    """Holds training to an allowance of distinct rows. Rows exposed before cost nothing."""

    def __init__(self, folder: Path, secret: bytes, allowance: int | None) -> None:
        self._folder, self._secret, self._allowance = folder, secret, allowance

    def foresee(self, certain: pl.Series, candidates: pl.Series, chosen: int) -> None:
        """Refuse `certain` and `chosen` of the `candidates` if even the cheapest would not fit."""
        if self._allowance is None:
            return
        before = exposed_rows(self._folder)
        free = len(candidates) - len(self._new(candidates, before))
        self._admit(before, len(self._new(certain, before)) + max(chosen - free, 0))

    def charge(self, ids: pl.Series) -> None:
        with _WRITING:
            before = exposed_rows(self._folder)
            if len(new := self._new(ids.unique(), before)):
                self._admit(before, len(new))
                after = np.sort(np.concatenate([before, new]))
                write_arrays(self._folder / ROWS_FILE, {"rows": after}, ROWS_FORMAT)

    def _new(self, ids: pl.Series, before: np.ndarray) -> np.ndarray:
        hashes = np.sort(keyed_hash(self._secret, ids)[:, 0])
        return hashes[before.searchsorted(hashes) == before.searchsorted(hashes, "right")]

    def _admit(self, before: np.ndarray, new: int) -> None:
        if new and self._allowance is not None and len(before) + new > self._allowance:
            raise RefusedError(
                "its policy refuses the job: it would expose more rows than policy.rows",
                f"{len(before) + new:,} distinct rows over all jobs, against {self._allowance:,}",
            )


class LabelLedger:
    """Each way in which labels were randomised, with its epsilon and its bin edges."""

    def __init__(self, folder: Path, budget: float | None) -> None:
        self._path, self._budget = folder / "labels.json", budget

    def entries(self) -> dict[str, dict]:
        return read_json(self._path, LABELS_FORMAT)["settings"] if self._path.exists() else {}

    def spent(self) -> float:
        """Infinite once labels were used unprotected."""
        return sum(entry["epsilon"] or float("inf") for entry in self.entries().values())

    def edges(self, setting: str) -> list[float] | None:
        return self.entries().get(setting, {}).get("edges")

    def check(self, setting: str, epsilon: float | None) -> None:
        if self._budget is None or (epsilon is not None and setting in self.entries()):
            return
        if epsilon is None:
            wanted = "labels would be unprotected"
        elif (total := self.spent() + epsilon) > self._budget + 1e-9:
            wanted = f"the label budget spent over all jobs would be {total:g}"
        else:
            return
        raise RefusedError(
            f"its policy refuses the job: {wanted}, but policy.label_epsilon is {self._budget:g}"
        )

    def charge(self, setting: str, epsilon: float | None, edges: list[float] | None) -> None:
        with _WRITING:
            self.check(setting, epsilon)
            entries = {**self.entries(), setting: {"epsilon": epsilon, "edges": edges}}
            write_json(self._path, {"settings": entries}, LABELS_FORMAT)
