"""From a data set's config to the columns that a model sees."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from vfl.config.encoder import EncoderSettings
from vfl.config.party import Dataset
from vfl.data.table import Reading, Table, load_table
from vfl.encoders import encode, list_images
from vfl.errors import ConfigError
from vfl.train.modules import torch_threads


def read_dataset(
    dataset: Dataset,
    encoders: Sequence[EncoderSettings],
    reserved: Mapping[str, Reading] = {},
    types: Mapping[str, str] | None = None,
) -> Table:
    """The columns that `encoders` read are left raw, among the reserved ones."""
    images = list_images(dataset.data) if dataset.data.is_dir() and not reserved else None
    if images is None:
        raw: dict[str, Reading] = {encoder.column: "raw" for encoder in encoders}
        return load_table(dataset, reserved={**raw, **reserved}, types=types)
    if [encoder.column for encoder in encoders] != ["image"]:
        raise ConfigError(
            "a folder of images needs one encoder, such as `encoders: [{kind: image}]`"
        )
    return Table(images["id"], pl.DataFrame(height=images.height), images.select("image"))


def encoded(
    table: Table,
    index: np.ndarray,
    encoders: Sequence[EncoderSettings],
    *,
    folder: Path,
    cache: Path,
    threads: int,
    progress: Callable[[float], None],
) -> tuple[pl.DataFrame, np.ndarray]:
    """A frame with the encoders' outputs, and where the rows `index` of the table stand in it."""
    if not encoders:
        return table.features, index
    ids, columns = table.ids.gather(index), [column.gather(index) for column in table.features]
    with torch_threads(threads):
        for encoder in encoders:
            values = table.reserved[encoder.column].gather(index)
            columns.append(
                encode(values, encoder, folder=folder, cache=cache, progress=progress, ids=ids)
            )
    return pl.DataFrame(columns), np.arange(len(index))
