"""The one interface that protocols use: typed sends and receives that cannot wait for ever."""

import time
import zlib
from collections.abc import Mapping
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from vfl.errors import DataError, ProtocolError
from vfl.transport.session import MAX_MESSAGE_BYTES, OWNER, SERVER, Session
from vfl.wire.federation_pb2 import READ, Progress, Stage, Upstream

CHUNK_BYTES = 1 << 20
PROGRESS_SECONDS = 0.2

M = TypeVar("M", bound=Message)


def _tag(kind: Message | type[Message]) -> bytes:
    """Four bytes before each message, so that reading it as another type is an error."""
    return zlib.crc32(kind.DESCRIPTOR.full_name.encode()).to_bytes(4)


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
        session = self.session
        envelope, size = Upstream(session=session.number), 0
        for seat, message in messages.items():
            data = memoryview(_tag(message) + message.SerializeToString())
            if len(data) > MAX_MESSAGE_BYTES:
                raise DataError(f"a message is over the limit of {MAX_MESSAGE_BYTES:,} bytes")
            for start in range(0, len(data), CHUNK_BYTES):
                chunk, more = data[start : start + CHUNK_BYTES], start + CHUNK_BYTES < len(data)
                frame = envelope.frames.add(source=self.seat, target=seat, stage=self.stage)
                frame.more, frame.gather = (
                    more,
                    gather and not more and self.seat in session.clients,
                )
                if self._sealed(seat):
                    frame.payload = session.seals[self.seat, seat].close(chunk, bytes([more]))
                else:
                    frame.payload = bytes(chunk)
                if self._beside(seat):
                    session.deliver(envelope.frames.pop())
                elif (size := size + len(chunk)) >= CHUNK_BYTES:
                    session.post(envelope)
                    envelope, size = Upstream(session=session.number), 0
        if size:
            session.post(envelope)

    def recv(self, seat: int, kind: type[M]) -> M:
        chunks, size, more = [], 0, True
        while more:
            chunk, more = self.session.next_chunk(seat, self.seat)
            if self._sealed(seat):
                chunk = self.session.seals[seat, self.seat].open(chunk, bytes([more]))
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                raise ProtocolError(f"{self.session.name_at(seat)} sent an oversized message")
        data = b"".join(chunks)  # of one chunk, this is no copy
        try:
            if data.startswith(_tag(kind)):
                return kind.FromString(memoryview(data)[4:])  # type: ignore[arg-type]
        except DecodeError:
            pass
        raise ProtocolError(f"{self.session.name_at(seat)} sent no valid {kind.__name__} message")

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

    def _beside(self, seat: int) -> bool:
        return self.session.party_at(seat) == self.session.party_at(self.seat)

    def _sealed(self, seat: int) -> bool:
        return SERVER not in (seat, self.seat) and not self._beside(seat)
