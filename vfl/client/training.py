"""A training job at a client."""

import numpy as np

from vfl.align import match_at_client
from vfl.align.split import Alignment
from vfl.config.job import Job
from vfl.config.party import ClientConfig
from vfl.party.attempt import Attempt
from vfl.party.holder import Holder
from vfl.party.policy import admit_exposure, admit_matching, admit_placement, training_allowance
from vfl.party.tables import read_dataset
from vfl.storage.checkpoints import ALIGNED
from vfl.storage.files import Arrays
from vfl.storage.ledgers import RowLedger
from vfl.train.record import write_record
from vfl.transport.handshake import greet
from vfl.transport.session import OWNER
from vfl.wire.federation_pb2 import ALIGN
from vfl.wire.session_pb2 import Ack


def train(attempt: Attempt[ClientConfig]) -> None:
    link, state, policy = attempt.link, attempt.state, attempt.config.policy
    job = attempt.settings(Job)
    dataset, method = attempt.dataset(attempt.config.datasets, job), attempt.align_method(job)
    admit_matching(policy, method, attempt.credentials.roster)
    admit_placement(policy, job)
    table = read_dataset(dataset, dataset.encoders)
    admit_exposure(policy, job, len(table.ids))
    fingerprint = table.fingerprint()
    greet(link, attempt.credentials, has_columns=True)
    saved = attempt.resume(fingerprint)

    def align() -> Arrays:
        return vars(Alignment.announced(link, match_at_client(link, table.ids, method)))

    link.enter(ALIGN)
    rows = Alignment(**saved.stage(ALIGNED, align))
    allowance = training_allowance(policy, len(table.ids))
    secret = attempt.secret("ledger", job.dataset)
    ledger = RowLedger(state.ledger(job.dataset), "rows", secret, allowance)
    if job.predicts_from_activations and allowance is not None:
        # The overlap is known only now. Refuse what is certain to fail before signatures leave.
        whole = job.exposed_rows(len(rows.index)) > max(allowance, len(ledger.exposed()))
        held_out = np.concatenate([rows.validation, rows.test])
        ledger.check(table.ids.gather(rows.index if whole else rows.index[held_out]))

    holder = Holder(attempt, link, job, dataset, table)
    part, record = holder.train(
        rows, saved, lambda exposed: ledger.charge(table.ids.gather(rows.index[exposed]))
    )
    with state.new_model(attempt.order.model, attempt.order.version) as folder:
        part.write(folder)
        write_record(folder, record)
        attempt.manifest(job, fingerprint).write(folder)
    link.send(OWNER, Ack())
