"""Trainer's checkpoints: marking one as complete, verifying it, and finding the one to resume from."""

import json
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open

from jettok.errors import JettokError
from jettok.storage.atomic import flush_to_disk, write_json

USAGE_FILE = "spent.json"  # written last, so it marks a checkpoint as complete
CHECKSUMS_FILE = "checksums.json"
ARGUMENTS_FILE = "training_args.bin"
REQUIRED_PATTERNS = ("config.json", "model*.safetensors", "optimizer.pt", "scheduler.pt", "trainer_state.json")
READ_BLOCK_BYTES = 2**22


@dataclass(frozen=True)
class BudgetUsage:
    """What a run has used so far, and its `position` in the stream of packs. The field names are stored keys."""

    steps: int = 0
    jets: int = 0
    seconds: float = 0.0
    position: tuple[int, ...] = ()


def read_usage(checkpoint: Path) -> BudgetUsage:
    return BudgetUsage(**json.loads((checkpoint / USAGE_FILE).read_bytes()))


def list_checkpoints(directory: Path) -> list[Path]:
    """Return the checkpoints, oldest first. Copies that a user made under other names are left out."""
    paths = [path for path in directory.glob("checkpoint-*") if re.fullmatch(r"checkpoint-[0-9]+", path.name)]
    return sorted(paths, key=lambda path: int(path.name.removeprefix("checkpoint-")))


def find_last_checkpoint(directory: Path) -> Path | None:
    """Return the newest complete checkpoint, without verifying it."""
    return next((path for path in reversed(list_checkpoints(directory)) if (path / USAGE_FILE).exists()), None)


def _compute_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as stream:
        while block := stream.read(READ_BLOCK_BYTES):
            checksum = zlib.crc32(block, checksum)
    return checksum


def finalize_checkpoint(checkpoint: Path, usage: BudgetUsage) -> None:
    """Flush Trainer's files to disk, store their checksums, and mark the checkpoint as complete."""
    (checkpoint / ARGUMENTS_FILE).unlink(missing_ok=True)  # It holds local paths, and resuming does not read it.
    files = sorted(path for path in checkpoint.iterdir() if path.is_file())
    for file in files:
        flush_to_disk(file)
    write_json(checkpoint / CHECKSUMS_FILE, {file.name: _compute_checksum(file) for file in files})
    write_json(checkpoint / USAGE_FILE, asdict(usage))


def _is_well_formed(file: Path) -> bool:
    """Check a file's structure, which is all that a checkpoint from jettok 0.1.0 allows. Nothing is unpickled."""
    try:
        if file.name == USAGE_FILE:
            read_usage(file.parent)
        elif file.suffix == ".json":
            json.loads(file.read_bytes())
        elif file.suffix == ".safetensors":
            safe_open(file, "pt")
        elif file.suffix in (".pt", ".pth"):
            return zipfile.is_zipfile(file)
    except (OSError, ValueError, TypeError, SafetensorError):
        return False
    return True


def find_damage(checkpoint: Path) -> str | None:
    """Describe the first missing or damaged file of a complete checkpoint, if there is one."""
    for pattern in REQUIRED_PATTERNS:
        if not any(checkpoint.glob(pattern)):
            return f"{pattern} is missing"
    for file in sorted(checkpoint.iterdir()):
        if not _is_well_formed(file):
            return f"{file.name} is damaged"
    checksums_file = checkpoint / CHECKSUMS_FILE
    checksums = json.loads(checksums_file.read_bytes()) if checksums_file.exists() else {}
    for name, checksum in checksums.items():
        if not (checkpoint / name).is_file():
            return f"{name} is missing"
        if _compute_checksum(checkpoint / name) != checksum:
            return f"{name} is damaged"
    return None


def remove_unusable_checkpoints(directory: Path, log: Callable[[str], None]) -> None:
    """Remove incomplete checkpoints, and damaged ones that are newer than an intact one.

    Raises:
        JettokError: If all complete checkpoints are damaged. They are kept, since their weights may be usable.
    """
    damage_by_checkpoint = {}
    for checkpoint in reversed(list_checkpoints(directory)):
        if not (checkpoint / USAGE_FILE).exists():
            shutil.rmtree(checkpoint)
    for checkpoint in reversed(list_checkpoints(directory)):
        if damage := find_damage(checkpoint):
            damage_by_checkpoint[checkpoint] = damage
            continue
        for damaged_checkpoint, damage in damage_by_checkpoint.items():
            log(f"{damaged_checkpoint}: {damage}; falling back to {checkpoint.name}")
            shutil.rmtree(damaged_checkpoint)
        return
    if damage_by_checkpoint:
        checkpoint, damage = next(iter(damage_by_checkpoint.items()))
        raise JettokError(
            f"{checkpoint}: {damage}, and no earlier checkpoint is intact; choose a new directory, perhaps with --init"
        )
