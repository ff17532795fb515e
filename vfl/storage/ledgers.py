"""What a party has given away over all jobs. An entry is stored before anything is sent."""

import threading
from pathlib import Path

import numpy as np
import polars as pl

from vfl.errors import RefusedError
from vfl.maths.prf import keyed_hash
from vfl.storage.files import read_arrays, read_json, write_arrays, write_json

ROWS_FORMAT = 1
LABELS_FORMAT = 1
_WRITING = threading.Lock()  # a training and a scoring job may run side by side


class RowLedger:
    """The distinct ids that were exposed under one key of the policy, as keyed hashes."""

    def __init__(self, folder: Path, key: str, secret: bytes, allowance: int | None) -> None:
        self._path = folder / f"{key}.safetensors"
        self._key, self._secret, self._allowance = key, secret, allowance

    def exposed(self) -> np.ndarray:
        if not self._path.exists():
            return np.empty(0, np.uint64)
        return read_arrays(self._path, ROWS_FORMAT)[0]["rows"]

    def check(self, ids: pl.Series) -> np.ndarray:
        """The ledger as it would be with `ids`."""
        before = self.exposed()
        after = np.sort(np.concatenate([before, keyed_hash(self._secret, ids)[:, 0]]))
        after = after[np.concatenate([[True], after[1:] != after[:-1]])[: len(after)]]
        if self._allowance is not None and len(after) > max(self._allowance, len(before)):
            raise RefusedError(
                f"its policy refuses the job: it would expose more rows than policy.{self._key}",
                f"{len(after):,} distinct rows over all jobs, against {self._allowance:,}",
            )
        return after

    def charge(self, ids: pl.Series) -> None:
        with _WRITING:
            write_arrays(self._path, {"rows": self.check(ids)}, ROWS_FORMAT)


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
