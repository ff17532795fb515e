"""Whether a party's policy permits a job, judged before any data moves."""

from vfl.config.job import Job
from vfl.config.party import ClientPolicy, Policy
from vfl.config.roster import Roster
from vfl.errors import RefusedError


def refusal(key: str, wanted: str, permitted: object) -> RefusedError:
    return RefusedError(f"its policy refuses the job: {wanted}, but policy.{key} is {permitted}")


def admit_matching(policy: Policy, method: str, roster: Roster) -> None:
    permitted = list(policy.align or [roster.align])
    if method not in permitted:
        raise refusal("align", f"ids would be matched by {method}", permitted)


def admit_placement(policy: Policy, job: Job) -> None:
    if job.model.top not in policy.top:
        raise refusal("top", f"the {job.model.top} would hold the top model", list(policy.top))


def training_allowance(policy: ClientPolicy, rows: int) -> int | None:
    """How many distinct rows may be exposed, of a table with `rows`. None: all."""
    if policy.rows is None:
        # Rounding can give a smaller overlap a row or two more than the whole table.
        return Job(task="classification").exposed_rows(rows) + 2
    return None if policy.rows == "all" else policy.rows


def admit_exposure(policy: ClientPolicy, job: Job, rows: int) -> None:
    if job.bits > policy.signature_bits:
        raise refusal(
            "signature_bits", f"signatures would have {job.bits} bits", policy.signature_bits
        )
    allowance = training_allowance(policy, rows)
    # The counts would tell the size of this party's table, so they stay in the detail.
    if policy.rows is None and allowance is not None and job.exposed_rows(rows) > allowance:
        raise RefusedError(
            "its policy refuses the job: it would expose more rows than the default recipe, "
            "and policy.rows is not set",
            f"up to {job.exposed_rows(rows):,} rows against {allowance:,}",
        )
