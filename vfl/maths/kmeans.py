"""Weighted k-means that sees its rows only through squared distances.

Squared distances add up over blocks of columns, so the same code clusters one party's block and
the joined rows of a federation.
"""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

_ITERATIONS = 100
_TOLERANCE = 1e-4  # of the cost; Lloyd's algorithm ends with a long tail of tiny gains
_LOCAL_ROWS = 16_384  # enough to place the centres of a block
_BATCH = 4096


class Space(Protocol):
    def to_rows(self, rows: np.ndarray) -> np.ndarray:
        """Squared distances [n, len(rows)] from every row to these."""

    def to_means(self, clusters: np.ndarray) -> np.ndarray:
        """Squared distances [n, k] from every row to the weighted means of `clusters` [n]."""


@dataclass(frozen=True)
class Block:
    values: np.ndarray  # [n, width]
    weights: np.ndarray  # [n]
    k: int

    def to_rows(self, rows: np.ndarray) -> np.ndarray:
        return squared_distances(self.values, self.values[rows])

    def to_means(self, clusters: np.ndarray) -> np.ndarray:
        return squared_distances(self.values, self.means(clusters))

    def means(self, clusters: np.ndarray) -> np.ndarray:
        """[k, width]. An empty cluster lies at the origin."""
        shares = self.weights / np.bincount(clusters, self.weights)[clusters]
        members = csr_array((shares, (clusters, np.arange(len(clusters)))), (self.k, len(clusters)))
        return (members @ self.values).astype(self.values.dtype)


def kmeans(
    space: Space, weights: np.ndarray, k: int, rng: np.random.Generator, starts: int = 1
) -> np.ndarray:
    """The cluster of each row after the best of `starts` runs of Lloyd's algorithm."""
    runs = (_lloyd(space, weights, k, _seeded(space, weights, k, rng)) for _ in range(starts))
    return min(runs, key=lambda run: run[0])[1]


def cluster_block(
    values: np.ndarray, k: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cluster and its squared distance to the centre, with centres from a sample."""
    sample = values[rng.choice(len(values), min(len(values), _LOCAL_ROWS), replace=False)]
    block = Block(sample, np.ones(len(sample)), k)
    centres = block.means(kmeans(block, block.weights, k, rng))
    clusters, squared = np.empty(len(values), np.int64), np.empty(len(values))
    for first in range(0, len(values), _BATCH):
        batch = slice(first, first + _BATCH)
        clusters[batch], squared[batch] = nearest(squared_distances(values[batch], centres))
    return clusters, squared


def nearest(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The place and the value of the least in each row of `distances` [n, k]."""
    places = distances.argmin(axis=1)
    return places, distances[np.arange(len(places)), places]


def _seeded(space: Space, weights: np.ndarray, k: int, rng: np.random.Generator) -> np.ndarray:
    """Greedy k-means++: each centre is the best of a few rows drawn by their share of the cost."""
    clusters = np.zeros(len(weights), np.int64)
    least = space.to_rows(rng.choice(len(weights), 1, p=weights / weights.sum()))[:, 0]
    for cluster in range(1, k):
        costs = weights * least
        if not costs.any():
            break
        distances = space.to_rows(
            rng.choice(len(weights), 2 + int(math.log(k)), p=costs / costs.sum())
        )
        best = distances[:, (weights @ np.minimum(distances, least[:, None])).argmin()]
        clusters[best < least] = cluster
        least = np.minimum(best, least)
    return clusters


def _lloyd(
    space: Space, weights: np.ndarray, k: int, clusters: np.ndarray
) -> tuple[float, np.ndarray]:
    cost = math.inf
    for _ in range(_ITERATIONS):
        clusters, least = nearest(space.to_means(clusters))
        empty = np.flatnonzero(np.bincount(clusters, minlength=k) == 0)[: np.count_nonzero(least)]
        if len(empty):
            clusters[np.argsort(-weights * least)[: len(empty)]] = empty
        before, cost = cost, float(weights @ least)
        if cost >= (1 - _TOLERANCE) * before:
            break
    return cost, clusters


def squared_distances(rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
    distances = rows @ (-2 * centres.T)
    distances += np.einsum("ij,ij->i", centres, centres)
    distances += np.einsum("ij,ij->i", rows, rows)[:, None]
    return np.maximum(distances, 0, out=distances)
