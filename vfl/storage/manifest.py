"""What a stored model version was made from."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field

from vfl.config.job import Job
from vfl.storage.files import read_json, write_json

FORMAT = 1
FILE = "manifest.json"


class Manifest(BaseModel):
    model: str
    version: str
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    submitter: str
    clients: list[str]
    settings: dict[str, Any]
    software: dict[str, str]
    data_fingerprint: str | None  # of this party's own table; the server has none

    @property
    def job(self) -> Job:
        return Job.model_validate(self.settings)

    @property
    def reference(self) -> str:
        return f"{self.model}@{self.version}"

    def write(self, folder: Path) -> None:
        write_json(folder / FILE, self.model_dump(mode="json"), FORMAT)

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate(read_json(folder / FILE, FORMAT))
