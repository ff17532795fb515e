"""A party's tables and ledgers, and what a job would add to them."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from vfl.config.base import suggestion
from vfl.config.job import Job
from vfl.config.party import ClientConfig, Dataset, LabelledDataset, OwnerConfig
from vfl.config.roster import Role, Roster
from vfl.config.sections import MAX_CUT
from vfl.data.features import Features
from vfl.data.preprocessing import Preprocessor
from vfl.data.table import Reading, Table
from vfl.errors import ConfigError, DataError
from vfl.label_owner.segments import read_segments
from vfl.label_owner.table import check_threshold, draw_split, has_columns, read_labelled
from vfl.models.devices import choose_device
from vfl.models.target import Target, Task
from vfl.party.holder import NO_USABLE_COLUMN
from vfl.party.tables import read_dataset
from vfl.privacy.admission import Known, admit
from vfl.privacy.label_ledger import LabelLedger
from vfl.privacy.ledgers import ClientLedgers
from vfl.privacy.plan import JobPlan
from vfl.storage.state import State
from vfl.tools.check.setup import Finding, attempted
from vfl.tools.report.disclosure import describe_labels, describe_sends
from vfl.train.modules import custom_module


def datasets(
    config: ClientConfig | OwnerConfig, roster: Roster, job: Job | None
) -> Iterator[Finding]:
    try:
        choose_device(config.device)
    except ConfigError as error:
        yield Finding.failure("config", error)
    if job and job.dataset not in config.datasets:
        hint = suggestion(job.dataset, config.datasets)
        yield Finding.failure("job", ConfigError(f"it has no data set {job.dataset!r}", hint))
    for name in config.datasets:
        if job is None or job.dataset == name:
            yield from attempted("data", _dataset(config, roster, name, job))


def _dataset(
    config: ClientConfig | OwnerConfig, roster: Roster, name: str, job: Job | None
) -> Iterator[Finding]:
    dataset, state, table = config.datasets[name], State(config.state), _read(config, name, job)
    rows, columns = len(table.ids), table.features.width + len(dataset.encoders)
    yield Finding("data", f"{name}: {rows:,} rows, {columns:,} columns")

    width, preprocessor = None, Preprocessor.fit(table.features, np.arange(rows))
    if not dataset.encoders:  # whose width only encoding would tell
        width, left_out = preprocessor.width, preprocessor.left_out(table.features)
        if not preprocessor.encodings and isinstance(config, ClientConfig):
            raise DataError(NO_USABLE_COLUMN, "; ".join(left_out))
        yield from (Finding("data", f"{name}: {warning}", "warning") for warning in left_out)

    ledgers: ClientLedgers | LabelLedger
    if isinstance(config, ClientConfig):
        ledgers = ClientLedgers(state, name, table.ids, config.policy, table.fingerprint())
        known = Known(columns=width)
        spent = f"{len(ledgers.exposed):,} rows exposed in training, {len(ledgers.scored):,} scored"
        yield Finding("ledger", f"{name}: {spent}; {len(ledgers.bits())} signature bits a row")
    else:
        ledgers, labelled = (
            LabelLedger(state, name, table.ids, config.policy),
            config.datasets[name],
        )
        labels = table.reserved[labelled.label] if labelled.label else None
        known = Known(has_columns(labelled, table), width, labels=labels)
        spent = f"label epsilon {ledgers.spent():g} spent"
        yield Finding(
            "ledger", f"{name}: {spent}; the budget is {config.policy.label_epsilon or 0}"
        )

    def verdict(plan: JobPlan) -> Iterator[Finding]:
        open_points = admit(plan, config.policy, roster, dataset, ledgers, known)
        _rehearse(plan, dataset, table, width)
        yield from (
            Finding("policy", f"may refuse the job: {why}", "warning") for why in open_points
        )
        if not open_points:
            yield Finding("policy", "permits the job")

    if job:
        plan = JobPlan(job, job.align.method or roster.align)
        yield from _what_leaves(
            plan, "client" if isinstance(config, ClientConfig) else "label_owner", rows, known
        )
        undecided = isinstance(config, ClientConfig) and config.policy.reveal != "encodings"
        if undecided and plan.reveals_encodings:
            holders = len(job.clients or roster.named("client"))
            features = Features(table.features, preprocessor, np.arange(rows))
            yield from _what_could_be_rebuilt(plan, dataset, features, holders)
        yield from attempted("policy", verdict(plan))


def _what_could_be_rebuilt(
    plan: JobPlan, dataset: Dataset, features: Features, holders: int
) -> Iterator[Finding]:
    """For a client that has yet to decide whether to consent."""
    from vfl.tools.audit.columns import KNOWN_ROWS, foresee  # imports scikit-learn

    found = foresee(plan, dataset, features, holders) if features.preprocessor.encodings else None
    if found:
        known = min(KNOWN_ROWS, len(features) // 2)
        text = (
            f"knowing {known} of its rows, the label owner could rebuild of the others' variance:"
        )
        yield Finding("rebuilt", text, "warning")
        for column, share in sorted(found.columns.items(), key=lambda item: -item[1]):
            yield Finding("rebuilt", f"{share:4.0%} of {column!r}", "warning")
    if dataset.encoders or not found:
        text = "encoded images and text, and tables of very few rows, are not measured here"
        yield Finding("rebuilt", text, "warning")


def _rehearse(plan: JobPlan, dataset: Dataset, table: Table, width: int | None) -> None:
    """Take the steps that follow matching, as if every row were matched."""
    job = plan.job
    if dataset.bottom and width:
        custom_module(dataset.bottom, width, plan.trainer.cut(plan, dataset, width), job.seed)
    if isinstance(dataset, LabelledDataset):
        rows = draw_split(dataset, job, table, np.arange(len(table.ids)))
        if job.supervised and dataset.label:
            labels = table.reserved[dataset.label]
            target = Target.fit(cast(Task, job.task), labels, rows.train, dataset.positive)
            check_threshold(dataset, job, target)
            if dataset.top:
                custom_module(dataset.top, job.model.cut or MAX_CUT, target.outputs, job.seed)


def _what_leaves(plan: JobPlan, role: Role, rows: int, known: Known) -> Iterator[Finding]:
    yield Finding("job", f"ids are matched by {plan.align}")
    counts = plan.client_row_counts(rows) if role == "client" else plan.row_counts(rows)
    for line in describe_sends(plan, role, counts, "up to ", has_columns=known.has_columns):
        yield Finding("job", f"sends: {line}")
    if role == "label_owner":
        unprotected = plan.uses_labels and plan.job.epsilon is None
        yield Finding("job", describe_labels(plan), "warning" if unprotected else "ok")


def _read(config: ClientConfig | OwnerConfig, name: str, job: Job | None) -> Table:
    dataset = config.datasets[name]
    if not isinstance(dataset, LabelledDataset):
        return read_dataset(dataset, dataset.encoders, cutoff=job.cutoff if job else None)
    if job:
        table = read_labelled(dataset, job, dataset.encoders).table
        read_segments(dataset, table, job.cutoff)
        return table
    named = (dataset.label, dataset.weight, dataset.group, dataset.split_time, dataset.part)
    reserved: dict[str, Reading] = {column: "text" for column in named if column}
    return read_dataset(dataset, dataset.encoders, reserved)
