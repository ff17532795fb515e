"""Rows that some clients lack, clients that are down, and what each party is worth."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from tests.secure.parties import OWNER, flat, pair_of, run
from tests.secure.test_jobs import SECURE, is_uniform
from tests.serving.helpers import changed, ids_of, scorer, table_path
from tests.support import federation, make_tables
from vfl.errors import VflError
from vfl.models.shapley import coalitions
from vfl.train.secure.coalitions import coalition_scores
from vfl.train.secure.design import StepSchedule
from vfl.train.secure.layout import InputLayout
from vfl.train.secure.network import (
    MIXED_ROWS,
    VALUE_BITS,
    WEIGHT_BITS,
    Network,
    ShareLearner,
    Truth,
)
from vfl.train.secure.shares import ServerParty
from vfl.transport.session import FIRST_CLIENT

LEFT = {**SECURE, "align": {"join": "left"}, "split": {"validation": 0.2}}


@pytest.mark.parametrize(("outputs", "weighted"), [(1, False), (2, False), (2, True), (3, False)])
def test_each_coalitions_metric_agrees_with_floating_point(outputs, weighted):
    random, rows, layout = np.random.default_rng(0), 1500, InputLayout([2, 1], left_join=True)
    held, factors = random.random((rows, 2)) < 0.7, random.random(rows) if weighted else None
    values = random.integers(-128, 128, (3, rows)) / 2**VALUE_BITS * held.T[[0, 0, 1]]
    layer = random.integers(-800, 800, (layout.width + 1, outputs)) / 2**WEIGHT_BITS
    labels = values.T @ layer[:3] + random.normal(size=(rows, outputs))
    labels = labels[:, 0] if outputs == 1 else labels.argmax(axis=1)
    weights, pairs = pair_of(flat([layer]), WEIGHT_BITS), pair_of(values, VALUE_BITS)

    def work(role, party):
        network, own = Network(party, [layout.width, outputs], weights[role]), role == OWNER
        learner = ShareLearner(network, StepSchedule(rows, 32, 2, 0.01), b"secret", weighted)
        learner.begin(range(1, 2), None)
        pair = layout.join(np.split(pairs[role], [2]), rows, held if own else None)
        return coalition_scores(learner, layout, pair, Truth(labels, factors) if own else None)

    for found, up in zip(run(work)[0][OWNER], coalitions(2).members, strict=True):
        flags = np.hstack([~held & up, np.tile(~up, (rows, 1))])
        sums = np.hstack([values.T * up[[0, 0, 1]], 2 * flags]) @ layer[:-1] + layer[-1]
        if outputs == 1:
            expected = np.mean((sums[:, 0] - labels) ** 2)
        elif weighted:
            chance = 1 / (1 + np.exp(sums[:, 0] - sums[:, 1]))
            expected = 2 * np.average((chance - labels) ** 2, weights=factors)
        elif outputs == 2:
            expected = roc_auc_score(labels, sums[:, 1] - sums[:, 0])
        else:
            expected = np.mean(sums.argmax(axis=1) == labels)
        assert found == pytest.approx(expected, abs=2e-3)


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    """c1 lacks half of the negatives, and c2 holds noise."""
    folder = tmp_path_factory.mktemp("presence")
    values = make_tables(folder, rows=4000)
    clients, owner = values["local"]["clients"], values["local"]["label_owner"]
    labels = pl.read_parquet(owner["data"])
    lost = labels.filter(y="grade-0").gather_every(2)
    table = pl.read_parquet(clients["c1"]["data"])
    table.join(lost, on="id", how="anti").write_parquet(clients["c1"]["data"])
    noise = labels.select("id", noise=np.random.default_rng(0).normal(size=len(labels)))
    noise.write_parquet(folder / "c2.parquet")
    clients["c2"] = {"data": str(folder / "c2.parquet")}
    with federation(folder, values) as started:
        yield started


@pytest.fixture(scope="module")
def report(running):
    return running.train(**LEFT)


def answers(running, report, **settings):
    found = scorer(running, report, **settings).predict(ids_of(running, report))
    labels = pl.read_parquet(table_path(running, "label_owner"))
    return found.join(labels, on="id").with_columns(
        positive=pl.col("y") == "grade-1", chance="probability_grade-1"
    )


def test_every_id_is_scored_and_absence_tells_while_an_outage_does_not(running, report):
    found, without = answers(running, report), answers(running, report, without=["c1"])
    assert set(found["status"]) == {"ok", "partial"} and set(without["status"]) == {"partial"}
    assert roc_auc_score(found["positive"], found["chance"]) == pytest.approx(
        report["metrics"]["test"]["auc"]
    )
    lacking = ~pl.col("id").is_in(pl.read_parquet(table_path(running, "c1"))["id"].implode())
    for some in (found.filter(lacking), found.filter(~lacking), without):
        assert some["chance"].mean() == pytest.approx(some["positive"].mean(), abs=0.06)
    assert without.filter(lacking)["chance"].mean() > found.filter(lacking)["chance"].mean() + 0.1


def test_an_answer_without_a_client_does_not_depend_on_what_it_holds(running, report):
    first = answers(running, report, without=["c1"])
    with changed(running, "c1", lambda table: table.head(50)):
        assert first["chance"].equals(answers(running, report, without=["c1"])["chance"])


def test_decoys_lack_what_an_explained_row_lacks(running, report, monkeypatch):
    """From nobody, and from a client that lacks it, a row has the same values in every query.
    If only the real row had those, they would lead the server to its other variants."""
    shown, show = [], ServerParty.show

    def noting(*arguments):
        shown.append(show(*arguments))
        return shown[-1]

    monkeypatch.setattr(ServerParty, "show", noting)
    ids, held = ids_of(running, report), pl.read_parquet(table_path(running, "c1"))["id"]
    scorer(running, report).batch(ids.filter(~ids.is_in(held.implode()))[:1], explain=True)
    units, counts = len(shown[0]), np.unique(shown[0], return_counts=True)[1]
    assert (counts >= MIXED_ROWS).sum() == 2 * units
    assert (counts == 1).sum() > 0.9 * 6 * units * MIXED_ROWS  # from the other six coalitions


def test_the_lead_client_cannot_be_spared(running, report):
    with pytest.raises(VflError, match="cannot answer without c0, its lead client"):
        answers(running, report, without=["c0"])


def test_an_inner_join_spares_clients_before_and_after_the_lead(running):
    report = running.train(**SECURE, model={"lead": "c1"})
    found = answers(running, report, without=["c0", "c2"])
    assert roc_auc_score(found["positive"], found["chance"]) > 0.75
    assert found["chance"].mean() == pytest.approx(found["positive"].mean(), abs=0.06)


def test_noise_is_worth_nothing(report):
    shares = {party["party"]: party["share"] for party in report["worth"]["parties"]}
    assert report["worth"]["metric"] == "auc"
    assert abs(shares["c2"]) < 0.05 and min(shares["c0"], shares["c1"]) > 0.3


def test_the_lead_client_receives_the_same_whichever_rows_another_holds(running, report, tap):
    ids, received = ids_of(running, report), []
    for kept in (1, 4000):
        tap.clear()
        with changed(running, "c1", lambda table, rows=kept: table.head(rows)):
            scorer(running, report).predict(ids)
        sent = [one for one in tap if one.target == FIRST_CLIENT]
        shares = [one for one in sent if one.message.DESCRIPTOR.name == "Shares"]
        assert all(is_uniform(one.message.values) for one in shares)
        received.append(sorted((one.source, len(one.message.values)) for one in shares))
    assert received[0] == received[1] and FIRST_CLIENT + 1 in dict(received[0])
