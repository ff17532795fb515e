"""The `select` section of a job."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from vfl.config.base import Settings, suggestion

DEFAULT_SHARE = 0.02
DEFAULT_LEAST_ROWS = 1000
MAX_BITS = 4096

# The settings that each method reads. Any other is refused, so none is silently ignored.
METHOD_SETTINGS: dict[str, set[str]] = {
    "hacore": {"size", "bits", "allocation", "budget", "search", "update", "iterations"},
    "random": {"size"},
    "rotating": {"size"},
    "all": set(),
    "none": set(),
}


class Select(Settings):
    method: str = Field("hacore", examples=list(METHOD_SETTINGS))
    """How the rows to train on are chosen."""
    size: float | None = Field(None, gt=0)
    """A share of the training rows below 1, or a count. Left out: 2%, but at least 1,000."""
    bits: int | None = Field(None, ge=1, le=MAX_BITS)
    """The length of a row's signature over all parties. Left out: the recipe's."""
    allocation: Literal["variance", "average"] = "variance"
    """Whether a party's share of the bits follows its spread, or is equal."""
    budget: Literal["proportional", "equal"] = "proportional"
    """How the medoids are divided among the classes."""
    search: Literal["auto", "exact", "index", "tree"] = "auto"
    """The nearest-medoid search; `index` is the paper's inverted index."""
    update: Literal["counting", "pairwise"] = "counting"
    """The medoid update; `counting` is the paper's bit counting."""
    iterations: int | None = Field(None, ge=1, le=100)
    """Rounds of k-medoids."""

    @field_validator("method")
    @classmethod
    def _known(cls, method: str) -> str:
        if method not in METHOD_SETTINGS:
            raise ValueError(f"unknown method {method!r}; {suggestion(method, METHOD_SETTINGS)}")
        return method

    @field_validator("size")
    @classmethod
    def _share_or_count(cls, size: float | None) -> float | None:
        if size is not None and size >= 1 and (size == 1 or not size.is_integer()):
            raise ValueError(f"{size:g} is neither a share below 1 nor a whole count above 1")
        return size

    @model_validator(mode="after")
    def _nothing_ignored(self) -> Self:
        self.refuse(
            set(type(self).model_fields) - METHOD_SETTINGS[self.method] - {"method"},
            f"with method {self.method}",
        )
        return self

    def rows(self, training_rows: int) -> int:
        """How many rows to select."""
        if self.method in ("all", "none"):
            return training_rows if self.method == "all" else 0
        if self.size is None:
            wanted = max(round(DEFAULT_SHARE * training_rows), DEFAULT_LEAST_ROWS)
        else:
            wanted = max(round(self.size * training_rows), 1) if self.size < 1 else int(self.size)
        return min(wanted, training_rows)
