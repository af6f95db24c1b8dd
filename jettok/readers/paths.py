"""Expands users' paths, directories and glob patterns into a list of files."""

import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from jettok.errors import BadFileError, JettokError
from jettok.readers.base import format_path

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def find_files(paths: Paths) -> list[Path]:
    """List the files of paths, directories and glob patterns, in argument order and each file once.

    Directories are searched recursively, through symbolic links and without hidden entries.

    Raises:
        BadFileError: If an argument matches no file, a link is dangling, or a directory cannot be listed.
    """
    files_by_target: dict[Path, Path] = {}
    for argument in _validate_paths(paths):
        path = argument.expanduser()
        matches = [path] if os.path.lexists(path) else expand_pattern(path)
        if not matches:
            raise BadFileError(f"{format_path(argument)}: no such file or directory")
        for match in matches:
            for file in _list_files(match):
                files_by_target.setdefault(file.resolve(), file)
    if not files_by_target:
        raise BadFileError(f"no input files: paths is {paths!r}")
    return list(files_by_target.values())


def _validate_paths(paths: Paths) -> list[Path]:
    is_collection = isinstance(paths, Iterable) and not isinstance(paths, str | bytes)
    arguments = list(paths) if is_collection else [paths]  # type: ignore[arg-type]
    valid_paths = []
    for argument in arguments:
        if not isinstance(argument, str | os.PathLike) or argument == "":  # Path("") is the working directory
            raise JettokError(f"paths must be a path or a list of paths, got {argument!r:.80}")
        valid_paths.append(Path(argument))
    return valid_paths


def _list_files(path: Path) -> list[Path]:
    """Return `[path]` for a file, and the regular files below it for a directory."""
    if not path.is_dir():
        _validate_link(path)
        return [path]
    entries = [entry for directory in walk_directories(path) for entry in _list_directory(directory)]
    for entry in entries:
        _validate_link(entry)
    files = sorted(entry for entry in entries if entry.is_file())
    if not files:
        raise BadFileError(f"{format_path(path)}: the directory holds no files")
    return files


def _validate_link(path: Path) -> None:
    if path.is_symlink() and not path.exists():
        raise BadFileError(f"{format_path(path)}: dangling symbolic link to {format_path(path.readlink())}")


def _list_directory(directory: Path) -> list[Path]:
    try:
        return sorted(entry for entry in directory.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        raise BadFileError(f"{format_path(directory)}: cannot list the directory ({error.strerror})") from error


def walk_directories(root: Path) -> Iterator[Path]:
    """Yield `root` and each directory below it once, however many symbolic links lead to it."""
    root_ancestors = root.resolve().parents
    visited: set[Path] = set()
    stack = [root]
    while stack:
        directory = stack.pop()
        target = directory.resolve()
        if target in root_ancestors:  # following it would add the siblings of `root` to the input
            raise BadFileError(
                f"{format_path(directory)}: symbolic link to {format_path(target)}, which contains the input "
                f"directory {format_path(root)}; remove the link or pass the files"
            )
        if target not in visited:
            visited.add(target)
            yield directory
            stack += [entry for entry in reversed(_list_directory(directory)) if entry.is_dir()]


def expand_pattern(pattern: Path) -> list[Path]:
    """Match a glob pattern. `**` is expanded here, because `glob` does not detect cycles of symbolic links."""
    if "**" not in pattern.parts:
        return [Path(match) for match in sorted(glob.glob(str(pattern)))]  # noqa: PTH207
    index = pattern.parts.index("**")
    roots = [root for root in expand_pattern(Path(*pattern.parts[:index])) if root.is_dir()]
    suffix = pattern.parts[index + 1 :]
    if not suffix:
        return roots
    directories = [glob.escape(str(directory)) for root in roots for directory in walk_directories(root)]
    return sorted((match for directory in directories for match in expand_pattern(Path(directory, *suffix))), key=str)
