"""A scoring job at a client."""

from vfl.align import match_at_client
from vfl.config.job import Scoring
from vfl.config.party import ClientConfig
from vfl.party.attempt import Attempt
from vfl.party.holder import Holder
from vfl.party.part import Part
from vfl.party.policy import admit_matching, admit_placement, refusal
from vfl.party.tables import read_dataset
from vfl.storage.ledgers import RowLedger
from vfl.transport.handshake import greet
from vfl.wire.federation_pb2 import ALIGN


def score(attempt: Attempt[ClientConfig]) -> None:
    link, state, policy = attempt.link, attempt.state, attempt.config.policy
    scoring = attempt.settings(Scoring)
    folder, job = attempt.stored_model()
    dataset = attempt.dataset(attempt.config.datasets, scoring)
    method = attempt.align_method(scoring)
    admit_matching(policy, method, attempt.credentials.roster)
    admit_placement(policy, job)
    if policy.scoring_rows == 0:
        raise refusal("scoring_rows", "rows would be scored", 0)
    part = Part.read(folder)
    table = read_dataset(dataset, part.design.encoders, types=part.design.preprocessor.types)
    greet(link, attempt.credentials, has_columns=True)

    link.enter(ALIGN)
    index = match_at_client(link, table.ids, method)
    allowance = None if policy.scoring_rows == "all" else policy.scoring_rows
    secret = attempt.secret("ledger", scoring.dataset)
    ledger = RowLedger(state.ledger(scoring.dataset), "scoring_rows", secret, allowance)
    ledger.charge(table.ids.gather(index))
    drift = Holder(attempt, link, job, dataset, table).score(part, index)
    state.note_warnings(attempt.order.id, drift)
