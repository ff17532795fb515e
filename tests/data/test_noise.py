import numpy as np
import polars as pl

from vfl.data.features import Features
from vfl.data.noise import NoisyFeatures
from vfl.data.preprocessing import Preprocessor

ROWS = np.arange(4000)
FRAME = pl.from_numpy(np.random.default_rng(0).normal(size=(4000, 4)).astype(np.float32))


def noise(frame, index, secret=b"secret"):
    clean = Features(frame, Preprocessor.fit(frame, ROWS), index)
    noisy = NoisyFeatures(clean, pl.Series(index).cast(pl.String), 2, secret)
    return noisy.take(ROWS) - noisy.clean.take(ROWS)


def test_noise_has_its_level_and_belongs_to_the_id_and_the_column():
    first = noise(FRAME, ROWS)
    np.testing.assert_allclose(np.cov(first.T), 4 * np.eye(4), atol=0.3)
    np.testing.assert_allclose(noise(FRAME[:, 1:], ROWS[::-1]), first[::-1, 1:], atol=1e-5)
    assert abs(np.corrcoef(noise(FRAME, ROWS, b"other")[:, 0], first[:, 0])[0, 1]) < 0.1
