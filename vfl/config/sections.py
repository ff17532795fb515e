"""The sections of a job, each checked by itself. How they fit together is the job's to check."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from vfl.config.base import Name, Settings
from vfl.config.select import MAX_CLUSTERS
from vfl.models.defaults import HIDDEN

MAX_CUT = 2048

AlignMethod = Literal["keyed", "ecdh"]
Join = Literal["inner", "left"]
Placement = Literal["label_owner", "server"]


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
    """How ids are matched: `keyed` or `ecdh`. Default: the federation's method."""
    join: Join = "inner"
    """`inner` uses the ids that all parties hold, and `left` all of the label owner's."""


class Split(Settings):
    validation: float = Field(0.1, gt=0, lt=1)
    """The share of rows for stopping, blending and calibration."""
    test: float = Field(0.2, gt=0, lt=1)
    """The share of rows for the reported metrics."""
    max_validation: int = Field(10_000, ge=1)
    """The most validation rows, since each adds traffic and exposure."""
    max_test: int = Field(30_000, ge=1)
    """The most test rows."""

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
    kind: Literal["mlp", "linear", "trees"] = "mlp"
    """`linear` and `trees` fit only that kind, while a refit of `mlp` may blend all three."""
    top: Placement = "label_owner"
    """Who holds the top model: the `label_owner` or the `server`."""
    hidden: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field(
        HIDDEN, min_length=1, max_length=8
    )
    """The widths of the MLP's hidden layers."""
    cut: int | None = Field(None, ge=1, le=MAX_CUT)
    """How many activations each party sends for a row. Default: about half its prepared columns,
    from 16 to 128, and up to twice that with splines."""
    penalty: float | None = Field(None, gt=0, le=1e12)
    """With `kind: linear`, the penalty of an exactly solved model."""
    clusters: int | None = Field(None, ge=2, le=MAX_CLUSTERS)
    """The number of clusters, for `task: clustering`."""
    lead: Name | None = None
    """In `recipe: secure`, the lead client. It carries most of the traffic, so it needs a good
    link. Default: the first client."""

    @model_validator(mode="after")
    def _nothing_ignored(self) -> Self:
        if self.penalty is not None and self.kind != "linear":
            raise ValueError("penalty needs `kind: linear`")
        if self.kind != "mlp":
            self.refuse(["hidden"], "on a linear model" if self.kind == "linear" else "on trees")
        return self


class Train(Settings):
    epochs: int | None = Field(None, ge=0, le=100_000)
    """Passes over the selected rows; 0 skips SplitNN. Default: by the number of selected rows."""
    steps: int | None = Field(None, ge=0, le=100_000_000)
    """Training steps, in place of `epochs`."""
    batch_size: int | None = Field(None, ge=1, le=65_536)
    """Rows in a step. Default: by the number of selected rows."""
    learning_rate: float | None = Field(None, gt=0)
    """The peak learning rate. SplitNN runs one cycle of AdamW. Default: by the number of selected
    rows."""
    weight_decay: float | None = Field(None, ge=0, le=1000)
    """In `recipe: secure`, the factor on half the squared weights, which is added to the loss
    summed over the rows. Default: rises with the rows and the labels' variance, up to 50, or 15 in
    regression."""
    stop: Literal["validation", "loss", "never"] | None = None
    """When SplitNN stops early. `validation` checks the validation rows at most 20 times, stops
    after 10 checks without a gain and keeps the best weights. `loss` is the HaCore paper's rule:
    five epochs in a row whose loss changes by under 0.01%. Default: `never` before a refit, else
    `validation`."""
    staleness: int = Field(0, ge=0, le=64)
    """How many batches a client may send ahead of its gradients within an epoch, to speed up a slow
    link. Runs still repeat exactly. The bottom models' learning rate is divided by one more than
    this."""
    class_weights: Literal["none", "balanced"] = "none"
    """`balanced` gives each class the same total weight in the loss, counted on randomised labels
    for anything that is sent. Calibration restores the true shares, except in `recipe: secure` and
    in an exact solution with `refit: none`."""
    full_objective: bool = False
    """Also report a penalised model's objective on all training rows, which exposes them all."""

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if self.steps is not None:
            self.refuse(["epochs"], "beside steps")
        return self


class Privacy(Settings):
    label_epsilon: Epsilon = 1.0
    """The strength of the labels' differential privacy, where less is stronger, or `off`. A number
    is refused if labels shape no message, as in `one-shot`."""
