"""A job: the settings that all parties see. It holds no code, path or column name."""

from collections.abc import Mapping
from datetime import date
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, model_validator

from vfl.config.base import Name, Settings
from vfl.config.loading import merged
from vfl.config.sections import Align, Model, Privacy, Split, Train
from vfl.config.select import Select
from vfl.maths.codecs import Codec
from vfl.models.defaults import Effort

if TYPE_CHECKING:
    from vfl.privacy.plan import JobPlan

MAX_CLIENTS = 64

Task = Literal["classification", "regression", "clustering"]
Recipe = Literal["coreset", "accurate", "one-shot", "paper", "plain", "secure"]

_UNPROTECTED = {"refit": "none", "privacy": {"label_epsilon": "off"}, "codec": "float32"}
RECIPES: dict[str, dict[str, Any]] = {
    "coreset": {},
    "accurate": {"refit": "all"},
    "one-shot": {"select": {"method": "none"}, "refit": "all"},
    "paper": _UNPROTECTED,
    "plain": {"select": {"method": "all"}, **_UNPROTECTED},
    "secure": {"select": {"method": "all"}, "refit": "none", "privacy": {"label_epsilon": "off"}},
}
_CLUSTERING: dict[str, Any] = {"select": {"method": "vcoreset"}, **_UNPROTECTED}
_SOLVED: dict[str, Any] = {"codec": "float32"}  # int8 saves little on one value a row


class Common(Settings):
    """What training and scoring jobs share."""

    dataset: Name = "default"
    """The data set that each party uses."""
    clients: tuple[Name, ...] | None = Field(None, min_length=1, max_length=MAX_CLIENTS)
    """The clients that take part. Default: all."""
    align: Align = Align()
    cutoff: date | None = None
    """The last day whose rows `aggregate` uses."""
    timeout: float = Field(900, ge=1)
    """Seconds without activity at any party before the job fails."""


class Job(Common):
    task: Task
    """`classification`, `regression` or `clustering`."""
    recipe: Recipe = "coreset"
    """How the model is trained, and so what leaves each party."""
    effort: Effort = "quick"
    """`thorough` takes many times as long as `quick`, for a better model on over 100,000 training
    rows. On fewer it only gives trees and the fallback model more time."""
    name: Name = "model"
    """The stored model's name."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Fixes the split, the starting weights and the batches."""
    split: Split = Split()
    select: Select = Select()
    model: Model = Model()
    train: Train = Train()
    refit: Literal["selected", "all", "signatures", "none"] = "selected"
    """What the head is fitted on: all signatures and the `selected` rows' activations, `all`
    activations, or the `signatures` alone. `none` keeps SplitNN's top model, and needs
    `privacy.label_epsilon: off`. Default: set by the recipe."""
    privacy: Privacy = Privacy()
    codec: Codec = "int8"
    """The number format on the wire. `int8` and `int4` add a 2-byte scale to each row. Default: set
    by the recipe."""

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
    def _can_be_planned(self) -> Self:
        if self.task != "classification":
            self.train.refuse(["class_weights"], f"in {self.task}", "train.")
        if self.supervised:
            self.model.refuse(["clusters"], f"in {self.task}", "model.")
        if self.model.penalty is None:
            self.train.refuse(["full_objective"], "without model.penalty", "train.")
        if self.recipe != "secure":
            self.model.refuse(["lead"], "without `recipe: secure`", "model.")
            self.train.refuse(["weight_decay"], "without `recipe: secure`", "train.")
        self.plan.check()
        return self

    @classmethod
    def from_dump(cls, values: Mapping[str, Any]) -> "Job":
        """A job from all its settings, as a report lists them. Validation refuses unused ones."""
        sections = {
            key: type(cls.model_fields[key].default).model_construct(**value)
            for key, value in values.items()
            if isinstance(value, Mapping)
        }
        return cls.model_construct(**{**values, **sections})

    @property
    def plan(self) -> "JobPlan":
        from vfl.privacy.plan import JobPlan  # which imports this module

        return JobPlan(self)

    @property
    def supervised(self) -> bool:
        return self.task != "clustering"

    @property
    def epsilon(self) -> float | None:
        return None if self.privacy.label_epsilon == "off" else self.privacy.label_epsilon


class Scoring(Common):
    """Apply a stored model to ids that the label owner names."""

    labelled: bool = False
    """Score the label owner's labelled rows and measure the model, instead of a list of ids."""
    without: tuple[Name, ...] = Field((), max_length=MAX_CLIENTS)
    """Clients of the model that take no part. The answers are then `partial`."""
    explain: bool = False
    """Also give each party's contribution to each score, and the strongest reasons."""
