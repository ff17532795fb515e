"""A party's open stream."""

import asyncio
from dataclasses import dataclass, field

from cryptography import x509

from vfl.errors import VflError
from vfl.wire.federation_pb2 import Downstream


@dataclass(eq=False)
class Line:
    name: str
    certificate: x509.Certificate
    backlog: int = 0  # the bytes that wait to be written
    _outbox: asyncio.Queue[tuple[Downstream | VflError, int]] = field(default_factory=asyncio.Queue)

    def send(self, message: Downstream | VflError, size: int = 0) -> None:
        """An error ends the stream with that status."""
        self.backlog += size
        self._outbox.put_nowait((message, size))

    async def next(self) -> Downstream:
        message, size = await self._outbox.get()
        self.backlog -= size
        if isinstance(message, VflError):
            raise message
        return message
