"""The report on a job, which the label owner writes as report.json."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

Scores = dict[str, float]  # by metric


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid")

    def to_json(self) -> dict[str, Any]:
        """Without the keys that this kind of job does not have."""
        return self.model_dump(mode="json", exclude_unset=True)


class ModelScores(_Section):
    main: str
    test: Scores
    interval: tuple[float, float] | None  # 95%, for the main metric
    validation: Scores = {}
    constant_guess: Scores = {}
    label_owner_alone: Scores = {}


class ClassNames(_Section):
    classes: list[str]
    positive: str | None = None
    threshold: float | None = None
    threshold_target: Scores = {}  # by rate
    threshold_rows: Literal["validation", "test"] | None = None  # where the target was met


class Confusion(_Section):
    classes: list[str]
    counts: list[list[int]]  # by true, then predicted class


class Residuals(_Section):
    edges: list[float]
    counts: list[int]
    predicted: list[float]
    actual: list[float]


class Clusters(_Section):
    sizes: list[int]
    cost: float


class ClassCurve(_Section):
    """One class against the rest."""

    name: str
    x: list[float]  # the false positive rate, or recall
    y: list[float]  # recall, or precision
    area: float  # AUC, or average precision


class Reliability(_Section):
    predicted: list[float]
    actual: list[float]
    error: float  # the mean gap between them


class Decile(_Section):
    rows: int
    share: float
    lowest: float
    highest: float
    predicted: float
    actual: float
    lift: float | None  # `actual` over that of all rows; none for a label that can be negative
    captured: float | None  # the share of all positives, in this decile and those before it


class SegmentGroup(_Section):
    """A group of very few rows has no figures."""

    name: str
    rows: int
    metrics: Scores = {}
    interval: tuple[float, float] | None = None
    rates: Scores = {}


class Segment(_Section):
    column: str
    feature: bool
    groups: list[SegmentGroup]
    ratios: Scores  # the lowest group's rate over the highest's


class Evaluation(_Section):
    """How good a model is."""

    metrics: ModelScores
    labels: ClassNames | None = None
    confusion: Confusion | None = None
    residuals: Residuals | None = None
    clusters: Clusters | None = None
    objective: dict[str, float] = {}  # a solver's, on the "selected" and on "all" training rows
    rates: Scores = {}
    roc: list[ClassCurve] = []
    precision_recall: list[ClassCurve] = []
    calibration: Reliability | None = None
    deciles: list[Decile] = []
    segments: list[Segment] = []


class PairedDifference(_Section):
    """The main metric of two versions, on the rows that both scored."""

    against: str
    metric: str
    rows: int
    seen: int  # either version trained on them
    value: float
    against_value: float
    difference: float
    interval: tuple[float, float]  # 95%


class LaterRows(_Section):
    label_owner: int
    test: int
    seen: int  # the version trained on them


class LaterReport(Evaluation):
    """How good a stored model is on later labels."""

    model: str
    version: str
    rows: LaterRows
    comparison: PairedDifference | None = None
    warnings: list[str] = []


class RowCounts(_Section):
    label_owner: int
    unlabelled: int
    aligned: int
    train: int
    validation: int
    test: int
    selected: int
    exposed: int  # their activations left a client


class PartyWorth(_Section):
    """Gains and losses are in the units of `Worth.metric`, and positive where the party helps.

    A group counts with the score of its best subgroup, so only `loss_without` can be negative.
    """

    party: str
    coverage: float  # the share of the aligned rows that it holds
    shapley: float | None = None  # its gain, averaged over the orders in which parties could join
    share: float | None = None  # of all parties' gain over a constant guess
    loss_without: float | None = None  # when only it is down


class Worth(_Section):
    metric: str | None  # None where the model cannot do without a party
    parties: list[PartyWorth]  # the clients, then the label owner if it has columns


class Curves(_Section):
    train: list[float] = []
    validation: list[float] = []
    refit: dict[str, list[float]] = {}  # by head


class Report(Evaluation):
    model: str
    version: str
    task: str
    recipe: str
    clients: list[str]
    rows: RowCounts
    matched_share: float
    worth: Worth | None = None
    importance: Scores = {}  # what `worth.metric` loses without each own column, the most first
    steps: int
    rounds: int
    cuts: list[int]  # the clients', then that of the label owner's own columns
    signature_bits: int
    align: Literal["keyed", "ecdh"] | None = None
    curves: Curves
    seconds: dict[str, float]  # by stage, and "total"
    bytes: dict[str, int]
    bytes_sent: dict[str, dict[str, int]]  # by party, then stage
    warnings: list[str]
    settings: dict[str, Any]
    pids: dict[str, int] = {}  # of the daemons of `vfl run`
