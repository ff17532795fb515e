"""The `select` section of a job, and the label owner's file of precomputed rows."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from vfl.config.base import Name, Settings
from vfl.config.source import Source
from vfl.maths.lsh import MAX_BITS

DEFAULT_SHARE = 0.02
DEFAULT_LEAST_ROWS = 1000
MAX_CLUSTERS = 1024


def _list_methods(schema: dict[str, Any]) -> None:
    from vfl.privacy.plan import methods

    schema["examples"] = list(methods())


class Select(Settings):
    method: str = Field("hacore", json_schema_extra=_list_methods)
    """How the rows to train on are chosen. Default: set by the recipe."""
    size: float | None = Field(None, gt=0)
    """A share of the training rows, or a count. Each party enforces it. Default: 2%, but at least
    1,000."""
    weights: Literal["method", "equal"] = "method"
    """Whether selected rows keep the weights of the `method`, or get `equal` ones."""
    bits: int | None = Field(None, ge=1, le=MAX_BITS)
    """In `hacore`, the signature's length over all parties. Default: 256 if the model predicts from
    signatures, else 128."""
    allocation: Literal["variance", "average"] = "variance"
    """In `hacore`, whether a party's share of the bits follows its columns' `variance`, or all get
    the `average`."""
    hashing: Literal["quantiles", "origin"] = "quantiles"
    """In `hacore`, whether hyperplanes cut at random `quantiles` of the data, or go through the
    `origin` as in the paper."""
    budget: Literal["proportional", "equal"] = "proportional"
    """In `hacore`, whether the classes get `proportional` or `equal` numbers of rows."""
    search: Literal["auto", "exact", "index", "tree"] = "auto"
    """In `hacore`, how the nearest medoid is found: `auto`, `exact`, `tree` or the paper's inverted
    `index`."""
    update: Literal["counting", "pairwise"] = "counting"
    """In `hacore`, how medoids are updated: `pairwise` or by the paper's bit `counting`."""
    iterations: int | None = Field(None, ge=1, le=100)
    """In `hacore`, the most rounds of k-medoids. Default: 3."""
    clusters: int | None = Field(None, ge=1, le=MAX_CLUSTERS)
    """In `treecss`, the clusters at each party. Default: the fewest that fill `size`."""
    penalty: float | None = Field(None, ge=0, le=1e12)
    """In `leverage` and `lewis`, the penalty in the scores. Default: `model.penalty`, or else 1."""
    variant: Literal["augmented", "plain", "sqlev"] = "augmented"
    """In `lewis`, the score: `augmented` is AugLewis, `plain` leaves the penalty out, and `sqlev`
    is the square root of the leverage."""
    plugin: Name | None = None
    """In `plugin`, the installed method's name."""
    options: dict[Name, str] | None = Field(None, max_length=64)
    """In `plugin`, that method's own settings, as text."""

    @field_validator("size")
    @classmethod
    def _share_or_count(cls, size: float | None) -> float | None:
        if size is not None and size >= 1 and (size == 1 or not size.is_integer()):
            raise ValueError(f"{size:g} is neither a share below 1 nor a whole count above 1")
        return size

    def rows(self, training_rows: int) -> int:
        """How many rows `size` asks for."""
        if self.size is None:
            wanted = max(round(DEFAULT_SHARE * training_rows), DEFAULT_LEAST_ROWS)
        else:
            wanted = max(round(self.size * training_rows), 1) if self.size < 1 else int(self.size)
        return min(wanted, training_rows)


class PrecomputedRows(Source):
    weight: str | None = None
    """The column of weights. Rows where it is empty are not selected. Default: equal weights."""
    uses_labels: bool = True
    """Whether true labels influenced the rows or weights. If so, a job with label protection
    refuses the file, since clients are told the rows."""

    @model_validator(mode="after")
    def _no_features(self) -> Self:
        self.refuse(["include", "exclude", "types", "date_format"], "on a file of rows")
        return self
