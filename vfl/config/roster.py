"""The roster: who belongs to a federation. Every party keeps its own copy."""

import hashlib
import json
from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from vfl.config.base import Name, Settings
from vfl.config.sections import AlignMethod

Role = Literal["server", "label_owner", "client", "submitter"]


class Member(Settings):
    role: Role
    submit: bool = False
    """Whether it may submit, cancel and resume jobs."""

    def may_order(self, training: bool) -> bool:
        """Training is for those whom the roster names. Scoring is the label owner's alone."""
        return self.submit if training else self.role == "label_owner"


class Roster(Settings):
    format: int = Field(1, ge=1, le=1)
    members: dict[Name, Member]
    align: AlignMethod = "keyed"
    """`ecdh` when one of the parties runs the server."""
    revoked: tuple[Annotated[str, StringConstraints(pattern="^[1-9a-f][0-9a-f]*$")], ...] = ()
    """Serial numbers, in hexadecimal, of certificates that no longer count."""

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if len(self.named("server")) != 1 or len(self.named("label_owner")) > 1:
            raise ValueError("a federation has one server and one label owner")
        return self

    def digest(self) -> bytes:
        return hashlib.sha256(json.dumps(self.model_dump(), sort_keys=True).encode()).digest()

    def named(self, role: Role) -> list[str]:
        return [name for name, member in self.members.items() if member.role == role]
