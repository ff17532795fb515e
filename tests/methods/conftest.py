import pytest

from tests.support import federation, make_tables


def _running(tmp_path_factory, **shape):
    folder = tmp_path_factory.mktemp("methods")
    with federation(folder, make_tables(folder, rows=900, **shape)) as running:
        yield running


@pytest.fixture(scope="module")
def binary(tmp_path_factory):
    yield from _running(tmp_path_factory, classes=2)


@pytest.fixture(scope="module")
def regression(tmp_path_factory):
    yield from _running(tmp_path_factory, classes=0, owner_columns=2)
