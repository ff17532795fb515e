"""The folder through which a command hands its own daemon ids, and gets predictions back.

The command holds a lock on the folder for as long as it waits. A folder that nobody holds has
lost its command, and is removed by the next scoring job or start of the daemon.
"""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from vfl.storage.files import storage_errors
from vfl.storage.state import State


@contextmanager
def exchange(state: State, job_id: str) -> Iterator[Path]:
    folder = state.exchanges / job_id
    with storage_errors("write"):
        folder.mkdir(0o700, parents=True)
    with _held(folder, fcntl.LOCK_EX):
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def clear_abandoned(state: State) -> None:
    for folder in state.exchanges.glob("*"):
        with suppress(OSError), _held(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
            if any(folder.iterdir()):  # else its command may be about to take the lock
                shutil.rmtree(folder)


@contextmanager
def _held(folder: Path, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)
