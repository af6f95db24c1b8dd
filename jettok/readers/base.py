"""The reader interface, and the options that users pass to readers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np

from jettok.errors import BadFileError, JettokError
from jettok.events import RESERVED_FIELDS, Events, ExtraFields
from jettok.simulation.profiles import resolve_detector

GEV_PER_UNIT = {"gev": 1.0, "mev": 1e-3, "tev": 1e3}

# For each field of `ReadOptions`: the accepted types, and their description in error messages.
OPTION_TYPES: dict[str, tuple[Any, str]] = {
    "collection": (str | None, "a string or a list of strings"),
    "columns": (str | None, "a string or a list of strings"),
    "labels": (str | None, "a path"),
    "units": (str | None, "'GeV', 'MeV' or 'TeV'"),
    "detector": (str, "a string or a path"),
    "seed": (int, "a non-negative integer"),
    "skip_bad": (bool, "True or False"),
    "tree": (str | None, "a string"),
    "smear_tracks": (bool, "True or False"),
    "convention": (str | None, "'jettok' or 'cms'"),
    "jet_collection": (str | None, "a string"),
    "label_branch": (str | None, "a string"),
    "keep_branches": (tuple, "a string or a list of strings"),
    "features": (tuple, "a string or a list of strings"),
    "max_events": (int | None, "a positive integer"),
    "cut": (str | None, "a string"),
    "resonances": (bool, "True or False"),
}
# The options that only some formats support.
FORMAT_OPTIONS = ("jet_collection", "label_branch", "keep_branches", "features")


@dataclass(frozen=True)
class ReadOptions:
    """Settings that a file does not store. An unknown keyword or an invalid value raises `JettokError`.

    Args:
        collection: The branches or the array that hold the candidates, separated by commas. None for the default.
        columns: For plain arrays, the name of each column, such as "px,py,pz,energy".
        labels: For a plain array, a .npy file with the label of each jet.
        units: "GeV", "MeV" or "TeV". None for the unit that the file states, or else GeV.
        detector: The name of a detector profile, or a JSON file of parameters. It simulates files without candidates,
            and sets the resolution of `smear_tracks`. "builtin" is "cms", and "none" is "particle".
        seed: Seeds the detector simulation and the track smearing, together with the content of the file.
        skip_bad: Continue after files and events that cannot be read, and list them in the counts.
        tree: For ROOT files, the path of the TTree or RNTuple to read, such as "analysis/Events".
        smear_tracks: Smear the true impact parameters of Delphes tracks that have no errors. If False, they are NaN.
        convention: For plain arrays and records, "cms" (impact parameters in cm, the sign of dxy, pdgId 1 and 2) or
            "jettok" (mm, d0 = x sin(phi) - y cos(phi)).
        jet_collection: The file's own jets, such as "Jet", to take in place of finding jets.
        label_branch: The jet or event branch that holds the label. None for the format's default.
        keep_branches: Jet and event branches that become jet fields. The names may have wildcards.
        features: Candidate, jet and event branches that are extra inputs of the model.
        max_events: Read only this many entries from the start of each file.
        cut: An expression that selects jets, such as "pt > 30 and abs(eta) < 2.4".
        resonances: Add the top, W, Z and Higgs to the truth trees.
    """

    collection: str | None = None
    columns: str | None = None
    labels: str | None = None
    units: str | None = None
    detector: str = "builtin"
    seed: int = 0
    skip_bad: bool = False
    tree: str | None = None
    smear_tracks: bool = True
    convention: str | None = None
    jet_collection: str | None = None
    label_branch: str | None = None
    keep_branches: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    max_events: int | None = None
    cut: str | None = None
    resonances: bool = False

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        # Public functions forward their **options here, and the generated __init__ would raise a bare TypeError.
        for name, value in keywords.items():
            if name not in OPTION_TYPES:
                raise JettokError(f"unknown option {name}={value!r}; expected one of {', '.join(OPTION_TYPES)}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for name, (accepted_types, description) in OPTION_TYPES.items():
            value = _normalize_option(name, getattr(self, name))
            if not isinstance(value, accepted_types) or not _is_in_range(name, value):
                raise JettokError(f"{name} must be {description}, got {value!r}")
            object.__setattr__(self, name, value)
        resolve_detector(self.detector)
        if reserved_names := RESERVED_FIELDS.intersection(self.features):
            raise JettokError(f"features: {min(reserved_names)!r} is the name of one of jettok's own fields")

    @property
    def gev_per_unit(self) -> float:
        return GEV_PER_UNIT[(self.units or "gev").lower()]


def _normalize_option(name: str, value: Any) -> Any:
    """Convert equivalent types to the built-in ones, which manifests can store as JSON."""
    if name in ("collection", "columns") and isinstance(value, list | tuple):
        return ",".join(value) if all(isinstance(item, str) for item in value) else value
    if name in ("keep_branches", "features"):
        items = [] if value is None else [value] if isinstance(value, str) else value
        if isinstance(items, list | tuple) and all(isinstance(item, str) for item in items):
            return tuple(dict.fromkeys(filter(None, (part.strip() for item in items for part in item.split(",")))))
    if name in ("labels", "detector") and isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    return int(value) if isinstance(value, Integral) else value


def _is_in_range(name: str, value: Any) -> bool:
    """Return whether `value`, which has an accepted type, is valid for the option `name`."""
    match name:
        case "seed":
            return value >= 0 and not isinstance(value, bool)
        case "max_events":
            return value is None or (value > 0 and not isinstance(value, bool))
        case "keep_branches" | "features":
            return all(isinstance(item, str) for item in value)
        case "jet_collection" | "label_branch" | "cut":
            return value != ""
        case "units":
            return not value or value.lower() in GEV_PER_UNIT
        case "convention":
            return value in (None, "jettok", "cms")
    return True


class Reader(ABC):
    """Reads one file of one format. The constructor validates the file's layout. Readers can be pickled.

    Attributes:
        name: The printable path, for messages and the `file` column.
        path: The absolute path, which is valid in worker processes.
        has_label: Whether `Events.info` has a `label`.
        row_is_jet: Whether each entry is one jet instead of one event.
        supported_options: Those of `FORMAT_OPTIONS` that the format implements. The others are refused.
        extra_fields: What `keep_branches` and `features` add to the jets.
    """

    has_label = False
    row_is_jet = False
    supported_options: tuple[str, ...] = ()
    extra_fields = ExtraFields()

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.name = format_path(path)
        self.path = path.resolve()
        self.options = options
        for name in FORMAT_OPTIONS:
            if (value := getattr(options, name)) and name not in self.supported_options:
                raise self.make_file_error(f"{name}={value!r} is not supported for this file's format")

    @abstractmethod
    def get_entry_ranges(self) -> list[range]:
        """Split the file's entries into ranges that can be read independently. They depend only on the file."""

    @abstractmethod
    def read(self, entry_range: range, /) -> Iterator[Events | BadFileError]:
        """Yield the events of one range in batches of bounded size, and an error for each recoverable failure.

        With `max_events`, the range is only the first part of one from `get_entry_ranges`.
        """

    def make_file_error(self, reason: str) -> BadFileError:
        return BadFileError(f"{self.name}: {reason}")


def format_path(path: str | os.PathLike[str]) -> str:
    r"""Return `path` as valid Unicode. Bytes that are not UTF-8 become escapes such as `\xe9`."""
    return os.fsencode(path).decode("utf-8", "backslashreplace")


def split_range(entry_range: range, max_size: int) -> list[range]:
    """Split `entry_range` into the fewest ranges of at most `max_size` entries, with sizes that differ by at most 1."""
    size = len(entry_range)
    range_count = -(-size // max_size)
    return [
        entry_range[size * index // range_count : size * (index + 1) // range_count] for index in range(range_count)
    ]


def get_first_line(error: BaseException) -> str:
    """Return the first line of the message of `error`, or its type's name if it has no message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]
