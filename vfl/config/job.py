"""A job: the settings that all parties see. It holds no code, path or column name."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from vfl.config.base import Name, Settings
from vfl.config.loading import merged
from vfl.config.select import MAX_CLUSTERS, Select
from vfl.learning.defaults import HIDDEN, SIGNATURE_BITS
from vfl.maths.codecs import Codec

MAX_CLIENTS = 64
MAX_CUT = 2048
PAPER_BITS = 128

AlignMethod = Literal["keyed", "ecdh"]
Placement = Literal["label_owner", "server"]
Recipe = Literal["coreset", "accurate", "one-shot", "paper", "plain"]

_UNPROTECTED = {"refit": "none", "privacy": {"label_epsilon": "off"}, "codec": "float32"}
RECIPES: dict[str, dict[str, Any]] = {
    "coreset": {},
    "accurate": {"refit": "all"},
    "one-shot": {"select": {"method": "none"}, "refit": "all"},
    "paper": _UNPROTECTED,
    "plain": {"select": {"method": "all"}, **_UNPROTECTED},
}
_CLUSTERING: dict[str, Any] = {"select": {"method": "vcoreset"}, **_UNPROTECTED}
_SOLVED: dict[str, Any] = {"codec": "float32"}  # int8 saves little on one value a row
_SPLITNN_ONLY = {"epochs", "steps", "batch_size", "learning_rate", "stop", "staleness"}


def _epsilon_or_off(value: Any) -> float | str:
    # Other YAML writers spell `off` as `false`.
    if str(value).lower() in ("off", "false"):
        return "off"
    try:
        if value is not True and 0 < float(value) <= 100:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise ValueError(f"give a number above 0 and up to 100, or `off`, not {value!r}")


Epsilon = Annotated[
    float | Literal["off"],
    BeforeValidator(_epsilon_or_off),
    WithJsonSchema(
        {"anyOf": [{"type": "number", "exclusiveMinimum": 0}, {"enum": ["off", False]}]}
    ),
]


class Align(Settings):
    method: AlignMethod | None = None
    """How ids are matched. Left out: the federation's choice."""


class Split(Settings):
    validation: float = Field(0.1, gt=0, lt=1)
    """The share of rows held out for stopping, blending and calibration."""
    test: float = Field(0.2, gt=0, lt=1)
    """The share of rows held out for the reported metrics."""
    max_validation: int = Field(10_000, ge=1)
    """At most this many validation rows are used, since each costs traffic and exposure."""
    max_test: int = Field(30_000, ge=1)
    """At most this many test rows are used."""

    @model_validator(mode="after")
    def _rows_to_train_on(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("validation and test leave no rows to train on")
        return self

    def sizes(self, rows: int) -> tuple[int, int, int]:
        """The training, validation and test rows that are used, of `rows` in all."""
        validation, test = round(self.validation * rows), round(self.test * rows)
        train = rows - validation - test
        return train, min(validation, self.max_validation), min(test, self.max_test)


class Model(Settings):
    kind: Literal["mlp", "linear"] = "mlp"
    """The top model. Bottom models are linear unless a party names its own."""
    top: Placement = "label_owner"
    """Who holds the top model in SplitNN. A server that does sees activations and gradients."""
    hidden: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field(
        HIDDEN, min_length=1, max_length=8
    )
    """The widths of the MLP's hidden layers."""
    cut: int | None = Field(None, ge=1, le=MAX_CUT)
    """Activations per row and party. Left out: chosen for each party's columns."""
    penalty: float | None = Field(None, gt=0, le=1e12)
    """The lambda of a linear model that is solved exactly: ridge, or l1 for two classes."""
    clusters: int | None = Field(None, ge=2, le=MAX_CLUSTERS)
    """The number of clusters, for `task: clustering`."""

    @model_validator(mode="after")
    def _nothing_ignored(self) -> Self:
        if self.penalty is not None and self.kind != "linear":
            raise ValueError("penalty needs `kind: linear`")
        if self.kind == "linear":
            self.refuse(["hidden"], "on a linear model")
        return self


class Train(Settings):
    epochs: int | None = Field(None, ge=0, le=100_000)
    """Passes over the selected rows. Left out: chosen for the selection's size."""
    steps: int | None = Field(None, ge=0, le=100_000_000)
    """The number of SplitNN steps, in place of `epochs`."""
    batch_size: int | None = Field(None, ge=1, le=65_536)
    """Rows in a step. Left out: chosen for the selection's size."""
    learning_rate: float | None = Field(None, gt=0)
    """The peak of AdamW's one-cycle schedule."""
    stop: Literal["validation", "loss", "never"] | None = None
    """`loss` is the paper's rule. Left out: `never` before a refit, else `validation`."""
    staleness: int = Field(0, ge=0, le=64)
    """How many steps a party may run ahead of its gradients, to hide a slow link."""
    class_weights: Literal["none", "balanced"] = "none"
    """`balanced` gives each class the same total weight in the loss."""
    full_objective: bool = False
    """Also report a penalised model's objective on all training rows, which exposes them all."""

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.steps is not None:
            self.refuse(["epochs"], "beside steps")
        return self


class Privacy(Settings):
    label_epsilon: Epsilon = 1.0
    """The label differential privacy of all that the label owner sends, or `off`."""


class Common(Settings):
    """What training and scoring jobs share."""

    dataset: Name = "default"
    """Which of its data sets each party uses."""
    clients: tuple[Name, ...] | None = Field(None, min_length=1, max_length=MAX_CLIENTS)
    """The clients that take part. Left out: all."""
    align: Align = Align()
    timeout: float = Field(900, ge=1)
    """Seconds without activity at any party before the job fails."""


class Job(Common):
    task: Literal["classification", "regression", "clustering"]
    recipe: Recipe = "coreset"
    """A name for one setting of `select.method`, `refit`, `privacy` and `codec`."""
    name: Name = "model"
    """The name under which the model is stored."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Fixes the split, the starting weights and the batches."""
    split: Split = Split()
    select: Select = Select()
    model: Model = Model()
    train: Train = Train()
    refit: Literal["selected", "all", "signatures", "none"] = "selected"
    """What the label owner fits the final head on, once the bottom models are frozen."""
    privacy: Privacy = Privacy()
    codec: Codec = "int8"
    """How activations and gradients are written on the wire."""

    @model_validator(mode="before")
    @classmethod
    def _apply_recipe(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        model, defaults = values.get("model"), {}
        if values.get("task") == "clustering":
            defaults = _CLUSTERING
        elif isinstance(model, Mapping) and model.get("penalty") is not None:
            defaults = _SOLVED
        return merged(merged(defaults, RECIPES.get(str(values.get("recipe")), {})), values)

    @model_validator(mode="after")
    def _stages_fit_together(self) -> Self:
        method = self.select.method
        if self.task != "classification":
            self.train.refuse(["class_weights"], f"in {self.task}", "train.")
        if self.trainer != "linear":
            self.train.refuse(["full_objective"], "without model.penalty", "train.")
        if self.trainer != "neural":
            self._check_solver()
        if self.task == "clustering":
            self._check_clustering()
            return self
        self.model.refuse(["clusters"], f"in {self.task}", "model.")
        if self.refit == "none" and not self.trains:
            raise ValueError("with no SplitNN steps and `refit: none` nothing would be learnt")
        if self.refit == "none" and self.epsilon is not None:
            raise ValueError(
                "`refit: none` would keep a model that has seen only randomised labels; "
                "choose a refit, or set privacy.label_epsilon to off"
            )
        if self.refit == "selected" and method in ("none", "rotating"):
            raise ValueError(f"`refit: selected` needs a fixed selection, which {method} is not")
        if self.refit == "signatures" and method != "hacore":
            raise ValueError("`refit: signatures` needs select.method hacore")
        if self.refit == "signatures":
            self.refuse(["codec"], "when no activations are sent")
            self.model.refuse(["cut"], "when no activations are sent", "model.")
        if not self.trains:
            given = {key for key in ("epochs", "steps") if getattr(self.train, key) == 0}
            self.train.refuse(_SPLITNN_ONLY - given, "without SplitNN steps", "train.")
            if self.model.top == "server":
                raise ValueError("model.top has no effect without SplitNN steps; remove it")
        return self

    def _check_solver(self) -> None:
        solver = "k-means" if self.task == "clustering" else "a model with a penalty"
        if self.select.method in ("none", "rotating"):
            raise ValueError(f"{solver} needs a fixed selection, which {self.select.method} is not")
        if self.refit == "signatures":
            raise ValueError(f"`refit: signatures` would leave {solver} unused")
        if self.model.top == "server":
            raise ValueError(f"{solver} has no top model for the server to hold")
        when = f"on {solver}, which is solved without SplitNN"
        self.train.refuse(_SPLITNN_ONLY, when, "train.")
        self.model.refuse(["cut"], when, "model.")

    def _check_clustering(self) -> None:
        if self.model.clusters is None:
            raise ValueError("clustering needs the number of clusters in model.clusters")
        self.model.refuse(["kind", "hidden", "penalty"], "in clustering", "model.")
        if self.refit != "none" or self.epsilon is not None:
            raise ValueError("clustering uses no labels, so it has no refit and no label_epsilon")
        if self.codec != "float32":
            raise ValueError("clustering compares sums of distances, which needs `codec: float32`")
        if self.select.method in ("leverage", "lewis"):
            raise ValueError(f"{self.select.method} scores rows for a linear model; use vcoreset")

    @property
    def trainer(self) -> Literal["neural", "linear", "clustering"]:
        if self.task == "clustering":
            return "clustering"
        return "neural" if self.model.penalty is None else "linear"

    @property
    def trains(self) -> bool:
        """Whether gradients are sent, by SplitNN or by the linear solver."""
        skipped = self.select.method == "none" or self.refit == "signatures"
        lengths = self.train.epochs, self.train.steps
        return self.task != "clustering" and not skipped and 0 not in lengths

    @property
    def epsilon(self) -> float | None:
        return None if self.privacy.label_epsilon == "off" else self.privacy.label_epsilon

    @property
    def uses_labels_in_messages(self) -> bool:
        blind = self.select.method in ("none", "random", "rotating", "all", "lewis")
        return self.task != "clustering" and (self.trains or not blind)

    @property
    def clusters(self) -> int:
        """0 unless the task is clustering."""
        return self.model.clusters or 0

    @property
    def penalty(self) -> float:
        """0 unless a linear model is solved."""
        return self.model.penalty or 0

    @property
    def score_penalty(self) -> float:
        """The lambda of `leverage` and `lewis` scores."""
        given = self.select.penalty
        return (self.penalty or 1.0) if given is None else given

    @property
    def stop(self) -> str:
        return self.train.stop or ("validation" if self.refit == "none" else "never")

    @property
    def bits(self) -> int:
        """The signature length; 0 when no signatures are sent."""
        if self.select.method != "hacore":
            return 0
        return self.select.bits or (SIGNATURE_BITS if self.predicts_from_signatures else PAPER_BITS)

    @property
    def predicts_from_signatures(self) -> bool:
        return self.select.method == "hacore" and self.refit in ("selected", "signatures")

    @property
    def predicts_from_activations(self) -> bool:
        return self.refit != "signatures"

    @property
    def predicts_on_server(self) -> bool:
        return self.model.top == "server" and self.refit == "none"

    @property
    def exposes_all_training_rows(self) -> bool:
        asked = self.refit == "all" or self.train.full_objective
        return asked or self.select.method == "rotating" or self.task == "clustering"

    def exposed_rows(self, rows: int) -> int:
        """The most rows, of `rows` aligned ones, whose activations would leave a party."""
        if self.task == "clustering":
            return rows
        if not self.predicts_from_activations:
            return 0
        train, validation, test = self.split.sizes(rows)
        exposed = train if self.exposes_all_training_rows else self.select.rows(train)
        return exposed + validation + test


class Scoring(Common):
    """Apply a stored model to ids that the label owner names."""

    labelled: bool = False
    """Score the label owner's labelled rows and measure the model, instead of a list of ids."""
