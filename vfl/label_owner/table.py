"""The label owner's table: its labelled rows, and how they are to be split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from vfl.align.split import Alignment, hashed, parts_by_name, parts_in_order
from vfl.config.encoder import EncoderSettings
from vfl.config.job import Job
from vfl.config.party import LabelledDataset
from vfl.data.ids import KEY_SEPARATOR
from vfl.data.table import Reading, Table
from vfl.errors import DataError
from vfl.party.tables import read_dataset


@dataclass(frozen=True)
class Labelled:
    table: Table  # only the rows that have a label
    labels: pl.Series
    unlabelled: int


def read_labelled(
    dataset: LabelledDataset,
    job: Job,
    encoders: Sequence[EncoderSettings],
    types: Mapping[str, str] | None = None,
) -> Labelled:
    """With a trained model's `types`, the columns that decide the split are not needed."""
    ways: list[tuple[str | None, Reading]] = [
        (dataset.label, "number" if job.task == "regression" else "text")
    ]
    if types is None:
        ways += [(dataset.group, "text"), (dataset.time, "order"), (dataset.part, "text")]
    table = read_dataset(dataset, encoders, {name: way for name, way in ways if name}, types)
    labels = table.reserved[dataset.label]
    known = (labels.fill_nan(None) if labels.dtype.is_float() else labels).is_not_null()
    if not known.any():
        raise DataError("no row has a label", f"column {dataset.label!r} of {dataset.data}")
    if not known.all():
        features = table.features.filter(known) if table.features.width else table.features
        table = Table(table.ids.filter(known), features, table.reserved.filter(known))
    return Labelled(table, table.reserved[dataset.label], len(labels) - len(table.ids))


def draw_split(dataset: LabelledDataset, job: Job, table: Table, index: np.ndarray) -> Alignment:
    """Split the common rows. No label has a say in this, since the clients are told the result."""
    ids = table.ids.gather(index)
    if name := dataset.part or dataset.time or dataset.group:
        column = table.reserved[name].gather(index)
        if column.has_nulls():
            detail = f"{name!r} is empty in {column.null_count():,} rows"
            raise DataError("the column to split by has gaps", detail)
    elif len(dataset.id_columns) > 1:
        column = ids.str.split_exact(KEY_SEPARATOR, 1).struct[0]  # the entity
    else:
        column = ids
    if dataset.part:
        parts = parts_by_name(column)
    else:
        positions = column.to_numpy() if dataset.time else hashed(column, job.seed)
        parts = parts_in_order(positions, job.split)
    return Alignment.draw(index, ids, parts, job.split, job.seed)
