"""What the compiled kernels share: a bit count, ragged groups, and threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import numba
import numpy as np
from numba.extending import intrinsic

_SLICE = 4_000_000  # word operations, about a millisecond: less is not worth a thread

kernel = numba.njit(cache=True, nogil=True, error_model="numpy", no_cfunc_wrapper=True)


@intrinsic
def popcount(_context: Any, word: Any) -> Any:
    """The number of ones in an integer, in its own type, so that SIMD lanes stay narrow."""
    return word(word), lambda _context, builder, _signature, args: builder.ctpop(args[0])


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
        # Sorting label and row as one integer is several times faster than a stable argsort.
        keys = np.left_shift(labels.T, 32, dtype=np.int64, order="C")
        keys |= np.arange(len(labels))
        keys = keys.ravel()
        keys.sort()
        bounds = keys.searchsorted(np.arange(count + 1) << 32)
        keys &= 0xFFFFFFFF
        return cls(keys, bounds)

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.bounds)


def in_threads(run: Callable[[int, int], object], work: np.ndarray) -> None:
    """Call `run(first, last)` on slices that cover the tasks, whose costs are `work`.

    The pool lives for one call, which keeps the process safe to fork. NUMBA_NUM_THREADS sets its
    size; the default is the cores that this process may use.
    """
    threads = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    slices = min(int(work.sum()) // _SLICE, 8 * threads)
    if threads == 1 or slices < 2:
        run(0, len(work))
        return
    done = np.cumsum(work)
    cuts = [0, *done.searchsorted(np.arange(1, slices) * (done[-1] / slices)).tolist(), len(work)]
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(run, cuts[:-1], cuts[1:]))
