"""What one gRPC message on a party's stream holds: a protobuf message, then frames.

Frames lie outside the protobuf message, which would copy their payloads several times at each hop.
An envelope is the message's length as 32 bits, the message, and each frame's header and payload.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from google.protobuf.message import DecodeError

from vfl.errors import ProtocolError
from vfl.wire.federation_pb2 import Downstream, Stage, Upstream

ATTEND = "/vfl.Federation/Attend"  # the gRPC method: a bidirectional stream of envelopes
CHUNK_BYTES = 1 << 20  # a frame holds at most this much, and an envelope is sent once it does

_LENGTH = struct.Struct("<I")
_HEADER = struct.Struct("<BBBI??I")  # a frame's fields in order, with the payload's length last

Bytes = bytes | memoryview
N = TypeVar("N", Upstream, Downstream)


class Frame(NamedTuple):
    """One chunk of a message between two seats. Between parties its payload is sealed."""

    source: int
    target: int
    stage: Stage
    kind: int  # stands for the message's type, so that reading it as another is an error
    more: bool  # further chunks of this message follow
    gather: bool  # deliver together with the same step's frames from the other clients
    payload: Bytes

    @property
    def size(self) -> int:
        return _HEADER.size + len(self.payload)

    def to_keep(self) -> "Frame":
        """A view keeps its whole envelope in memory, so one of a small part of it is copied."""
        view = memoryview(self.payload)
        small = 2 * len(view) < memoryview(view.obj).nbytes
        return self._replace(payload=bytes(view)) if small else self


def loads(frames: Iterable[Frame]) -> Iterator[list[Frame]]:
    """The frames for each envelope in turn."""
    load, size = [], 0
    for frame in frames:
        load.append(frame)
        if (size := size + frame.size) >= CHUNK_BYTES:
            yield load
            load, size = [], 0
    if load:
        yield load


def wrap(news: Upstream | Downstream, frames: Iterable[Frame] = ()) -> bytes:
    message = news.SerializeToString()
    parts: list[Bytes] = [_LENGTH.pack(len(message)), message]
    for *fields, payload in frames:
        parts += _HEADER.pack(*fields, len(payload)), payload
    return b"".join(parts)


def unwrap(envelope: bytes, kind: type[N]) -> tuple[N, list[Frame]]:
    """The frames' payloads are views of `envelope`."""
    view, frames = memoryview(envelope), []
    try:
        end = _LENGTH.size + _LENGTH.unpack_from(envelope)[0]
        news = kind.FromString(envelope[_LENGTH.size : end])
        while end < len(envelope):
            *fields, size = _HEADER.unpack_from(envelope, end)
            end += _HEADER.size + size
            frames.append(Frame._make([*fields, view[end - size : end]]))
        if end == len(envelope):
            return news, frames
    except (DecodeError, struct.error):
        pass
    raise ProtocolError("it sent a malformed message")
