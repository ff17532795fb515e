"""Tables for people: Parquet, or CSV that is safe to open in a spreadsheet."""

import io
import logging
from pathlib import Path

import polars as pl

from vfl.storage.files import write_file

log = logging.getLogger(__name__)

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?$"


def _as_text(cells: pl.Expr) -> pl.Expr:
    """An apostrophe keeps a spreadsheet from running a cell as a formula."""
    risky = cells.str.contains(_FORMULA) & ~cells.str.contains(_NUMBER)
    return pl.when(risky).then("'" + cells).otherwise(cells).name.keep()


def export(frame: pl.DataFrame, path: Path) -> None:
    data = io.BytesIO()
    if path.suffix.lower() == ".parquet":
        frame.write_parquet(data)
    else:
        header = pl.DataFrame({"name": frame.columns}).select(_as_text(pl.col("name")))
        header.transpose().write_csv(data, include_header=False)
        safe = frame.with_columns(_as_text(pl.col(pl.String)))
        safe.write_csv(data, include_header=False)
        if changed := sum(
            (safe[cells.name] != cells).sum() for cells in frame.select(pl.col(pl.String))
        ):
            log.warning(
                "%s: %d cells got a leading ' so that a spreadsheet does not run them; "
                "a .parquet file would keep them as they are",
                path,
                changed,
            )
    write_file(path, data.getvalue())
