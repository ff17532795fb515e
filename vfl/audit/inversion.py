"""Learn to rebuild features from what was sent for them, given some rows of both.

The attacker is kernel ridge regression. It tries a linear kernel, which undoes a linear bottom
model, and Gaussian ones, which also undo thresholds and exploit the columns' joint distribution.
Each feature takes the kernel and penalty with the least leave-one-out error on the known rows.
"""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

_PENALTIES = 10.0 ** np.array([-6, -4, -3, -2, -1, -0.5, 0, 0.5, 1, 2, 4])
_SHARPNESSES = (0.1, 0.5, 2, 10)


def rebuild(known_sent: np.ndarray, known_features: np.ndarray, sent: np.ndarray) -> np.ndarray:
    """Estimate features [n, width] for `sent` [n, values]."""
    centre, spread = known_sent.mean(axis=0, dtype=np.float64), known_sent.std(axis=0)
    spread = np.where(spread > 0, spread, 1) * np.sqrt(sent.shape[1])
    means = known_features.mean(axis=0, dtype=np.float64)
    targets = known_features - means
    estimate, least = np.zeros((len(sent), len(means))), np.full(len(means), np.inf)
    for among, across in _kernels((known_sent - centre) / spread, (sent - centre) / spread):
        errors, weights = _fit(among, targets)
        better = errors < least
        estimate[:, better], least[better] = across @ weights[:, better], errors[better]
    return estimate + means


def _kernels(known: np.ndarray, others: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    yield 1 + known @ known.T, 1 + others @ known.T  # the 1 is an intercept
    among, across = (cdist(rows, known, "sqeuclidean") for rows in (known, others))
    for sharpness in _SHARPNESSES:
        yield np.exp(-sharpness * among), np.exp(-sharpness * across)


def _fit(kernel: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each target's least leave-one-out error [width], and its dual weights [rows, width]."""
    values, vectors = np.linalg.eigh(kernel)
    rotated = vectors.T @ targets
    least, best = np.full(targets.shape[1], np.inf), np.zeros_like(targets)
    for penalty in _PENALTIES:
        inverse = vectors / (np.maximum(values, 0) + penalty)
        weights = inverse @ rotated
        errors = np.square(weights / (inverse * vectors).sum(axis=1)[:, None]).sum(axis=0)
        better = errors < least
        best[:, better], least[better] = weights[:, better], errors[better]
    return least, best
