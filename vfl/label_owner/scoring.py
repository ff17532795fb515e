"""A scoring job at the label owner: predictions for a list of ids, or metrics on new labels."""

import numpy as np
import polars as pl

from vfl.align import match_at_owner
from vfl.config.job import Scoring
from vfl.config.party import OwnerConfig
from vfl.errors import DataError
from vfl.label_owner.head import Head
from vfl.label_owner.own_columns import beside
from vfl.label_owner.results import quality
from vfl.label_owner.table import read_labelled
from vfl.party import part as stored_part
from vfl.party.attempt import Attempt
from vfl.party.holder import Holder
from vfl.party.policy import admit_matching, admit_placement
from vfl.party.tables import read_dataset
from vfl.storage.results import IDS, PREDICTIONS, read_frame, write_frame, write_report
from vfl.train.forward import Receiver
from vfl.train.modules import torch_threads
from vfl.transport.handshake import greet
from vfl.transport.link import Link
from vfl.transport.session import SERVER
from vfl.wire.federation_pb2 import ALIGN, PREDICT
from vfl.wire.instruction_pb2 import Instruction


def score(attempt: Attempt[OwnerConfig]) -> None:
    link, config, scoring = attempt.link, attempt.config, attempt.settings(Scoring)
    (folder, job), output = attempt.stored_model(), attempt.state.job(attempt.order.id)
    method = attempt.align_method(scoring)
    admit_matching(config.policy, method, attempt.credentials.roster)
    admit_placement(config.policy, job)
    head = Head.read(folder, job)
    part = stored_part.Part.read(folder) if (folder / stored_part.FILE).exists() else None
    encoders, types = (part.design.encoders, part.design.preprocessor.types) if part else ([], {})
    if part or scoring.labelled:
        dataset = attempt.dataset(config.datasets, scoring)

    if scoring.labelled:
        labelled = read_labelled(dataset, job, encoders, types)
        table, ids, own_rows = labelled.table, labelled.table.ids, np.arange(len(labelled.labels))
    else:
        asked = read_frame(output / IDS)["id"]
        ids = asked.drop_nulls().unique()
        if part:
            table = read_dataset(dataset, encoders, types=types)
            own_rows = table.ids.is_in(ids.implode()).arg_true().to_numpy()
            ids = table.ids.gather(own_rows)
    greet(link, attempt.credentials, has_columns=part is not None)

    link.enter(ALIGN)
    index, hint = match_at_owner(link, ids, method)
    warnings = [f"most ids were not matched; {hint}"] if hint and len(index) < len(ids) / 2 else []

    def hold(seat: Link) -> None:
        if part:
            warnings.extend(Holder(attempt, seat, job, dataset, table).score(part, own_rows[index]))

    def predict() -> np.ndarray:
        link.enter(PREDICT)
        classes = len(head.design.target.classes)
        predictions = [np.empty((0, classes) if classes else 0, np.float32)]
        with torch_threads(config.threads):
            for block in (
                Receiver(link, job, head.design.cuts).blocks(len(index)) if len(index) else ()
            ):
                predictions.append(head.predictor.predict(block))
                link.progress(sum(map(len, predictions)) / len(index))
        return np.concatenate(predictions)

    predictions = beside(link, predict, hold if part else None)
    attempt.state.note_warnings(attempt.order.id, warnings)
    if not scoring.labelled:
        write_frame(output / PREDICTIONS, spelt_out(head, asked, ids.gather(index), predictions))
    elif len(index):
        truth = head.design.target.encode(labelled.labels.gather(index))
        rows = {"label_owner": len(ids) + labelled.unlabelled, "test": len(index)}
        write_report(output, {**quality(head, predictions, truth), "rows": rows})
    else:
        raise DataError("; ".join(filter(None, ["the parties have no ids in common", hint])))
    link.send(SERVER, Instruction(finish=True))


def spelt_out(
    head: Head, asked: pl.Series, found: pl.Series, predictions: np.ndarray
) -> pl.DataFrame:
    """One row for each id asked, in that order and in the label's own spelling or units."""
    target = head.design.target
    if target.task == "regression":
        columns = {"prediction": pl.Series(target.units(predictions))}
    else:
        decided = head.predictor.calibration.decide(predictions)
        columns = {"prediction": pl.Series(target.classes).gather(decided)}
        for name, probabilities in zip(target.classes, predictions.T, strict=True):
            columns[f"probability_{name}"] = pl.Series(probabilities)
    status = (
        pl.when(pl.col("id").is_null())
        .then(pl.lit("empty_id"))
        .when(pl.col("prediction").is_null())
        .then(pl.lit("unmatched"))
        .otherwise(pl.lit("ok"))
    )
    known = pl.DataFrame({"id": found, **columns})
    rows = pl.DataFrame({"id": asked}).join(known, on="id", how="left", maintain_order="left")
    return rows.select("id", status.alias("status"), *columns)
