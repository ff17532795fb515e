"""Tiny Hugging Face models with seeded random weights, and images to feed them."""

import io
import json
import string

import numpy as np
import torch
import transformers
from PIL import Image

WIDTH = 16
MEAN, STD = [0.5, 0.4, 0.3], [0.2, 0.25, 0.3]
LAYERS = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2}


def save_model(folder, config, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
    return folder


def image_model(folder, seed=0):
    """Save a DINOv2 with 4 px patches and 2 x WIDTH features. Use it with `size: 16`."""
    config = transformers.Dinov2Config(image_size=16, patch_size=4, initializer_range=0.1, **LAYERS)
    save_model(folder, config, seed)
    processor = {"image_mean": MEAN, "image_std": STD}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def text_model(folder, seed=0):
    """Save a BERT with WIDTH features, which reads the first 62 letters and digits."""
    letters = string.ascii_lowercase + string.digits
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
    config = transformers.BertConfig(
        vocab_size=len(words), intermediate_size=32, max_position_embeddings=64, **LAYERS
    )
    save_model(folder, config, seed)
    vocabulary = {word: number for number, word in enumerate(words)}
    transformers.BertTokenizer(vocab=vocabulary, model_max_length=64).save_pretrained(folder)
    return folder


def picture(pixels, format="PNG", **options):
    """Return (height, width) or (height, width, bands) pixels as the bytes of an image file."""
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, **options)
    return file.getvalue()


def noise(seed, shape=(16, 16, 3), dtype=np.uint8):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)
