"""The three daemons."""

import os
from pathlib import Path

import typer

from vfl.cli.options import Config

app = typer.Typer()


def _serve(role: str, config: Path) -> None:
    from vfl.daemons import serve

    serve(role, config)
    os._exit(0)  # a job's thread may be deep in a kernel, and all that it stores is atomic


@app.command()
def server(config: Config) -> None:
    """Run the aggregation server."""
    _serve("server", config)


@app.command()
def client(config: Config) -> None:
    """Run a client: a party with columns."""
    _serve("client", config)


@app.command()
def label_owner(config: Config) -> None:
    """Run the label owner."""
    _serve("label_owner", config)
