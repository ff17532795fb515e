"""Move each medoid to the member of its cluster with the least total distance to the others."""

from typing import Literal

import numpy as np
from numba import int64, uint64

from vfl.maths.kernels import Groups, in_threads, kernel, popcount

Update = Literal["counting", "pairwise"]


def best_members(
    points: np.ndarray, weights: np.ndarray, clusters: Groups, current: np.ndarray, update: Update
) -> np.ndarray:
    """The medoid of each cluster of `points`, which occur `weights` times. Ties keep `current`."""
    best = current.copy()
    choose, steps = (_by_counting, 16) if update == "counting" else (_by_pairs, clusters.sizes)

    def run(first: int, last: int) -> None:
        bounds = clusters.bounds[first : last + 1]
        scratch = np.empty(64 * points.shape[1], np.int64)
        choose(points, weights, clusters.members, bounds, scratch, best[first:last])

    in_threads(run, clusters.sizes * steps * points.shape[1])
    return best


@kernel
def _by_counting(
    points: np.ndarray,
    weights: np.ndarray,
    members: np.ndarray,
    bounds: np.ndarray,
    excess: np.ndarray,
    best: np.ndarray,
) -> None:
    """Linear time: with n_b ones at bit b among T rows, the medoid s minimises s . (T - 2n)."""
    for cluster in range(len(best)):
        for b in range(len(excess)):
            excess[b] = 0
        for k in range(bounds[cluster], bounds[cluster + 1]):
            weight = weights[members[k]]
            for w in range(points.shape[1]):
                word = points[members[k], w]
                for b in range(64):
                    excess[uint64(64 * w + b)] += (
                        -weight if word & uint64(1) << uint64(b) else weight
                    )
        current, least = best[cluster], 1 << 62
        for k in range(bounds[cluster], bounds[cluster + 1]):
            total = 0
            for w in range(points.shape[1]):
                word = points[members[k], w]
                for b in range(64):
                    total += excess[uint64(64 * w + b)] & -int64(word >> uint64(b) & uint64(1))
            if total < least or (total == least and members[k] == current):
                best[cluster], least = members[k], total


@kernel
def _by_pairs(
    points: np.ndarray,
    weights: np.ndarray,
    members: np.ndarray,
    bounds: np.ndarray,
    excess: np.ndarray,
    best: np.ndarray,
) -> None:
    """Quadratic time: sum every member's distance to every other."""
    for cluster in range(len(best)):
        rows = members[bounds[cluster] : bounds[cluster + 1]]
        current, least = best[cluster], 1 << 62
        for row in rows:
            total = 0
            for other in rows:
                for w in range(points.shape[1]):
                    total += weights[other] * int64(popcount(points[row, w] ^ points[other, w]))
            if total < least or (total == least and row == current):
                best[cluster], least = row, total
