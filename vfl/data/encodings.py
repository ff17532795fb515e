"""How each type of column becomes float32 inputs of a model.

An encoding is fitted to a column's training rows. It writes into `out`, [width, rows], and each
row's result depends on that row alone.
"""

import hashlib
import math
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict, Field

from vfl.data.drift import Histogram, quantile_edges

_MIN_MISSING_SHARE = 0.005  # rarer gaps are not worth an indicator
_MAX_SPREADS = 50.0  # no ordinary value is farther from the mean once scaled
_HUGE = np.float64(1e150)  # squares of larger values overflow
_MAX_ONE_HOT = 64
_MAX_CATEGORIES = 10_000
_MIN_CATEGORY_ROWS = 5
_CODE_BITS = 16
_PERIODS = {"day": 86_400.0, "week": 7 * 86_400.0, "year": 365.2425 * 86_400.0}


class _Encoding(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    column: str


class Number(_Encoding):
    """Standardised, or only centred if 0/1. Gaps take the mean, and outliers stop at a bound."""

    type: Literal["number", "boolean"]
    mean: float
    scale: float
    bound: float  # the largest distance from the mean; 0 for a constant column
    missing_share: float | None  # None: no indicator
    edges: list[float]
    histogram: Histogram

    @classmethod
    def fit(cls, cells: pl.Series) -> Self:
        values = _floats(cells)
        finite = values[np.abs(values) < _HUGE].astype(np.float64)
        finite.sort()
        mean, scale, bound = _location_and_scale(_without_outliers(finite))
        missing = float(np.isnan(values).mean())
        edges = quantile_edges(finite)
        return cls(
            column=cells.name,
            type="boolean" if cells.dtype == pl.Boolean else "number",
            mean=mean,
            scale=scale,
            bound=bound,
            missing_share=missing if _MIN_MISSING_SHARE <= missing < 1 else None,
            edges=edges,
            histogram=Histogram.of(_bin_counts(values, edges)),
        )

    @cached_property
    def names(self) -> list[str]:
        indicator = [] if self.missing_share is None else [f"{self.column} is missing"]
        return [self.column, *indicator] if self.bound else indicator

    def encode(self, cells: pl.Series, out: np.ndarray) -> None:
        values = _floats(cells)
        missing = np.isnan(values)
        if self.bound:
            centred = np.subtract(values, self.mean, dtype=np.float64)
            centred.clip(-self.bound, self.bound, out=centred)
            np.multiply(centred, 1 / self.scale, out=out[0])
            out[0][missing] = 0
        if self.missing_share is not None:
            np.subtract(missing, self.missing_share, out=out[-1])

    def drift(self, cells: pl.Series) -> str | None:
        values = _floats(cells)
        counts = _bin_counts(values, self.edges)
        if not self.histogram.differs_from(counts):
            return None
        if change := self.histogram.change_in_bin(-1, counts):
            return f"is missing in {change}"
        finite = values[np.abs(values) < _HUGE]
        now = finite.sum(dtype=np.float64) / max(1, len(finite))
        return f"has other values than in training (mean {now:.4g}, was {self.mean:.4g})"


class Date(_Encoding):
    """The time itself, and its phase in each of day, week and year that the training rows cover."""

    type: Literal["date"] = "date"
    seconds: Number
    cycles: list[Literal["day", "week", "year"]]

    @classmethod
    def fit(cls, cells: pl.Series) -> Self:
        seconds = _seconds(cells)
        known = seconds.drop_nulls().to_numpy()
        cycles = [
            cycle
            for cycle, period in _PERIODS.items()
            if len(known) and np.ptp(known) > 0.9 * period and np.ptp(known % period) > 0.1 * period
        ]
        return cls.model_validate(
            {"column": cells.name, "seconds": Number.fit(seconds), "cycles": cycles}
        )

    @cached_property
    def names(self) -> list[str]:
        waves = [
            f"{self.column} {cycle} {wave}" for cycle in self.cycles for wave in ("sin", "cos")
        ]
        return waves + self.seconds.names

    def encode(self, cells: pl.Series, out: np.ndarray) -> None:
        seconds = _seconds(cells)
        for i, cycle in enumerate(self.cycles):
            turns = seconds.to_numpy() / _PERIODS[cycle]
            angle = (2 * np.pi * (turns - np.floor(turns))).astype(np.float32)
            out[2 * i : 2 * i + 2] = np.where(np.isnan(angle), 0, [np.sin(angle), np.cos(angle)])
        self.seconds.encode(seconds, out[2 * len(self.cycles) :])

    def drift(self, cells: pl.Series) -> str | None:
        """Dates move on as a matter of course, so only their gaps are compared."""
        counts = np.array([cells.count(), cells.null_count()])
        change = self.seconds.histogram.change_in_bin(-1, counts)
        return change and f"is missing in {change}"


class Category(_Encoding):
    """Centred one-hot columns for the commonest values; a missing value is a value like any other.

    Each less common value gets a fixed pattern of signs in a few shared columns, which tells it
    from the others. Rare and unseen values get neither.
    """

    type: Literal["category"] = "category"
    values: list[str | None]  # commonest first
    counts: list[int]  # of each value, and then of all the rare ones

    @classmethod
    def fit(cls, cells: pl.Series) -> Self:
        counted = cells.rename("value").value_counts().cast({"value": pl.String})
        if counted.height > _MAX_ONE_HOT:
            counted = counted.filter(pl.col("count") >= _MIN_CATEGORY_ROWS)
        common = counted.sort("count", "value", descending=[True, False]).head(_MAX_CATEGORIES)
        counts = common["count"].to_list()
        values = common["value"].to_list()
        return cls(column=cells.name, values=values, counts=[*counts, len(cells) - sum(counts)])

    @cached_property
    def names(self) -> list[str]:
        if np.count_nonzero(self.counts) < 2:
            return []
        names = [
            f"{self.column} is missing" if value is None else f"{self.column}={value}"
            for value in self.values[:_MAX_ONE_HOT]
        ]
        bits = _CODE_BITS if len(self.values) > _MAX_ONE_HOT else 0
        return names + [f"{self.column} code {bit}" for bit in range(bits)]

    @cached_property
    def _lookup(self) -> "_Lookup":
        table = np.zeros((len(self.names), len(self.counts)))
        for i, value in enumerate(self.values):
            if i < _MAX_ONE_HOT:
                table[i, i] = 1
            else:
                table[_MAX_ONE_HOT:, i] = _sign_code(value or "")
        table -= np.average(table, axis=1, weights=self.counts)[:, None]
        if not self.counts[-1]:
            table[:, -1] = 0  # training had no rare values to learn from, so unseen means average
        return _Lookup(self.values, table.astype(np.float32))

    def encode(self, cells: pl.Series, out: np.ndarray) -> None:
        self._lookup.table.take(self._lookup.positions(cells), axis=1, out=out, mode="clip")

    def drift(self, cells: pl.Series) -> str | None:
        counts = np.bincount(self._lookup.positions(cells), minlength=len(self.counts))
        trained, counts = Histogram.of(_pooled(np.array(self.counts))), _pooled(counts)
        if change := trained.change_in_bin(-1, counts):
            return f"has rare or unseen values in {change}"
        return (
            "has another mix of values than in training" if trained.differs_from(counts) else None
        )


class Embedding(_Encoding):
    """An encoder's output: centred, and scaled by one factor, which keeps its geometry."""

    type: Literal["embedding"] = "embedding"
    mean: list[float]
    scale: float

    @classmethod
    def fit(cls, cells: pl.Series) -> Self:
        vectors = cells.drop_nulls().to_numpy()
        vectors = vectors[np.isfinite(vectors).all(axis=1)]
        mean = vectors.sum(axis=0, dtype=np.float64) / max(1, len(vectors))
        vectors -= mean.astype(vectors.dtype)
        squares = np.einsum("ij,ij->i", vectors, vectors).sum(dtype=np.float64)
        scale = math.sqrt(squares / max(1, vectors.size)) or 1.0
        return cls(column=cells.name, mean=mean.tolist(), scale=scale)

    @cached_property
    def names(self) -> list[str]:
        return [f"{self.column}[{i}]" for i in range(len(self.mean))]

    def encode(self, cells: pl.Series, out: np.ndarray) -> None:
        np.subtract(cells.to_numpy().T, np.array(self.mean, np.float32)[:, None], out=out)
        out /= self.scale
        out[~np.isfinite(out)] = 0

    def drift(self, cells: pl.Series) -> str | None:
        out = np.empty((len(self.mean), len(cells)), np.float32)
        self.encode(cells, out)
        shift = math.sqrt(np.square(out.mean(axis=1)).mean())
        moved = shift > 0.5 + 4 / math.sqrt(len(cells))
        return "has other content than in training" if moved else None


Encoding = Annotated[Number | Date | Category | Embedding, Field(discriminator="type")]


def fit_encoding(cells: pl.Series) -> Encoding:
    if cells.dtype == pl.Array:
        return Embedding.fit(cells)
    if cells.dtype in (pl.Date, pl.Datetime):
        return Date.fit(cells)
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        return Number.fit(cells)
    return Category.fit(cells)


class _Lookup:
    """The position of each value, and in `table`, [width, values + 1], its encoding."""

    def __init__(self, values: list[str | None], table: np.ndarray) -> None:
        self.table = table
        self._other = len(values)
        self._positions = {value: i for i, value in enumerate(values)}
        named = [value for value in values if value is not None]
        self._enum = pl.Enum(named)
        self._by_code = np.array([*map(self._positions.get, named), self._other])

    def positions(self, cells: pl.Series) -> np.ndarray:
        if len(cells) <= 256:  # a dictionary answers before polars has planned its query
            found = [self._positions.get(value, self._other) for value in cells.to_list()]
            return np.array(found, np.intp)
        codes = cells.cast(self._enum, strict=False).to_physical().cast(pl.Int32).fill_null(-1)
        positions = self._by_code[codes.to_numpy()]
        if cells.has_nulls():
            positions[cells.is_null().to_numpy()] = self._positions.get(None, self._other)
        return positions


def _floats(cells: pl.Series) -> np.ndarray:
    """The cells as numbers, with NaN for null."""
    values = cells.to_numpy() if cells.dtype != pl.Boolean else cells.cast(pl.Int8).to_numpy()
    return values if values.dtype.kind in "iuf" else values.astype(np.float64)


def _seconds(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.Datetime("us")).to_physical() / 1e6


def _without_outliers(ordered: np.ndarray) -> np.ndarray:
    """Drop values that stand far apart from the rest, as 999999 does among ages.

    A heavy tail stays whole: it thins out gradually, with no twentyfold gap in the distances from
    the median, and ends within fifty times the distance that holds 99% of it. So does a large
    group of varied values beyond a gap, which is a second population and not a code for "unknown".
    """
    if not len(ordered) or ordered[0] == ordered[-1]:
        return ordered
    median = ordered[len(ordered) // 2]
    sides = [median - ordered[ordered < median][::-1], ordered[ordered > median] - median]
    apart = np.sort(np.concatenate(sides), kind="stable")  # merges the two sorted runs
    reach = 50 * apart[math.ceil(0.99 * len(apart)) - 1]
    tail = apart[math.ceil(0.8 * len(apart)) - 1 :]
    for gap in np.flatnonzero(tail[1:] > 20 * tail[:-1]):
        beyond = tail[gap + 1 :]
        if len(beyond) <= 0.02 * len(apart) or len(np.unique(beyond)) <= 3:
            reach = min(reach, tail[gap])
            break
    return ordered if reach >= apart[-1] else ordered[np.abs(ordered - median) <= reach]


def _location_and_scale(ordered: np.ndarray) -> tuple[float, float, float]:
    """The mean, the scale, and the bound on distances from the mean."""
    if not len(ordered) or ordered[0] == ordered[-1]:
        return 0.0, 1.0, 0.0
    mean = float(ordered.mean())
    if ordered[0] == 0 and ordered[np.searchsorted(ordered, 0, "right")] == ordered[-1] == 1:
        return mean, 1.0, 4.0
    farthest = float(max(mean - ordered[0], ordered[-1] - mean))
    scale = max(float(ordered.std()), farthest / _MAX_SPREADS, 1e-300)
    return mean, scale, max(8 * scale, 1.25 * farthest)


def _bin_counts(values: np.ndarray, edges: list[float]) -> np.ndarray:
    """Counts between the edges, and last of NaN."""
    known = len(values) - np.count_nonzero(np.isnan(values))
    below = [np.count_nonzero(values < edge) for edge in edges]
    return np.diff([0, *below, known, len(values)])


def _pooled(counts: np.ndarray) -> np.ndarray:
    """The ten commonest categories, the other known ones together, and the rare ones."""
    return np.array([*counts[:-1][:10], counts[10:-1].sum(), counts[-1]])


def _sign_code(value: str) -> np.ndarray:
    """A vector of length 1, like a one-hot row, that depends on the value alone."""
    digest = hashlib.blake2b(value.encode(), digest_size=_CODE_BITS // 8).digest()
    return (2.0 * np.unpackbits(np.frombuffer(digest, np.uint8)) - 1) / math.sqrt(_CODE_BITS)
