"""A training job at a client."""

from vfl.align import match_at_client
from vfl.align.split import Alignment
from vfl.client.gate import PolicyGate
from vfl.config.job import Job
from vfl.config.party import ClientConfig
from vfl.maths.arrays import Arrays
from vfl.party.attempt import Attempt
from vfl.party.holder import Holder
from vfl.party.policy import admit_training, row_allowance
from vfl.party.tables import read_dataset
from vfl.storage.checkpoints import ALIGNED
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
    fingerprint = table.fingerprint()
    greet(link, attempt.credentials, has_columns=True)
    saved = attempt.resume(fingerprint)

    def align() -> Arrays:
        index = match_at_client(link, table.ids, method, state, config.threads)
        return vars(Alignment.announced(link, index))

    link.enter(ALIGN)
    rows = Alignment(**saved.stage(ALIGNED, align))
    gate = PolicyGate(attempt, job, table.ids, rows, allowance)
    holder = Holder(attempt, job, dataset, table, link, gate)
    part, record = holder.fit(holder.prepare(rows), rows, saved)
    with state.new_model(attempt.order.model, attempt.order.version) as folder:
        part.write(folder)
        write_record(folder, record)
        attempt.manifest(job, fingerprint).write(folder)
    link.send(OWNER, Ack())
