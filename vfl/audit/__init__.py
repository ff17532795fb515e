"""What a party's outgoing messages give away, measured by attacking its own record of them."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from vfl.audit.columns import ColumnExposure, column_exposure
from vfl.audit.labels import LabelExposure, label_exposure
from vfl.config.experiment import LOCAL_OWNER
from vfl.local.runs import experiment_of, model_folder
from vfl.party.part import Part
from vfl.storage.files import write_json
from vfl.storage.manifest import Manifest
from vfl.storage.results import REPORT, read_report
from vfl.train.record import read_record

FORMAT = 1
FILE = "audit.json"

Exposure = LabelExposure | ColumnExposure


def audit_run(run: Path, what_if: bool = True) -> dict[str, Exposure]:
    """All parties of a run on this machine, by name."""
    experiment_of(run)  # refuses a folder that is not a finished run
    folders = {name: model_folder(run, name) for name in read_report(run)["clients"]}
    records = {name: read_record(folder) for name, folder in folders.items()}
    columns = {
        name: record["selected_features"]
        for name, record in records.items()
        if "selected_features" in record
    }
    labels = audit_model(model_folder(run, LOCAL_OWNER), columns=columns)
    return {
        LOCAL_OWNER: labels,
        **{name: audit_model(folder, what_if) for name, folder in folders.items()},
    }


def audit_model(
    folder: Path, what_if: bool = True, columns: Mapping[str, np.ndarray] = {}
) -> Exposure:
    """One party, from its own folder of a model. `columns` are the clients' recorded features."""
    job, record = Manifest.read(folder).job, read_record(folder)
    with threadpool_limits(1):  # the matrices are too small for threads to pay
        if not (folder / REPORT).exists():
            part = Part.read(folder)
            # A what-if stands in for the built-in bottom model, and for no other.
            built_in = job.trainer == "neural" and not part.design.bottom
            return column_exposure(part, record, what_if and built_in)
        return label_exposure(job, record, columns)


def write_audit(path: Path, findings: Mapping[str, Exposure]) -> None:
    write_json(path, {"parties": {name: asdict(found) for name, found in findings.items()}}, FORMAT)
