"""Predicting with a stored model."""

from pathlib import Path
from typing import Annotated

import typer

from vfl.cli.options import Assignments
from vfl.errors import ConfigError
from vfl.local.launcher import Launcher

app = typer.Typer()


@app.command()
def predict(
    run: Annotated[Path, typer.Argument(help="The folder of a finished run.")],
    ids: Annotated[Path, typer.Option(help="A table with the ids to predict for.")],
    out: Annotated[Path, typer.Option(help="The CSV or Parquet file to write.")],
    id: Annotated[
        list[str] | None, typer.Option(help="Its id column. [default: the label owner's]")
    ] = None,
    assignments: Assignments = None,
) -> None:
    """Predict for any ids that the parties hold."""
    with Launcher() as launcher:
        from vfl.cli.progress import job_progress
        from vfl.config.loading import parse_assignments, validate
        from vfl.config.source import Source
        from vfl.data.table import read_ids
        from vfl.local.kits import local_data
        from vfl.local.runs import experiment_of, scorer
        from vfl.scoring import with_key_columns
        from vfl.storage.export import export

        experiment = experiment_of(run, parse_assignments(assignments or []))
        local = local_data(experiment)
        inputs = [ids, *(party.data for party in (local.label_owner, *local.clients.values()))]
        if out.resolve() in {path.resolve() for path in inputs}:
            raise ConfigError(f"{out} is an input; write the predictions to another file")
        key = id or local.label_owner.id_columns
        asked = read_ids(validate(Source, {"data": ids, "id": key}, "--ids"))
        warnings: list[str] = []
        with (
            job_progress() as show,
            scorer(experiment, run, launcher, show, warnings.append) as model,
        ):
            predictions = model.predict(asked)
    export(with_key_columns(predictions, key), out)
    for warning in warnings:
        typer.echo(f"warning: {warning}", err=True)
    matched = (predictions["status"] == "ok").sum()
    typer.echo(f"Predicted {matched:,} of {len(predictions):,} ids into {out}")
