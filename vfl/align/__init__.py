"""The align stage: find the ids that all parties hold, and split them."""

import numpy as np
import polars as pl

from vfl.align import keyed
from vfl.data.ids import IdShape, id_shape, overlap_hint
from vfl.transport.link import Link
from vfl.transport.session import OWNER
from vfl.wire.align_pb2 import Spelling

_METHODS = {"keyed": keyed}


def _in_id_order(ids: pl.Series, rows: np.ndarray) -> np.ndarray:
    return rows[ids.gather(rows).arg_sort().to_numpy()]


def match_at_owner(link: Link, ids: pl.Series, method: str) -> tuple[np.ndarray, str]:
    """The positions in `ids` of the common ids, in id order, and why there may be few."""
    session = link.session
    shapes = {session.name_at(OWNER): id_shape(ids)}
    for seat in session.clients:
        shapes[session.name_at(seat)] = IdShape.from_int(link.recv(seat, Spelling).shape)
    return _in_id_order(ids, _METHODS[method].at_owner(link, ids)), overlap_hint(shapes)


def match_at_client(link: Link, ids: pl.Series, method: str) -> np.ndarray:
    link.send(OWNER, Spelling(shape=id_shape(ids).to_int()))
    return _in_id_order(ids, _METHODS[method].at_client(link, ids))
