"""A party's state folder: its secret, its jobs in progress, its ledgers and its models."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from pydantic import ValidationError

from vfl.config.base import NAMES, suggestion
from vfl.errors import ConfigError, VflError, error_for
from vfl.storage.files import read_json, storage_errors, sync_folder, write_json

SECRET_FORMAT = 1
NOTES_FORMAT = 1


class State:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @cached_property
    def secret(self) -> bytes:
        """The root of this party's private randomness, made on first use."""
        path = self.folder / "secret.json"
        if not path.exists():
            self.plant_secret(secrets.token_bytes(32))
        return bytes.fromhex(read_json(path, SECRET_FORMAT)["secret"])

    def plant_secret(self, secret: bytes) -> None:
        write_json(self.folder / "secret.json", {"secret": secret.hex()}, SECRET_FORMAT)

    def job(self, job_id: str) -> Path:
        return self.folder / "jobs" / job_id

    def note_failure(self, job_id: str, error: VflError) -> None:
        notes = {"cause": error.cause, "detail": error.detail}
        write_json(self.job(job_id) / "failure.json", notes, NOTES_FORMAT)

    def explain(self, job_id: str, error: VflError) -> VflError:
        """A job's public error, with the private detail if this party raised it."""
        path = self.job(job_id) / "failure.json"
        if path.exists() and error.cause.endswith(
            (notes := read_json(path, NOTES_FORMAT))["cause"]
        ):
            return error_for(error.code, error.cause, notes["detail"])
        return error

    def note_warning(self, job_id: str, warning: str) -> None:
        """Once, though each attempt at the job gives it again."""
        notes = {"warnings": list(dict.fromkeys([*self.warnings(job_id), warning]))}
        write_json(self.job(job_id) / "warnings.json", notes, NOTES_FORMAT)

    def warnings(self, job_id: str) -> list[str]:
        path = self.job(job_id) / "warnings.json"
        return read_json(path, NOTES_FORMAT)["warnings"] if path.exists() else []

    def checkpoints(self, job_id: str) -> Path:
        return self.folder / "checkpoints" / job_id

    def forget_checkpoints(self, job_id: str) -> None:
        shutil.rmtree(self.checkpoints(job_id), ignore_errors=True)

    def ledger(self, dataset: str) -> Path:
        return self.folder / "ledgers" / dataset

    @property
    def matches(self) -> Path:
        return self.folder / "matches"

    @property
    def exchanges(self) -> Path:
        return self.folder / "scoring"

    def models(self) -> list[str]:
        return [name for name in _visible(self.folder / "models") if self.versions(name)]

    def versions(self, model: str) -> list[str]:
        """Oldest first."""
        return _visible(self.folder / "models" / model)

    def find_model(self, reference: str) -> Path:
        """The folder of `NAME@VERSION`, or of the latest version of `NAME`."""
        try:
            model, *wanted = NAMES.validate_python(reference.split("@", 1))
        except ValidationError:
            raise ConfigError("a model is named as NAME or NAME@VERSION", reference[:200]) from None
        if not (versions := self.versions(model)):
            known = self.models()
            hint = suggestion(model, known) if known else f"there are none in {self.folder}"
            raise ConfigError(f"it has no model {model!r}", hint)
        return self.model(model, (wanted or versions)[-1])

    def model(self, model: str, version: str) -> Path:
        folder = self.folder / "models" / model / version
        if not folder.is_dir():
            raise ConfigError(f"it has no version {version} of the model {model}")
        return folder

    @contextmanager
    def new_model(self, model: str, version: str) -> Iterator[Path]:
        """A folder to fill, which becomes the version all at once. A version never changes."""
        folder = self.folder / "models" / model / version
        draft = folder.with_name(f".{version}")
        try:
            with storage_errors("write"):
                shutil.rmtree(draft, ignore_errors=True)  # left by an attempt that was killed
                draft.mkdir(parents=True)
                yield draft
                if not folder.exists():  # else an earlier attempt at this job stored the same
                    draft.rename(folder)
                    sync_folder(folder.parent)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def delete_model(self, model: str, version: str) -> None:
        """The version goes all at once. What its job exposed stays in the ledgers."""
        folder = self.model(model, version)
        with storage_errors("delete"):
            hidden = folder.rename(folder.with_name(f".{version}.deleted"))
            shutil.rmtree(hidden)


def _visible(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.glob("[!.]*"))
