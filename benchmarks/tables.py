"""The public tables that the benchmarks use, and how each is prepared."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@dataclass(frozen=True)
class Table:
    file: str
    metric: str
    task: str
    label: str
    transform: Callable[[pl.Expr], pl.Expr] | None = None
    drops: tuple[str, ...] = ()


TABLES = {
    "covtype": Table("covtype.parquet", "accuracy", "classification", "Cover_Type"),
    "adult": Table("adult.parquet", "accuracy", "classification", "income"),
    # A call's duration is known only once its outcome is.
    "bank_marketing": Table(
        "bank_marketing.parquet", "auc", "classification", "y", drops=("duration",)
    ),
    "creditcard": Table("creditcard.csv", "average_precision", "classification", "Class"),
    "sgemm": Table(
        "sgemm.parquet",
        "rmse",
        "regression",
        "Run1 (ms)",
        pl.Expr.log,
        drops=("Run2 (ms)", "Run3 (ms)", "Run4 (ms)"),
    ),
    "beijing_air": Table("beijing_air.parquet", "rmse", "regression", "PM2.5", drops=("No",)),
    "blogfeedback": Table(
        "blogfeedback.parquet", "rmse", "regression", "comments_24h", pl.Expr.log1p
    ),
}


def prepare(name: str, folder: Path, data: Path = DATA) -> Path:
    """Write a table's labelled rows to `folder`, with its transform and drops applied.

    `data` is the folder that holds the table's file, or that file itself.
    """
    table = TABLES[name]
    source = data if data.is_file() else data / table.file
    if source.suffix == ".csv":
        frame = pl.read_csv(source, infer_schema_length=None)
    else:
        frame = pl.read_parquet(source)
    frame = frame.drop(table.drops).drop_nulls(table.label)
    if table.transform:
        frame = frame.with_columns(table.transform(pl.col(table.label)))
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.parquet"
    frame.write_parquet(path)
    return path
