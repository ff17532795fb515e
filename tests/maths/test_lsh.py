import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vfl.errors import ConfigError, DataError
from vfl.maths.lsh import Hasher, allocate, spread


def draw(sample, bits, **options):
    return Hasher.draw(sample, bits, np.random.default_rng(0), **options)


def bits_of(hasher, chunks):
    rows = sum(map(len, chunks))
    return np.unpackbits(hasher.columns(chunks, rows), axis=1, count=rows, bitorder="little").T


def test_spread_is_the_mean_norm():
    assert spread([np.float32([[3, 4], [0, 0]]), np.float32([[-6, 8]])]) == 5
    assert spread([]) == 0


@pytest.mark.parametrize(
    ("weights", "total", "shares"),
    [
        ([5, 3, 2], 10, [5, 3, 2]),
        ([47, 33, 20], 10, [5, 3, 2]),
        ([1000, 1, 0], 10, [8, 1, 1]),
        ([60, 40, 0, 0], 12, [6, 4, 1, 1]),
        ([0, 0, 0], 8, [3, 3, 2]),
        ([49, 0], 2, [1, 1]),
    ],
)
def test_allocate(weights, total, shares):
    assert allocate(weights, total).tolist() == shares


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.floats(0, 1e300), min_size=1, max_size=20), st.integers(0, 300))
def test_allocate_spends_the_total_in_order_of_weight(weights, spare):
    shares = allocate(weights, len(weights) + spare)
    assert shares.sum() == len(weights) + spare
    assert shares.min() >= 1
    ordered = shares[np.argsort(weights)]
    assert (np.maximum.accumulate(ordered) - ordered).max() <= 1


def test_allocate_refuses_the_impossible():
    with pytest.raises(ConfigError, match="3 shares"):
        allocate([1, 1, 1], 2)
    for weight in (-1, np.nan, np.inf):
        with pytest.raises(DataError, match="weights"):
            allocate([1, weight], 5)


def test_columns_hold_each_rows_side_of_each_hyperplane():
    rows = np.random.default_rng(1).standard_normal((5003, 6), np.float32)
    hasher = draw(rows, 37)
    expected = np.packbits(rows @ hasher.projection >= hasher.thresholds, 0, "little").T
    chunks = np.split(rows, [0, 3, 4, 4, 21, 4500])
    np.testing.assert_array_equal(hasher.columns(iter(chunks), len(rows)), expected)


def test_bits_of_repeated_rows_do_not_depend_on_the_batch():
    rows = np.random.default_rng(1).integers(2, size=(300, 5)).astype(np.float32) - np.float32(0.3)
    hasher = draw(rows, 200)
    assert np.abs(rows @ hasher.projection - hasher.thresholds).min() > 1e-9
    together = bits_of(hasher, [rows])
    np.testing.assert_array_equal(bits_of(hasher, np.split(rows, 300)), together)
    assert (together.min(0) < together.max(0)).all()


@pytest.mark.parametrize("thresholds", [True, False])
def test_a_longer_signature_extends_a_shorter_one(thresholds):
    rows = np.random.default_rng(1).standard_normal((500, 9), np.float32)
    short, long = (draw(rows, bits, thresholds=thresholds) for bits in (5, 70))
    np.testing.assert_array_equal(short.projection, long.projection[:, :5])
    np.testing.assert_array_equal(short.thresholds, long.thresholds[:5])


def test_hyperplanes_through_the_origin_measure_angles():
    rows = np.float32([[1, 0], [9, 0], [1, np.sqrt(3)]])
    bits = bits_of(draw(rows, 4000, thresholds=False), [rows])
    assert (bits[0] == bits[1]).all()
    assert (bits[0] != bits[2]).mean() == pytest.approx(1 / 3, abs=0.03)


def test_thresholds_measure_distance_along_one_column():
    rows = np.linspace(-1, 1, 101, dtype=np.float32)[:, None]
    bits = bits_of(draw(rows, 2000), [rows])
    np.testing.assert_allclose((bits != bits[0]).mean(1), np.linspace(0, 1, 101), atol=0.04)


@pytest.mark.parametrize("shape", [(9, 2), (1, 2), (0, 2), (9, 0)])
def test_constant_data_gets_constant_bits(shape):
    rows = np.ones(shape, np.float32)
    assert not bits_of(draw(rows, 8), [rows]).any()


@pytest.mark.parametrize("claimed", [8, 11])
def test_a_wrong_row_count_is_refused(claimed):
    rows = np.ones((10, 2), np.float32)
    with pytest.raises(DataError, match=f"{claimed} rows"):
        draw(rows, 4).columns([rows], claimed)
