"""Ledgers count distinct ids, under whatever name a table is listed."""

import errno
import os

import numpy as np
import pytest

from tests.support import ids_of
from vfl.config.job import Job
from vfl.config.party import ClientPolicy, LabelPolicy
from vfl.errors import RefusedError, StorageError
from vfl.maths.lsh import Hasher
from vfl.privacy.label_ledger import LabelLedger
from vfl.privacy.ledgers import ClientLedgers
from vfl.storage.state import State

IDS = ids_of(40)
JOB = Job(task="classification", select={"bits": 8})


@pytest.fixture
def state(tmp_path):
    state = State(tmp_path)
    state.plant_secret(bytes(32))
    return state


def client(state, name="a", ids=IDS, **policy):
    return ClientLedgers(state, name, ids, ClientPolicy(**policy))


def journal(state):
    return state.ledger("a") / "scoring_rows.journal"


@pytest.mark.parametrize("other_name", ["a", "b"])
def test_distinct_rows_count_once_over_sessions_and_names(state, other_name):
    first, second = client(state, scoring_rows=10), client(state, other_name, scoring_rows=10)
    assert len(first.scored) == len(second.scored) == 0
    first.charge_scored(np.arange(6))
    second.charge_scored(np.arange(3, 9))
    with pytest.raises(RefusedError, match="11 distinct rows"):
        first.charge_scored(np.arange(8, 11))
    first.charge_scored(np.arange(10))
    client(state, scoring_rows=1).charge_scored(np.arange(10))  # what was granted stays free
    assert len(client(state, "c", IDS.reverse()).scored) == 10


def test_other_people_have_their_own_allowance_and_those_who_left_still_count(state):
    client(state, ids=IDS[:20], rows=10).charge_exposed(np.arange(10))
    client(state, "b", IDS[20:], rows=10).charge_exposed(np.arange(10))
    with pytest.raises(RefusedError, match="11 distinct rows"):
        client(state, ids=IDS[10:20], rows=10).charge_exposed(np.arange(1))
    assert len(client(state, "both").exposed) == 20


def test_signature_bits_add_up_for_the_same_people_only(state):
    def charge(name, ids, seed):
        hasher = Hasher.draw(np.eye(3), 4, np.random.default_rng(seed))
        client(state, name, ids, signature_bits=8).charge_bits(JOB, hasher, np.arange(len(ids)))

    for name, seed in [("a", 0), ("b", 1), ("c", 0)]:
        charge(name, IDS[:20], seed)
    with pytest.raises(RefusedError, match="12 bits a row"):
        charge("d", IDS[19:], 2)
    charge("e", IDS[20:], 2)


def test_a_torn_entry_is_overwritten(state):
    client(state, scoring_rows=6).charge_scored(np.arange(5))
    before = journal(state).read_bytes()
    journal(state).write_bytes(before + b"abc")
    client(state, scoring_rows=6).charge_scored(np.arange(6))
    after = journal(state).read_bytes()
    assert after.startswith(before) and len(after) == len(before) + 8
    assert len(client(state).scored) == 6


def test_a_charge_that_did_not_reach_the_disk_is_not_made(state, monkeypatch):
    ledgers = client(state, scoring_rows="all")
    ledgers.charge_scored(np.arange(2))

    def full(_):
        raise OSError(errno.ENOSPC, "full")

    with monkeypatch.context() as patch, pytest.raises(StorageError, match="No space"):
        patch.setattr(os, "fsync", full)
        ledgers.charge_scored(np.arange(4))
    assert len(ledgers.scored) == len(client(state).scored) == 2
    ledgers.charge_scored(np.arange(4))
    assert len(client(state).scored) == 4


def test_another_format_is_refused(state):
    journal(state).parent.mkdir(parents=True)
    journal(state).write_bytes(b"vfl rows, v2\n\0\0\0")
    with pytest.raises(StorageError, match="unknown format"):
        client(state).charge_scored(np.arange(1))


def test_an_id_keeps_its_first_response_and_its_budget_under_every_name(state):
    def charge(name, ids, response, setting="one way"):
        ledger, rows = (
            LabelLedger(state, name, ids, LabelPolicy(label_epsilon=1)),
            np.arange(len(ids)),
        )
        return ledger.charge(setting, 1.0, None, rows, np.full(len(ids), response)).tolist()

    assert charge("a", IDS[:3], 0) == [0, 0, 0]
    assert charge("b", IDS[1:5], 1) == [0, 0, 1, 1]
    assert charge("a", IDS[:6].reverse(), 2) == [2, 1, 1, 0, 0, 0]
    assert LabelLedger(state, "c", IDS, LabelPolicy(label_epsilon=1)).spent() == 1
    with pytest.raises(RefusedError, match="would be 2"):
        charge("c", IDS[5:], 0, "another way")
    assert charge("c", IDS[6:8], 1, "another way") == [1, 1]
