"""A member's key and certificate, and its judgement of other members' certificates."""

from dataclasses import dataclass
from datetime import UTC, datetime

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from vfl.config.loading import load
from vfl.config.party import Identity
from vfl.config.roster import Role, Roster
from vfl.errors import ConfigError, RefusedError


@dataclass(frozen=True)
class Peer:
    name: str
    role: Role
    may_submit: bool


def _attribute(certificate: x509.Certificate, oid: x509.ObjectIdentifier) -> str:
    return "".join(str(found.value) for found in certificate.subject.get_attributes_for_oid(oid))


class Credentials:
    def __init__(self, identity: Identity) -> None:
        try:
            self.authority_pem = identity.authority.read_bytes()
            self.certificate_pem = identity.certificate.read_bytes()
            self.key_pem = identity.key.read_bytes()
            self.authority = x509.load_pem_x509_certificate(self.authority_pem)
            self.certificate = x509.load_pem_x509_certificate(self.certificate_pem)
            key = serialization.load_pem_private_key(self.key_pem, password=None)
        except (OSError, ValueError, TypeError) as error:
            raise ConfigError("its key or a certificate cannot be read", str(error)) from None
        if not isinstance(key, ec.EllipticCurvePrivateKey) or (
            key.public_key() != self.certificate.public_key()
        ):
            raise ConfigError("its key does not belong to its certificate", str(identity.key))
        self.key = key
        self._roster_path = identity.roster
        self._roster_text = b""
        self.me = self.verify(self.certificate)

    @property
    def roster(self) -> Roster:
        """The roster as it is on disk now, so that a removal needs no restart."""
        try:
            text = self._roster_path.read_bytes()
        except OSError as error:
            raise ConfigError("its roster cannot be read", str(error)) from None
        if not text or text != self._roster_text:
            self._roster = load(Roster, self._roster_path)
            self._roster_text = text
        return self._roster

    def require_role(self, role: Role) -> None:
        if self.me.role != role:
            raise RefusedError(f"{self.me.name} is certified as {self.me.role}, not as {role}")

    def verify(self, certificate: x509.Certificate) -> Peer:
        """Who holds this certificate, if it is a current member of this federation."""
        try:
            certificate.verify_directly_issued_by(self.authority)
        except (ValueError, TypeError, InvalidSignature):
            raise RefusedError("the certificate is not from this federation") from None
        name, roster = _attribute(certificate, NameOID.COMMON_NAME), self.roster
        if datetime.now(UTC) > certificate.not_valid_after_utc:
            raise RefusedError(f"the certificate of {name} has expired")
        if datetime.now(UTC) < certificate.not_valid_before_utc:
            raise RefusedError(f"the certificate of {name} is not valid yet")
        member = roster.members.get(name)
        if member is None or f"{certificate.serial_number:x}" in roster.revoked:
            raise RefusedError(f"the certificate of {name} was removed from the federation")
        if member.role != _attribute(certificate, NameOID.ORGANIZATIONAL_UNIT_NAME):
            raise RefusedError(f"the certificate of {name} is not for its role in the roster")
        return Peer(name, member.role, member.submit)
