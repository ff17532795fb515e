"""Carries the frames of one session between its seats."""

import time
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vfl.errors import ProtocolError
from vfl.server.line import Line
from vfl.server.meter import Meter
from vfl.transport.link import CHUNK_BYTES
from vfl.transport.session import MAX_UNREAD_BYTES, OWNER, SERVER, Session
from vfl.wire.federation_pb2 import Downstream, Frame, Progress, SealedReport, Stage

MAX_HELD_FRAMES = MAX_UNREAD_BYTES // CHUNK_BYTES
WAITING_SECONDS = 2.5  # a blocked party says so every second; one that stops may have hung since
_STAGES = frozenset(Stage.values())


class _Sized(NamedTuple):
    frame: Frame
    size: int  # measured once, since protobuf measures by copying


class Relay:
    def __init__(self, session: Session, lines: Sequence[Line], meter: Meter) -> None:
        self.session = session
        self.lines = dict(enumerate(lines, OWNER))
        self.seats = {line: seat for seat, line in self.lines.items()}
        self.meter = meter
        self.last_activity = time.monotonic()
        self.finished: set[int] = set()
        self.reports: list[SealedReport] = []
        self._waited: dict[int, float] = {}
        self._held: dict[int, deque[_Sized]] = {seat: deque() for seat in session.clients}

    def acted(self, seat: int) -> None:
        self.last_activity = time.monotonic()
        self._waited.pop(seat, None)

    def waits(self, seat: int) -> None:
        self._waited[seat] = time.monotonic()

    def slow(self) -> list[str]:
        """The parties that the others are waiting for."""
        lately = time.monotonic() - WAITING_SECONDS
        waiting = {seat for seat, when in self._waited.items() if when > lately}
        seats = {SERVER, *self.lines} - waiting - self.finished or {OWNER}
        return [self.session.name_at(seat) for seat in sorted(seats)]

    def tell_all(self, message: Downstream) -> None:
        for line in self.lines.values():
            line.send(message)

    def route(self, sender: int, frames: Iterable[Frame]) -> None:
        session, ready = self.session, []
        for frame in frames:
            if session.party_at(frame.source) != sender:
                raise ProtocolError("it sent a frame in another party's name")
            if frame.target > session.own_columns or frame.stage not in _STAGES:
                raise ProtocolError("it sent a frame for an unknown seat or stage")
            if (size := frame.ByteSize()) > CHUNK_BYTES + 64:
                raise ProtocolError("it sent an oversized frame")
            if sender != SERVER:
                self.meter.sent_by(session.name_at(sender), frame.stage, size)
            if frame.target == SERVER:
                session.deliver(frame)
            elif sender in self._held:
                ready += self._gather(sender, _Sized(frame, size))
            else:
                ready.append(_Sized(frame, size))
        self._deliver(ready)

    def _gather(self, sender: int, sized: _Sized) -> list[_Sized]:
        """Hold a step's frames until all clients' are in, keeping each client's order."""
        held = self._held[sender]
        if not held and not sized.frame.gather:
            return [sized]
        if len(held) >= MAX_HELD_FRAMES:
            raise ProtocolError("it ran too far ahead of the other clients")
        held.append(sized)
        ready: list[_Sized] = []
        while all(self._held.values()):
            for queue in self._held.values():
                ready.append(queue.popleft())
                while queue and not queue[0].frame.gather:
                    ready.append(queue.popleft())
        return ready

    def _deliver(self, frames: list[_Sized]) -> None:
        by_party = defaultdict(list)
        for sized in frames:
            by_party[self.session.party_at(sized.frame.target)].append(sized)
        for seat, addressed in by_party.items():
            line, envelope, size = self.lines[seat], Downstream(session=self.session.number), 0
            if line.backlog > MAX_UNREAD_BYTES:
                raise ProtocolError(f"it sent more than {line.name} can take")
            for frame, frame_size in addressed:
                if size >= CHUNK_BYTES:
                    line.send(envelope, size)
                    envelope, size = Downstream(session=self.session.number), 0
                self.meter.received_by(line.name, frame.stage, frame_size)
                size += frame_size
                envelope.frames.append(frame)
            line.send(envelope, size)


def check_progress(progress: Progress) -> None:
    if progress.stage not in _STAGES or not progress.fraction >= 0:
        raise ProtocolError("it reported an impossible progress")
