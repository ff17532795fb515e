"""What a party has given away over all jobs. An entry is stored before anything is sent.

Entries are filed under the name of the job's data set, but they follow the ids: what left about an
id under one name counts under every name whose table holds that id. The ledger of labels is in
label_ledger.py.
"""

import hashlib
import threading
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path

import numpy as np
import polars as pl

from vfl.config.job import Job
from vfl.config.party import Allowance, ClientPolicy
from vfl.errors import RefusedError
from vfl.maths.lsh import Hasher
from vfl.maths.prf import derive, keyed_hash
from vfl.privacy.journal import Journal
from vfl.storage.files import read_arrays, read_json, write_json
from vfl.storage.state import State

FORMAT = 1
_FIRST_RELEASE_ROWS = "rows.safetensors"  # the rows exposed before they were kept in a journal
_HASHES = "hashes.json"
_BATCH = 1 << 18

WRITING = threading.RLock()  # one daemon has the state folder, and runs each job in a thread


def refusal(key: str, wanted: str, permitted: object, detail: str = "") -> RefusedError:
    cause = f"its policy refuses the job: {wanted}, but policy.{key} is {permitted}"
    return RefusedError(cause, detail)


def without_consent(key: str, wanted: str, consent: str) -> RefusedError:
    return RefusedError(
        f"its policy refuses the job: {wanted}. Either train with `recipe: secure`, or this party "
        f"consents with `policy.{key}: {consent}` in its own config"
    )


def limit(allowance: Allowance) -> int | None:
    return None if allowance == "all" else allowance


def ledger_folders(state: State) -> list[Path]:
    return sorted(state.ledger("").glob("[!.]*"))


class HashedIds:
    """A table's ids as a ledger keeps them, sorted for looking up."""

    def __init__(self, key: bytes, ids: pl.Series) -> None:
        hashes = np.empty(len(ids), np.uint64)
        for first in range(0, len(ids), _BATCH):  # in batches, since half of each hash is dropped
            hashes[first : first + _BATCH] = keyed_hash(key, ids.slice(first, _BATCH))[:, 0]
        self._rows = hashes.argsort().astype(np.int32)
        self._hashes = hashes[self._rows]

    def rows_of(self, hashes: np.ndarray) -> np.ndarray:
        """The table's row for each hash, or -1. Sorted hashes are found faster."""
        places = self._hashes.searchsorted(hashes).clip(max=len(self._hashes) - 1)
        return np.where(self._hashes[places] == hashes, self._rows[places], -1)


class RowLedger:
    """The distinct rows of a table that have been used in one way. Rows used before are free."""

    _charges = 0  # counts all ledgers' charges in this process, the journals' only writer

    def __init__(
        self,
        state: State,
        dataset: str,
        ids: pl.Series,
        file: str,
        *more: str,
        by_name: bool = False,
    ) -> None:
        """`file` is the journal, and `more` are files of earlier entries.

        With `by_name`, a row is recorded again under each name, so that `names` has them all.
        """
        self._state, self._dataset, self._ids, self._file = state, dataset, ids, file
        self._more, self._by_name, self._journals = more, by_name, dict[str, Journal]()
        self._key = cache(lambda name: derive(state.secret, "ledger", name))
        self._index = lru_cache(2)(lambda name: HashedIds(self._key(name), ids))
        self.used = np.zeros(len(ids), bool)  # by the table's row
        self.departed = 0  # ids used under this name that the table no longer holds
        self.names = {dataset}  # the data sets under which any of the table's rows were used
        self._used_rows = self._charges_seen = 0
        self._catch_up()
        self._index.cache_clear()  # 12 bytes a row, and needed again only beside another job

    def __len__(self) -> int:
        return self.departed + self._used_rows

    def unused(self, rows: np.ndarray) -> np.ndarray:
        """Those of the table's `rows` that a charge would add."""
        with WRITING:
            if self._charges_seen != RowLedger._charges:
                self._catch_up()
        return rows[~self.used[rows]]

    def check(self, new: int, allowance: int | None, cause: str) -> None:
        if new and allowance is not None and len(self) + new > allowance:
            # The counts would tell the size of this party's table, so they stay in the detail.
            detail = f"{len(self) + new:,} distinct rows over all jobs, against {allowance:,}"
            raise RefusedError(f"its policy refuses the job: {cause}", detail)

    def charge(self, rows: np.ndarray, allowance: int | None = None, cause: str = "") -> None:
        """Add the table's distinct `rows`, or refuse them all."""
        if self.used[rows].all():
            return
        with WRITING:
            new = self.unused(rows)
            self.check(len(new), allowance, cause)
            hashes = keyed_hash(self._key(self._dataset), self._ids, new)[:, 0]
            try:
                self._journals[self._dataset].append(np.sort(hashes))
            finally:  # afterwards, since a new ledger reads the journals without the lock
                RowLedger._charges += 1
            self.used[new] = True
            self._used_rows += len(new)
            self._charges_seen = RowLedger._charges

    def _catch_up(self) -> None:
        """Take in what other jobs have added."""
        charges = RowLedger._charges
        for folder in {self._state.ledger(self._dataset), *ledger_folders(self._state)}:
            name, earlier = folder.name, []
            if name not in self._journals:
                self._journals[name] = Journal(folder / self._file)
                stored = (folder / file for file in self._more if (folder / file).exists())
                earlier = [read_arrays(path, FORMAT)[0]["rows"] for path in stored]
            if len(hashes := np.concatenate([*earlier, self._journals[name].read_new()])):
                rows = self._index(name).rows_of(hashes)
                held = rows[rows >= 0]
                if len(held):
                    self.names.add(name)
                if name == self._dataset:
                    self.departed += len(rows) - len(held)
                if name == self._dataset or not self._by_name:
                    self.used[held] = True
        self._used_rows, self._charges_seen = int(np.count_nonzero(self.used)), charges


@dataclass(frozen=True)
class ClientLedgers:
    """A client's ledgers as they bear on one table, with the allowances of its policy."""

    state: State
    dataset: str
    ids: pl.Series
    policy: ClientPolicy
    fingerprint: str = ""  # of the table, to tell a repeated job

    @cached_property
    def exposed(self) -> RowLedger:
        """The rows whose activations have left in training."""
        return RowLedger(
            self.state, self.dataset, self.ids, "exposed_rows.journal", _FIRST_RELEASE_ROWS
        )

    @cached_property
    def scored(self) -> RowLedger:
        return RowLedger(self.state, self.dataset, self.ids, "scoring_rows.journal")

    def check_exposed(self, new: int) -> None:
        self.exposed.check(new, limit(self.policy.rows), _TOO_MANY_EXPOSED)

    def charge_exposed(self, rows: np.ndarray) -> None:
        self.exposed.charge(rows, limit(self.policy.rows), _TOO_MANY_EXPOSED)

    def charge_scored(self, rows: np.ndarray) -> None:
        self.scored.charge(rows, limit(self.policy.scoring_rows), _TOO_MANY_SCORED)

    def bits(self) -> set[str]:
        """A digest of each hyperplane whose bit has left for rows of this table."""
        return {plane for entry in self._hash_entries() for plane in entry["hashes"]}

    def expected_bits(self, job: Job) -> int:
        """How many new bits a job will cost if this client's share stays the same; 0 if unknown."""
        entries = self._hash_entries()
        if any(self._hash_inputs(job) in entry.get("inputs", ()) for entry in entries):
            return 0
        return round(job.plan.bits * max((entry.get("share", 0) for entry in entries), default=0))

    def check_bits(self, new: int) -> None:
        total, most = len(self.bits()) + new, limit(self.policy.signature_bits)
        if new and most is not None and total > most:
            wanted = f"it would have sent {total} bits a row over all jobs"
            raise refusal("signature_bits", wanted, most)

    def charge_bits(self, job: Job, hasher: Hasher, rows: np.ndarray) -> None:
        """Count each distinct hyperplane as one more bit about the table's `rows`."""
        planes = np.vstack([hasher.projection, hasher.thresholds]).T
        digests = {short_digest(plane.tobytes()) for plane in planes}
        path = self.state.ledger(self.dataset) / _HASHES
        with WRITING:
            self.check_bits(len(digests - self.bits()))
            before = read_json(path, FORMAT) if path.exists() else {}
            entry = {
                "hashes": sorted({*digests, *before.get("hashes", ())}),
                "inputs": sorted({self._hash_inputs(job), *before.get("inputs", ())}),
                "share": len(planes) / job.plan.bits,
            }
            write_json(path, entry, FORMAT)
            self._hashed.charge(rows)

    @cached_property
    def _hashed(self) -> RowLedger:
        files = "hashed_rows.journal", _FIRST_RELEASE_ROWS
        return RowLedger(self.state, self.dataset, self.ids, *files, by_name=True)

    def _hash_entries(self) -> list[dict]:
        paths = (self.state.ledger(name) / _HASHES for name in self._hashed.names)
        return [read_json(path, FORMAT) for path in paths if path.exists()]

    def _hash_inputs(self, job: Job) -> str:
        """What the hyperplanes depend on. Those through the origin do not depend on the rows."""
        rows = f"{self.fingerprint} {job.seed} {job.split}"
        return short_digest(b"" if job.select.hashing == "origin" else rows.encode())


_TOO_MANY_EXPOSED = (
    "it would expose more rows than policy.rows permits over all jobs "
    "(another seed or changed data selects other rows)"
)
_TOO_MANY_SCORED = "it would score more rows than policy.scoring_rows"


def short_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
