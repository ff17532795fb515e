"""The label owner's ledger: each id's spent label budget, and its first randomised labels."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from vfl.config.party import LabelPolicy
from vfl.maths.arrays import Arrays
from vfl.maths.prf import derive, keyed_hash
from vfl.privacy.ledgers import (
    FORMAT,
    WRITING,
    HashedIds,
    ledger_folders,
    refusal,
    short_digest,
    without_consent,
)
from vfl.storage.files import read_arrays, read_json, storage_errors, write_arrays, write_json
from vfl.storage.state import State

RESPONSES_FORMAT = 2  # 1 has no erased responses
ERASED = 2**15 - 1  # in place of the response of a forgotten id, whose budget stays spent
_LABELS, _RESPONSES = "labels.json", "responses-*.safetensors"


@dataclass(frozen=True)
class LabelRelease:
    """One way in which labels were used, as it bears on a table."""

    setting: str
    epsilon: float  # infinite for unprotected labels
    edges: list[float] | None
    responses: np.ndarray  # by the table's row; -1 where the id had no part in it


@dataclass(frozen=True)
class LabelLedger:
    """Each id's label budget, and the randomised labels on which it was spent."""

    state: State
    dataset: str
    ids: pl.Series
    policy: LabelPolicy
    _read: dict[frozenset, list[LabelRelease]] = field(default_factory=dict, compare=False)

    def releases(self) -> list[LabelRelease]:
        """Those filed under this data set first, then the others that concern its ids.

        They are read again only if a file has changed, as when another job has stored responses.
        """
        with WRITING, storage_errors("read"):
            folder = self.state.ledger("")
            files = [*folder.glob(f"*/{_LABELS}"), *folder.glob(f"*/{_RESPONSES}")]
            stats = ((path, path.stat()) for path in files)
            stamp = frozenset((path, s.st_ino, s.st_size, s.st_mtime_ns) for path, s in stats)
            if stamp not in self._read:
                self._read.clear()
                self._read[stamp] = self._read_releases()
            return self._read[stamp]

    def _read_releases(self) -> list[LabelRelease]:
        own, found = self.state.ledger(self.dataset), []
        for folder in dict.fromkeys([own, *ledger_folders(self.state)]):
            for setting, entry in self._entries(folder).items():
                responses = np.full(len(self.ids), -1, np.int16)
                if (path := _responses_file(folder, setting)).exists():
                    stored = _read_responses(path)
                    rows = self._index.rows_of(stored["keys"])
                    responses[rows[rows >= 0]] = stored["responses"][rows >= 0]
                elif entry["epsilon"] is None and folder == own:
                    responses[:] = 0  # the first release kept no ids of unprotected labels
                if folder == own or (responses >= 0).any():
                    epsilon = entry["epsilon"] or np.inf
                    found.append(LabelRelease(setting, epsilon, entry["edges"], responses))
        return found

    def spent(self) -> float:
        """The most that any id has spent."""
        return float(self._spent(self.releases()).max(initial=0))

    def check(
        self, epsilon: float | None, rows: np.ndarray, repeats: Callable[[LabelRelease], bool]
    ) -> None:
        """Refuse to spend `epsilon` on `rows`. It is free for the ids of a release it repeats."""
        if (budget := self.policy.label_epsilon) == "off":
            return
        if budget is None:
            consent = "off" if epsilon is None else f"{epsilon:g}"
            raise without_consent("label_epsilon", "what leaves would depend on labels", consent)
        if epsilon is None:
            raise refusal("label_epsilon", "labels would be unprotected", f"{budget:g}")
        releases = self.releases()
        for release in filter(repeats, releases):
            rows = rows[release.responses[rows] < 0]
        if len(rows) and (total := self._spent(releases)[rows].max() + epsilon) > budget + 1e-9:
            wanted = f"the label budget spent over all jobs would be {total:g}"
            raise refusal("label_epsilon", wanted, f"{budget:g}")

    def edges(self, setting: str) -> list[float] | None:
        return next((found.edges for found in self.releases() if found.setting == setting), None)

    def charge(
        self,
        setting: str,
        epsilon: float | None,
        edges: list[float] | None,
        rows: np.ndarray,
        responses: np.ndarray,
    ) -> np.ndarray:
        """For each of `rows`, the response first given in this way; else the new one, now stored.

        A response repeats while its label does, so a new one would prove that the label changed.
        For the same reason a forgotten id gets ERASED, and never a new one.
        """

        def repeats(release: LabelRelease) -> bool:
            return (release.setting, release.edges) == (setting, edges)

        folder, first = self.state.ledger(self.dataset), np.full(len(rows), -1)
        with WRITING:
            self.check(epsilon, rows, repeats)
            for release in filter(repeats, self.releases()):
                first = np.where(first < 0, release.responses[rows], first)
            if (new := first < 0).any():
                entries = {**self._entries(folder), setting: {"epsilon": epsilon, "edges": edges}}
                write_json(folder / _LABELS, {"settings": entries}, FORMAT)
                self._store(_responses_file(folder, setting), rows[new], responses[new])
        return np.where(new, responses, first)

    def _store(self, path: Path, rows: np.ndarray, responses: np.ndarray) -> None:
        keys = keyed_hash(self._key, self.ids.gather(rows))[:, 0]
        stored = {"keys": keys, "responses": responses.astype(np.uint16)}
        if path.exists():
            before = _read_responses(path)
            stored = {name: np.concatenate([before[name], new]) for name, new in stored.items()}
        order = stored["keys"].argsort()
        write_arrays(path, {name: array[order] for name, array in stored.items()}, RESPONSES_FORMAT)

    def _spent(self, releases: list[LabelRelease]) -> np.ndarray:
        costs = (np.where(release.responses >= 0, release.epsilon, 0) for release in releases)
        return sum(costs, np.zeros(len(self.ids)))

    @cached_property
    def _key(self) -> bytes:
        return _responses_key(self.state)

    @cached_property
    def _index(self) -> HashedIds:
        return HashedIds(self._key, self.ids)

    @staticmethod
    def _entries(folder: Path) -> dict[str, dict]:
        path = folder / _LABELS
        return read_json(path, FORMAT)["settings"] if path.exists() else {}


def erase_responses(state: State, ids: pl.Series) -> int:
    """Overwrite the randomised labels of `ids`, but keep their entries. Returns how many."""
    count = 0
    for folder in ledger_folders(state):
        for setting, entry in LabelLedger._entries(folder).items():
            # Of unprotected labels only the ids are stored.
            if entry["epsilon"] is None or not (path := _responses_file(folder, setting)).exists():
                continue
            stored = _read_responses(path)
            theirs = HashedIds(_responses_key(state), ids).rows_of(stored["keys"]) >= 0
            if found := np.count_nonzero(theirs & (stored["responses"] != ERASED)):
                responses = np.where(theirs, np.uint16(ERASED), stored["responses"])
                write_arrays(path, {**stored, "responses": responses}, RESPONSES_FORMAT)
                count += int(found)
    return count


def _responses_key(state: State) -> bytes:
    return derive(state.secret, "responses")


def _responses_file(folder: Path, setting: str) -> Path:
    return folder / _RESPONSES.replace("*", short_digest(setting.encode()))


def _read_responses(path: Path) -> Arrays:
    return read_arrays(path, RESPONSES_FORMAT, older=(1,))[0]
