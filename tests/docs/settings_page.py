"""Writes the reference in docs/configuration.md from the config models. `make docs` runs it.

A setting's description is its docstring. One that ends in "Default: ..." also words the default.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from vfl.config import encoder, party
from vfl.config.base import Settings
from vfl.config.comparison import Comparison
from vfl.config.experiment import ExperimentConfig
from vfl.config.federation import FederationConfig
from vfl.config.source import Source

PAGE = Path(__file__).parents[2] / "docs" / "configuration.md"
MARKER = "<!-- `make docs` writes the rest of this page from the docstrings in vfl/config. -->\n"

# A model's table leaves out the keys that it inherits from another model here.
SECTIONS: dict[type[Settings], str] = {
    ExperimentConfig: "## Jobs\n\n`recipe: secure` has [other defaults](secure.md#settings).",
    Source: "## Data sets\n\nA data set stands under `local` in an experiment, or under `datasets` "
    "in a party's config.\n\n### Reading a table",
    party.Dataset: "### At any party",
    party.LabelledDataset: "### At the label owner\n\n`selection` also takes the keys for reading "
    "a table.",
    encoder.ImageEncoder: "### Encoders\n\nEach entry of `encoders` has a "
    "[`kind`](data.md#images-and-text), and the keys for that kind.",
    party.MemberConfig: "## A party's config\n\n### Every member",
    party.DaemonConfig: "### Every daemon",
    party.ServerConfig: "### The server",
    party.ClientConfig: "### A client or the label owner",
    party.OwnerConfig: "### The label owner",
    party.Policy: "## Policies\n\nThese keys stand under a party's "
    "[`policy`](operations.md#policies).\n\n### Any party's policy",
    party.ClientPolicy: "### A client's policy",
    party.LabelPolicy: "### The label owner's policy",
    FederationConfig: "## The federation file",
    Comparison: "## Comparisons",
}
ENCODERS = (encoder.ImageEncoder, encoder.TextEncoder, encoder.PixelEncoder)  # in one table


def _models_in(annotation: Any, key: str) -> Iterator[tuple[type[Settings], str]]:
    """The models within a field's type, each with the dotted name of its section."""
    if isinstance(annotation, type(Settings)):
        yield annotation, key
    for inner in get_args(annotation):
        yield from _models_in(inner, f"{key}.NAME" if get_origin(annotation) is dict else key)


def settings(model: type[Settings], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """The rows of a model's table. A mere group of settings needs no row of its own."""
    bases = [base for base in model.__mro__[1:] if base in SECTIONS]
    if model is party.OwnerConfig:  # it has all of a client's keys too
        bases.append(party.ClientConfig)
    for name, field in model.model_fields.items():
        if any(name in base.model_fields for base in bases):
            continue
        inner = list(_models_in(field.annotation, prefix + name))
        if field.description or not inner:
            yield prefix + name, field
        for section, key in inner:
            if section not in (*SECTIONS, *ENCODERS):
                yield from settings(section, f"{key}.")


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return [f"`{value}`" for value in get_args(annotation)]
    return [choice for inner in get_args(annotation) for choice in _choices(inner)]


def _written(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_written, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    return "" if value in (None, "", (), [], {}) else f"`{_written(value)}`"


def _default_and_meaning(key: str, field: FieldInfo) -> tuple[str, str]:
    if not field.description:
        raise ValueError(f"the setting {key} has no docstring")
    meaning, _, default = re.sub(r"\s+", " ", field.description).partition(" Default: ")
    choices = _choices(field.annotation)
    if len(choices) > 1 and not all(choice in meaning for choice in choices):
        meaning += f" Choose from {', '.join(choices)}."
    return default.removesuffix(".") or _default(field), meaning


def _markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *others = (f"| {' | '.join(row)} |\n" for row in (header, *rows))
    return first + "|---" * len(header) + "|\n" + "".join(others)


def _encoder_rows() -> Iterator[list[str]]:
    """Each key once, with the kinds that take it, and their defaults where those differ."""
    kinds = {model.model_fields["kind"].default: model.model_fields for model in ENCODERS}
    for key in dict.fromkeys(key for fields in kinds.values() for key in fields if key != "kind"):
        cells = {
            kind: _default_and_meaning(key, fields[key])
            for kind, fields in kinds.items()
            if key in fields
        }
        default, meaning = next(iter(cells.values()))
        if any(other != default for other, _ in cells.values()):
            default = "; ".join(f"{kind}: {other}" for kind, (other, _) in cells.items())
        yield [f"`{key}`", ", ".join(cells), default, meaning]


def table(model: type[Settings]) -> str:
    if model in ENCODERS:
        return _markdown(["key", "kinds", "default", "meaning"], _encoder_rows())
    rows = ([f"`{key}`", *_default_and_meaning(key, field)] for key, field in settings(model))
    return _markdown(["key", "default", "meaning"], rows)


def page() -> str:
    written_by_hand = PAGE.read_text().partition(MARKER)[0]
    sections = (f"\n{heading}\n\n{table(model)}" for model, heading in SECTIONS.items())
    return written_by_hand + MARKER + "".join(sections)


if __name__ == "__main__":
    PAGE.write_text(page())
