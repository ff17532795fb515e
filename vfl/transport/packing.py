"""Arrays and row sets as messages."""

import zlib

import numpy as np

from vfl.errors import ProtocolError
from vfl.wire.session_pb2 import Array, Rows


def pack_rows(rows: np.ndarray, among: int) -> Rows:
    """Row numbers or a mask, as a set: neither order nor repeats can travel in it."""
    mask = np.zeros(among, bool)
    mask[rows] = True
    return Rows(mask=zlib.compress(np.packbits(mask).tobytes(), level=1))


def unpack_rows(message: Rows, among: int) -> np.ndarray:
    """Sorted row numbers."""
    length = (among + 7) // 8
    try:
        mask = zlib.decompressobj().decompress(message.mask, length + 1)
    except zlib.error:
        raise ProtocolError("a set of rows is malformed") from None
    if len(mask) != length:
        raise ProtocolError("a set of rows has the wrong length")
    return np.flatnonzero(np.unpackbits(np.frombuffer(mask, np.uint8), count=among))


def pack_array(array: np.ndarray) -> Array:
    return Array(dtype=array.dtype.str, shape=array.shape, data=array.tobytes())


def unpack_array(message: Array) -> np.ndarray:
    try:
        if np.dtype(message.dtype).kind in "biuf":
            return np.frombuffer(message.data, message.dtype).reshape(message.shape).copy()
    except (TypeError, ValueError, SyntaxError):
        pass
    raise ProtocolError("an array is malformed")


def expect_array(message: Array, *shape: int) -> np.ndarray:
    """A peer's array, refused unless it is what the protocol expects at this point."""
    array = unpack_array(message)
    if array.shape != shape or not np.isfinite(array).all():
        raise ProtocolError("an array has the wrong shape, or is not finite")
    return array


def expect_indices(message: Array, count: int, below: int) -> np.ndarray:
    """int64 [count], each in range(below)."""
    array = expect_array(message, count)
    if array.dtype.kind != "u" or (array >= below).any():
        raise ProtocolError("an array of indices is out of range")
    return array.astype(np.int64)
