"""Atomic, private files: a failed write, as on a full disk, leaves the old file whole."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import yaml

from vfl.errors import ConfigError, StorageError
from vfl.maths.arrays import Arrays


@contextmanager
def storage_errors(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else "input/output error"
        raise StorageError(f"cannot {action} its files ({reason})", str(error)) from None


@contextmanager
def reading(path: Path, damage: type[Exception]) -> Iterator[None]:
    """`damage` is what the file's parser raises."""
    with storage_errors("read"):
        try:
            yield
        except damage as error:
            raise StorageError("a stored file is damaged", f"{path}: {error}") from None


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_file(path: Path, data: bytes) -> None:
    with storage_errors("write"):
        # Renaming would put a file in the place of a link, or of a device such as /dev/null.
        if path.exists() and not path.is_file():
            raise StorageError("cannot write its files", f"{path} is not an ordinary file")
        path = path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)
        sync_folder(path.parent)


def claim_folder(folder: Path) -> None:
    """Create a folder for results, unless that would overwrite earlier ones."""
    with storage_errors("write"):
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise ConfigError(f"{folder} already exists; choose another folder or remove it")
        folder.mkdir(parents=True, exist_ok=True)


def write_yaml(path: Path, values: Mapping[str, Any]) -> None:
    write_file(path, yaml.safe_dump(values, sort_keys=False, allow_unicode=True).encode())


def check_format(path: Path, found: object, version: int) -> None:
    if str(found) != str(version):
        detail = f"{path} has format {found}, and this release reads format {version}"
        raise StorageError("a stored file has an unknown format", detail)


def write_json(path: Path, values: Mapping[str, Any], version: int) -> None:
    text = json.dumps({"format": version, **values}, indent=2, ensure_ascii=False)
    write_file(path, f"{text}\n".encode())


def read_json(path: Path, version: int) -> dict[str, Any]:
    with reading(path, ValueError):
        values = json.loads(path.read_bytes())
    check_format(path, values.pop("format", None) if isinstance(values, dict) else None, version)
    return values


def write_arrays(path: Path, arrays: Arrays, version: int, **notes: str) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_file(path, safetensors.numpy.save(contiguous, {"format": str(version), **notes}))


def read_arrays(path: Path, version: int) -> tuple[Arrays, dict[str, str]]:
    with reading(path, safetensors.SafetensorError), safetensors.safe_open(path, "np") as file:
        notes = file.metadata() or {}
        check_format(path, notes.pop("format", None), version)
        return {name: file.get_tensor(name) for name in file.keys()}, notes  # noqa: SIM118
