"""Checks of public arguments, whose errors name the parameter and its value."""

import os
import reprlib
from collections.abc import Callable, Collection, Iterable, Mapping
from numbers import Integral, Real
from pathlib import Path
from types import NoneType
from typing import Any

from jettok.errors import JettokError

TYPE_DESCRIPTIONS: dict[Any, str] = {
    Integral: "an integer",
    Real: "a number",
    NoneType: "None",
    bool: "True or False",
    str: "a string",
    os.PathLike: "a path",
    Callable: "a function",
}


def require_type(name: str, value: Any, *expected_types: Any) -> None:
    """Raise a `JettokError` that names the argument unless `value` has an expected type. A bool is not a number."""
    if isinstance(value, expected_types) and (bool in expected_types or not isinstance(value, bool)):
        return
    descriptions = [TYPE_DESCRIPTIONS.get(expected, f"of type {expected.__name__}") for expected in expected_types]
    raise JettokError(f"{name} must be {' or '.join(descriptions)}, not {reprlib.repr(value)}")


def to_path_list(name: str, paths: Any) -> list[Path]:
    """Convert the argument `name`, a path or an iterable of paths, to a list."""
    is_collection = isinstance(paths, Iterable) and not isinstance(paths, str | bytes | Mapping)
    path_list = []
    for path in paths if is_collection else [paths]:
        if not isinstance(path, str | os.PathLike) or path == "":  # Path("") is the working directory.
            raise JettokError(f"{name} must be a path or a list of paths, not {reprlib.repr(paths)}")
        path_list.append(Path(path).expanduser())
    if not path_list:
        raise JettokError(f"no input files: {name} is {reprlib.repr(paths)}")
    return path_list


def describe_value(value: Any) -> str:
    """An abbreviated representation on one line, with the type."""
    return f"{' '.join(reprlib.repr(value).split())} ({type(value).__name__})"


def require_integer(name: str, value: Any, minimum: int, maximum: int | None = None) -> int:
    if isinstance(value, Integral) and not isinstance(value, bool):
        integer = int(value)
        if integer >= minimum and (maximum is None or integer <= maximum):
            return integer
    limits = f"of at least {minimum}" if maximum is None else f"between {minimum} and {maximum}"
    raise JettokError(f"{name} must be an integer {limits}, not {describe_value(value)}")


def require_choice(name: str, value: Any, choices: Collection[str | int | None]) -> None:
    if not isinstance(value, str | Integral | None) or value not in choices:
        names = ", ".join(f"'{choice}'" if isinstance(choice, str) else str(choice) for choice in choices)
        raise JettokError(f"{name} must be one of {names}, not {' '.join(reprlib.repr(value).split())}")
