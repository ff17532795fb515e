import subprocess
import sys

import pytest
from pydantic import TypeAdapter, ValidationError

from vfl.config.encoder import EncoderSettings, PixelEncoder, TextEncoder
from vfl.errors import ConfigError

ADAPTER = TypeAdapter(EncoderSettings)


@pytest.mark.parametrize(
    ("model", "is_folder"), [("models/ours", True), ("./not-yet", True), ("org/model", False)]
)
def test_a_model_folder_is_relative_to_the_file_and_round_trips(tmp_path, model, is_folder):
    (tmp_path / "models/ours").mkdir(parents=True)
    values = {"kind": "image", "model": model, "bands": [3, 2, 1], "value_range": [0, 3000]}
    settings = ADAPTER.validate_python(values, context={"folder": tmp_path})
    assert settings.model == (str(tmp_path / model) if is_folder else model)
    assert ADAPTER.validate_python(settings.model_dump(mode="json")) == settings


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"kind": "text"}, "column"),
        ({"kind": "image", "band": [1]}, "did you mean 'bands'"),
        ({"kind": "image", "value_range": [5, 5]}, "below"),
        ({"kind": "image", "ray": "ray://head:10001"}, "not host:port"),
        ({"kind": "image", "ray": "head:6379", "device": "cuda:1"}, "each worker"),
        ({"kind": "pixels", "size": 5000}, "1024"),
        ({"kind": "pixels", "model": "org/model"}, "unknown key"),
    ],
)
def test_wrong_settings_are_refused(values, message):
    with pytest.raises(ValidationError, match=message):
        ADAPTER.validate_python(values)


def test_importing_the_package_loads_no_heavy_library():
    heavy = {"torch", "transformers", "PIL", "ray"}
    code = f"import sys, vfl.encoders; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("module", "settings", "value"),
    [("PIL", PixelEncoder(size=7), b"a"), ("transformers", TextEncoder(column="a"), "a")],
)
def test_a_missing_extra_is_named(run, monkeypatch, module, settings, value):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ConfigError, match=r"pip install 'vfl\[encoders\]'"):
        run([value], settings)
