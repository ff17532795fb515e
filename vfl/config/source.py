"""Where a party's table is, and how to read it."""

import re
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from vfl.config.base import LocalPath, Settings
from vfl.data.formats import file_format

MAX_KEY_PARTS = 8
KEY_SEPARATOR = "\x1f"  # joins the parts of a composite key into one id

ColumnType = Literal["number", "category", "date", "boolean"]


def tidy_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def folded_name(name: str) -> str:
    """A column name without differences in letter case, spacing or Unicode form."""
    return tidy_name(name).casefold()


class Query(Settings):
    """A table that a database returns."""

    url: str
    """A SQLAlchemy URL without a password."""
    query: str = Field(min_length=1)
    """One SQL statement, sent as written."""
    password_file: LocalPath | None = None
    """A file with the password, read anew for each query."""
    password_env: str | None = None
    """The environment variable that holds the password."""
    timeout: float = Field(600, ge=1, le=86_400)
    """Seconds in which to connect and fetch every row. Keep it below the job's `timeout`."""
    refresh: float = Field(900, ge=1)
    """While serving, the seconds between queries."""

    def __str__(self) -> str:
        return f"the query on {self.url.partition('?')[0]}"

    @field_validator("url")
    @classmethod
    def _no_password(cls, url: str) -> str:
        """Configs are copied and quoted. No message here quotes the URL."""
        if re.search(r"(?i)://[^:/]*:[^@]*@|(passw(or)?d|pwd|secret|token)\w*\s*=", unquote(url)):
            raise ValueError("it holds a password; give that by password_file or password_env")
        if not re.match(r"[\w+]+://", url):
            raise ValueError("write it as in postgresql://USER@HOST/DATABASE")
        return re.sub("^postgres:", "postgresql:", url)

    @model_validator(mode="after")
    def _one_password(self) -> Self:
        if self.password_file:
            self.refuse(["password_env"], "with password_file")
        return self


Location = Annotated[
    Annotated[LocalPath, Tag("a file")] | Annotated[Query, Tag("a query")],
    Discriminator(lambda value: "a query" if isinstance(value, dict | Query) else "a file"),
]


class Normalise(Settings):
    """How a party respells its ids for matching. The steps run in this order."""

    columns: list[str] | None = Field(None, min_length=1)
    """The parts of a composite key to respell. The steps below run in order. Default: the first
    part."""
    strip_prefix: str = ""
    """Text to drop from the start, in any letter case."""
    strip_suffix: str = ""
    """Text to drop from the end, in any letter case."""
    strip_punctuation: bool = False
    """Keep only letters and digits."""
    strip_zeros: bool = False
    """Drop leading zeros."""
    pad_zeros: int = Field(0, ge=0, le=64)
    """Add leading zeros up to this many characters."""
    case: Literal["lower", "upper"] | None = None
    """Change letters to `lower` or `upper` case."""
    add_prefix: str = Field("", max_length=64, pattern=f"^[^{KEY_SEPARATOR}]*$")
    """Text to put in front."""
    hash: Literal["md5", "sha1", "sha256", "sha512"] | None = None
    """Replace the id with the lower-case hexadecimal digest of its UTF-8 bytes, for a partner that
    holds only hashes. That partner may need `case: lower`."""


class Source(Settings):
    data: Location
    """A file, a folder or a database query."""

    id: str | Annotated[list[str], Field(min_length=1, max_length=MAX_KEY_PARTS)] = "id"
    """The id column, or a list for a composite key. The first part names the entity, and all
    parties use the same order."""

    include: list[str] | None = None
    """The only columns to use as features. Default: all but the id and the label."""

    exclude: list[str] = Field(default_factory=list)
    """Columns that are not features."""

    types: dict[str, ColumnType] = Field(default_factory=dict)
    """Types by column name."""

    encoding: str = "utf-8"
    """The encoding of a text file, such as `cp1252` or `utf-16`. It is never guessed."""

    separator: str | None = None
    """The character between fields. Default: the header's comma, semicolon, tab or bar."""

    decimal: Literal[".", ","] | None = None
    """The decimal mark, `.` or `,`. Default: from the values."""

    date_format: Annotated[str, Field(pattern="%")] | None = None
    """How dates are written, such as `"%d/%m/%Y"`. Default: from the values."""

    sheet: str | None = None
    """A workbook's sheet. Default: the one with the id column."""

    @property
    def id_columns(self) -> list[str]:
        return [self.id] if isinstance(self.id, str) else self.id

    @property
    def path(self) -> Path | None:
        return None if isinstance(self.data, Query) else self.data

    @field_validator("data", mode="before")
    @classmethod
    def _not_a_url(cls, data: Any) -> Any:
        """As a path it would be quoted in errors, with any password in it."""
        if isinstance(data, str) and re.match(r"[\w+:]+://", data):
            raise ValueError("give a path, or for a database `url` and `query`")
        return data

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError(f"unknown encoding {name!r}; try utf-8, cp1252 or utf-16") from None
        return name

    @field_validator("separator")
    @classmethod
    def _one_character(cls, mark: str | None) -> str | None:
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n'):
            raise ValueError(f'give one character, such as ";" or "\\t", not {mark!r}')
        return mark

    @model_validator(mode="after")
    def _every_option_applies(self) -> Self:
        form = file_format(self.path) if self.path else "query"
        if form != "text" and (self.separator or self.encoding != "utf-8"):
            raise ValueError("separator and encoding apply only to text files")
        if form != "workbook" and self.sheet is not None:
            raise ValueError("sheet applies only to workbooks")
        if len(set(self.id_columns)) < len(self.id_columns):
            raise ValueError("id names a column twice")
        if both := sorted(set(self.include or ()) & set(self.exclude)):
            raise ValueError(f"{both[0]!r} is in both include and exclude")
        return self
