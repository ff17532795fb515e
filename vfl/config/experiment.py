"""An experiment: a job, and where `vfl run` finds each party's data on this machine."""

from typing import Self

from pydantic import Field, model_validator

from vfl.config.base import LocalPath, Name, Settings, suggestion
from vfl.config.job import MAX_CLIENTS, Job
from vfl.config.party import Dataset, LabelledDataset

LOCAL_SERVER = "server"
LOCAL_OWNER = "label_owner"


class Local(Settings):
    label_owner: LabelledDataset
    clients: dict[Name, Dataset] = Field(min_length=1, max_length=MAX_CLIENTS)
    cache: LocalPath | None = None
    """The folder for encoded images and text. Left out: the user's cache folder."""

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        # Each name is also a folder, and some file systems ignore letter case.
        names = [name.lower() for name in (LOCAL_SERVER, LOCAL_OWNER, *self.clients)]
        for name in self.clients:
            if names.count(name.lower()) > 1:
                raise ValueError(f"another party is already called {name!r}")
        return self


class Experiment(Job):
    local: Local | None = None
    """The parties' data, for `vfl run`."""

    @model_validator(mode="after")
    def _clients_have_data(self) -> Self:
        for name in self.clients or ():
            if self.local and name not in self.local.clients:
                hint = suggestion(name, self.local.clients)
                raise ValueError(f"clients: {name!r} is not in local.clients; {hint}")
        return self

    @property
    def job(self) -> Job:
        return Job.model_validate(self.model_dump(exclude={"local"}, exclude_unset=True))
