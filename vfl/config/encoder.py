"""Frozen encoders, which turn a party's image or text column into features."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, ValidationInfo, model_validator

from vfl.config.base import Address, Settings, expand_home


def _name_or_folder(model: str, info: ValidationInfo) -> str:
    """Make a folder absolute, which is what tells it from a Hugging Face name afterwards."""
    folder = (info.context or {}).get("folder", Path()) / expand_home(model)
    is_folder = model.startswith((".", "/", "~")) or folder.is_dir()
    return str(folder.absolute()) if is_folder else model


def _ascending(limits: tuple[float, float]) -> tuple[float, float]:
    if limits[0] >= limits[1]:
        raise ValueError("the first value must be below the second")
    return limits


Model = Annotated[str, Field(min_length=1), AfterValidator(_name_or_folder)]
Device = Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d{1,2})?)$")]
Size = Annotated[int, Field(ge=1, le=1024)]


class ImageInput(Settings):
    """How images are read."""

    column: str = "image"
    """The column to encode."""
    size: Size = 224
    """The side of the square to which images are resized, up to 1,024 pixels. For DINOv2, use a
    multiple of 14."""
    bands: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1, max_length=64)] | None = None
    """The bands to use, counted from 0, in the order red, green, blue. Default: grey or RGB as it
    is."""
    value_range: Annotated[tuple[float, float], AfterValidator(_ascending)] | None = None
    """The values that mean black and white; others are clipped. Default: 0 and the integer type's
    maximum, or 0 and 1 for floats."""


class Inference(Settings):
    """Where and how a pretrained model runs."""

    model: Model
    """A Hugging Face name, or a folder with safetensors weights."""
    batch_size: Annotated[int, Field(ge=1, le=4096)] | None = None
    """Rows in one forward pass. Lower it if memory runs out. Default: chosen for the device."""
    device: Device = "auto"
    """`cpu`, `cuda` or `cuda:N`; `auto` is CUDA when present."""
    precision: Literal["auto", "bfloat16", "float32"] = "auto"
    """`bfloat16` or `float32`; `auto` is bfloat16 where the device has instructions for it."""
    ray: Address | None = None
    """The `HOST:PORT` of a Ray cluster's head, to encode there. Default: this machine."""

    @model_validator(mode="after")
    def _ray_assigns_gpus(self) -> Self:
        if self.ray and self.device.startswith("cuda:"):
            raise ValueError("Ray gives each worker its GPU, so use `device: cuda` with `ray`")
        return self


class ImageEncoder(ImageInput, Inference):
    """A pretrained image model."""

    kind: Literal["image"] = "image"
    """Encode images with a pretrained model."""
    model: Model = "facebook/dinov2-small"
    """A Hugging Face name, or a folder with safetensors weights."""


class TextEncoder(Inference):
    """A pretrained sentence encoder."""

    kind: Literal["text"] = "text"
    """Encode text with a pretrained model."""
    column: str
    """The column to encode."""
    model: Model = "sentence-transformers/all-MiniLM-L6-v2"
    """A Hugging Face name, or a folder with safetensors weights."""


class PixelEncoder(ImageInput):
    """Resized pixels from 0 to 1, flattened band by band, for a bottom model that learns."""

    kind: Literal["pixels"] = "pixels"
    """Use the resized pixels from 0 to 1, for a bottom model that learns from scratch."""
    size: Size = 32
    """The side of the square to which images are resized, up to 1,024 pixels."""


EncoderSettings = Annotated[ImageEncoder | TextEncoder | PixelEncoder, Field(discriminator="kind")]
