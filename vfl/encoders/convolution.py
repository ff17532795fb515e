"""A small convolutional bottom model, trained from scratch on the `pixels` encoder's features."""

import math

from torch import nn

from vfl.errors import ConfigError

BANDS = 3
GRID = 2


def bottom(columns: int, cut: int) -> nn.Module:
    """Map (rows, 3 x side x side) pixels, band by band, to (rows, cut) activations."""
    side = math.isqrt(columns // BANDS)
    if BANDS * side**2 != columns:
        raise ConfigError(
            "the convolutional bottom needs the pixels of square 3-band images and no other column"
        )
    return nn.Sequential(
        nn.Unflatten(1, (BANDS, side, side)),
        _halving(BANDS, 16),
        _halving(16, 32),
        _halving(32, 64),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, cut),
    )


def _halving(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )
