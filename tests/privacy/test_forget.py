"""`vfl forget` leaves no trace of a person in a state folder, and frees no budget."""

import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import vfl as api
from tests.deployment.cluster import vfl
from tests.encoders.tiny_models import noise, picture
from tests.serving.helpers import OWNER, changed, scorer, table_path
from tests.storage.release import CLIENT, RELEASES, Deployed
from tests.support import (
    audited_record,
    client_ledgers,
    epsilon_spent,
    experiment,
    federation,
    files_holding,
    ids_of,
    make_tables,
    stored_bytes,
)
from vfl.config.encoder import PixelEncoder
from vfl.config.party import Dataset, LabelPolicy
from vfl.encoders import encode
from vfl.errors import DataError, ExitCode, StorageError
from vfl.local.runs import train
from vfl.privacy import label_guard, label_ledger
from vfl.privacy.label_ledger import ERASED, LabelLedger
from vfl.storage.files import write_arrays, write_yaml
from vfl.storage.results import read_frame, read_report, write_frame, write_report
from vfl.storage.state import State
from vfl.tools.forget import erase as steps
from vfl.tools.forget.people import People
from vfl.train.record import HELD_OUT, TRAINED, Record
from vfl.transport.remote import training_message

JOB = {"select": {"size": 150}, "model": {"kind": "linear"}, "train": {"epochs": 2}}
PARTIES = (OWNER, "c0")


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("forget")
    owner = {"policy": {"label_epsilon": 1, "align": ["keyed", "ecdh"]}}
    values = make_tables(folder, rows=600, clients=1, owner_columns=1)
    with federation(folder, values, label_owner=owner) as started:
        started.report = started.train(align={"method": "ecdh"}, **JOB)
        yield started


def recorded_ids(running, rows):
    return [id for id in Record.read(running.model("c0", running.report)).ids[rows] if id]


def forget(running, name, ids, options=""):
    (path := running.folder / "ids.csv").write_text("\n".join(["id", *ids]))
    return vfl(f"forget --ids {path} --config {running.config(name)} {options}")


def without(ids):
    return lambda table: table.filter(~pl.col("id").is_in(ids))


def leave_traces(state, person):
    """What failed jobs and killed processes leave behind."""
    state.note_failure("failed", DataError("an id is repeated", f"both have {person!r}"))
    state.note_warning("failed", f"t.csv: the footer from row 9 ({person!r}) is left out")
    write_frame(state.exchanges / "killed" / "ids.parquet", pl.DataFrame({"id": [person]}))
    folder = state.find_model("model")
    for draft in (folder / ".record.safetensors.x", folder.with_name(".draft") / "part"):
        draft.parent.mkdir(exist_ok=True)
        draft.write_text(person)
    write_arrays(state.checkpoints("failed") / "party/1.safetensors", {}, 2, data=person)


def test_no_byte_of_a_person_stays(running):
    listed = Record.read(running.model("c0", running.report)).ids
    people = [recorded_ids(running, rows)[3] for rows in (HELD_OUT, TRAINED)]
    held_out, trained = listed[HELD_OUT].index(people[0]), listed[TRAINED].index(people[1])
    client, owner = (audited_record(running, name, running.report) for name in ("c0", OWNER))
    features = [
        client["features"][held_out].tobytes(),
        client["selected_features"][trained].tobytes(),
    ]
    cells = pl.read_parquet(table_path(running, "c0")).filter(pl.col("id").is_in(people))
    features += [np.array(value).tobytes() for value in cells.drop("id").to_numpy().flat]
    assert not files_holding(running.state("c0").folder, features)  # these were never stored
    needles = [id.encode() for id in people]
    needles += [client["activations"][held_out].tobytes(), owner["gradients/c0"][trained].tobytes()]
    model = running.model(OWNER, running.report)
    quoting = f"t.csv, row 7, column 'x': {people[0]!r} is read as missing"
    write_report(model, {**read_report(model), "warnings": ["few rows", quoting]})
    rows = len(read_frame(model / "rows.parquet"))
    before = scorer(running, running.report).predict(ids_of(50))

    for name in PARTIES:
        leave_traces(state := running.state(name), people[0])
        assert "record.safetensors" in files_holding(state.folder, needles[2:])
        assert len(files_holding(state.folder, needles)) >= 7 and any(state.matches.iterdir())
        with changed(running, name, without(people)):
            result = forget(running, name, people)
            assert (result.code, result.error) == (0, "")
            assert files_holding(state.folder, needles) == set() and not any(
                state.matches.iterdir()
            )
            for words in ("rows of audit records", "trained weights", "other parties' copies"):
                assert words in result.out
            assert "Not found" not in result.out
            files = stored_bytes(state.folder)
            assert "Nothing was found" in forget(running, name, people).out
            assert stored_bytes(state.folder) == files
    assert read_report(model)["warnings"][0] == "few rows"
    assert len(read_frame(model / "rows.parquet")) == rows - 2
    assert scorer(running, running.report).predict(ids_of(50)).equals(before)
    assert "still holds 2 of these ids" in forget(running, "c0", people).error


def test_the_audit_looks_rows_up_and_says_when_the_table_has_changed(running, tmp_path):
    def audit(name):
        reference, out = f"model@{running.report['version']}", tmp_path / "audit.json"
        result = vfl(f"audit {reference} --config {running.config(name)} --out {out}")
        [found] = json.loads(out.read_text())["parties"].values()
        return found, result.error

    gone = recorded_ids(running, TRAINED)[-5:]
    found, warning = audit(OWNER)
    assert warning == ""
    with changed(running, OWNER, lambda table: without(gone)(table).reverse()):
        later, warning = audit(OWNER)
    assert later["gradients"]["c0"]["rows"] == found["gradients"]["c0"]["rows"] - 5
    assert "has changed since" in warning
    forget(running, "c0", recorded_ids(running, HELD_OUT)[:2])
    with changed(running, "c0", pl.DataFrame.reverse):
        found, warning = audit("c0")
    assert found["rebuilt"]["activations"]["mean"] > 0.9 and "has changed since" in warning


def test_listing_a_person_again_buys_no_fresh_label_and_no_allowance(running, monkeypatch):
    ids = pl.read_parquet(running.model(OWNER, running.report) / "rows.parquet")["id"]
    people, used = ids.to_list()[:40], []
    exposed = len(client_ledgers(running).exposed)
    assert "randomised labels" in forget(running, OWNER, people).out
    forget(running, "c0", people)
    [release] = LabelLedger(running.state(OWNER), "default", ids, LabelPolicy()).releases()
    assert (release.responses[:40] == ERASED).all() and np.median(release.responses[40:]) <= 1
    assert len(client_ledgers(running).exposed) == exposed
    assert LabelLedger(running.state(OWNER), "other", ids[:40], LabelPolicy()).spent() == 1

    convert = label_guard.from_responses

    def spy(target, responses, *rest):
        used.append(responses)
        return convert(target, responses, *rest)

    monkeypatch.setattr(label_guard, "from_responses", spy)
    for label in ("grade-0", "grade-1"):
        theirs = pl.when(pl.col("id").is_in(people)).then(pl.lit(label)).otherwise("y").alias("y")
        with changed(running, OWNER, lambda table, theirs=theirs: table.with_columns(theirs)):
            running.train(name="again", **JOB)
    np.testing.assert_array_equal(*used)
    assert set(used[0]) == {0, 1} and epsilon_spent(running) == 1


@pytest.mark.filterwarnings("ignore:.*still holds")
def test_it_waits_for_a_running_job_and_then_erases_what_that_stored(running, monkeypatch):
    person = recorded_ids(running, HELD_OUT)[-1]
    storing, go_on, write = threading.Event(), threading.Event(), Record.write

    def held_up(record, folder):
        if not go_on.is_set():
            storing.set()
            assert go_on.wait(60)
        write(record, folder)

    monkeypatch.setattr(Record, "write", held_up)
    job = training_message(experiment(running.values, name="slow", **JOB).job)
    with ThreadPoolExecutor(2) as pool:
        training = pool.submit(running.perform, job)
        try:
            assert storing.wait(60)
            refused = forget(running, "c0", [person], "--wait 0")
            assert refused.code == ExitCode.UNAVAILABLE and "still running" in refused.error
            forgetting = pool.submit(api.forget, [person], running.config("c0"))
            time.sleep(0.2)
            assert not forgetting.done()
        finally:
            go_on.set()
        training.result()
        api.forget([person], running.config(OWNER))
        assert forgetting.result().removed["rows of audit records"] >= 2
    assert running.state("c0").versions("slow")
    assert not files_holding(running.folder / "parties", [person.encode()])


@pytest.mark.parametrize("step", ["erase_responses", "_delete", "erase_quotes", "write_frame"])
def test_running_it_again_after_a_crash_finishes_the_work(running, tmp_path, monkeypatch, step):
    """The id is given in another spelling, and only stored files still have the table's."""
    person = recorded_ids(running, TRAINED)[-10]
    state = State(Path(shutil.copytree(running.state(OWNER).folder, tmp_path / "state")))
    datasets = {"default": Dataset(data=tmp_path / "gone.csv", normalise={"case": "upper"})}
    people = People(pl.Series([person.title()]))

    def crash(*_):
        raise StorageError("crashed")

    with monkeypatch.context() as patch, pytest.raises(StorageError, match="crashed"):
        patch.setattr(steps, step, crash)
        steps.erase_people(state, datasets, None, people, 0)
    assert (
        "could not be checked" in steps.erase_people(state, datasets, None, people, 0).warnings[0]
    )
    assert not files_holding(state.folder, [person.encode()])
    [release] = LabelLedger(state, "default", pl.Series([person]), LabelPolicy()).releases()
    assert release.responses.tolist() == [ERASED]


@pytest.mark.parametrize(
    ("asked", "expected"),
    [(["7\x1fjan"], ["007\x1fjan"]), (["07"], ["007\x1fjan", "007\x1ffeb"]), (["7\x1fa\x1fb"], [])],
)
def test_composite_keys_are_matched_as_normalised_and_by_their_leading_parts(asked, expected):
    dataset = Dataset(data="t.csv", id=["customer", "month"], normalise={"strip_zeros": True})
    ids = pl.Series(["007\x1fjan", "007\x1ffeb", "70\x1fjan", "", None])
    people = People(pl.Series([*asked, None]))
    assert (found := people.among(ids, dataset)).to_list() == expected
    assert people.missing_from(found, [dataset]).to_list() == ([] if expected else asked)


def test_encoded_content_goes_unless_another_id_has_the_same(tmp_path):
    images = [picture(noise(seed)) for seed in (0, 1, 1, 2, 3)]
    config, cache = tmp_path / "party.yaml", tmp_path / "state" / "cache"

    def vectors(values, ids):
        where = {"folder": tmp_path, "cache": cache, "progress": lambda _: None, "ids": ids}
        found = encode(pl.Series("image", values), PixelEncoder(size=2), **where)
        return [vector.tobytes() for vector in found.to_numpy()]

    own, shared, _, other = vectors(images[:4], pl.Series(["ann", "bob", "cat", "dan"]))
    [unattributed] = vectors(images[4:], None)  # as the first release stored them
    (tmp_path / "t.csv").write_text("id,x\ncat,1\ndan,2\n")
    write_yaml(config, {"server": "127.0.0.1:1", "datasets": {"default": {"data": "t.csv"}}})
    assert list(api.forget(["ann", "bob"], config).removed.values()) == [1, 1]
    found = [bool(files_holding(cache, [vector])) for vector in (own, unattributed, shared, other)]
    assert found == [False, False, True, True]
    assert vectors(images[:1], pl.Series(["ann"])) == [own]


def test_records_of_the_first_release_go_whole(tmp_path):
    shutil.unpack_archive(RELEASES / "0.1.0.tar.xz", tmp_path)
    kits = Deployed(tmp_path)
    owner, client = (kits.kits / name / "party.yaml" for name in (OWNER, CLIENT))
    model = kits.state(OWNER).find_model("coreset")
    person = read_frame(model / "rows.parquet")["id"][0]
    assert not any("audit" in what for what in api.forget(["a stranger"], owner).removed)
    for name, config in ((OWNER, owner), (CLIENT, client)):
        with pytest.warns(UserWarning, match="still holds 1"):
            assert any(
                "whole audit records" in what for what in api.forget([person], config).removed
            )
        assert not (kits.state(name).find_model("coreset") / "record.safetensors").exists()
        assert "no audit record any more" in vfl(f"audit coreset --config {config}").error
    assert person not in read_frame(model / "rows.parquet")["id"]


def test_a_run_forgets_at_every_party_and_can_still_be_audited(tmp_path, launcher):
    values = make_tables(tmp_path, rows=600, clients=1)
    path = values["local"]["clients"]["c0"]["data"]
    pl.read_parquet(path).with_columns(pl.col("id").str.to_uppercase()).write_parquet(path)
    values["local"]["clients"]["c0"]["normalise"] = {"case": "lower"}
    train(experiment(values, **JOB), tmp_path / "run", launcher)
    run = api.Run(tmp_path / "run")
    people = run.selection["id"].to_list()[:3]
    needles = [spelt.encode() for id in people for spelt in (id, id.upper())]
    with pytest.warns(UserWarning, match="still holds 3"):
        assert [
            found.removed["rows of audit records"] for found in run.forget(people).values()
        ] == [3, 3]
    assert not files_holding(run.folder, needles)
    assert vfl(f"audit {run.folder}").code == 0
    found = json.loads((run.folder / "audit.json").read_text())["parties"]
    assert found[OWNER]["gradients"]["c0"]["rows"] == len(run.selection)


def test_slips_are_named(running):
    assert "1 of the ids, such as 'PERSON-000001'" in forget(running, "c0", ["PERSON-000001"]).out
    assert "no ids to forget" in forget(running, "c0", []).error
    assert "lists no data sets" in forget(running, "server", ["a"]).error
    assert "give either" in vfl("forget --ids ids.csv").error


def test_the_label_ledger_reads_its_files_again_only_when_they_change(tmp_path, monkeypatch):
    state, rows, reads, read = State(tmp_path), np.arange(4), [], label_ledger._read_responses
    state.plant_secret(bytes(32))
    mine, other = (LabelLedger(state, n, ids_of(4), LabelPolicy(label_epsilon=2)) for n in "ab")
    mine.charge("one way", 1.0, None, rows, rows)
    monkeypatch.setattr(
        label_ledger, "_read_responses", lambda path: reads.append(path) or read(path)
    )
    mine.check(1.0, rows, lambda _: False)
    assert mine.charge("one way", 1.0, None, rows, rows * 0).tolist() == rows.tolist()
    assert (mine.spent(), len(reads)) == (1, 1)
    other.charge("another way", 1.0, None, rows, rows)
    assert mine.spent() == 2


@pytest.mark.long
@pytest.mark.parametrize("classes", [3, 0])  # the runbook's test has two
def test_a_year_of_retraining_needs_no_change_of_policy(tmp_path, classes):
    values, rng = make_tables(tmp_path, rows=2400, classes=classes), np.random.default_rng(0)
    consent = {"policy": {"reveal": "encodings"}}
    policies = {"c0": consent, "c1": consent, OWNER: {"policy": {"label_epsilon": 1}}}
    with federation(tmp_path, values, **policies) as running:
        tables = {name: pl.read_parquet(table_path(running, name)) for name in policies}
        for month in range(12):
            for name, table in tables.items():
                if name == OWNER:
                    moved = pl.Series(rng.random(len(table)) < 0.1)
                    table = table.with_columns(
                        y=table["y"].shuffle(month).zip_with(moved, table["y"])
                    )
                present = ids_of(2400)[100 * month :][:1300].implode()
                table.filter(pl.col("id").is_in(present)).write_parquet(table_path(running, name))
            running.train(**JOB)
        assert epsilon_spent(running) == 1
