"""What the compiled kernels share: their options, ragged groups of rows, and threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numba
import numpy as np

_SLICE = 4_000_000  # word operations, about a millisecond: less is not worth a thread
_threads = int(numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function` on first use, and cache it if numba finds a writable folder."""
    compiled = numba.njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):
        compiled.enable_caching()
    return compiled


@dataclass(frozen=True)
class Groups:
    """Lists of row numbers: list g is `members[bounds[g] : bounds[g + 1]]`."""

    members: np.ndarray  # int64
    bounds: np.ndarray  # int64 [groups + 1]

    @classmethod
    def of_sizes(cls, sizes: np.ndarray | list[int]) -> Self:
        """Consecutive runs of rows."""
        bounds = np.concatenate(([0], np.cumsum(sizes)))
        return cls(np.arange(bounds[-1]), bounds)

    @classmethod
    def by_label(cls, labels: np.ndarray, count: int) -> Self:
        """List g holds, in order, the rows i with g in `labels[i]`; labels are [n] or [n, k]."""
        table = np.ascontiguousarray(labels if labels.ndim == 2 else labels[:, None], np.int64)
        groups = cls.of_sizes(np.bincount(table.ravel(), minlength=count))
        _scatter(table, groups.bounds.copy(), groups.members)
        return groups

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.bounds)

    def __getitem__(self, group: int | np.integer) -> np.ndarray:
        return self.members[self.bounds[group] : self.bounds[group + 1]]

    def where(self, keep: np.ndarray) -> Self:
        """The same lists with only some entries; `keep` is a bool mask over `members`."""
        kept = np.flatnonzero(keep)
        return type(self)(self.members[kept], kept.searchsorted(self.bounds))


def load_compiler() -> None:
    """Do now what makes a process's first call of any kernel take half a second."""
    Groups.by_label(np.zeros(1, np.int64), 1)


def limit_threads(count: int) -> None:
    """For all kernels of this process. Until then there is a thread for each core."""
    global _threads
    _threads = count


def thread_count() -> int:
    return _threads


def in_threads(run: Callable[[int, int], object], work: np.ndarray) -> None:
    """Call `run(first, last)` on slices that cover the tasks, whose costs are `work`.

    The pool lasts for one call, which keeps the process safe to fork.
    """
    threads = thread_count()
    slices = min(int(work.sum()) // _SLICE, 8 * threads)
    if threads == 1 or slices < 2:
        run(0, len(work))
        return
    done = np.cumsum(work)
    cuts = [0, *done.searchsorted(np.arange(1, slices) * (done[-1] / slices)).tolist(), len(work)]
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(run, cuts[:-1], cuts[1:]))


@kernel
def _scatter(labels: np.ndarray, ends: np.ndarray, members: np.ndarray) -> None:
    """The second pass of a counting sort: append each row to the lists that it names."""
    for row in range(labels.shape[0]):
        for k in range(labels.shape[1]):
            members[ends[labels[row, k]]] = row
            ends[labels[row, k]] += 1
