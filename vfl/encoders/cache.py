"""Features on disk, by the digest of the content they were computed from.

Each encoder has one SQLite file, whose transactions survive a kill and order several writers.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from vfl.errors import StorageError

# Part of the file name. Raise it when the layout changes, or what an encoder computes.
VERSION = 1
LOCK_SECONDS = 60


class FeatureCache:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def __contains__(self, key: bytes) -> bool:
        found = self._database.execute("SELECT 1 FROM features WHERE key = ?", (key,))
        return found.fetchone() is not None

    def __getitem__(self, key: bytes) -> np.ndarray:
        found = self._database.execute("SELECT vector FROM features WHERE key = ?", (key,))
        return np.frombuffer(found.fetchone()[0], "<f4")

    def add(self, keys: Sequence[bytes], features: np.ndarray) -> None:
        """Store `features` (rows, width). The first vector stored under a key is final."""
        rows = zip(keys, map(np.ndarray.tobytes, features.astype("<f4")), strict=True)
        with self._database:
            self._database.executemany("INSERT OR IGNORE INTO features VALUES (?, ?)", rows)


@contextmanager
def open_cache(folder: Path, encoder: str) -> Iterator[FeatureCache]:
    """Open the cache of the encoder with this fingerprint."""
    path = folder / f"{encoder}.v{VERSION}.sqlite"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
    except OSError as error:
        raise StorageError("the feature cache cannot be created", str(error)) from error
    try:
        with closing(sqlite3.connect(path, timeout=LOCK_SECONDS)) as database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, vector BLOB NOT NULL)"
            )
            yield FeatureCache(database)
    except sqlite3.Error as error:
        raise StorageError("the feature cache cannot be used", f"{path}: {error}") from error
