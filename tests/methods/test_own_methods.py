"""Precomputed rows, and the plug-in that docs/methods.md shows."""

import re
import sys
import tomllib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml

from tests.methods.pooled import OWNER, Pooled, with_policy
from tests.support import federation, make_tables
from vfl.errors import ConfigError, DataError, RefusedError, VflError

PAGE = (Path(__file__).parents[2] / "docs" / "methods.md").read_text()
MODEL = {"model": {"kind": "linear", "penalty": 1}}
GREEDY = """
import numpy as np
from vfl.select.base import Selection, announce, announced

def at_owner(view):
    announce(view, np.arange(view.rows))
    return Selection(np.arange(view.size))

def at_holder(view):
    return Selection(announced(view))
"""


def block(language, containing):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.M | re.S)
    return next(code for code in blocks if containing in code)


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """The page's package as pip would leave it. Returns the page's settings."""
    site = tmp_path / "site"
    (info := site / "long_rows-1.dist-info").mkdir(parents=True)
    (site / "long_rows.py").write_text(block("python", "# long_rows.py"))
    (site / "greedy.py").write_text(GREEDY)
    [(group, entries)] = tomllib.loads(block("toml", ""))["project"]["entry-points"].items()
    lines = [f"{name} = {module}" for name, module in {**entries, "greedy": "greedy"}.items()]
    (info / "entry_points.txt").write_text("\n".join([f"[{group}]", *lines]))
    (info / "METADATA").write_text("Name: long-rows\nVersion: 1\n")
    monkeypatch.syspath_prepend(site)
    yield yaml.safe_load(block("yaml", "plugin: long-rows"))
    sys.modules.pop("long_rows", None)


def test_the_documented_plugin_samples_by_its_scores(binary, installed):
    pooled = Pooled(binary, binary.train(recipe="paper", **MODEL, **installed))
    cubes = [np.linalg.norm(x[pooled.train], axis=1) ** 3 for x in pooled.blocks.values()]
    scores = sum(own / own.sum() + 1 / len(own) for own in cubes)
    draws = pooled.weights * 300 * (scores / scores.sum())[pooled.selected[pooled.train]]
    np.testing.assert_allclose(draws, draws.round(), rtol=1e-4)
    assert draws.round().sum() == 300


def test_a_plugin_needs_each_partys_consent(tmp_path, installed):
    with (
        with_policy(tmp_path, make_tables(tmp_path, 200), methods=["treecss"]) as running,
        pytest.raises(RefusedError, match=r"c0: .*long-rows.*policy\.methods"),
    ):
        running.train(**installed)
    assert "long_rows" not in sys.modules


def test_a_missing_plugin_is_named(binary):
    with pytest.raises(ConfigError, match="no plug-in absent installed"):
        binary.train(select={"method": "plugin", "plugin": "absent"})


def test_holders_refuse_more_rows_than_the_size(binary, installed):
    with pytest.raises(VflError, match=r"c\d: \d+ rows were selected, where 1 to 50 may be"):
        binary.train(select={"method": "plugin", "plugin": "greedy", "size": 50})


def with_rows(folder, weights, **selection):
    values, ids = make_tables(folder, 300), [f"person-{n:06d}" for n in range(len(weights))]
    pl.DataFrame({"id": ids, "w": weights, "note": "x"}).write_csv(folder / "rows.csv")
    values["local"][OWNER]["selection"] = {"data": str(folder / "rows.csv"), **selection}
    return federation(folder, values)


def test_precomputed_rows_keep_their_weights_but_cannot_bypass_protection(tmp_path):
    select = {"method": "precomputed"}
    with with_rows(tmp_path, [None, *range(1, 100)], weight="w") as running:
        pooled = Pooled(running, running.train(recipe="paper", select=select, **MODEL))
        numbers = pooled.rows["id"].str.slice(7).cast(int).to_numpy()
        assert np.array_equal(pooled.selected, pooled.train & (numbers > 0) & (numbers < 100))
        assert np.array_equal(pooled.weights, numbers[pooled.selected])
        with pytest.raises(RefusedError, match="uses_labels"):
            running.train(select=select)
        with pytest.raises(DataError, match=r"select\.size allows 1 to 20"):
            running.train(recipe="paper", select={**select, "size": 20})


def test_rows_chosen_without_labels_serve_a_protected_job(tmp_path):
    with with_rows(tmp_path, [1] * 100, uses_labels=False) as running:
        pooled = Pooled(running, running.train(select={"method": "precomputed"}, **MODEL))
    np.testing.assert_allclose(pooled.weights, pooled.train.sum() / pooled.selected.sum())


def test_negative_weights_are_refused(tmp_path):
    with (
        with_rows(tmp_path, [1, -1], weight="w") as running,
        pytest.raises(DataError, match="must be positive"),
    ):
        running.train(recipe="paper", select={"method": "precomputed"})
