import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch

from vfl.config.encoder import ImageEncoder, TextEncoder
from vfl.errors import ConfigError, DataError

transformers = pytest.importorskip("transformers")
pytest.importorskip("PIL")

from tests.encoders.tiny_models import (  # noqa: E402
    LAYERS,
    MEAN,
    STD,
    WIDTH,
    noise,
    picture,
    save_model,
)

PIXELS = np.stack([noise(seed) for seed in range(5)])
IMAGES = list(map(picture, PIXELS))
TEXTS = ["a cat", "", "the quick brown fox", "a dog", "long " * 50_000]
PATCHES = {"image_size": 32, "patch_size": 4, "intermediate_size": 32, **LAYERS}


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(("precision", "error"), [("float32", 1e-4), ("bfloat16", 0.1)])
def test_image_features_are_the_class_token_and_the_mean_patch(run, image_model, precision, error):
    normalised = torch.tensor((PIXELS / 255 - MEAN) / STD).float().permute(0, 3, 1, 2)
    tokens = transformers.AutoModel.from_pretrained(image_model)(normalised)[0].detach()
    settings = ImageEncoder(
        model=image_model, size=16, precision=precision, batch_size=2, device="cpu"
    )
    features = run(IMAGES, settings)
    np.testing.assert_allclose(features[:, :WIDTH], tokens[:, 0], atol=error)
    np.testing.assert_allclose(features[:, WIDTH:], tokens[:, 1:].mean(1), atol=error)


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_text_features_are_pooled_as_the_model_asks(run, text_model, tmp_path, pooling):
    folder = shutil.copytree(text_model, tmp_path / "model")
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{pooling}_token": 1}))
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    batch = tokenizer(
        [text[:999] for text in TEXTS], padding=True, truncation=True, return_tensors="pt"
    )
    states = transformers.AutoModel.from_pretrained(folder)(**batch)[0].detach()
    pooled = states[:, 0] if pooling == "cls" else (states * batch.attention_mask[..., None]).sum(1)
    settings = TextEncoder(column="text", model=str(folder), precision="float32")
    expected = torch.nn.functional.normalize(pooled)
    np.testing.assert_allclose(
        run([*TEXTS, None], settings), expected[[0, 1, 2, 3, 4, 1]], atol=1e-5
    )


def test_a_row_alone_gets_the_features_it_gets_in_a_batch(run, image_model, text_model):
    for values, settings in [
        (IMAGES, ImageEncoder(model=image_model, size=16, precision="float32", device="cpu")),
        (TEXTS, TextEncoder(column="text", model=text_model, precision="float32", device="cpu")),
    ]:
        alone = [run([value], settings, cache="alone")[0] for value in values]
        np.testing.assert_allclose(alone, run(values, settings), atol=1e-5)


@pytest.mark.parametrize(
    ("config", "width"),
    [
        (transformers.ViTConfig(**PATCHES), 2 * WIDTH),
        (transformers.CLIPConfig(vision_config=PATCHES, text_config=LAYERS), 2 * WIDTH),
        (transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 24], depths=[1, 1]), 24),
    ],
    ids=["vit", "clip", "resnet"],
)
def test_other_architectures_work_at_another_size(run, tmp_path, config, width):
    features = run(IMAGES, ImageEncoder(model=str(save_model(tmp_path / "model", config)), size=16))
    assert features.shape == (5, width)
    assert len(np.unique(features, axis=0)) == 5


def use_a_pickle(folder):
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")


def point_at_a_pickle(folder):
    edit_config(folder, transformers_weights="adapter_model.bin")


def bring_own_code(folder):
    (folder / "own.py").write_text("raise SystemExit('the code ran')")
    edit_config(folder, model_type="own", auto_map={"AutoConfig": "own.A", "AutoModel": "own.B"})


def lose_weights(folder):
    edit_config(folder, num_hidden_layers=2)


def damage_weights(folder):
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    weights["layernorm.bias"][0] = torch.nan
    safetensors.torch.save_file(weights, folder / "model.safetensors")


def mask_patches(folder):
    save_model(folder, transformers.ViTMAEConfig(**PATCHES))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (shutil.rmtree, "does not exist"),
        (use_a_pickle, "safetensors weights"),
        (point_at_a_pickle, "takes weights from adapter_model.bin"),
        (bring_own_code, "custom code"),
        (lose_weights, r"lack \d+ weights"),
        (damage_weights, "not finite"),
        (mask_patches, "random"),
    ],
)
def test_unfit_models_are_refused(run, image_model, tmp_path, spoil, message):
    spoil(folder := shutil.copytree(image_model, tmp_path / "model"))
    with pytest.raises(ConfigError, match=message) as failure:
        run(IMAGES, ImageEncoder(model=str(folder), size=16))
    assert str(tmp_path) not in failure.value.cause


def test_mismatched_settings_are_refused(run, image_model, text_model):
    with pytest.raises(ConfigError, match="cannot use its model"):
        run(IMAGES, ImageEncoder(model=text_model))
    with pytest.raises(ConfigError, match="cannot use its model"):
        run(TEXTS, TextEncoder(column="text", model=image_model))
    with pytest.raises(ConfigError, match="cuda:99 is not present"):
        run(IMAGES, ImageEncoder(model=image_model, device="cuda:99"))
    with pytest.raises(DataError, match="must hold text"):
        run(IMAGES, TextEncoder(column="text", model=text_model))
