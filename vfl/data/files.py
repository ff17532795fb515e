"""Text files, workbooks and Parquet behind one interface, which yields their cells in pieces."""

import csv
import gzip
import io
import zipfile
import zlib
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import TextIO

import fastexcel
import polars as pl

from vfl.config.base import suggestion
from vfl.config.source import Source, file_format
from vfl.data.header import SEARCHED_ROWS, Header, filled, find_header, holds
from vfl.data.limits import MAX_ROWS, MAX_WORKBOOK_BYTES, check_limit
from vfl.errors import DataError

Piece = tuple[int, pl.Series]  # a column's position, and its next cells

_BATCH_CELLS = 4_000_000
_MIN_BATCH_ROWS = 8192  # so that the cost of each call is small in wide tables
_HEAD_CHARACTERS = 2**20
_SAMPLE_CELLS = 200_000
_UNREADABLE = (
    OSError,
    EOFError,
    zlib.error,
    zipfile.BadZipFile,
    csv.Error,
    fastexcel.FastExcelError,
    pl.exceptions.PolarsError,
)


class TableFile(ABC):
    header: Header
    separator: str | None = None
    has_nulls = False  # whether the format has its own way to say that a value is missing

    def __init__(self, source: Source) -> None:
        self.source = source
        self.path = source.data

    @abstractmethod
    def pieces(self, columns: Sequence[int]) -> Iterator[Piece]:
        """The columns' cells from top to bottom, a bounded number at a time."""

    @abstractmethod
    def sample(self, columns: Sequence[int]) -> list[str]:
        """The columns' text cells in the first rows."""

    def row_number(self, index: int) -> int:
        """The number that the file's owner would give to the data row at `index`."""
        return index + 1


class ParquetFile(TableFile):
    has_nulls = True

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        parts = _parts(self.path) if self.path.is_dir() else [self.path]
        nested = any(self.path not in (part, part.parent) for part in parts)
        self._scan = pl.scan_parquet(parts, glob=False, hive_partitioning=nested)
        self.header = Header(self.path, self._scan.collect_schema().names())
        self._rows = self._scan.select(pl.len()).collect().item()
        check_limit(self._rows, MAX_ROWS, "rows", str(self.path))

    def pieces(self, columns: Sequence[int]) -> Iterator[Piece]:
        # Batches of columns bound memory even where the whole file is one row group.
        step = max(1, 4 * _BATCH_CELLS // max(1, self._rows))
        for start in range(0, len(columns), step):
            batch = columns[start : start + step]
            yield from zip(batch, self._scan.select(pl.nth(batch)).collect(), strict=True)

    def sample(self, columns: Sequence[int]) -> list[str]:
        head = self._scan.select(pl.nth(columns)).select(pl.col(pl.String)).head(SEARCHED_ROWS)
        return [cell for column in head.collect() for cell in column.drop_nulls()]


class Grid(TableFile):
    """Rows of cells as people keep them, with titles above the header and empty rows below."""

    def __init__(self, source: Source, head: Sequence[Sequence[str]], keys: Sequence[str]) -> None:
        super().__init__(source)
        if not any(map(filled, head)):
            raise DataError("the data file is empty", str(self.path))
        self._header_row = find_header(head[:SEARCHED_ROWS], keys)
        self.header_cells = head[self._header_row]
        self.header = Header(self.path, self.header_cells)
        self._head = head[self._header_row + 1 :]
        self._gaps: list[int] = []  # for each empty row, the number of data rows above it

    @abstractmethod
    def batches(self) -> Iterator[pl.DataFrame]:
        """Every row below the header, with every column."""

    def pieces(self, columns: Sequence[int]) -> Iterator[Piece]:
        self._gaps, done = [], 0
        for batch in self.batches():
            empty = _empty_rows(batch)
            if len(empty):
                self._gaps += [done + row - i for i, row in enumerate(empty)]
                batch = batch.filter(
                    pl.repeat(True, batch.height, eager=True).scatter(empty, False)
                )
            self._check_unnamed(batch, done)
            done += batch.height
            check_limit(done + len(self._gaps), MAX_ROWS, "rows", str(self.path))
            yield from ((i, batch.to_series(i)) for i in columns)

    def sample(self, columns: Sequence[int]) -> list[str]:
        cells = (row[i] for row in self._head for i in columns if i < len(row))
        return list(islice(cells, _SAMPLE_CELLS))

    def row_number(self, index: int) -> int:
        return self._header_row + 2 + index + bisect_right(self._gaps, index)

    def _check_unnamed(self, batch: pl.DataFrame, done: int) -> None:
        """Only row numbers, in the first column, go without a name. Other cells have slipped."""
        for i, name in enumerate(self.header.names[1:], 1):
            if not name and len(rows := (~_is_empty(batch.to_series(i))).arg_true()):
                where = f"{self.path}, row {self.row_number(done + rows[0])}, column {i + 1}"
                raise DataError("a column with values has no name", where)


class TextFile(Grid):
    def __init__(self, source: Source, keys: Sequence[str]) -> None:
        self.source = source
        with self._open() as stream:
            text = stream.read(_HEAD_CHARACTERS)
        heads = {mark: _head_rows(text, mark) for mark in source.separator or ",;\t|"}
        self._separator = self.separator = max(heads, key=lambda mark: _fit(heads[mark], keys))
        super().__init__(source, heads[self._separator], keys)
        above = _records(io.StringIO(text, newline=""), self._separator)
        titles = list(islice(above, self._header_row))
        self._polars_can_read = (
            source.encoding == "utf-8"
            and f'{self._separator} "' not in text
            and text.count("\r") <= text.count("\r\n") + 1
            and not any("\n" in cell for row in titles for cell in row)
        )

    def batches(self) -> Iterator[pl.DataFrame]:
        """Read with polars, and from where it gives up, with the slower and more lenient `csv`."""
        names = [str(i) for i in range(len(self.header.names))]
        size, done = max(_MIN_BATCH_ROWS, _BATCH_CELLS // len(names)), 0
        if self._polars_can_read:
            scan = pl.scan_csv(
                self.path,
                separator=self._separator,
                skip_lines=self._header_row,
                new_columns=names,
                infer_schema=False,
                glob=False,
            )
            try:
                if self.path.stat().st_size > MAX_ROWS:  # counting is far quicker than parsing
                    rows = scan.select(pl.len()).collect().item()
                    check_limit(rows, MAX_ROWS, "rows", str(self.path))
                for batch in scan.collect_batches(chunk_size=size):
                    yield batch
                    done += batch.height
                return
            except pl.exceptions.PolarsError:
                pass
        rest = islice(self._rows(), done, None)
        while block := list(islice(rest, size)):
            columns = dict(zip(names, zip(*block, strict=True), strict=True))
            frame = pl.DataFrame(columns, schema=dict.fromkeys(names, pl.String))
            yield frame.select(pl.all().replace("", None))

    def _rows(self) -> Iterator[list[str]]:
        width, number = len(self.header.names), self._header_row + 1
        with self._open() as stream:
            records = _records(_noting_end(stream), self._separator)
            try:
                for row in islice(records, number, None):
                    number += 1
                    if len(row) > width and filled(row[width:]):
                        raise DataError(
                            "a row has more fields than the header",
                            f"{self.path}, row {number}: {len(row)} fields for {width} columns; "
                            f"put quotes around values that hold {self._separator!r}",
                        )
                    if row and row[-1].endswith(_END):
                        if row == [_END]:
                            return
                        raise csv.Error
                    yield row[:width] + [""] * (width - len(row))
            except csv.Error:
                where = f"{self.path}, near row {number}"
                raise DataError("a quote is not closed, or a field is too long", where) from None

    def _open(self) -> TextIO:
        path, encoding = self.source.data, self.source.encoding
        encoding = "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding
        if path.suffix.lower() == ".gz":
            return gzip.open(path, "rt", encoding=encoding, newline="")
        return path.open(encoding=encoding, newline="")


class Workbook(Grid):
    def __init__(self, source: Source, keys: Sequence[str]) -> None:
        with zipfile.ZipFile(source.data) as archive:
            unpacked = sum(part.file_size for part in archive.infolist())
        check_limit(unpacked, MAX_WORKBOOK_BYTES, "bytes in a workbook", str(source.data))
        self._book = fastexcel.read_excel(source.data)
        names = self._book.sheet_names
        if source.sheet is not None and source.sheet not in names:
            detail = f"{source.data} has no sheet {source.sheet!r}; "
            raise DataError("the sheet is missing", detail + suggestion(source.sheet, names))
        heads = {name: self._head_rows(name) for name in names if source.sheet in (None, name)}
        fitting = [name for name, head in heads.items() if _fit(head, keys)[0]]
        if len(fitting) > 1:
            detail = f"{source.data}: set `sheet` to one of {', '.join(fitting)}"
            raise DataError("several sheets could hold the table", detail)
        self._sheet = (fitting or list(heads))[0]
        super().__init__(source, heads[self._sheet], keys)

    def _head_rows(self, sheet: str) -> list[list[str]]:
        head = self._book.load_sheet(
            sheet, header_row=None, skip_rows=0, n_rows=SEARCHED_ROWS, dtypes="string"
        )
        return [[cell or "" for cell in row] for row in head.to_polars().rows()]

    def batches(self) -> Iterator[pl.DataFrame]:
        sheet = self._book.load_sheet(
            self._sheet, header_row=None, skip_rows=self._header_row + 1, schema_sample_rows=None
        )
        yield sheet.to_polars()


@contextmanager
def open_table(source: Source, keys: Sequence[str]) -> Iterator[TableFile]:
    """Open the table whose header names the `keys`. Failures to read it become data errors."""
    path = source.data
    try:
        if not (path.is_file() or path.is_dir()):
            raise DataError("the data file is missing", str(path))
        match file_format(path):
            case "parquet":
                yield ParquetFile(source)
            case "workbook":
                yield Workbook(source, keys)
            case "text":
                yield TextFile(source, keys)
    except UnicodeError:
        raise DataError(
            "the data file is not in the expected encoding",
            f"{path} is not {source.encoding} text; set `encoding`, such as cp1252 or utf-16",
        ) from None
    except _UNREADABLE as error:
        reason = str(error).partition("\n")[0]
        raise DataError("the data file cannot be read", f"{path}: {reason}") from error


def _parts(folder: Path) -> list[Path]:
    """The Parquet files under a folder, without Spark's _SUCCESS, _temporary and .crc files."""
    parts = [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and (not path.suffix or file_format(path) == "parquet")
        and not any(name[0] in "._" for name in path.relative_to(folder).parts)
    ]
    if not parts:
        raise DataError("the data folder holds no Parquet files", str(folder))
    return parts


# `csv` lets a quote that is never closed swallow the rest of the file. This last line shows it.
_END = "\0end"


def _noting_end(lines: Iterable[str]) -> Iterator[str]:
    yield from lines
    yield _END


def _records(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _head_rows(text: str, separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    try:
        rows.extend(islice(_records(io.StringIO(text, newline=""), separator), 1000))
    except csv.Error:  # with the wrong separator, a long line is one overlong field
        return rows or [[text[:100]]]
    return rows


def _fit(rows: Sequence[Sequence[str]], keys: Sequence[str]) -> tuple[bool, int]:
    """Whether the rows have a header that names the `keys`, and its width."""
    header = rows[find_header(rows[:SEARCHED_ROWS], keys)] if rows else []
    return holds(header, keys), filled(header)


def _is_empty(cells: pl.Series) -> pl.Series:
    if cells.dtype != pl.String:
        return cells.is_null()
    return (cells.str.strip_chars() == "").fill_null(True)


def _empty_rows(batch: pl.DataFrame) -> pl.Series:
    rows = _is_empty(batch.to_series(0)).arg_true()
    for column in batch:
        if rows.is_empty():
            break
        rows = rows.filter(_is_empty(column.gather(rows)))
    return rows
