"""Input past a limit is refused within a cap on memory and processor time."""

import subprocess
import sys

import polars as pl
import pytest

from vfl.data.limits import MAX_COLUMNS, MAX_ROWS

CAPPED = """
import resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from vfl.config.experiment import Experiment
from vfl.config.loading import load
from vfl.config.source import Source
from vfl.data.table import load_table
from vfl.errors import VflError
from vfl.labels.target import Target

for path in sorted(Path(sys.argv[1]).iterdir()):
    try:
        if path.suffix == ".yaml":
            load(Experiment, path)
        else:
            table = load_table(Source(data=path), reserved={"y": "text"})
            Target.fit("classification", table.reserved["y"], [0, 1])
    except VflError as error:
        print(path.name, error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")
def test_each_limit_is_named(tmp_path):
    def experiment(name, text):
        (tmp_path / f"{name}.yaml").write_text(f"task: regression\n{text}")

    experiment("bits", "select: {bits: 1000000000}")
    experiment("clients", f"clients: [{', '.join(f'c{n}' for n in range(65))}]")
    experiment("cut", "model: {cut: 1000000000}")
    with (tmp_path / "size.yaml").open("wb") as sparse:
        sparse.truncate(8 << 30)
    many = pl.select(id=pl.repeat(True, MAX_ROWS + 1)).with_columns(y="id")
    many.write_parquet(tmp_path / "rows.parquet")
    names = ["id", "y", *(f"x{n}" for n in range(MAX_COLUMNS))]
    (tmp_path / "columns.csv").write_text(f"{','.join(names)}\n{','.join('1' * len(names))}\n")
    pl.DataFrame({"id": range(3000), "y": range(3000)}).write_csv(tmp_path / "classes.csv")

    command = [sys.executable, "-c", CAPPED, tmp_path]
    said = dict(
        line.split(" ", 1) for line in subprocess.check_output(command, text=True).splitlines()
    )
    limits = {
        "bits.yaml": "4096",
        "clients.yaml": "64",
        "cut.yaml": "2048",
        "size.yaml": "256 KiB",
        "rows.parquet": f"{MAX_ROWS:,}",
        "columns.csv": f"{MAX_COLUMNS:,}",
        "classes.csv": "2,000",
    }
    assert [name for name, limit in limits.items() if limit not in said[name]] == []
