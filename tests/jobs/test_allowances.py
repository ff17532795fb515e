"""A client's limits on what one row may disclose."""

import pytest

from tests.support import federation, make_tables
from vfl.errors import RefusedError


def test_bits_add_up_over_jobs_and_the_cut_is_bounded(tmp_path):
    values, policy = make_tables(tmp_path, rows=300), {"signature_bits": 100, "rows": "all"}
    signatures = {"refit": "signatures", "select": {"bits": 80}}
    with federation(tmp_path, values, c0={"policy": policy}) as running:
        for seed in (0, 1, 0, 1):  # about 40 bits each, and repeats are free
            running.train(**signatures, seed=seed)
        with pytest.raises(RefusedError, match=r"c0: .*over all jobs, but policy\.signature_bits"):
            running.train(**signatures, seed=2)
        with pytest.raises(RefusedError, match=r"c0: .*17 activations .* policy\.cut"):
            running.train(recipe="one-shot", model={"cut": 17})
