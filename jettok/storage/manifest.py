"""The manifest of a shard directory: how it was made, from which files, and which shards it must hold."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

from jettok.errors import BadFileError
from jettok.storage.atomic import write_json

MANIFEST_FILE = ".jettok.json"
STAGING_DIRECTORY = ".unfinished"
SHARD_PATTERN = "jets-*.parquet"
DIGEST_SAMPLE_BYTES = 2**16


class FileIdentity(NamedTuple):
    """Changes when a file does."""

    path: str
    size: int
    mtime_ns: int


def get_file_identity(path: Path) -> FileIdentity:
    status = path.stat()
    return FileIdentity(str(path), status.st_size, status.st_mtime_ns)


def compute_sample_digest(path: Path) -> str:
    """Hash a file's size, start, middle and end, which recognises a copy without reading gigabytes."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as stream:
        for offset in (0, size // 2, max(size - DIGEST_SAMPLE_BYTES, 0)):
            stream.seek(offset)
            digest.update(stream.read(DIGEST_SAMPLE_BYTES))
    return digest.hexdigest()[:32]


def _drop_unset_options(settings: Any) -> Any:
    """An option that is off equals one that an earlier version did not have."""
    if not isinstance(settings, dict):
        return settings
    return {
        name: _drop_unset_options(value)
        for name, value in settings.items()
        if value is not None and value is not False and value != []
    }


def find_changed_settings(stored: dict[str, Any], requested: dict[str, Any]) -> list[str]:
    """Return the names of the top-level settings that differ, once both have been through JSON."""
    stored, requested = (_drop_unset_options(json.loads(json.dumps(settings))) for settings in (stored, requested))
    return [name for name in stored | requested if stored.get(name) != requested.get(name)]


@dataclass(frozen=True)
class Manifest:
    """The field names are stored keys.

    Args:
        plan: The settings, with the identities of the input files under "inputs".
        tally: The cut flow, once the directory is complete.
        shards: The shards' file names, once the directory is complete.
        input_digests: The sample digests of the converted files. jettok 0.1.0 stored none.
        failed: Whether the last run stopped at a bad input, so that the next may have another plan.
    """

    plan: dict[str, Any]
    tally: dict[str, int] | None = None
    shards: list[str] | None = None
    input_digests: list[str] | None = None
    failed: bool = False

    @classmethod
    def read(cls, directory: Path) -> Self | None:
        path = directory / MANIFEST_FILE
        if not path.is_file():
            return None
        try:
            stored = json.loads(path.read_bytes())
            return cls(**{name: stored[name] for name in cls.__dataclass_fields__ if name in stored})
        except (ValueError, TypeError) as error:
            raise BadFileError(f"{path}: damaged manifest ({error}); delete it to read the shards unchecked") from error

    def write(self, directory: Path) -> None:
        write_json(directory / MANIFEST_FILE, _drop_unset_options(vars(self)) | {"plan": self.plan})

    def is_finished(self, directory: Path) -> bool:
        return self.shards is not None and not (directory / STAGING_DIRECTORY).exists()

    def find_missing_shards(self, directory: Path) -> list[Path]:
        return [directory / name for name in self.shards or () if not (directory / name).is_file()]

    def get_converted_inputs(self) -> list[FileIdentity]:
        return [FileIdentity(*identity) for identity in self.plan["inputs"]] if "convert" in self.plan else []
