"""Expands input paths so that every jet is read once, by checking shard directories against their manifests."""

import glob
from fnmatch import fnmatchcase
from pathlib import Path

from jettok.arguments import to_path_list
from jettok.errors import BadFileError
from jettok.readers.paths import Paths, expand_pattern, find_files, walk_directories
from jettok.storage.manifest import (
    MANIFEST_FILE,
    SHARD_PATTERN,
    STAGING_DIRECTORY,
    Manifest,
    compute_sample_digest,
    get_file_identity,
)


def _find_matches(path: Path) -> list[Path]:
    return [path] if path.exists() else expand_pattern(path)


def _is_shard_directory(directory: Path) -> bool:
    """An unfinished one has only hidden files, so no list of input files shows it."""
    return (directory / MANIFEST_FILE).exists() or (directory / STAGING_DIRECTORY).exists()


def _check_shard_directory(directory: Path, name_pattern: str = "*") -> None:
    """Refuse `directory` unless it is finished and its shards that match `name_pattern` are those in its manifest."""
    manifest = Manifest.read(directory)
    if manifest is None or not manifest.is_finished(directory):
        raise BadFileError(f"{directory}: not finished; run the command that made it again to resume")
    for path in manifest.find_missing_shards(directory):
        if fnmatchcase(path.name, name_pattern):
            raise BadFileError(f"{path}: this shard is missing; run the command that made it again to restore it")
    for name in sorted({path.name for path in directory.glob(SHARD_PATTERN)} - set(manifest.shards or ())):
        if fnmatchcase(name, name_pattern):
            raise BadFileError(f"{directory / name}: not in its directory's manifest; move it to another directory")


def _check_manifests(path: Path, output: Path | None) -> None:
    """Check the shard directories at or below `path`, and those in which it is a pattern of file names."""
    roots = [match for match in _find_matches(path) if match.is_dir()]
    checks = [(directory, "*") for root in roots for directory in walk_directories(root)]
    if not path.exists() and glob.has_magic(str(path)):
        checks += [(manifest.parent, path.name) for manifest in _find_matches(path.with_name(MANIFEST_FILE))]
    for directory, name_pattern in checks:
        if _is_shard_directory(directory) and directory.resolve() != output:
            _check_shard_directory(directory, name_pattern)


def find_input_files(paths: Paths, output: Path | None = None) -> list[Path]:
    """Return the files behind paths, directories and glob patterns. Of a shard directory, only the shards count.

    Args:
        output: The command's output file or directory, which is left out if it lies among the inputs.
    """
    path_list = to_path_list("paths", paths)
    output = output and output.resolve()
    for path in path_list:
        _check_manifests(path, output)
    named_paths = set(path_list)
    files = [
        file
        for file in find_files(path_list)
        if file in named_paths or file.match(SHARD_PATTERN) or not (file.parent / MANIFEST_FILE).exists()
    ]
    if not files:
        raise BadFileError(f"{', '.join(map(str, path_list))}: no shards or input files are there")
    if output is None:
        return files
    return [file for file in files if not file.resolve().is_relative_to(output)] or files


def _was_converted(file: Path, manifest: Manifest) -> bool:
    identity = get_file_identity(file)
    inputs = [converted for converted in manifest.get_converted_inputs() if converted.size == identity.size]
    if manifest.input_digests is None:
        return any(Path(old.path).name == file.name and old.mtime_ns == identity.mtime_ns for old in inputs)
    return bool(inputs) and compute_sample_digest(file) in manifest.input_digests


def refuse_converted_files(source_files: list[Path], shard_files: list[Path]) -> None:
    """Refuse a source file whose jets are also in `shard_files`."""
    for directory in sorted({file.parent for file in shard_files}) if source_files else ():
        manifest = Manifest.read(directory)
        for file in source_files:
            if manifest and _was_converted(file, manifest):
                raise BadFileError(
                    f"{file}: it was converted to the shards in {directory}, so its jets would be read twice; "
                    "give only one of the two"
                )
