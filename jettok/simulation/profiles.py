"""Detector profiles: the parameters of the fast simulation, loaded from JSON files."""

import json
from dataclasses import asdict, dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from jettok.errors import JettokError
from jettok.simulation.calorimeters import Calorimeter
from jettok.simulation.parameters import parse_parameters, require_range
from jettok.simulation.tracker import Tracker

PROFILE_NAMES = ("cms", "atlas", "fcc-ee")
DETECTOR_NAMES = (*PROFILE_NAMES, "particle", "random")
DETECTOR_ALIASES = {"builtin": "cms", "none": "particle"}


@dataclass(frozen=True)
class DetectorProfile:
    """The parameters of a detector.

    Args:
        magnetic_field: Along the beam, in tesla.
        radius: Of the tracker, whose surface is the face of the calorimeters, in mm.
        half_length: Of the tracker, in mm.
        tracker: Track reconstruction.
        ecal: The electromagnetic calorimeter.
        hcal: The hadronic calorimeter.
        is_dual_readout: Whether one calorimeter with the cells of `ecal` measures all energy. A cell then has the
            resolution and thresholds of `hcal` if a hadron hit it, and those of `ecal` otherwise.
        pileup_density: The mean number of pile-up candidates that survive pile-up removal, per unit of eta and phi.
        pileup_dz_width: The standard deviation of the true dz of those candidates, in mm.
    """

    magnetic_field: float
    radius: float
    half_length: float
    tracker: Tracker
    ecal: Calorimeter
    hcal: Calorimeter
    is_dual_readout: bool
    pileup_density: float
    pileup_dz_width: float

    def __post_init__(self) -> None:
        require_range("magnetic_field", self.magnetic_field, 0.01, 100)
        require_range("radius", self.radius, 10, 1e5)
        require_range("half_length", self.half_length, 10, 1e5)
        require_range("pileup_density", self.pileup_density, 0, 100)


def _read_packaged_parameters(name: str) -> dict[str, Any]:
    return json.loads(files("jettok.simulation").joinpath(f"{name}.json").read_bytes())


@cache
def _load_packaged_profile(name: str) -> DetectorProfile:
    return parse_parameters(DetectorProfile, _read_packaged_parameters(name))


def _merge_parameters(base: Any, overrides: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    return base | {name: _merge_parameters(base.get(name), value) for name, value in overrides.items()}


def load_profile(detector: str | Path) -> DetectorProfile:
    """Load a packaged profile by name, or a JSON file.

    A file holds the parameters that differ from the packaged profile that its "base" key names, "cms" by default.
    """
    name = DETECTOR_ALIASES.get(str(detector), str(detector))
    if name in PROFILE_NAMES:
        return _load_packaged_profile(name)
    path = Path(detector)
    if not path.is_file():
        raise JettokError(
            f"detector must be one of {', '.join(DETECTOR_NAMES)} or the path of a JSON file, got {str(detector)!r}"
        )
    try:
        overrides = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise JettokError(f"{path}: a detector profile must be JSON: {error}") from error
    if not isinstance(overrides, dict):
        raise JettokError(f"{path}: a detector profile must be a JSON object, got a {type(overrides).__name__}")
    base = overrides.pop("base", "cms")
    if base not in PROFILE_NAMES:
        raise JettokError(f"{path}: base must be one of {', '.join(PROFILE_NAMES)}, got {base!r}")
    try:
        return parse_parameters(DetectorProfile, _merge_parameters(_read_packaged_parameters(base), overrides))
    except JettokError as error:
        raise JettokError(f"{path}: {error}") from error


def resolve_detector(detector: str | Path) -> str | DetectorProfile:
    """Validate a `--detector` value. Returns one of `DETECTOR_NAMES`, or the profile that a user's file defines."""
    name = DETECTOR_ALIASES.get(str(detector), str(detector))
    return name if name in DETECTOR_NAMES else load_profile(detector)


def describe_detector(detector: str | Path) -> str | dict[str, Any]:
    """A `--detector` value for stored settings: a name unchanged, and a file's parameters in place of its path."""
    resolved = resolve_detector(detector)
    return str(detector) if isinstance(resolved, str) else json.loads(json.dumps(asdict(resolved)))
