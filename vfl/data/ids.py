"""Ids are text. This module spells and checks them, and explains why two parties' may not match."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, fields
from typing import Self

import polars as pl

from vfl.config.source import KEY_SEPARATOR
from vfl.data.limits import MAX_ID_BYTES
from vfl.data.text import CellError, as_text, spread_sample


def id_text(cells: pl.Series) -> pl.Series:
    """One id column as trimmed text, with null for empty cells."""

    def refuse(faulty: pl.Series, cause: str, advice: str) -> None:
        if faulty.any():
            raise CellError(cause, cells, faulty, advice)

    text = as_text(cells)
    if cells.dtype.is_integer():
        return text
    rounded = "ids have lost digits", "was rounded as a number; export the ids as text"
    if cells.dtype.is_float():
        # Spreadsheets keep 15 digits.
        refuse(
            cells.fill_nan(None).abs() >= (2**24 if cells.dtype == pl.Float32 else 1e15), *rounded
        )
    refuse(text.str.contains(r"^\d(?:[.,]\d+)?[eE]\+\d\d$"), *rounded)
    too_long = f"an id is longer than the limit of {MAX_ID_BYTES} bytes"
    refuse(text.str.len_bytes() > MAX_ID_BYTES, too_long, "is too long")
    reserved = text.str.contains(KEY_SEPARATOR, literal=True)
    refuse(reserved, "an id holds a control character", "holds U+001F")
    return text


def join_key(parts: Sequence[pl.Series]) -> pl.Series:
    """Join the parts of a key. It is null if any part is."""
    ids = parts[0]
    for part in parts[1:]:
        ids = ids + KEY_SEPARATOR + part
    return ids.rename("id")


def repeats(ids: pl.Series) -> pl.Series:
    """The rows whose id has come before."""
    # Sorted hashes clear a table of unique ids in a fraction of the memory of a hash table.
    hashes = ids.hash().to_numpy(writable=True)
    hashes.sort()
    if (hashes[1:] != hashes[:-1]).all():
        return pl.Series(dtype=pl.UInt32)
    return (~ids.is_first_distinct()).arg_true()


def looks_like_heading(first: str, others: pl.Series) -> bool:
    """Whether the top cell of a list of ids is its heading. When in doubt, it is an id."""
    if re.search(r"(?i:(^|[\W_])(ids?|key|name|number))$|[a-z](Id|ID)$", first):
        return not others.str.ends_with(first[-2:]).any()
    if re.search(r"[\d@]", first) or not others.count():
        return False
    marked = others.drop_nulls().str.contains(r"[\d@]").all()
    hexadecimal = re.fullmatch(r"(?i)[a-f-]+", first)
    return marked and not hexadecimal


@dataclass(frozen=True)
class IdShape:
    """Coarse facts about how most of a party's ids are written. They reveal no id."""

    upper: bool
    lower: bool
    leading_zeros: bool
    trailing_point_zero: bool
    digits: bool
    parts: int

    def to_int(self) -> int:
        return sum(int(value) << bit for bit, value in enumerate(astuple(self)))

    @classmethod
    def from_int(cls, packed: int) -> Self:
        *flags, _ = fields(cls)
        values = {flag.name: bool(packed >> bit & 1) for bit, flag in enumerate(flags)}
        return cls(**values, parts=packed >> len(flags))


def id_shape(ids: pl.Series) -> IdShape:
    sample = spread_sample(ids, 10_000)

    def share(pattern: str) -> float:
        return int(sample.str.contains(pattern).sum()) / max(1, len(sample))

    return IdShape(
        upper=share(r"\p{Lu}") > 0.5,
        lower=share(r"\p{Ll}") > 0.5,
        leading_zeros=share(r"(^|\x1f)0\d+($|\x1f)") > 0.05,
        trailing_point_zero=share(r"\d\.0+($|\x1f)") > 0.5,
        digits=share(r"^[\d\x1f]+$") > 0.5,
        parts=sample[0].count(KEY_SEPARATOR) + 1 if len(sample) else 1,
    )


def overlap_hint(shapes: Mapping[str, IdShape]) -> str:
    """The likely cause of an empty or tiny overlap, or "" if the parties write ids alike."""
    if len({shape.parts for shape in shapes.values()}) > 1:
        counts = ", ".join(f"{shape.parts} at {name}" for name, shape in shapes.items())
        return f"the keys have different numbers of parts: {counts}"
    for trait, difference in (
        ("trailing_point_zero", 'ids end in ".0" at {} but not at {}'),
        ("digits", "ids are all digits at {} but not at {}: look for a prefix or another column"),
        ("leading_zeros", "ids have leading zeros at {} but not at {}"),
        ("upper", "letter case differs: ids have upper-case letters at {} but not at {}"),
        ("lower", "letter case differs: ids have lower-case letters at {} but not at {}"),
    ):
        having = [name for name, shape in shapes.items() if getattr(shape, trait)]
        lacking = [name for name in shapes if name not in having]
        if having and lacking:
            return difference.format(", ".join(having), ", ".join(lacking))
    return ""
