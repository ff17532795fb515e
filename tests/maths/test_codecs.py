from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vfl.maths.codecs import Codec, decode, encode

CODECS = get_args(Codec)
# The largest error, as a share of the row's largest magnitude.
TOLERANCE = {"float32": 0, "bfloat16": 2**-8, "int8": 0.505 / 127, "int4": 0.505 / 7}


def round_trip(values, codec):
    return decode(encode(values, codec), *values.shape, codec)


def rows_of_any_size(rows, width, seed=0):
    random = np.random.default_rng(seed)
    sizes = 10.0 ** random.uniform(-30, 30, (rows, 1))
    return (random.standard_normal((rows, width)) * sizes).astype(np.float32)


@pytest.mark.parametrize("codec", CODECS)
@settings(max_examples=25, derandomize=True, deadline=None)
@given(rows=st.integers(0, 200), width=st.integers(1, 19), seed=st.integers(0, 99))
def test_error_is_within_half_a_level_at_any_magnitude(codec, rows, width, seed):
    values = rows_of_any_size(rows, width, seed)
    decoded = round_trip(values, codec)
    assert decoded.dtype == np.float32
    assert decoded.flags.c_contiguous
    peaks = np.abs(values).max(axis=1, keepdims=True)
    assert (np.abs(decoded - values) <= TOLERANCE[codec] * peaks).all()


@pytest.mark.parametrize(
    ("codec", "size"), [("float32", 60), ("bfloat16", 30), ("int8", 21), ("int4", 14)]
)
def test_size_and_refusal_of_any_other(codec, size):
    data = encode(np.ones((3, 5), np.float32), codec)
    assert len(data) == size
    for wrong in (data[:-1], data + b"\0"):
        with pytest.raises(ValueError, match=f"take {size} bytes"):
            decode(wrong, 3, 5, codec)


@pytest.mark.parametrize("codec", CODECS)
def test_a_row_does_not_depend_on_its_batch(codec):
    values = rows_of_any_size(9, 5)
    alone = np.concatenate([round_trip(row[None], codec) for row in values])
    np.testing.assert_array_equal(round_trip(values, codec), alone)


@pytest.mark.parametrize("codec", CODECS)
def test_zero_stays_zero_and_non_finite_stays_non_finite(codec):
    values = np.zeros((5, 3), np.float32)
    values[:3, 1] = np.nan, np.inf, -np.inf
    values.view(np.uint32)[3, 1] = 0xFFFFFFFF  # The NaN that rounding would carry over to zero.
    with np.errstate(all="raise"):
        decoded = round_trip(values, codec)
    assert not np.isfinite(decoded[:4, 1]).any()
    assert (decoded[4] == 0).all()


@pytest.mark.parametrize("codec", CODECS)
def test_a_strided_view_is_encoded_as_its_values_and_left_alone(codec):
    values = rows_of_any_size(6, 8)
    assert encode(values[:, 2:5], codec) == encode(values[:, 2:5].copy(), codec)
    encode(values.reshape(-1, 1), codec)
    np.testing.assert_array_equal(values, rows_of_any_size(6, 8))
