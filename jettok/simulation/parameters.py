"""Frozen dataclasses of detector parameters, built from JSON values and validated."""

import math
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from jettok.errors import JettokError

Vector = tuple[float, ...]
Matrix = tuple[Vector, ...]


def parse_parameters(expected_type: Any, value: Any, key: str = "") -> Any:
    """Convert a JSON value to `expected_type`: a dataclass, a tuple, a bool, or a non-negative int or float.

    Args:
        expected_type: The annotation of the parameter.
        value: The output of `json.loads`.
        key: The dotted name of the parameter, for error messages.
    """
    if is_dataclass(expected_type):
        return _parse_object(expected_type, value, key)
    if get_origin(expected_type) is tuple:
        if not isinstance(value, list):
            raise JettokError(f"{key} must be a list, got {value!r}")
        return tuple(parse_parameters(get_args(expected_type)[0], item, key) for item in value)
    if expected_type is bool:
        if not isinstance(value, bool):
            raise JettokError(f"{key} must be true or false, got {value!r}")
        return value
    if type(value) not in (int, expected_type) or not 0 <= value < 1e9:
        raise JettokError(f"{key} must be a non-negative {expected_type.__name__} below 1e9, got {value!r}")
    return expected_type(value)


def _parse_object(expected_type: Any, value: Any, key: str) -> Any:
    if not isinstance(value, dict):
        raise JettokError(f"{key} must be an object, got {value!r}")
    prefix = f"{key}." if key else ""
    type_by_name = get_type_hints(expected_type)
    if unknown_names := sorted(value.keys() - type_by_name.keys()):
        raise JettokError(f"unknown parameter {prefix}{unknown_names[0]}; expected one of {', '.join(type_by_name)}")
    for field in fields(expected_type):
        if field.default is MISSING and field.name not in value:
            raise JettokError(f"parameter {prefix}{field.name} is missing")
    arguments = {name: parse_parameters(type_by_name[name], item, prefix + name) for name, item in value.items()}
    try:
        return expected_type(**arguments)
    except JettokError as error:
        raise JettokError(f"{prefix}{error}") from error


def require_increasing(name: str, edges: Vector) -> None:
    if np.any(np.diff((0, *edges)) <= 0):
        raise JettokError(f"{name} must be positive and increasing, got {list(edges)}")


def require_length(name: str, values: tuple, expected_length: int) -> None:
    if len(values) != expected_length:
        raise JettokError(f"{name} must have {expected_length} entries, one for each bin, got {list(values)}")


def require_range(name: str, value: float, minimum: float, maximum: float = math.inf) -> None:
    if not minimum <= value <= maximum:
        raise JettokError(f"{name} must be in [{minimum:g}, {maximum:g}], got {value:g}")
