"""Noticing, for a few system calls, that what a serving session has read is no longer there."""

from pathlib import Path

from vfl.config.source import file_format
from vfl.errors import UnavailableError


class Watch:
    """Make it before reading. In a folder it follows the subfolders and the Parquet files."""

    def __init__(self, *roots: Path) -> None:
        inside = (path for root in roots for path in root.rglob("*"))
        self._paths = [*roots, *(path for path in inside if file_format(path) == "parquet")]
        self._stamps = list(map(_stamp, self._paths))

    def check(self) -> None:
        if list(map(_stamp, self._paths)) != self._stamps:
            raise UnavailableError("its data or its model has changed since they were read")


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns
