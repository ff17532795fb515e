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
    # An error ends the stream with that status.
    outbox: asyncio.Queue[Downstream | VflError] = field(default_factory=asyncio.Queue)

    def send(self, message: Downstream | VflError) -> None:
        self.outbox.put_nowait(message)
