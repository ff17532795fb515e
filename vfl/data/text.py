"""Cells as text, and the ways in which files say that a value is missing."""

import polars as pl

# Missing in any column.
NULL_WORDS = ["na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "(null)", "\\n"]
# Missing among numbers, dates and booleans, but possible names of categories.
PLACEHOLDERS = [
    *NULL_WORDS,
    *("none", "nil", "missing", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "."),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
]

_PADDING = " \t\r\n\0\u00a0\u2007\u200b\u202f\u3000\ufeff"
_UNTIDY = r"^$|^ | $|[^ -~]"


class CellError(Exception):
    """A cell cannot be read. Whoever knows the file adds its name, the row and the column."""

    def __init__(self, cause: str, cells: pl.Series, faulty: pl.Series, advice: str) -> None:
        super().__init__(cause)
        self.cause = cause
        self.index: int = faulty.arg_true()[0]
        self.problem = f"{str(cells[self.index])[:40]!r} {advice}"


def is_text(cells: pl.Series) -> bool:
    return isinstance(cells.dtype, pl.String | pl.Categorical | pl.Enum)


def as_text(cells: pl.Series) -> pl.Series:
    """Spell cells as a CSV file would, trimmed, with null for empty ones."""
    if cells.dtype.is_float() or cells.dtype.is_decimal():
        spelled = cells.fill_nan(None) if cells.dtype.is_float() else cells
        return spelled.cast(pl.String).str.replace(r"\.0+$", "")
    if cells.dtype == pl.Datetime:
        return cells.dt.to_string("%Y-%m-%d %H:%M:%S%.f").str.strip_suffix(" 00:00:00")
    if not (is_text(cells) or cells.dtype == pl.Binary):
        return cells.cast(pl.String)
    text = cells.cast(pl.String)
    if not text.str.contains(_UNTIDY).any():
        return text
    text = text.str.strip_chars(_PADDING).str.normalize("NFC")
    text = text.str.replace_all("\N{NO-BREAK SPACE}", " ", literal=True)
    return _nulled(text, text == "")


def without(text: pl.Series, words: list[str]) -> pl.Series:
    """Replace the `words`, in any letter case, with null."""
    suspects = text.filter(text.str.len_bytes() <= max(map(len, words))).unique()
    found = suspects.filter(suspects.str.to_lowercase().is_in(words))
    return _nulled(text, text.is_in(found.implode())) if len(found) else text


def spread_sample(cells: pl.Series, size: int) -> pl.Series:
    """About `size` of the cells that are not null, from top to bottom."""
    present = cells.drop_nulls()
    return present.gather_every(max(1, len(present) // size))


def _nulled(text: pl.Series, mask: pl.Series) -> pl.Series:
    return text.set(mask.fill_null(False), None) if mask.any() else text
