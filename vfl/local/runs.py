"""A run folder: training into it, and scoring with what it holds.

RUN/experiment.yaml   the settings
RUN/report.json       the label owner's report, and the daemons' process ids
RUN/report.html       the same as a page
RUN/logs/NAME.log
RUN/parties/NAME/     each party's state, as a deployed daemon keeps it
"""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from vfl.config.base import suggestion
from vfl.config.experiment import LOCAL_OWNER, Experiment
from vfl.config.loading import load, overridden, validate
from vfl.config.source import file_format
from vfl.errors import ConfigError
from vfl.local.federation import Show, local_federation, party_state
from vfl.local.kits import roles
from vfl.local.launcher import Launcher
from vfl.maths.prf import derive
from vfl.report import write_run_page
from vfl.scoring import Scorer
from vfl.storage.files import claim_folder, write_yaml
from vfl.storage.manifest import Manifest
from vfl.storage.results import REPORT, read_report, write_frame, write_report
from vfl.transport.remote import training_message
from vfl.wire.federation_pb2 import Job

EXPERIMENT = "experiment.yaml"


def fresh_folder(stem: str) -> Path:
    names = (Path(f"{stem}-{number}") for number in itertools.count(1))
    return next(name for name in names if not name.exists())


def train(
    experiment: Experiment,
    run: Path,
    launcher: Launcher,
    show: Show = lambda _: None,
    started: Callable[[dict[str, int]], None] = lambda _: None,
    frames: Mapping[Path, pl.DataFrame] = {},
) -> dict[str, Any]:
    """Run an experiment into a new folder, and return its report.

    `frames` are tables to write into that folder first.
    """
    names = roles(experiment)
    claim_folder(run)
    for path, frame in frames.items():
        write_frame(path, frame)
    write_yaml(run / EXPERIMENT, _portable(experiment, run))
    for name in names:
        # With all data on one machine there is nothing to hide, and experiments should repeat.
        party_state(run, name).plant_secret(derive(b"vfl run", experiment.seed, name))
    job = training_message(experiment.job)
    with local_federation(experiment, run, launcher) as federation:
        started(federation.pids)
        warnings = federation.perform(job, show)
    folder = party_state(run, LOCAL_OWNER).model(job.model, job.version)
    report = {**read_report(folder), "warnings": warnings, "pids": federation.pids}
    write_report(run, report)
    write_run_page(run, report)
    return report


def _datasets(values: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {LOCAL_OWNER: values["local"][LOCAL_OWNER], **values["local"]["clients"]}


def _portable(experiment: Experiment, run: Path) -> dict[str, Any]:
    """The experiment's values, in which tables inside the run's folder can move with it."""
    values = experiment.model_dump(mode="json", exclude_unset=True)
    for dataset in _datasets(values).values():
        if Path(dataset["data"]).is_relative_to(run.absolute()):
            dataset["data"] = str(Path(dataset["data"]).relative_to(run.absolute()))
    return values


def experiment_of(run: Path, changes: Mapping[str, Any] | None = None) -> Experiment:
    """The experiment of a finished run. `changes` may point its parties at other data."""
    if not (run / REPORT).is_file() or not (run / EXPERIMENT).is_file():
        raise ConfigError(f"{run} is not the folder of a finished run")
    for key in changes or {}:
        if not re.match(r"local\.(label_owner|clients\.[^.]+)\.|local\.cache$|align|timeout$", key):
            raise ConfigError(
                f"{key} cannot be set here; only a party's data set, align and timeout can"
            )
    stored = load(Experiment, run / EXPERIMENT).model_dump(mode="json", exclude_unset=True)
    before, given = (
        _datasets(stored),
        overridden({"local": {LOCAL_OWNER: {}, "clients": {}}}, changes or {}),
    )
    for name, change in _datasets(given).items():
        if name not in before:
            raise ConfigError(f"the run has no party {name!r}; {suggestion(name, before)}")
        data = change.get("data") if isinstance(change, dict) else None
        if data and file_format(Path(data)) != file_format(Path(before[name]["data"])):
            for key in ("separator", "encoding", "sheet"):
                before[name].pop(key, None)
    return validate(Experiment, overridden(stored, changes or {}), "the run")


def model_folder(run: Path, party: str) -> Path:
    """Where a party of a finished run keeps its part of the model."""
    report = read_report(run)
    return party_state(run, party).model(report["model"], report["version"])


@contextmanager
def scorer(
    experiment: Experiment,
    run: Path,
    launcher: Launcher,
    show: Show = lambda _: None,
    warn: Callable[[str], None] = lambda _: None,
) -> Iterator[Scorer]:
    """Start a finished run's daemons again, to score with its model."""
    manifest = Manifest.read(model_folder(run, LOCAL_OWNER))
    settings = experiment.model_dump(include={"dataset", "align", "timeout"})
    with local_federation(experiment, run, launcher) as federation:

        def perform(job: Job) -> None:
            for warning in federation.perform(job, show):
                warn(warning)

        yield Scorer(party_state(run, LOCAL_OWNER), manifest, settings, perform)
