"""Arrays from a peer, refused unless they are what the protocol expects at that point."""

import numpy as np

from vfl.errors import ProtocolError
from vfl.transport.packing import unpack_array
from vfl.wire.session_pb2 import Array


def expect_array(message: Array, *shape: int) -> np.ndarray:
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
