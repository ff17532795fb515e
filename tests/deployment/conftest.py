from pathlib import Path

import pytest

from vfl.local.launcher import Launcher


@pytest.fixture(scope="session")
def daemons(tmp_path_factory):
    """A launcher whose daemons obey traps, and the folder in which to set them."""
    traps = tmp_path_factory.mktemp("traps")
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("VFL_TEST_TRAPS", str(traps))
        environment.setenv("PYTHONPATH", str(Path(__file__).parent / "traps"), prepend=":")
        launcher = Launcher()
    with launcher:
        yield launcher, traps
