"""Sub-quadratic nearest-medoid search through a two-level tree.

A multiple of sqrt(m) pivots cut the space into cells. A query goes to its nearest pivot's cell, and
a medoid is listed in the cells of its several nearest pivots. How many is measured, not assumed: it
is the fewest that keep a sample of the queries within TOLERANCE of their exact total distance. Data
with little structure therefore costs time rather than quality.
"""

import math

import numpy as np

from vfl.maths.hamming import distances, nearest, nearest_within
from vfl.maths.kernels import Groups

TOLERANCE = 0.01

_PIVOTS_PER_ROOT = 4
_SAMPLE = 2048
_BATCH = 128  # medoids ranked together


def nearest_by_tree(
    queries: np.ndarray, medoids: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A near medoid for each query: index [n] and distance [n]."""
    cells = min(_PIVOTS_PER_ROOT * math.isqrt(len(medoids)), len(medoids))
    pivots = medoids[rng.choice(len(medoids), cells, replace=False)]
    cell, _ = nearest(queries, pivots)
    ranking = np.concatenate(
        [
            distances(medoids[first : first + _BATCH, None], pivots)
            .argsort(kind="stable")
            .astype(np.int16)
            for first in range(0, len(medoids), _BATCH)
        ]
    )
    sample = rng.choice(len(queries), min(_SAMPLE, len(queries)), replace=False)
    allowed = (1 + TOLERANCE) * nearest(queries[sample], medoids)[1].sum()
    probes = Groups.by_label(cell[sample], cells)
    copies = 4
    while True:
        candidates = Groups.by_label(ranking[:, :copies], cells)
        if nearest_within(queries[sample], medoids, probes, candidates)[1].sum() <= allowed:
            return nearest_within(queries, medoids, Groups.by_label(cell, cells), candidates)
        copies *= 2
