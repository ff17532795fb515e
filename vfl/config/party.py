"""A daemon's own config: who it is, what data it holds and what it permits."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    ValidationInfo,
    field_validator,
    model_validator,
)

from vfl.config.base import Address, Endpoint, LocalPath, Name, Settings, beside_file, host_and_port
from vfl.config.encoder import Device, EncoderSettings
from vfl.config.roster import Role
from vfl.config.sections import MAX_CUT, AlignMethod, Epsilon, Join, Placement
from vfl.config.select import PrecomputedRows
from vfl.config.source import Normalise, Source, folded_name


def _factory(text: str, info: ValidationInfo) -> str:
    place, _, function = text.rpartition(":")
    if not place or not function.isidentifier():
        raise ValueError(f"{text!r} is neither module:function nor file.py:function")
    return f"{beside_file(Path(place), info)}:{function}" if place.endswith(".py") else text


Factory = Annotated[str, AfterValidator(_factory)]
Allowance = Annotated[int, Field(ge=0)] | Literal["all"]
SummaryKind = Literal[
    "count", "distinct", "latest", "mean", "min", "max", "sum", "std", "share", "recency"
]
_AS_LIST = BeforeValidator(lambda kinds: [kinds] if isinstance(kinds, str) else kinds)
Summaries = dict[str, Annotated[list[SummaryKind], Field(min_length=1), _AS_LIST]]
Aggregate = Annotated[
    Annotated[bool, Tag("by type")] | Annotated[Summaries, Field(min_length=1), Tag("listed")],
    Discriminator(lambda value: "listed" if isinstance(value, dict) else "by type"),
]


class Dataset(Source):
    normalise: Normalise | None = None
    """How to respell this party's ids."""
    aggregate: Aggregate = False
    """`true` to summarise each id's rows, or a list of summaries for each column."""
    time: str | None = None
    """With `aggregate`, the column that dates each row. Without it, the label owner trains on this
    column's earliest rows and tests on its latest."""
    encoders: tuple[EncoderSettings, ...] = ()
    """Encoders for image or text columns, at most one for each."""
    bottom: Factory | None = None
    """This party's own bottom model, as `module:function` or `file.py:function`."""
    max_cut: int = Field(MAX_CUT, ge=1, le=MAX_CUT)
    """The most activations that this party sends for a row, whatever the job asks."""
    noise: float = Field(0, ge=0)
    """The standard deviation of Gaussian noise added to the prepared columns, whose own is at most
    1. It is fixed for an id, so asking again does not average it away."""

    @model_validator(mode="after")
    def _one_encoder_a_column(self) -> Self:
        if len({encoder.column for encoder in self.encoders}) < len(self.encoders):
            raise ValueError("encoders: a column can have only one")
        return self

    @model_validator(mode="after")
    def _normalises_id_columns(self) -> Self:
        for name in (self.normalise and self.normalise.columns) or ():
            if folded_name(name) not in map(folded_name, self.id_columns):
                raise ValueError(f"normalise.columns: {name!r} is not an id column")
        return self

    @model_validator(mode="after")
    def _can_aggregate(self) -> Self:
        if not self.aggregate and not isinstance(self, LabelledDataset):
            self.refuse(["time"], "without aggregate")
        if isinstance(self.aggregate, dict):
            self.refuse(["include", "exclude"], "when aggregate lists the columns")
            key = set(map(folded_name, self.id_columns))
            for name, kinds in self.aggregate.items():
                if folded_name(name) in key and kinds != ["count"]:
                    raise ValueError(f"aggregate: the id column {name!r} has only a count")
        return self


Share = Annotated[float, Field(gt=0, le=1)]


class ThresholdTarget(Settings):
    approval_rate: float | None = Field(None, gt=0, lt=1)
    """The share of rows to predict as negative."""
    precision: Share | None = None
    """Use the lowest threshold with this precision that selects 10 rows or more."""
    recall: Share | None = None
    """Use the highest threshold with this recall."""

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("give one of approval_rate, precision and recall")
        return self


Threshold = Annotated[
    Annotated[Share, Tag("probability")] | Annotated[ThresholdTarget, Tag("target")],
    Discriminator(lambda v: "target" if isinstance(v, dict | ThresholdTarget) else "probability"),
]


class LabelledDataset(Dataset):
    label: str | None = None
    """The column to predict; clustering needs none. Rows without a label are left out."""
    positive: str | None = None
    """The positive one of two classes. Default: 1, yes or true, or else the rarer class."""
    threshold: Threshold | None = None
    """The probability from which the positive class is predicted, or a target below. Default: the
    best F1 that costs next to no accuracy; 0.5 for `secure` and exact linear models."""
    segments: Annotated[list[str], Field(max_length=20), _AS_LIST] = Field(default_factory=list)
    """Up to 20 columns by which the report breaks its metrics down."""
    weight: str | None = None
    """A column of sample weights from 0 up, for fitting and metrics. Under label protection only
    the refit uses it. Each part of the split needs some weight."""
    label_edges: tuple[float, ...] | None = Field(None, min_length=1, max_length=255)
    """Public bin edges for a protected regression target. Default: private quantiles."""
    top: Factory | None = None
    """Its own top model, named like `bottom`. It replaces all heads on activations, and rules out
    `model.kind: trees`."""
    group: str | None = None
    """Split by this column, so that no group has rows on both sides."""
    part: str | None = None
    """Split as this column says: `train`, `test` and perhaps `validation`, which is otherwise drawn
    from `train`."""
    selection: PrecomputedRows | None = None
    """A table of ids and weights, for jobs with `select.method: precomputed`."""

    @property
    def split_time(self) -> str | None:
        return None if self.aggregate else self.time

    @model_validator(mode="after")
    def _one_way_to_split(self) -> Self:
        if sum(column is not None for column in (self.group, self.split_time, self.part)) > 1:
            raise ValueError("give only one of group, time and part")
        return self

    @model_validator(mode="after")
    def _label_has_no_other_use(self) -> Self:
        """Ids, the split and features all shape messages without the labels' protection."""
        encoded = (encoder.column for encoder in self.encoders)
        others = (*self.id_columns, self.group, self.time, self.part, *encoded)
        for key, column in (("label", self.label), ("weight", self.weight)):
            if column and folded_name(column) in (folded_name(n) for n in others if n):
                raise ValueError(f"the {key} cannot also be an id, decide the split or be encoded")
        if self.label and self.weight and folded_name(self.label) == folded_name(self.weight):
            raise ValueError("the label cannot also be the weight")
        listed = map(folded_name, self.aggregate) if isinstance(self.aggregate, dict) else ()
        reserved = (self.label, self.weight, self.group, self.part)
        if set(listed) & {folded_name(name) for name in reserved if name}:
            raise ValueError("aggregate cannot list the label, weight, group or part")
        return self

    @field_validator("segments")
    @classmethod
    def _distinct(cls, names: list[str]) -> list[str]:
        if len(set(map(folded_name, names))) < len(names):
            raise ValueError("it names a column twice")
        return names

    @field_validator("label_edges")
    @classmethod
    def _rising(cls, edges: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if edges and list(edges) != sorted(set(edges)):
            raise ValueError("each edge must be above the one before")
        return edges


class Policy(Settings):
    """The most that jobs may ask of a party. By default nothing but predictions leaves it."""

    align: tuple[AlignMethod, ...] | None = None
    """The permitted ways to match ids. Default: the federation's method."""
    top: tuple[Placement, ...] = ("label_owner",)
    """Who may hold the top model."""
    methods: tuple[Name, ...] | Literal["all"] = ()
    """The methods that it consents to: `treecss`, plug-ins by name, or `all`."""


class ClientPolicy(Policy):
    reveal: Literal["predictions", "contributions", "encodings"] = "predictions"
    """`predictions` permits only `recipe: secure`, and `contributions` also its explanations.
    `encodings` further lets signatures and activations leave, from which columns can be rebuilt."""
    join: tuple[Join, ...] = ("inner",)
    """The permitted joins: `inner`, and `left`, which tells the label owner which of its ids this
    client holds."""
    signature_bits: Allowance = "all"
    """The longest signature, and the most bits of a row that this client sends over all jobs. 0
    refuses HaCore."""
    cut: Allowance = "all"
    """The most activations for a row that a job may ask for."""
    rows: Allowance = "all"
    """How many distinct rows' activations may leave in training, over all jobs. Validation and test
    rows count."""
    scoring_rows: Allowance = 0
    """How many distinct rows may be scored, over all models and jobs, or `all`."""


class LabelPolicy(Policy):
    label_epsilon: Epsilon | None = None
    """Each id's label budget: the sum of epsilon over the distinct ways in which its label was
    randomised. `off` permits unprotected labels. `secure` and `one-shot` need no budget."""


class Identity(Settings):
    """The files of a party's kit."""

    authority: LocalPath = Field(Path("authority.pem"), validate_default=True)
    """The authority's certificate."""
    certificate: LocalPath = Field(Path("certificate.pem"), validate_default=True)
    """This member's certificate."""
    key: LocalPath = Field(Path("key.pem"), validate_default=True)
    """This member's private key."""
    roster: LocalPath = Field(Path("roster.yaml"), validate_default=True)
    """The list of members."""


class Proxy(Settings):
    """An HTTP proxy that tunnels to the server with CONNECT. A URL alone may stand for this."""

    url: str
    """The proxy, as `http://HOST:PORT`."""
    login: LocalPath | None = None
    """A file that holds `USER:PASSWORD`, without URL encoding, for Basic authentication. The URL
    cannot hold it, since errors quote configs."""

    @model_validator(mode="wrap")
    @classmethod
    def _url_alone(cls, values: Any, validate: Callable[[Any], Self]) -> Self:
        if "@" in str(values.get("url") if isinstance(values, dict) else values):
            raise ValueError("put USER:PASSWORD in a file, and give `url` and `login: FILE`")
        return validate({"url": values} if isinstance(values, str) else values)

    @field_validator("url")
    @classmethod
    def _host_and_port(cls, url: str) -> str:
        try:
            host_and_port(url.removeprefix("http://").removesuffix("/"))
        except ValueError:
            raise ValueError("write it as http://HOST:PORT") from None
        return url

    @property
    def address(self) -> str:
        return self.url.removeprefix("http://").removesuffix("/")


class MemberConfig(Settings):
    """Enough to call the server."""

    server: Address
    """The server's `host:port`. For the server itself, where it listens."""
    proxy: Proxy | None = None
    """An HTTP proxy for reaching the server: its URL, or the keys below."""
    identity: Identity = Field({}, validate_default=True)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class DaemonConfig(MemberConfig):
    state: LocalPath = Field(Path("state"), validate_default=True)
    """The folder for this party's secret, checkpoints, ledgers and models."""
    keep_days: float = Field(7, gt=0)
    """Days to keep a failed or cancelled job's checkpoints and notes."""
    log: Literal["text", "json"] = "text"
    """The log's format: `text` or `json`."""
    health: Endpoint | None = None
    """Where to answer health checks: `host:port`, or a port on loopback."""
    metrics: Endpoint | None = None
    """Where to offer Prometheus metrics, written like `health`."""
    threads: int = Field(default_factory=cores, ge=1)
    """Threads for long computations. Default: one for each core."""


class ServerConfig(DaemonConfig):
    patience: float = Field(3600, ge=0)
    """Seconds that a job waits for a missing party before it fails."""
    attempts: int = Field(20, ge=1)
    """How often a job may be interrupted before it fails, in case it is what kills a party."""

    @model_validator(mode="after")
    def _no_proxy(self) -> Self:
        self.refuse(["proxy"], "at the server, which calls nobody")
        return self


class PartyConfig(DaemonConfig):
    cache: LocalPath | None = None
    """The folder for encoded images and text. Default: inside `state`."""
    device: Device = "cpu"
    """Where its networks are trained: `cpu`, `cuda` or `cuda:N`; `auto` is CUDA when present."""


class ClientConfig(PartyConfig):
    datasets: dict[Name, Dataset] = Field(min_length=1)
    """Its data sets, by name."""
    policy: ClientPolicy = ClientPolicy()


class OwnerConfig(PartyConfig):
    datasets: dict[Name, LabelledDataset] = Field(min_length=1)
    """Its data sets, by name."""
    policy: LabelPolicy = LabelPolicy()
    checkpoint_seconds: float = Field(30, ge=0)
    """The least time between checkpoints in training."""
    report_to: tuple[Name, ...] = ()
    """Submitters that get their own jobs' metrics."""
    serve: Endpoint | None = None
    """Where to answer `Predict` calls, written like `health`."""
    callers: tuple[Name, ...] = ()
    """Members, besides the label owner itself, who may call `Predict`."""

    @model_validator(mode="after")
    def _nothing_ignored(self) -> Self:
        if self.serve is None:
            self.refuse(["callers"], "without serve")
        return self


CONFIGS: dict[Role, type[MemberConfig]] = {
    "server": ServerConfig,
    "label_owner": OwnerConfig,
    "client": ClientConfig,
    "submitter": MemberConfig,
}
