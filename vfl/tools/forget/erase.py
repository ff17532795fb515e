"""Erases people from one party's state folder.

Each step replaces a file at once or deletes it, and the files that tell how an id is spelt go last.
So a crash damages nothing, and running it again finishes the work.
"""

import re
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from vfl.config.party import Dataset
from vfl.config.source import KEY_SEPARATOR
from vfl.data.table import read_ids
from vfl.encoders import list_images
from vfl.encoders.cache import erase_features
from vfl.errors import ConfigError, VflError
from vfl.privacy.label_ledger import erase_responses
from vfl.storage.files import storage_errors, sync_folder
from vfl.storage.manifest import Manifest
from vfl.storage.results import REPORT, ROWS, read_frame, read_report, write_frame, write_report
from vfl.storage.state import State
from vfl.tools.forget.people import People
from vfl.train import record
from vfl.train.record import Record

_QUOTES_A_ROW = re.compile(r"""\brow \d.*['"]""", re.DOTALL)
_ERASED_WARNING = "a warning that quoted a cell was erased by `vfl forget`"


@dataclass
class Erasure:
    """What forgetting did at one party."""

    removed: Counter[str] = field(default_factory=Counter)  # how many of each kind of thing
    not_found: list[str] = field(default_factory=list)  # ids in no table and no stored row
    kept: list[str] = field(default_factory=list)  # what cannot be removed here
    warnings: list[str] = field(default_factory=list)  # what the party must still remove itself

    def count(self, what: str, number: int) -> None:
        if number:
            self.removed[what] += number


@dataclass(frozen=True)
class _Version:
    folder: Path
    ids: pl.Series  # the people's, as its files spell them
    erase_record: bool  # it is of the first release, has no ids, and may hold them


def erase_people(
    state: State, datasets: Mapping[str, Dataset], cache: Path | None, people: People, wait: float
) -> Erasure:
    if not state.folder.is_dir():
        raise ConfigError("there is no state folder, so nothing is stored", str(state.folder))
    erasure = Erasure()
    listed = [_in_table(people, name, dataset, erasure) for name, dataset in datasets.items()]
    with state.between_jobs(wait):
        folders = [state.model(name, v) for name in state.models() for v in state.versions(name)]
        versions = [_look_up(folder, datasets, people) for folder in folders]
        found = pl.concat([*listed, *(version.ids for version in versions)]).unique()
        ids = pl.concat([found, *map(people.spellings, datasets.values())]).unique()

        erasure.count("randomised labels", erase_responses(state, ids))
        if cache:
            own, unattributed = erase_features(cache, ids, wait)
            erasure.count("encoded images or texts", own)
            erasure.count("encoded images or texts that were stored without ids", unattributed)
        _delete_working_files(state, erasure)
        for version in versions:
            _erase_from(version, erasure)
    missing = people.missing_from(found, datasets.values())
    erasure.not_found = missing.str.replace_all(KEY_SEPARATOR, ", ").to_list()
    _list_what_stays(state, versions, erasure)
    return erasure


def _in_table(people: People, name: str, dataset: Dataset, erasure: Erasure) -> pl.Series:
    try:
        images = list_images(dataset.path) if dataset.path and dataset.path.is_dir() else None
        found = people.among(read_ids(dataset) if images is None else images["id"], dataset)
    except VflError as error:
        erasure.warnings.append(f"the data set {name} could not be checked for these ids: {error}")
        return people.ids.clear()
    if count := found.n_unique():
        erasure.warnings.append(
            f"{dataset.data} still holds {count:,} of these ids. Remove them there and forget "
            "them again, or the next job stores them anew"
        )
    return found


def _look_up(folder: Path, datasets: Mapping[str, Dataset], people: People) -> _Version:
    dataset = datasets.get(Manifest.read(folder).job.dataset)
    held = Record.read(folder) if (folder / record.FILE).exists() else Record({}, {})
    stored = [pl.Series("id", ids, pl.String) for ids in (held.ids or {}).values()]
    if has_rows := (folder / ROWS).exists():
        stored.append(read_frame(folder / ROWS)["id"])
    ids = people.among(pl.concat([people.ids.clear(), *stored]), dataset).unique()
    return _Version(folder, ids, held.ids is None and (len(ids) > 0 or not has_rows))


def _erase_from(version: _Version, erasure: Erasure) -> None:
    folder, ids = version.folder, version.ids
    if version.erase_record:
        what = "whole audit records of the first release, whose rows have no ids"
        erasure.count(what, _delete([folder / record.FILE]))
    elif len(ids) and (folder / record.FILE).exists():
        held = Record.read(folder)
        if count := held.erase(set(ids)):
            held.write(folder)
            erasure.count("rows of audit records", count)
    if (folder / REPORT).exists():
        erasure.count("warnings that quoted a cell", erase_quotes(folder))
    if len(ids) and (folder / ROWS).exists():
        rows = read_frame(folder / ROWS)
        if (theirs := rows["id"].is_in(ids.implode())).any():
            write_frame(folder / ROWS, rows.filter(~theirs))
            erasure.count(f"rows of {ROWS}", int(theirs.sum()))


def erase_quotes(folder: Path) -> int:
    """A report's warnings quote cells by row number, so there is no telling whose they are."""
    report = read_report(folder)
    warnings = report.get("warnings", [])
    if count := sum(bool(_QUOTES_A_ROW.search(text)) for text in warnings):
        kept = [text for text in warnings if not _QUOTES_A_ROW.search(text)]
        write_report(folder, {**report, "warnings": list(dict.fromkeys([*kept, _ERASED_WARNING]))})
    return count


def _delete_working_files(state: State, erasure: Erasure) -> None:
    """These name rows by position or quote them, and jobs can do without them."""
    waiting = len(list(state.exchanges.glob("*")))
    state.clear_abandoned_exchanges()
    erasure.count("abandoned scoring requests", waiting - len(list(state.exchanges.glob("*"))))
    erasure.count("cached matches", _delete(state.matches.glob("*")))
    erasure.count("checkpoints of unfinished jobs", _delete(state.checkpoints("").glob("*")))
    erasure.count("jobs' warnings and failure details", _delete(state.job("").glob("*")))
    for pattern in ("models/*/.*", "models/*/*/.*", "ledgers/*/.*"):
        erasure.count("files left by interrupted writes", _delete(state.folder.glob(pattern)))


def _delete(paths: Iterable[Path]) -> int:
    paths = list(paths)
    with storage_errors("delete"):
        for path in paths:
            try:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            except FileNotFoundError:  # the daemon is deleting a finished job's checkpoints too
                shutil.rmtree(path, ignore_errors=True)
        for folder in {path.parent for path in paths}:
            sync_folder(folder)
    return len(paths)


def _list_what_stays(state: State, versions: list[_Version], erasure: Erasure) -> None:
    if any(state.exchanges.glob("*")):
        erasure.warnings.append(
            "a scoring command is waiting; the ids that it asked for stay until it ends"
        )
    if versions:
        erasure.kept.append(
            "trained weights, and the statistics and category names fitted with them. To be rid "
            "of those, retrain without these people and `vfl models delete` the earlier versions"
        )
    if any(state.ledger("").glob("*")):
        erasure.kept.append(
            "keyed hashes of the ids in the ledgers, so that forgetting frees no budget"
        )
