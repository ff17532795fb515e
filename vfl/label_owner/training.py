"""A training job at the label owner, which leads it. `train` lists the stages."""

import logging
from dataclasses import replace

import numpy as np

from vfl.align.split import Alignment
from vfl.config.party import LabelledDataset, OwnerConfig
from vfl.config.sections import MAX_CUT
from vfl.data.preprocessing import Preprocessor
from vfl.data.table import Table
from vfl.errors import DataError, ProtocolError
from vfl.label_owner.own_columns import own_columns
from vfl.label_owner.results import Results
from vfl.label_owner.segments import read_segments
from vfl.label_owner.table import check_threshold, draw_split, has_columns, read_labelled
from vfl.label_owner.worth import importance_of_columns, worth_of_parties
from vfl.maths.arrays import Arrays
from vfl.maths.prf import private_rng
from vfl.party.context import JobContext
from vfl.party.holder import Holder
from vfl.privacy.admission import Known
from vfl.privacy.label_guard import LabelGuard
from vfl.privacy.label_ledger import LabelLedger
from vfl.privacy.labels import TrainingLabels
from vfl.privacy.plan import JobPlan
from vfl.select.base import OwnerView, Selection, select_at_owner
from vfl.storage.checkpoints import ALIGNED, SELECTED
from vfl.train.base import OwnerTrainer, OwnPart, stage_at_owner
from vfl.transport.handshake import party_handshake
from vfl.transport.link import Link
from vfl.transport.session import SERVER
from vfl.wire.federation_pb2 import ALIGN, EVALUATE, PREPARE, SELECT, TRAIN
from vfl.wire.instruction_pb2 import Instruction
from vfl.wire.jobs_pb2 import Tally
from vfl.wire.session_pb2 import Ack
from vfl.wire.train_pb2 import Ready

log = logging.getLogger(__name__)

LEAST_ROWS = 20
SMALL_OVERLAP = 0.1  # the ids are probably spelt differently
ORDINARY_OVERLAP = 0.75


def train(context: JobContext[OwnerConfig]) -> None:
    link, config, plan = context.link, context.config, context.training_plan()
    dataset = context.dataset(config.datasets, plan.job)
    labelled = read_labelled(dataset, plan.job, dataset.encoders)
    table, fingerprint = labelled.table, labelled.table.fingerprint()
    segments = read_segments(dataset, table, plan.job.cutoff)
    holds = _holds_columns(dataset, table)
    ledger = LabelLedger(context.state, plan.job.dataset, table.ids, config.policy)
    context.admit(plan, dataset, ledger, Known(has_columns=holds))
    party_handshake(link, context.credentials, holds)
    saved = context.resume(fingerprint)
    plan = replace(plan, defaults=saved.defaults)

    link.enter(ALIGN)
    aligned = saved.stage(ALIGNED, lambda: _align(context, plan, dataset, table))
    lacking = aligned.pop("lacking", None)
    rows = Alignment(**aligned)
    link.session.rows = len(rows.index)
    held = np.ones((len(rows.index), len(link.holders)), bool)
    if lacking is not None:
        held[:, : lacking.shape[1]] = ~lacking
    true_labels, weights = labelled.at(rows.index)
    guard = LabelGuard(plan, dataset, ledger, rows, true_labels)
    check_threshold(dataset, plan.job, guard.target)
    trainer = plan.trainer.owner(
        link, plan, saved, rows, dataset, config, guard.target, guard.labels, weights, held
    )

    def hold(seat: Link) -> tuple:
        return Holder(
            context, plan, dataset, table, seat, rows, saved.beside("columns"), None
        ).fit()

    with own_columns(link, hold if holds else None) as own:
        link.enter(PREPARE)
        trainer.prepare()
        trainer.cuts = _gather_cuts(link)

        link.enter(SELECT)
        trainer.selection = _select(context, trainer, table)

        link.enter(TRAIN)
        trainer.train()

        # From here on true labels are used, and nothing that depends on them is sent.
        link.enter(plan.head_stage)
        head = trainer.refit(true_labels)

        link.enter(EVALUATE)
        evaluation = trainer.evaluate(head, true_labels)
        worth = worth_of_parties(trainer, head)
        part, features, _ = own.result() if own else (None, None, None)
        importance = {}
        if part and features:
            importance = importance_of_columns(trainer, head, OwnPart(part, features), worth.metric)

    results = Results(trainer, labelled, head, evaluation, worth, importance, part)
    results.compare_with_baselines(features)
    results.review(segments)
    _store(context, results, fingerprint)


def _holds_columns(dataset: LabelledDataset, table: Table) -> bool:
    if not (holds := has_columns(dataset, table)):
        for warning in Preprocessor(encodings=[]).left_out(table.features):
            log.warning("%s", warning)
    return holds


def _align(
    context: JobContext[OwnerConfig], plan: JobPlan, dataset: LabelledDataset, table: Table
) -> Arrays:
    link, ids = context.link, table.match_ids
    matched, hint = context.matching(plan).once_at_owner(
        ids, context.state, context.secret("order")
    )
    index, hint = matched.rows, f"; {hint}" if hint else ""
    if len(index) < LEAST_ROWS:
        count = f"only {len(index)}" if len(index) else "no"
        raise DataError(f"the parties have {count} ids in common, and need {LEAST_ROWS}{hint}")
    if len(index) < ORDINARY_OVERLAP * len(ids):
        cause = hint if len(index) < SMALL_OVERLAP * len(ids) else ""
        log.warning(
            "%s",
            f"only {len(index):,} of the {len(ids):,} labelled ids were matched{cause}; "
            "`align.join: left` would use them all, with whichever clients hold each",
        )
    rows = draw_split(dataset, plan.job, table, index)
    if plan.left_join:
        for seat, held in zip(link.session.clients, matched.held.T, strict=True):
            _check_coverage(link.session.name_at(seat), held[rows.train], hint)
    rows.announce(link)
    return vars(rows) | ({"lacking": ~matched.held} if plan.left_join else {})


def _check_coverage(client: str, held: np.ndarray, hint: str) -> None:
    """`held` is a mask of the training rows. The other clients are not told its overlap."""
    count = f"{client} holds {held.sum():,} of the {len(held):,} training rows"
    if held.sum() < LEAST_ROWS // 2:
        cause = f"{client} holds too few of the label owner's ids; leave it out of `clients`{hint}"
        raise DataError(cause, count)
    if held.mean() < SMALL_OVERLAP:
        log.warning("%s%s", count, hint)


def _gather_cuts(link: Link) -> list[int]:
    cuts = [ready.cut for ready in link.gather(Ready)]
    if not all(0 < cut <= MAX_CUT for cut in cuts):
        raise ProtocolError("a party announced an impossible cut width")
    return cuts


def _select(context: JobContext[OwnerConfig], trainer: OwnerTrainer, table: Table) -> Selection:
    link, plan, train = context.link, trainer.plan, trainer.rows.train

    def labels() -> TrainingLabels:
        every = trainer.labels()
        return replace(every, values=every.values[train], strata=every.strata[train])

    ids = table.ids.gather(trainer.rows.index[train])
    rng = private_rng(context.secret("rows"), plan.job.seed)
    view = OwnerView(link, plan, len(train), ids, labels, rng, trainer.dataset)
    arrays = stage_at_owner(
        link, trainer.saved, SELECTED, lambda: select_at_owner(view).to_arrays()
    )
    return Selection.from_arrays(arrays)


def _store(context: JobContext[OwnerConfig], results: Results, fingerprint: str) -> None:
    """The label owner stores its part last, so a version that it lists is whole at every party."""
    link, manifest = context.link, context.manifest(results.trainer.plan, fingerprint)
    for seat in link.session.clients:
        link.recv(seat, Ack)
    link.send(SERVER, Instruction(stage=link.stage, save=True))
    tally = link.recv(SERVER, Tally)
    with context.state.new_model(manifest.model, manifest.version) as folder:
        results.write(folder, manifest, tally, context.state.warnings(context.order.id))
    link.send(SERVER, Instruction(finish=True))
