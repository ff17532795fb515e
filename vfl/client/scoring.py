"""Scoring at a client: one query in a scoring job, and one for each call in a serving session."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from vfl.align import asked_rows, match_at_client
from vfl.config.job import Scoring
from vfl.config.party import ClientConfig
from vfl.party.attempt import Attempt
from vfl.party.part import Part
from vfl.party.policy import admit_matching, admit_placement, limit, refusal
from vfl.party.scorer import PartScorer
from vfl.party.tables import read_dataset
from vfl.party.watch import Watch
from vfl.storage.journal import RowJournal
from vfl.transport.handshake import greet
from vfl.wire.federation_pb2 import ALIGN, PREDICT


def score(attempt: Attempt[ClientConfig]) -> None:
    def one_query(ids: pl.Series, method: str) -> Iterator[np.ndarray]:
        attempt.link.enter(ALIGN)
        rows = match_at_client(attempt.link, ids, method, attempt.state, attempt.config.threads)
        attempt.link.enter(PREDICT)
        yield rows

    _answer(attempt, one_query)


def serve(attempt: Attempt[ClientConfig]) -> None:
    dataset = attempt.dataset(attempt.config.datasets, attempt.settings(Scoring))
    watch = Watch(dataset.data, attempt.stored_model()[0])

    def calls(ids: pl.Series, method: str) -> Iterator[np.ndarray]:
        attempt.link.enter(PREDICT)
        for rows in asked_rows(attempt.link, ids, method, attempt.config.threads):
            watch.check()
            yield rows

    _answer(attempt, calls)


def _answer(
    attempt: Attempt[ClientConfig], queries: Callable[[pl.Series, str], Iterator[np.ndarray]]
) -> None:
    policy, scoring = attempt.config.policy, attempt.settings(Scoring)
    folder, job = attempt.stored_model()
    dataset = attempt.dataset(attempt.config.datasets, scoring)
    method = attempt.align_method(scoring)
    admit_matching(policy, method, attempt.credentials.roster)
    admit_placement(policy, job)
    if policy.scoring_rows == 0:
        raise refusal("scoring_rows", "rows would be scored", 0)
    part = Part.read(folder)
    table = read_dataset(dataset, part.design.encoders, types=part.design.preprocessor.types)
    greet(attempt.link, attempt.credentials, has_columns=True)

    journal = RowJournal(attempt.state.ledger(scoring.dataset))
    secret = attempt.secret("ledger", scoring.dataset)
    allowance = limit(policy.scoring_rows)

    def charged(rows: np.ndarray) -> np.ndarray:
        journal.charge(table.ids.gather(rows), secret, allowance)
        return rows

    scorer = PartScorer(attempt, job, dataset, table, part)
    scorer.send(attempt.link, map(charged, queries(table.ids, method)))
