"""Rows and weights from a file that the label owner's own config names."""

import logging

import numpy as np
import polars as pl

from vfl.config.select import PrecomputedRows
from vfl.data.table import load_table
from vfl.errors import DataError
from vfl.select.base import HolderView, OwnerView, Selection, announce, announced

log = logging.getLogger(__name__)


def read_rows(source: PrecomputedRows) -> pl.DataFrame:
    """The columns `id` and `weight`. Without a weight in the file, it is null."""
    table = load_table(
        source, reserved={source.weight: "number"} if source.weight else {}, types={}
    )
    if source.weight is None:
        return pl.DataFrame({"id": table.ids, "weight": None})
    rows = pl.DataFrame({"id": table.ids, "weight": table.reserved[source.weight]}).drop_nulls()
    if not (rows["weight"].is_finite() & (rows["weight"] > 0)).all():
        raise DataError("precomputed weights must be positive numbers", str(source.data))
    return rows


def at_owner(view: OwnerView) -> Selection:
    given = view.precomputed
    found = view.ids.to_frame("id").with_row_index().join(given, on="id").sort("index")
    if not 0 < len(found) <= view.size:
        raise DataError(
            f"{len(found):,} of the precomputed rows are training rows, "
            f"where select.size allows 1 to {view.size:,}"
        )
    if lost := len(given) - len(found):
        log.warning("%d of %d precomputed rows are not training rows", lost, len(given))
    rows, weights = found["index"].to_numpy().astype(np.int64), found["weight"]
    announce(view, rows)
    return Selection(rows, None if weights.has_nulls() else weights.to_numpy())


def at_holder(view: HolderView) -> Selection:
    return Selection(announced(view))
