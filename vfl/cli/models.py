"""The model versions that a party holds a part of."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from vfl.cli.options import AsJson, Config
from vfl.cli.scoring import Changes, DatasetName, Model, OwnerFile, chosen

if TYPE_CHECKING:
    from vfl.storage.state import State

app = typer.Typer()
models = typer.Typer(help="List, show, evaluate and delete stored models.", no_args_is_help=True)
app.add_typer(models, name="models")

Reference = Annotated[
    str, typer.Argument(metavar="MODEL", help="NAME for its latest version, or NAME@VERSION.")
]


def state_of(path: Path) -> "State":
    """Any role's state folder. It needs no running daemon and no valid certificate."""
    from vfl.config.loading import read_yaml, validate
    from vfl.config.party import DaemonConfig
    from vfl.storage.state import State

    shared = {key: value for key, value in read_yaml(path).items() if key in ("server", "state")}
    return State(validate(DaemonConfig, shared, path.name, path.parent).state)


@models.command("list")
def list_models(config: Config, as_json: AsJson = False) -> None:
    """List the versions of which this party holds a part, oldest first."""
    from vfl.storage.manifest import Manifest

    state = state_of(config)
    manifests = [
        Manifest.read(state.model(name, version))
        for name in state.models()
        for version in state.versions(name)
    ]
    if as_json:
        typer.echo(json.dumps([m.model_dump(mode="json") for m in manifests], indent=2))
        return
    width = max((len(manifest.reference) for manifest in manifests), default=0)
    lines = [
        f"{m.reference:<{width}}  {m.created:%Y-%m-%d %H:%M} UTC  {m.job.task}, {m.job.recipe}, "
        f"on {m.job.dataset} with {', '.join(m.clients)}"
        for m in manifests
    ]
    typer.echo("\n".join(lines) or f"There are no models in {state.folder}")


@models.command()
def show(model: Reference, config: Config, as_json: AsJson = False) -> None:
    """Show a version's manifest, and at the label owner its test metrics."""
    import yaml

    from vfl.storage.manifest import Manifest

    folder = state_of(config).find_model(model)
    facts = {**Manifest.read(folder).model_dump(mode="json"), "folder": str(folder)}
    if facts["data_fingerprint"]:  # else this is the server, which is installed without polars
        from vfl.storage.results import REPORT, read_report

        if (folder / REPORT).exists():
            facts["metrics"] = read_report(folder)["metrics"]["test"]
    text = json.dumps(facts, indent=2) if as_json else yaml.safe_dump(facts, sort_keys=False)
    typer.echo(text.rstrip())


@models.command()
def evaluate(
    model: Model,
    config: OwnerFile = None,
    dataset: DatasetName = None,
    assignments: Changes = None,
    as_json: AsJson = False,
) -> None:
    """Measure a model on the rows for which the label owner has labels now."""
    from vfl.cli.summary import metric_lines

    with chosen(model, config, dataset, assignments) as target, target.scorer() as scorer:
        report = scorer.evaluate()
    rows = report["rows"]
    heading = f"On {rows['test']:,} of the label owner's {rows['label_owner']:,} rows:"
    text = json.dumps(report, indent=2) if as_json else "\n".join([heading, *metric_lines(report)])
    typer.echo(text)


@models.command()
def delete(
    model: Reference,
    config: Config,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Delete this party's part of one version, after which nobody can score with it."""
    state = state_of(config)
    folder = state.find_model(model)
    name, version = folder.parent.name, folder.name
    if not yes:
        typer.confirm(f"Delete this party's part of {name}@{version}?", abort=True, err=True)
    state.delete_model(name, version)
    typer.echo(f"Deleted {name}@{version}")
