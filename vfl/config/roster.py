"""The roster: who belongs to a federation. Every party keeps its own copy."""

from typing import Literal, Self

from pydantic import Field, model_validator

from vfl.config.base import Name, Settings
from vfl.config.job import AlignMethod

Role = Literal["server", "label_owner", "client", "submitter"]


class Member(Settings):
    role: Role
    submit: bool = False
    """Whether it may submit, cancel and resume jobs."""


class Roster(Settings):
    format: int = Field(1, ge=1, le=1)
    members: dict[Name, Member]
    align: AlignMethod = "keyed"
    """`ecdh` when one of the parties runs the server."""
    revoked: tuple[str, ...] = ()
    """Serial numbers, in hexadecimal, of certificates that no longer count."""

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        if len(self.named("server")) != 1 or len(self.named("label_owner")) > 1:
            raise ValueError("a federation has one server and one label owner")
        return self

    def named(self, role: Role) -> list[str]:
        return [name for name, member in self.members.items() if member.role == role]
