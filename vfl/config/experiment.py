"""An experiment: a job, and where `vfl run` finds each party's data on this machine."""

from collections.abc import Iterator
from typing import Self

from pydantic import Field, model_validator

from vfl.config.base import LocalPath, Name, Settings, suggestion
from vfl.config.encoder import Device
from vfl.config.job import MAX_CLIENTS, Job
from vfl.config.party import Dataset, LabelledDataset
from vfl.errors import ConfigError

LOCAL_SERVER = "server"
LOCAL_OWNER = "label_owner"


class Local(Settings):
    label_owner: LabelledDataset
    """The label owner's data set."""
    clients: dict[Name, Dataset] = Field(min_length=1, max_length=MAX_CLIENTS)
    """The clients' data sets, by name."""
    cache: LocalPath | None = None
    """The folder for encoded images and text. Default: `~/.cache/vfl/encoded`."""
    device: Device = "cpu"
    """Every party's `device`."""

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        # Each name is also a folder, and some file systems ignore letter case.
        names = [name.lower() for name in (LOCAL_SERVER, LOCAL_OWNER, *self.clients)]
        for name in self.clients:
            if names.count(name.lower()) > 1:
                raise ValueError(f"another party is already called {name!r}")
        return self


class ExperimentConfig(Job):
    local: Local | None = None
    """The parties' data, for `vfl run`."""

    @model_validator(mode="after")
    def _clients_have_data(self) -> Self:
        for name in self.clients or ():
            if self.local and name not in self.local.clients:
                hint = suggestion(name, self.local.clients)
                raise ValueError(f"clients: {name!r} is not in local.clients; {hint}")
        return self

    @model_validator(mode="after")
    def _cutoff_applies(self) -> Self:
        datasets = [self.local.label_owner, *self.local.clients.values()] if self.local else []
        if datasets and not any(dataset.aggregate for dataset in datasets):
            self.refuse(["cutoff"], "when no data set has aggregate")
        return self

    def refuse_unused_data_settings(self) -> None:
        """For a single job. Data sets that serve many jobs may hold what only some of them use."""
        if self.local is None:
            return
        clients = {f"clients.{name}": dataset for name, dataset in self.local.clients.items()}
        for party, dataset in {LOCAL_OWNER: self.local.label_owner, **clients}.items():
            for key, when in self._unused_data_settings():
                try:
                    dataset.refuse([key], when, f"local.{party}.")
                except ValueError as error:
                    raise ConfigError(str(error)) from None

    def _unused_data_settings(self) -> Iterator[tuple[str, str]]:
        plan = self.plan
        if self.task != "classification":
            yield from ((key, f"in {self.task}") for key in ("positive", "threshold"))
        if self.task != "regression" or self.epsilon is None or not plan.uses_labels:
            yield "label_edges", "when no regression target is randomised"
        if not self.supervised:
            yield from ((key, f"in {self.task}") for key in ("weight", "segments"))
        if "selection" not in plan.method.data_settings:
            yield "selection", f"with method {self.select.method}"
        if not plan.uses_activations:
            unused = ["bottom"] if plan.trainer.on_shares else ["bottom", "max_cut"]
            yield from ((key, "when no activations are sent") for key in unused)

    @property
    def job(self) -> Job:
        return Job.model_validate(self.model_dump(exclude={"local"}, exclude_unset=True))
