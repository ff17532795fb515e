import polars as pl
import pytest

from vfl.encoders import encode


@pytest.fixture
def run(tmp_path):
    """Encode a list of values, with files and caches under tmp_path, into an array."""

    def run(values, settings, cache="cache", progress=lambda share: None, **options):
        column = pl.Series("column", values)
        return encode(
            column, settings, folder=tmp_path, cache=tmp_path / cache, progress=progress, **options
        ).to_numpy()

    return run


@pytest.fixture(scope="session")
def image_model(tmp_path_factory):
    tiny_models = pytest.importorskip("tests.encoders.tiny_models")
    return str(tiny_models.image_model(tmp_path_factory.mktemp("image_model")))


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    tiny_models = pytest.importorskip("tests.encoders.tiny_models")
    return str(tiny_models.text_model(tmp_path_factory.mktemp("text_model")))
