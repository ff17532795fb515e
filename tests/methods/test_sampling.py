"""The three sampling rounds alone, over queues, with far more draws than a job could have."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import chisquare

from vfl.errors import ProtocolError
from vfl.select import sampling
from vfl.transport.link import Link
from vfl.transport.session import OWNER
from vfl.wire.select_pb2 import Drawn, Quota

ROWS = 40
SCORES = np.random.default_rng(0).lognormal(size=(3, ROWS)) * [[1], [0.2], [0.5]]
SCORES[:, 0] = 0
CHANCES = (SCORES + 1 / ROWS).sum(axis=0) / (SCORES + 1 / ROWS).sum()


class QueueLink(Link):
    holders = (2, 3)

    def __init__(self, queues, seat):
        self.queues, self.seat, self.sent = queues, seat, []

    def send_each(self, messages, gather=False):
        for seat, message in messages.items():
            self.sent.append(message)
            self.queues[self.seat, seat].put(message)

    def recv(self, seat, kind):
        return self.queues[seat, self.seat].get(timeout=10)


def queues():
    return defaultdict(SimpleQueue, {(a, b): SimpleQueue() for a in range(4) for b in range(4)})


def holder_view(shared, seat, size, seed=0):
    job, secret = SimpleNamespace(seed=seed), bytes([seat])
    return SimpleNamespace(link=QueueLink(shared, seat), size=size, secret=secret, job=job)


def sample(size, seed):
    shared, rng = queues(), np.random.default_rng(seed)
    views = [holder_view(shared, seat, size, seed) for seat in QueueLink.holders]
    with ThreadPoolExecutor(2) as pool:
        theirs = pool.map(sampling.at_holder, views, SCORES)
        owner = SimpleNamespace(link=QueueLink(shared, OWNER), size=size, rows=ROWS, rng=rng)
        selection = sampling.at_owner(owner, SCORES[2])
    assert all(np.array_equal(other.rows, selection.rows) for other in theirs)
    return selection, views


def test_frequencies_match_the_scores():
    size = 200_000
    selection, views = sample(size, 0)
    repeats = selection.weights * size * CHANCES
    np.testing.assert_allclose(repeats, repeats.round(), atol=1e-6)
    assert chisquare(repeats, size * CHANCES).pvalue > 0.01
    for view, scores in zip(views, SCORES + 1 / ROWS, strict=False):
        [drawn] = (message.rows for message in view.link.sent if isinstance(message, Drawn))
        assert len(drawn) == pytest.approx(size * scores.sum() / (SCORES.sum() + 3), rel=0.02)
        assert chisquare(np.bincount(drawn), len(drawn) * scores / scores.sum()).pvalue > 0.01


def test_weighted_sums_are_unbiased():
    values = np.array([np.ones(ROWS), SCORES[0], np.arange(ROWS)])
    selections = [sample(15, seed)[0] for seed in range(500)]
    sums = np.array([values[:, s.rows] @ s.weights for s in selections])
    errors = sums.std(axis=0) / np.sqrt(len(sums))
    assert (errors < 0.025 * values.sum(axis=1)).all()
    assert (np.abs(sums.mean(axis=0) - values.sum(axis=1)) < 3 * errors).all()


@pytest.mark.parametrize(
    ("quota", "announced"), [(6, []), (1, range(6)), (1, [ROWS])], ids=["draws", "rows", "range"]
)
def test_a_holder_scores_no_more_rows_than_the_job_has(quota, announced):
    shared = queues()
    shared[OWNER, 2].put(Quota(draws=quota))
    shared[OWNER, 2].put(Drawn(rows=announced))
    with pytest.raises(ProtocolError):
        sampling.at_holder(holder_view(shared, 2, size=5), SCORES[0])
