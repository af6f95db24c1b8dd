"""Removes local directories from settings, since whatever is saved with a model may be published."""

import re
from pathlib import PureWindowsPath
from typing import Any

# Their slashes are divisions, or separate the groups inside a file.
NON_PATH_KEYS = ("collection", "columns", "tree", "cut", "features", "jet_collection", "keep_branches", "label_branch")
PYTHIA_KEY = "pythia"


def _get_file_name(text: str) -> str:
    """A Windows path splits at both kinds of separator."""
    return PureWindowsPath(text).name if re.search(r"[/\\]", text) else text


def _redact_pythia_line(line: str) -> str:
    if not re.search(r"[/\\]", line):
        return line
    statement = re.sub(r"(^|\s)[!#].*", "", line).strip()
    match = re.fullmatch(r"(?P<prefix>(?P<name>\w[\w:+-]*)(\s*=\s*|\s+))(?P<value>.*)", statement)
    if match is None:
        return _get_file_name(statement)
    if match["name"][0].isdigit():  # particle data, where the slash is in a name such as J/psi
        return statement
    return match["prefix"] + _get_file_name(match["value"])


def redact_paths(value: Any, key: str = "") -> Any:
    """Return JSON-like `value` with only the file name of every path. `key` is the setting that holds `value`."""
    if isinstance(value, dict):
        return {_get_file_name(name): redact_paths(item, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_paths(item, key) for item in value]
    if not isinstance(value, str) or key in NON_PATH_KEYS:
        return value
    if key == PYTHIA_KEY:
        return "\n".join(map(_redact_pythia_line, value.splitlines()))
    return _get_file_name(value)
