"""The one interface that protocols use: typed sends and receives that cannot wait for ever."""

import itertools
import time
import zlib
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Protocol, Self, TypeVar

from google.protobuf.message import DecodeError

from vfl.errors import DataError, ProtocolError
from vfl.transport.envelope import CHUNK_BYTES, Bytes, Frame, loads
from vfl.transport.session import MAX_MESSAGE_BYTES, OWNER, SERVER, Session
from vfl.wire.federation_pb2 import READ, Progress, Stage, Upstream

PROGRESS_SECONDS = 0.2


class Message(Protocol):
    """The part of a protobuf message that a link uses."""

    def SerializeToString(self) -> bytes: ...

    @classmethod
    def FromString(cls, data: bytes, /) -> Self: ...


M = TypeVar("M", bound=Message)


@cache
def _number_of(kind: type) -> int:
    return zlib.crc32(kind.__name__.encode())


def _context(kind: int, more: bool) -> bytes:
    """What a seal vouches for beside the payload."""
    return (2 * kind + more).to_bytes(5)


class Link:
    """One seat of a session, for use by one thread. Between parties everything is sealed."""

    def __init__(self, session: Session, seat: int) -> None:
        self.session = session
        self.seat = seat
        self.stage: Stage = READ
        self._next_progress = 0.0

    @property
    def holders(self) -> list[int]:
        """The seats with columns: the clients, then the label owner's own if it has any."""
        return self.session.holders

    def send(self, seat: int, message: Message, gather: bool = False) -> None:
        """With `gather`, every client sends one such message, and they arrive as one."""
        self.send_each({seat: message}, gather)

    def broadcast(self, message: Message) -> None:
        self.send_each(dict.fromkeys(self.holders, message))

    def send_each(self, messages: Mapping[int, Message], gather: bool = False) -> None:
        """Send to several seats in as few envelopes as fit; the server fans them out."""
        self.check()
        session, outgoing = self.session, []
        for seat, message in messages.items():
            frames = self._frames(seat, message, gather and self.seat in session.clients)
            if self._beside(seat):
                for frame in frames:
                    session.deliver(frame)
            else:
                outgoing.append(frames)
        for load in loads(itertools.chain(*outgoing)):
            session.post(Upstream(session=session.number), load)

    def recv(self, seat: int, kind: type[M]) -> M:
        session, chunks, size, more = self.session, [], 0, True
        while more:
            frame = session.next_frame(seat, self.seat)
            chunk, more = frame.payload, frame.more
            if self._sealed(seat):
                chunk = session.seals[seat, self.seat].open(chunk, _context(frame.kind, more))
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                raise ProtocolError(f"{session.name_at(seat)} sent an oversized message")
        try:
            if frame.kind == _number_of(kind):
                return kind.FromString(b"".join(chunks))  # of one opened chunk, this is no copy
        except DecodeError:
            pass
        raise ProtocolError(f"{session.name_at(seat)} sent no valid {kind.__name__} message")

    def gather(self, kind: type[M]) -> list[M]:
        """One message from each holder, in seat order."""
        return [self.recv(seat, kind) for seat in self.holders]

    def enter(self, stage: Stage) -> None:
        self.stage, self._next_progress = stage, 0.0
        self.progress(0)

    def progress(self, fraction: float) -> None:
        """Show that long work goes on. Raises once the session has ended."""
        self.check()
        self.session.touch()
        if (now := time.monotonic()) >= self._next_progress:
            self._next_progress = now + PROGRESS_SECONDS
            progress = Progress(stage=self.stage, fraction=fraction, leads=self.seat == OWNER)
            self.session.post(Upstream(session=self.session.number, progress=progress))

    def check(self) -> None:
        if self.session.error is not None:
            raise self.session.error

    def _frames(self, seat: int, message: Message, gather: bool) -> Iterator[Frame]:
        data, kind = memoryview(message.SerializeToString()), _number_of(type(message))
        if len(data) > MAX_MESSAGE_BYTES:
            raise DataError(f"a message is over the limit of {MAX_MESSAGE_BYTES:,} bytes")
        for start in range(0, len(data) or 1, CHUNK_BYTES):
            more = start + CHUNK_BYTES < len(data)
            chunk: Bytes = data[start : start + CHUNK_BYTES]
            if self._sealed(seat):
                chunk = self.session.seals[self.seat, seat].close(chunk, _context(kind, more))
            yield Frame(self.seat, seat, self.stage, kind, more, gather and not more, chunk)

    def _beside(self, seat: int) -> bool:
        return self.session.party_at(seat) == self.session.party_at(self.seat)

    def _sealed(self, seat: int) -> bool:
        return SERVER not in (seat, self.seat) and not self._beside(seat)
