"""A training job at a client."""

import numpy as np
import polars as pl

from vfl.align import match_at_client
from vfl.align.split import Alignment
from vfl.config.job import Job
from vfl.config.party import ClientConfig
from vfl.party.attempt import Attempt
from vfl.party.holder import Holder
from vfl.party.policy import admit_training, row_allowance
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
    link, state, config = attempt.link, attempt.state, attempt.config
    job = attempt.settings(Job)
    dataset, method = attempt.dataset(config.datasets, job), attempt.align_method(job)
    admit_training(config.policy, job, attempt.credentials.roster)
    table = read_dataset(dataset, dataset.encoders)
    allowance = row_allowance(config.policy, job, len(table.ids))
    ledger = RowLedger(state.ledger(job.dataset), attempt.secret("ledger", job.dataset), allowance)
    fingerprint = table.fingerprint()
    greet(link, attempt.credentials, has_columns=True)
    saved = attempt.resume(fingerprint)

    def align() -> Arrays:
        index = match_at_client(link, table.ids, method, state, config.threads)
        return vars(Alignment.announced(link, index))

    link.enter(ALIGN)
    rows = Alignment(**saved.stage(ALIGNED, align))

    def ids_of(*parts: np.ndarray) -> pl.Series:
        return table.ids.gather(rows.index[np.concatenate(parts)])

    if job.predicts_from_activations:  # refuse now, before signatures leave, what cannot fit
        train = len(rows.train)
        chosen = train if job.exposes_all_training_rows else job.select.rows(train)
        ledger.foresee(ids_of(rows.validation, rows.test), ids_of(rows.train), chosen)

    holder = Holder(attempt, link, job, dataset, table)
    part, record = holder.train(rows, saved, lambda exposed: ledger.charge(ids_of(exposed)))
    with state.new_model(attempt.order.model, attempt.order.version) as folder:
        part.write(folder)
        write_record(folder, record)
        attempt.manifest(job, fingerprint).write(folder)
    link.send(OWNER, Ack())
