"""From a data set's config to its table."""

from collections.abc import Mapping, Sequence

import polars as pl

from vfl.config.encoder import EncoderSettings
from vfl.config.party import Dataset
from vfl.data.table import Reading, Table, load_table
from vfl.encoders import list_images
from vfl.errors import ConfigError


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
