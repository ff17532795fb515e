"""Whether a party takes part in a job. The daemons and `vfl check` both ask `admit`."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from vfl.config.party import ClientPolicy, Dataset, LabelledDataset, Policy
from vfl.config.roster import Roster
from vfl.config.sections import MAX_CUT
from vfl.errors import ConfigError, RefusedError
from vfl.privacy.label_guard import label_setting
from vfl.privacy.label_ledger import LabelLedger
from vfl.privacy.ledgers import ClientLedgers, limit, refusal, without_consent
from vfl.privacy.plan import JobPlan

if TYPE_CHECKING:
    from vfl.align.split import Alignment


@dataclass(frozen=True)
class Known:
    """What a party knows of its data so far. A job is admitted again as this grows."""

    has_columns: bool = True
    columns: int | None = None  # once they are prepared
    cut: int | None = None  # of a stored model
    rows: "Alignment | None" = None  # once ids are matched
    labels: pl.Series | None = None


def admit(
    plan: JobPlan,
    policy: Policy,
    roster: Roster,
    dataset: Dataset,
    ledgers: ClientLedgers | LabelLedger | None,
    known: Known,
) -> list[str]:
    """Raise if the party refuses the job. Otherwise return why it still may, once it knows more."""
    _admit_settings(plan, policy, roster)
    if not plan.scoring:
        _admit_dataset(plan, dataset, known)
    if isinstance(ledgers, ClientLedgers):
        if plan.reveals_encodings and ledgers.policy.reveal != "encodings":
            wanted = "encodings would leave, from which its columns can be rebuilt"
            raise without_consent("reveal", wanted, "encodings")
        if plan.explains and ledgers.policy.reveal == "predictions":
            raise RefusedError(
                "its policy refuses the job: explanations say more about its columns than "
                "predictions do. Either ask without them, or this party consents with "
                "`policy.reveal: contributions` in its own config"
            )
        if (join := plan.job.align.join) not in ledgers.policy.join:
            raise refusal("join", f"ids would be matched by a {join} join", [*ledgers.policy.join])
        cut = _admit_cut(plan, ledgers.policy, dataset, known)
        return [*_admit_bits(plan, ledgers), *cut, *_admit_rows(plan, ledgers, known.rows)]
    if isinstance(ledgers, LabelLedger) and isinstance(dataset, LabelledDataset):
        holders = len(plan.job.clients or roster.named("client")) + known.has_columns
        if 0 < plan.bits < holders:
            raise ConfigError(f"select.bits must give each of the {holders} parties a bit")
        _admit_labelled_dataset(plan, dataset)
        return list(_admit_labels(plan, dataset, ledgers, known.labels))
    return []


def _admit_settings(plan: JobPlan, policy: Policy, roster: Roster) -> None:
    if plan.align not in (permitted := list(policy.align or [roster.align])):
        raise refusal("align", f"ids would be matched by {plan.align}", permitted)
    if plan.trainer.on_shares and roster.align == "ecdh":
        raise RefusedError(
            "computing on shares needs a server that no party runs, "
            "but the roster's `align: ecdh` says that one does"
        )
    if (lead := plan.job.model.lead) and lead not in (plan.job.clients or roster.named("client")):
        raise ConfigError("model.lead is not one of the job's clients")
    if (top := plan.job.model.top) not in policy.top:
        raise refusal("top", f"the {top} would hold the top model", list(policy.top))
    name = None if plan.scoring else plan.method.consent(plan.job)
    if name and policy.methods != "all" and name not in policy.methods:
        raise refusal("methods", f"rows would be selected by {name}", list(policy.methods))


def _admit_dataset(plan: JobPlan, dataset: Dataset, known: Known) -> None:
    if not known.has_columns:
        if dataset.bottom or dataset.noise or dataset.max_cut < MAX_CUT:
            raise ConfigError("it has no columns, so its bottom, noise and max_cut have no effect")
        return
    if dataset.bottom and not plan.trainer.own_models:
        raise ConfigError("its own bottom model has no place in this job")
    if (cut := plan.trainer.cut(plan, dataset, known.columns or 1)) > dataset.max_cut:
        raise RefusedError(f"the job needs {cut} values a row, but max_cut is {dataset.max_cut}")


def _admit_labelled_dataset(plan: JobPlan, dataset: LabelledDataset) -> None:
    job = plan.job
    has_top = plan.trainer.own_models or job.refit != "none"
    if dataset.top and not (has_top and plan.uses_activations and plan.top_holder != "server"):
        raise ConfigError("its own top model has no place in this job")
    if dataset.top and job.model.kind == "trees":
        raise ConfigError("`kind: trees` leaves no place for its own top model")
    if dataset.part and "test" in job.split.model_fields_set:
        raise ConfigError("split.test has no effect, since a column of its table names the parts")
    if dataset.label_edges and job.task == "classification":
        raise ConfigError("label_edges apply only to regression")
    plan.method.check_data(plan, dataset)


def _admit_cut(
    plan: JobPlan, policy: ClientPolicy, dataset: Dataset, known: Known
) -> Iterator[str]:
    if not plan.uses_activations or policy.cut == "all":
        return
    # Fewer columns never widen a cut.
    if (cut := known.cut or plan.trainer.cut(plan, dataset, known.columns or 1)) > policy.cut:
        raise refusal("cut", f"{cut} activations a row would leave", policy.cut)
    if not known.columns:
        yield "policy.cut is judged once the encoders have given their columns"


def _admit_bits(plan: JobPlan, ledgers: ClientLedgers) -> Iterator[str]:
    if not plan.bits or (most := limit(ledgers.policy.signature_bits)) is None:
        return
    if plan.bits > most:
        raise refusal("signature_bits", f"signatures would have {plan.bits} bits", most)
    if plan.scoring:  # with the hash functions of training
        return
    ledgers.check_bits(ledgers.expected_bits(plan.job))
    if (left := most - len(ledgers.bits())) < plan.bits:
        yield (
            f"policy.signature_bits leaves {max(left, 0)} new bits a row; its share of the "
            "signature, and whether the job repeats an earlier one, is known once ids are matched"
        )


def _admit_rows(plan: JobPlan, ledgers: ClientLedgers, rows: "Alignment | None") -> Iterator[str]:
    policy = ledgers.policy
    if plan.scoring:
        if policy.scoring_rows == 0:
            raise refusal("scoring_rows", "rows would be scored", 0)
        return
    if not plan.exposed or (allowance := limit(policy.rows)) is None:
        return
    most, exposed = plan.most_exposed(len(ledgers.ids)), ledgers.exposed
    if allowance == 0:
        raise refusal("rows", "activations would leave", 0)
    if rows is not None:  # refuse now, before signatures leave, what no selection could fit
        used = exposed.used[rows.index] | ~rows.held
        new = int((~used[rows.union(plan.exposed)]).sum())
        if "selected" in plan.exposed and not plan.exposed & {"train", "matched"}:
            new += max(plan.most_selected(len(rows.train)) - int(used[rows.train].sum()), 0)
        ledgers.check_exposed(new)
    elif len(exposed) + min(most, int((~exposed.used).sum())) > allowance:
        yield (
            f"policy.rows leaves {max(allowance - len(exposed), 0):,} new rows, which is enough "
            "only for a repeat or a small overlap; that is known once ids are matched"
        )


def _admit_labels(
    plan: JobPlan, dataset: LabelledDataset, ledger: LabelLedger, labels: pl.Series | None
) -> Iterator[str]:
    """Which classes occur is known only after matching, so until then any earlier ones may."""
    if not plan.uses_labels:
        return
    stem, everyone = (
        label_setting(plan.job, dataset, None).removesuffix("null]"),
        np.arange(len(ledger.ids)),
    )
    ledger.check(plan.job.epsilon, everyone, lambda release: release.setting.startswith(stem))
    if plan.job.task == "classification" and labels is not None and ledger.releases():
        classes = set(labels.unique())
        try:
            ledger.check(
                plan.job.epsilon,
                everyone,
                lambda r: r.setting.startswith(stem) and set(json.loads(r.setting)[-1]) == classes,
            )
        except RefusedError:
            yield (
                "policy.label_epsilon leaves enough only if the matched rows have the same "
                "classes as before; that is known once ids are matched"
            )
