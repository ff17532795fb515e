"""Server-aided set intersection (Kamara, Mohassel, Raykova and Sadeghian, 2014).

The parties hash their ids under a fresh key that the server never sees, and the server intersects
the hashes. It learns the sizes of the sets and overlaps; a party learns the common ids.
"""

import secrets

import numpy as np
import polars as pl

from vfl.maths.prf import keyed_hash
from vfl.maths.sets import token_order
from vfl.transport.link import Link
from vfl.transport.packing import unpack_rows
from vfl.transport.session import OWNER, SERVER
from vfl.wire.align_pb2 import MatchKey, Tokens
from vfl.wire.instruction_pb2 import Instruction
from vfl.wire.session_pb2 import Rows


def at_owner(link: Link, ids: pl.Series) -> np.ndarray:
    key = secrets.token_bytes(32)
    link.send_each(dict.fromkeys(link.session.clients, MatchKey(key=key)))
    link.send(SERVER, Instruction(stage=link.stage, intersect=True))
    return _common_rows(link, ids, key)


def at_client(link: Link, ids: pl.Series) -> np.ndarray:
    return _common_rows(link, ids, link.recv(OWNER, MatchKey).key)


def _common_rows(link: Link, ids: pl.Series, key: bytes) -> np.ndarray:
    tokens = keyed_hash(key, ids)
    order = token_order(tokens)  # sorted by hash, the tokens say nothing of the file's order
    link.send(SERVER, Tokens(tokens=tokens.take(order, axis=0).tobytes()))
    return order[unpack_rows(link.recv(SERVER, Rows), len(ids))]
