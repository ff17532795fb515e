"""A label owner whose other columns turn out to hold nothing for a model."""

import polars as pl
import pytest

from tests.serving.helpers import OWNER, changed, ids_of, scorer
from tests.support import federation, make_tables

JOBS = {
    "hacore": {},
    "treecss": {"select": {"method": "treecss", "size": 200}},
    "solver": {"select": {"method": "lewis"}, "model": {"kind": "linear", "penalty": 1}},
}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """One name recurs in the owner's table, but only among ids that no client holds."""
    folder = tmp_path_factory.mktemp("names")
    values = make_tables(folder, rows=600)
    path = values["local"]["label_owner"]["data"]
    table = pl.read_parquet(path).with_columns(name="Mx " + pl.col("id"))
    strangers = table.head(5).with_columns(id="x" + pl.col("id"), name=pl.lit("Mx Smith"))
    pl.concat([table, strangers]).write_parquet(path)
    with federation(folder, values) as started:
        yield started


@pytest.mark.parametrize("job", JOBS)
def test_the_job_runs_without_them(running, job):
    report = running.train(**JOBS[job])
    assert "left out: 'name'" in report["warnings"][0]
    assert report["metrics"]["test"]["auc"] > 0.95


def test_ids_outside_its_own_table_are_predicted(running):
    report = running.train()
    ids = ids_of(running, report)
    before = scorer(running, report).predict(ids)
    assert set(before["status"]) == {"ok"}
    with changed(running, OWNER, lambda table: table.filter(~pl.col("id").is_in(ids.implode()))):
        assert scorer(running, report).predict(ids).equals(before)
