"""A federation file: who takes part, in which role, and where the server is."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, model_validator

from vfl.config.base import Address, LocalPath, Name, Settings, host_and_port, suggestion
from vfl.config.roster import Role
from vfl.config.sections import AlignMethod

SERVER_NAME = "server"
THIRD_PARTY = "third_party"
AUTHORITY_DAYS = 3_650
MAX_PARTIES = 1_000

Host = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_.:-]{1,253}$")]


class MemberEntry(Settings):
    role: Role
    """One member is the `label_owner`, and at least one a `client`. A `submitter` runs no daemon.
    The `server` is optional."""
    submit: bool | None = None
    """Whether it may submit, cancel and resume jobs. Default: the label owner and submitters
    may."""
    own_key: bool = False
    """It makes its own private key, and has a request signed."""
    hosts: tuple[Host, ...] = ()
    """Further host names at which the server, or the label owner's `Predict`, is called."""
    config: dict[str, Any] = Field(default_factory=dict)
    """Settings for the `party.yaml` of a new kit."""

    @model_validator(mode="after")
    def _no_unused_hosts(self) -> Self:
        if self.role in ("client", "submitter"):
            self.refuse(["hosts"], f"on a {self.role}, which answers no calls")
        return self

    @property
    def submits(self) -> bool:
        return self.role in ("label_owner", "submitter") if self.submit is None else self.submit


class FederationConfig(Settings):
    name: Name
    """The name in the authority's certificate."""
    server: Address
    """The `host:port` at which the parties reach the server."""
    server_run_by: Name
    """The party that runs the server, or `third_party`. If a party does, ids are matched with
    `ecdh` and `recipe: secure` is refused."""
    parties: dict[Name, MemberEntry] = Field(max_length=MAX_PARTIES)
    """The members. Unless one is the server, a `server` is added."""
    days: int = Field(365, ge=1, le=AUTHORITY_DAYS)
    """How long a new certificate lasts. The authority lasts ten years."""
    authority: LocalPath = Field(Path("authority"), validate_default=True)
    """The folder for the authority's key and records."""

    @model_validator(mode="before")
    @classmethod
    def _ask_who_runs_the_server(cls, values: Any) -> Any:
        if isinstance(values, dict) and "server" in values and not values.get("server_run_by"):
            raise ValueError(
                f"who runs the server? Set server_run_by to that party's name, or to {THIRD_PARTY} "
                "if it is someone who shares nothing with any party; this decides how ids are "
                "matched"
            )
        return values

    @model_validator(mode="after")
    def _check_members(self) -> Self:
        roles = [party.role for party in self.members.values()]
        if roles.count("server") != 1 or roles.count("label_owner") != 1 or "client" not in roles:
            raise ValueError("parties needs one server, one label_owner and at least one client")
        # Each name is also a folder, and some file systems ignore letter case.
        if len({name.lower() for name in (*self.members, THIRD_PARTY)}) <= len(self.members):
            raise ValueError(f"parties needs names that differ from each other and {THIRD_PARTY}")
        hosts = [name for name, party in self.members.items() if party.role != "server"]
        if self.server_run_by not in (THIRD_PARTY, *hosts):
            hint = suggestion(self.server_run_by, [THIRD_PARTY, *hosts])
            raise ValueError(f"server_run_by: {self.server_run_by!r} is not a party; {hint}")
        if host_and_port(self.server)[1] == 0:
            raise ValueError("server needs a port above 0")
        return self

    @property
    def members(self) -> dict[str, MemberEntry]:
        listed = any(party.role == "server" for party in self.parties.values())
        return self.parties if listed else {SERVER_NAME: MemberEntry(role="server"), **self.parties}

    @property
    def align(self) -> AlignMethod:
        """The fast matching needs a server that shares what it sees with no party."""
        return "keyed" if self.server_run_by == THIRD_PARTY else "ecdh"

    def hosts(self, name: str) -> list[str]:
        """The names for which a member's certificate may answer calls."""
        party = self.members[name]
        usual = {
            "server": [host_and_port(self.server)[0]],
            "label_owner": ["localhost", "127.0.0.1"],
        }
        return list(dict.fromkeys([*usual.get(party.role, []), *party.hosts]))
