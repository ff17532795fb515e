import itertools
import math
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vfl.label_owner.worth import worth_of_parties
from vfl.maths.hamming import from_columns, to_bits
from vfl.models.predictor import Inputs
from vfl.models.presence import Masking, Presence, random_outages
from vfl.models.shapley import coalitions

sizes = st.lists(st.integers(1, 70), min_size=1, max_size=5)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(sizes)
def test_masking_zeroes_the_missing_holders_and_says_why(widths):
    rng, rows, holders, total = np.random.default_rng(0), 16, len(widths), sum(widths)
    bits = rng.random((rows, total)) < 0.5
    signatures = from_columns(np.packbits(bits.T, axis=1, bitorder="little"), rows)
    presence = Presence(*(rng.random((2, rows, holders)) < 0.5))
    masking = Masking(widths, widths, outages=True)
    found = masking.apply(Inputs(bits.astype(np.float32), signatures), presence)

    kept = bits & np.repeat(presence.held & ~presence.down, widths, axis=1)
    flags = np.hstack([~presence.held & ~presence.down, presence.down])
    assert np.array_equal(found.activations, np.hstack([kept, flags]))
    unpacked = to_bits(found.signatures, masking.signature_width)
    assert np.array_equal(unpacked[:, :total], kept)
    assert np.array_equal(unpacked[:, -2 * holders :], flags)


def test_training_meets_every_subset_of_holders_and_treats_them_alike():
    down = random_outages(20_000, 4, np.random.default_rng(0))
    assert len(np.unique(down, axis=0)) == 16
    assert np.ptp(down.mean(axis=0)) < 0.02


@pytest.mark.parametrize("players", [1, 2, 4, 6])
def test_shapley_values_agree_with_their_formula(players):
    rng, game = np.random.default_rng(players), coalitions(players)
    value = {subset: rng.normal() for subset in itertools.product([False, True], repeat=players)}
    expected = np.zeros(players)
    for subset, player in itertools.product(value, range(players)):
        if not subset[player]:
            joined = (*subset[:player], True, *subset[player + 1 :])
            gain = value[joined] - value[subset]
            expected[player] += gain / players / math.comb(players - 1, sum(subset))
    values = np.array([value[tuple(members)] for members in game.members])
    np.testing.assert_allclose(game.weights @ values, expected, atol=1e-12)
    assert np.array_equal(game.members[game.all_but], ~np.eye(players, dtype=bool))


@pytest.mark.parametrize("players", [3, 9])
def test_a_player_who_only_does_harm_is_worth_nothing_and_costs_the_others_nothing(players):
    game, useful = coalitions(players), np.arange(1.0, players)
    values = game.members @ [*useful, -0.5]
    best = game.best_within(values)
    for group, found in zip(game.members, best, strict=True):
        assert found == values[(game.members <= group).all(axis=1)].max()
    worth = game.weights @ best
    assert worth.sum() == pytest.approx(useful.sum())
    np.testing.assert_allclose(worth, [*useful, 0], atol=1e-9 if players == 3 else 0.5)


def test_rounding_makes_no_share_negative():
    trainer = Mock(cuts=[8] * 5, held=np.ones((1, 5), bool))
    trainer.link.session = Mock(holders=range(5), party_at=str, name_at=str)
    for useful in np.random.default_rng(0).uniform(0, 0.1, (20, 4)):
        scores = 0.5 + coalitions(5).members @ [*useful, -0.001]
        trainer.coalition_scores.return_value = "auc", scores
        harmful = worth_of_parties(trainer, Mock()).parties[-1]
        assert 0 <= harmful.share < 1e-9 and harmful.loss_without == pytest.approx(-0.001)


def test_a_few_orders_are_exact_where_only_pairs_interact():
    game, pairs = coalitions(17), np.random.default_rng(0).normal(size=(17, 17))
    values = np.einsum("ci,ij,cj->c", game.members * 1.0, pairs, game.members * 1.0)
    np.testing.assert_allclose(game.weights @ values, (pairs + pairs.T).sum(axis=1) / 2)
    assert len(game.members) < 300


@pytest.mark.parametrize("players", [7, 12, 17])
def test_many_players_who_are_alike_get_equal_shares(players):
    """As with a metric, the first to join gains far more than the last."""
    game = coalitions(players)
    values = 1 - 0.5 ** game.members.sum(axis=1)
    np.testing.assert_allclose(game.weights @ values, values[1] / players)
