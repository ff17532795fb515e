"""Authenticated encryption of an ordered stream of messages."""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from vfl.errors import ProtocolError
from vfl.transport.envelope import Bytes


class Seal:
    """One end of one direction. The nonce counts messages, so a replay or a gap fails to open."""

    def __init__(self, key: bytes) -> None:
        self._cipher = AESGCM(key)
        self._count = 0

    def _nonce(self) -> bytes:
        self._count += 1
        return self._count.to_bytes(12)

    def close(self, plain: Bytes, context: bytes = b"") -> bytes:
        return self._cipher.encrypt(self._nonce(), plain, context)

    def open(self, sealed: Bytes, context: bytes = b"") -> bytes:
        try:
            return self._cipher.decrypt(self._nonce(), sealed, context)
        except InvalidTag:
            raise ProtocolError("a sealed message was altered, repeated or dropped") from None
