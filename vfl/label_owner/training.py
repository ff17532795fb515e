"""A training job at the label owner, stage by stage."""

import functools
import logging
from dataclasses import dataclass

import numpy as np
from torch import nn

from vfl.align import match_at_owner
from vfl.align.split import Alignment
from vfl.config.job import MAX_CUT, Job
from vfl.config.party import LabelledDataset, OwnerConfig
from vfl.errors import ConfigError, DataError, ProtocolError
from vfl.label_owner.guard import LabelGuard
from vfl.label_owner.head import Design, Head, TrainedTop
from vfl.label_owner.leading import Leader, balancing_weights
from vfl.label_owner.own_columns import beside
from vfl.label_owner.results import Results
from vfl.label_owner.table import Labelled, draw_split, read_labelled
from vfl.labels.target import Target
from vfl.learning.refit import Predictor, fit_predictor
from vfl.maths.prf import private_rng
from vfl.party.attempt import Attempt
from vfl.party.holder import Holder
from vfl.party.part import Part
from vfl.party.policy import admit_matching, admit_placement
from vfl.select.base import Selection
from vfl.storage.checkpoints import ALIGNED, Checkpoints
from vfl.storage.files import Arrays
from vfl.train.forward import Receiver
from vfl.train.modules import custom_module, torch_threads
from vfl.train.splitnn import History
from vfl.transport.handshake import greet
from vfl.transport.link import Link
from vfl.transport.session import SERVER
from vfl.wire.federation_pb2 import ALIGN, EVALUATE, PREPARE, REFIT, SELECT, TRAIN
from vfl.wire.instruction_pb2 import Instruction
from vfl.wire.jobs_pb2 import Tally
from vfl.wire.session_pb2 import Ack
from vfl.wire.train_pb2 import Ready

log = logging.getLogger(__name__)

LEAST_ROWS = 20
SMALL_OVERLAP = 0.1


def train(attempt: Attempt[OwnerConfig]) -> None:
    link, config, job = attempt.link, attempt.config, attempt.settings(Job)
    dataset, method = attempt.dataset(config.datasets, job), attempt.align_method(job)
    admit_matching(config.policy, method, attempt.credentials.roster)
    admit_placement(config.policy, job)
    if dataset.top and (job.predicts_on_server or not job.predicts_from_activations):
        raise ConfigError("its own top model has no place in this job")
    guard = LabelGuard(config, attempt.state, job, dataset)
    labelled = read_labelled(dataset, job, dataset.encoders)
    table, fingerprint = labelled.table, labelled.table.fingerprint()
    has_columns = bool(dataset.encoders) or any(c.n_unique() > 1 for c in table.features)
    greet(link, attempt.credentials, has_columns)
    saved = attempt.resume(fingerprint)

    link.enter(ALIGN)
    aligned = saved.stage(ALIGNED, lambda: _align(attempt, job, dataset, labelled, method))
    rows, parts = Alignment(**aligned), list[Part]()

    def hold(seat: Link) -> None:
        holder = Holder(attempt, seat, job, dataset, table)
        parts.append(holder.train(rows, saved.beside("columns"), lambda _: None)[0])

    stages = _Stages(attempt, job, dataset, labelled, rows, saved, guard)
    results = beside(link, stages.run, hold if has_columns else None)

    # The label owner stores its part last, so a version that it lists is whole at every party.
    for seat in link.session.clients:
        link.recv(seat, Ack)
    link.send(SERVER, Instruction(stage=link.stage, save=True))
    tally = link.recv(SERVER, Tally)
    manifest = attempt.manifest(job, fingerprint)
    with attempt.state.new_model(manifest.model, manifest.version) as folder:
        for part in parts:
            part.write(folder)
        results.write(folder, manifest, tally, attempt.state.warnings(manifest.version))
        manifest.write(folder)
    link.send(SERVER, Instruction(finish=True))


def _align(
    attempt: Attempt, job: Job, dataset: LabelledDataset, labelled: Labelled, method: str
) -> Arrays:
    ids = labelled.table.ids
    index, hint = match_at_owner(attempt.link, ids, method)
    hint = f"; {hint}" if hint else ""
    if len(index) < LEAST_ROWS:
        count = f"only {len(index)}" if len(index) else "no"
        raise DataError(f"the parties have {count} ids in common, and need {LEAST_ROWS}{hint}")
    if len(index) < SMALL_OVERLAP * len(ids):
        warning = f"only {len(index):,} of the {len(ids):,} labelled ids were matched{hint}"
        log.warning("job %s: %s", attempt.order.id, warning)
        attempt.state.note_warnings(attempt.order.id, [warning])
    rows = draw_split(dataset, job, labelled.table, index)
    rows.announce(attempt.link)
    return vars(rows)


@dataclass(frozen=True)
class _Stages:
    attempt: Attempt[OwnerConfig]
    job: Job
    dataset: LabelledDataset
    labelled: Labelled
    rows: Alignment
    saved: Checkpoints
    guard: LabelGuard

    def run(self) -> Results:
        link, job, rows, dataset = self.attempt.link, self.job, self.rows, self.dataset

        link.enter(PREPARE)
        ids = self.labelled.table.ids.gather(rows.index)
        labels = self.labelled.labels.gather(rows.index)
        target = Target.fit(job.task, labels, rows.train, dataset.positive)
        truth = target.encode(labels)
        released = functools.cache(lambda: self.guard.release(target, labels, ids, rows.train))
        if job.uses_labels_in_messages:
            released()
        cuts = [ready.cut for ready in link.gather(Ready)]
        if not all(0 < cut <= MAX_CUT for cut in cuts):
            raise ProtocolError("a party announced an impossible cut width")
        leader = Leader(link, job, rows, released, self.saved)

        link.enter(SELECT)
        selection = leader.select(private_rng(self.attempt.secret("rows", job.dataset), job.seed))

        link.enter(TRAIN)
        top: nn.Module = nn.Identity()
        history = History()
        if job.trains:
            seconds = self.attempt.config.checkpoint_seconds
            top, history = leader.train(selection, cuts, dataset.top, seconds)

        # From here on true labels are used, and nothing that depends on them is sent.
        link.enter(EVALUATE if job.refit == "none" else REFIT)
        receiver = Receiver(link, job, cuts)
        predictor: Predictor | TrainedTop
        if job.refit == "none":
            validation = receiver.receive(len(rows.validation))
            predictor = TrainedTop.calibrated(top, target, validation, truth[rows.validation])
        else:
            predictor = self._refit(receiver, target, truth, selection)

        link.enter(EVALUATE)
        predictions = [predictor.predict(block) for block in receiver.blocks(len(rows.test))]
        head = Head(Design(target=target, cuts=cuts, top=dataset.top), predictor)
        return Results.of(
            job,
            self.labelled,
            rows,
            ids,
            truth,
            selection,
            history,
            head,
            np.concatenate(predictions),
        )

    def _refit(
        self, receiver: Receiver, target: Target, truth: np.ndarray, selection: Selection
    ) -> Predictor:
        job, rows, factory = self.job, self.rows, self.dataset.top
        labels, on_selected = truth[rows.train], job.refit == "selected"
        activations = signatures = None
        if job.predicts_from_activations:
            theirs = labels[selection.rows] if on_selected else labels
            activations = (
                np.asarray(receiver.receive(len(theirs), signatures=False).activations),
                theirs,
            )
        if job.predicts_from_signatures:
            signatures = selection.kept["signatures"], labels
        validation = receiver.receive(len(rows.validation)), truth[rows.validation]
        balanced = job.train.class_weights == "balanced"
        with torch_threads(self.attempt.config.threads):
            return fit_predictor(
                target,
                activations=activations,
                weights=selection.weights if on_selected else None,
                signatures=signatures,
                selected=selection.rows if on_selected else None,
                bits=job.bits,
                validation=validation,
                kind=job.model.kind,
                hidden=job.model.hidden,
                seed=job.seed,
                class_weights=balancing_weights(labels, target.outputs) if balanced else None,
                top=functools.partial(custom_module, factory, seed=job.seed) if factory else None,
                progress=self.attempt.link.progress,
            )
