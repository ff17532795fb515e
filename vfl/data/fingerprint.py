"""A digest of a table's content that depends on neither chunking nor a library's own hash."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
import polars as pl

from vfl.data.text import is_text

_VERSION = b"vfl table 1"
_BLOCK_ROWS = 2**18


def fingerprint(columns: Iterable[pl.Series]) -> str:
    digest = hashlib.sha256(_VERSION)
    for column in columns:
        digest.update(f"{len(column.name)}:{column.name}:{len(column)}:".encode())
        for start in range(0, len(column), _BLOCK_ROWS):
            for part in _encode(column.slice(start, _BLOCK_ROWS)):
                digest.update(part)
    return digest.hexdigest()


def _encode(cells: pl.Series) -> Iterator[bytes]:
    yield np.packbits(cells.is_null().to_numpy()).tobytes() if cells.has_nulls() else b"full"
    cells = cells.drop_nulls()
    if is_text(cells):
        text = cells.cast(pl.String)
        yield from _encode(text.str.len_bytes().cast(pl.UInt32))
        yield text.str.join("").cast(pl.Binary).item()
    elif cells.dtype == pl.Binary:
        yield from _encode(cells.bin.size().cast(pl.UInt32))
        yield from cells
    elif cells.dtype == pl.Struct:
        for field in cells.struct.unnest():
            yield from _encode(field)
    elif cells.dtype.is_nested():
        lists = cells.arr.to_list() if cells.dtype == pl.Array else cells
        yield from _encode(lists.list.len().cast(pl.UInt32))
        yield from _encode(lists.explode())
    elif cells.dtype == pl.Decimal:
        yield from _encode(cells.cast(pl.String))
    elif len(cells):
        values = cells.to_physical().to_numpy()
        little = values.dtype.newbyteorder("<")
        yield little.str.encode() + values.astype(little, copy=False).tobytes()
