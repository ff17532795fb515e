"""What a party does at the start of every session, whatever its role."""

import hashlib
import json
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import ValidationError

from vfl.align.matching import Matching
from vfl.config.base import NAMES
from vfl.config.job import Common, Job, Scoring
from vfl.config.loading import validate
from vfl.config.party import ClientConfig, Dataset, OwnerConfig
from vfl.errors import ConfigError, ProtocolError, RefusedError, printable
from vfl.maths.prf import derive
from vfl.privacy.admission import Known, admit
from vfl.privacy.label_ledger import LabelLedger
from vfl.privacy.ledgers import ClientLedgers
from vfl.privacy.plan import JobPlan
from vfl.storage.checkpoints import ALIGNED, Checkpoints
from vfl.storage.manifest import Manifest
from vfl.storage.state import State
from vfl.transport.credentials import Credentials
from vfl.transport.link import Link
from vfl.transport.session import OWNER, SERVER, Session
from vfl.wire import federation_pb2 as wire
from vfl.wire.session_pb2 import HeldCheckpoints

C = TypeVar("C", bound=ClientConfig | OwnerConfig)
S = TypeVar("S", bound=Common)
D = TypeVar("D")

_SOFTWARE = ("vfl", "torch", "numpy", "polars")


def job_folder_name(job: wire.Job) -> str:
    """The job's id, once the names that become paths are known to be harmless."""
    try:
        return NAMES.validate_python([job.id, job.model, job.version])[0]
    except ValidationError:
        raise ProtocolError("the server sent a job with a malformed name") from None


class JobContext(Generic[C]):
    def __init__(self, session: Session, config: C, credentials: Credentials, state: State) -> None:
        self.config, self.credentials, self.state = config, credentials, state
        self.order = session.start.job
        self.cache: Path = config.cache or config.state / "cache"
        parties = list(session.start.parties)
        if parties[2:] != list(self.order.clients) or parties[1:].count(credentials.me.name) != 1:
            raise ProtocolError("the session's parties are not those of the job")
        self.link = Link(session, parties.index(credentials.me.name, OWNER))
        if (self.link.seat == OWNER) != (credentials.me.role == "label_owner"):
            raise RefusedError("it was given another role's seat")
        submitter = credentials.roster.members.get(session.start.submitter)
        if not submitter or not submitter.may_order(self.order.kind == wire.Job.TRAINING):
            name = printable(session.start.submitter)
            raise RefusedError(f"by its roster {name} may not submit this job")

    def settings(self, kind: type[S]) -> S:
        try:
            values = json.loads(self.order.settings)
        except (ValueError, RecursionError):
            raise ConfigError("the job's settings are not JSON") from None
        return validate(kind, values, "the job")

    def dataset(self, datasets: Mapping[str, D], settings: Common) -> D:
        if settings.dataset not in datasets:
            detail = f"it has {', '.join(datasets)}"
            raise ConfigError(f"it has no data set {settings.dataset!r}", detail)
        return datasets[settings.dataset]

    def training_plan(self) -> JobPlan:
        job = self.settings(Job)
        return JobPlan(job, job.align.method or self.credentials.roster.align)

    def scoring_plan(self) -> JobPlan:
        """For scoring with the stored model that the job names."""
        manifest, scoring = Manifest.read(self.model_folder), self.settings(Scoring)
        if manifest.taking_part(scoring) != list(self.order.clients):
            raise ConfigError(f"the model needs the clients {', '.join(manifest.clients)}")
        align = scoring.align.method or self.credentials.roster.align
        down = tuple(name in scoring.without for name in manifest.clients)
        return JobPlan(
            manifest.job,
            align,
            scoring=True,
            defaults=manifest.defaults,
            down=down,
            explains=scoring.explain,
        )

    @property
    def model_folder(self) -> Path:
        return self.state.model(self.order.model, self.order.version)

    def admit(
        self,
        plan: JobPlan,
        dataset: Dataset,
        ledgers: ClientLedgers | LabelLedger | None,
        known: Known,
    ) -> None:
        admit(plan, self.config.policy, self.credentials.roster, dataset, ledgers, known)

    def matching(self, plan: JobPlan) -> Matching:
        return Matching(self.link, str(plan.align), plan.job.align.join, self.config.threads)

    def secret(self, purpose: str, scope: str = "default") -> bytes:
        """Private randomness that all jobs share, so a repeat under any name reveals nothing."""
        return derive(self.state.secret, purpose, scope)

    def resume(self, fingerprint: str) -> Checkpoints:
        """Agree on the last checkpoint that is intact at every seat."""
        link, job = self.link, self.order
        dataset = self.config.datasets[self.settings(Job).dataset]
        inputs = fingerprint + dataset.model_dump_json(exclude={"data"}, exclude_defaults=True)
        digest = hashlib.sha256(inputs.encode()).hexdigest()
        saved = Checkpoints(self.state.checkpoints(job.id) / "party", digest)
        if link.seat == OWNER:
            held = [link.recv(seat, HeldCheckpoints).numbers for seat in link.session.clients]
            # The server holds none unless it trains the top model.
            if at_server := link.recv(SERVER, HeldCheckpoints).numbers:
                held.append(at_server)
            common = set(saved.usable()).intersection(*held)
            if link.session.own_columns in link.holders:
                columns = Checkpoints(self.state.checkpoints(job.id) / "columns", digest)
                common &= {ALIGNED, *columns.usable()}
            number = max(common, default=0)
            link.send_each(dict.fromkeys(link.session.clients, HeldCheckpoints(numbers=[number])))
        else:
            link.send(OWNER, HeldCheckpoints(numbers=saved.usable()))
            [number] = link.recv(OWNER, HeldCheckpoints).numbers
        if not number and job.version in self.state.versions(job.model):
            # Its stored part would be kept, though the others' data may have changed since.
            raise ConfigError("the job's checkpoints are gone, so it cannot go on; submit it anew")
        saved.resume(number)
        return saved

    def manifest(self, plan: JobPlan, fingerprint: str) -> Manifest:
        return Manifest(
            model=self.order.model,
            version=self.order.version,
            submitter=self.link.session.start.submitter,
            clients=list(self.order.clients),
            settings=plan.job.model_dump(mode="json", exclude_unset=True),
            software={name: version(name) for name in _SOFTWARE},
            data_fingerprint=fingerprint,
            defaults=plan.defaults,
        )
