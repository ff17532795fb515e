"""One daemon to a state folder: two would overwrite each other's ledgers."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vfl.errors import ConfigError
from vfl.storage.files import storage_errors


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """The kernel drops the lock with the process, so a killed daemon leaves none behind."""
    with storage_errors("write"):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / "daemon.lock").open("ab")
    with lock:
        with storage_errors("lock"):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise ConfigError("another daemon is using its state folder", str(folder)) from None
        yield
