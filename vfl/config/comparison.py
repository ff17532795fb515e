"""A comparison: variants of one experiment, each run with the same seeds."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, StringConstraints, field_validator, model_validator

from vfl.config.base import LocalPath, Settings, suggestion

MAX_SEEDS = 100

Baseline = Literal[
    "random",
    "rotating",
    "equal-bytes",
    "signatures",
    "zero-steps",
    "label-owner-alone",
    "pooled",
    "leave-one-out",
    "each-alone",
]
Grid = dict[str, Annotated[list[Any], Field(min_length=1)]]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Title = Annotated[str, StringConstraints(min_length=1, max_length=64)]


class Variant(Settings):
    """Settings of the experiment, dotted or nested; `null` restores a default."""

    model_config = ConfigDict(extra="allow")

    grid: Grid = Field(default_factory=dict)
    """This variant's additions to `grid`."""
    tune: Grid = Field(default_factory=dict)
    """This variant's additions to `tune`."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys_only(cls, values: Any) -> Any:
        return values  # the other keys are validated with the experiment

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_extra or {}


class Comparison(Settings):
    experiment: LocalPath | dict[str, Any]
    """The experiment to vary: its file, or its settings."""
    set: dict[str, Any] = Field(default_factory=dict)
    """Changes to the experiment for all variants."""
    variants: dict[Title, Variant | None] = Field({"experiment": None}, min_length=1)
    """Changes to the experiment, by name. A variant may also name another `experiment` file.
    Default: the experiment itself."""
    reference: Title | None = None
    """The variant that differences and baselines start from. Default: the first."""
    baselines: tuple[Baseline, ...] = ()
    """Variants derived from the reference."""
    seeds: Annotated[int, Field(ge=1, le=MAX_SEEDS)] | tuple[Seed, ...] = 5
    """How many seeds, counting from 0, or a list of them."""
    grid: Grid = Field(default_factory=dict)
    """Lists of values by dotted setting, to compare."""
    tune: Grid = Field(default_factory=dict)
    """Lists of values by dotted setting, to choose among on the validation rows."""
    metric: str | None = None
    """The column of `results.csv` to compare. Default: the task's main metric."""
    keep_runs: bool = True
    """Whether to keep each run's folder. Its report is kept either way."""
    _folder: Path = Path()

    def model_post_init(self, context: Any) -> None:
        self._folder = (context or {}).get("folder", Path()).absolute()

    @field_validator("seeds", "baselines")
    @classmethod
    def _distinct(cls, values: Any) -> Any:
        if isinstance(values, tuple) and len(frozenset(values)) < len(values):
            raise ValueError("a value is given twice")
        return values

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not self.seed_list:
            raise ValueError("seeds: give at least one")
        if self.reference_name not in self.variants:
            hint = suggestion(self.reference_name, self.variants)
            raise ValueError(f"reference: {self.reference!r} is not a variant; {hint}")
        return self

    def variant(self, name: str) -> Variant:
        return self.variants[name] or Variant()

    @property
    def folder(self) -> Path:
        """Where the relative paths among its settings start."""
        return self._folder

    @property
    def seed_list(self) -> list[int]:
        return list(range(self.seeds) if isinstance(self.seeds, int) else self.seeds)

    @property
    def reference_name(self) -> str:
        return self.reference or next(iter(self.variants))
