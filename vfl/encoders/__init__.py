"""Frozen encoders: a column of images or text becomes a column of feature vectors.

Importing this package is cheap. Torch, transformers and Pillow load when a row needs encoding.
"""

from vfl.encoders.column import encode
from vfl.encoders.sources import list_images

__all__ = ["encode", "list_images"]
