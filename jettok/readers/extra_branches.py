"""The branches that the user names: `label_branch`, `keep_branches` and `features`, for every format with branches.

They are read after the reader has made its `Events`, and are joined to the remaining candidates by `candidate`.
"""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

import awkward as ak
import numpy as np

from jettok.errors import JettokError
from jettok.events import RESERVED_FIELDS, Events, ExtraFields
from jettok.jagged import Columns, Jagged
from jettok.readers.base import Reader
from jettok.readers.padded import NO_LABEL

if TYPE_CHECKING:
    from jettok.readers.root import Branches

IDENTIFIER_BRANCHES = ("event", "run")  # NanoAOD's branches, which are jet fields without being requested
UNREADABLE_PATTERNS = ("*.fBits",)  # uproot can read the first entries of these, and then raises


@dataclass(frozen=True)
class BranchLayout:
    """What the branches of one file describe.

    Args:
        size_branch_by_prefix: For each collection of candidates, in the order in which `candidate` counts them: the
            prefix of its branches, and one branch that it always has.
        jet_prefix: The prefix of the branches of `options.jet_collection`.
        default_label: The jet branch that is the label if the file has it and `label_branch` is not given.
        event_patterns: The branches that hold an event's value as a list of length 1.
        truth_patterns: The branches that hold generator information, which must not be `features`.
    """

    size_branch_by_prefix: Mapping[str, str] = field(default_factory=dict)
    jet_prefix: str | None = None
    default_label: str | None = None
    event_patterns: tuple[str, ...] = ()
    truth_patterns: tuple[str, ...] = ()

    def is_jet_branch(self, name: str) -> bool:
        return self.jet_prefix is not None and name.startswith(self.jet_prefix)

    def is_candidate_branch(self, name: str) -> bool:
        return name.startswith(tuple(self.size_branch_by_prefix))


def matches_pattern(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _remove_option(value_type: ak.types.Type) -> ak.types.Type:
    """Arrow's columns are nullable by default."""
    return value_type.content if isinstance(value_type, ak.types.OptionType) else value_type


def _read_number_type(sample: "Branches", name: str) -> tuple[str, bool] | None:
    """Return a branch's dtype and whether it holds lists, or None unless it holds numbers or lists of numbers."""
    if matches_pattern(name, UNREADABLE_PATTERNS):
        return None
    try:
        content = _remove_option(sample[name].type.content)
    except Exception:  # uproot has many exception types for the classes that it cannot interpret
        return None
    is_list = isinstance(content, ak.types.ListType) and content.parameter("__array__") is None
    if is_list:
        content = _remove_option(content.content)
    return (content.primitive, is_list) if isinstance(content, ak.types.NumpyType) else None


class ExtraBranches:
    """The branches that the options of `reader` select. The constructor raises if one is missing or unsuitable.

    Args:
        reader: Gives the options, and the file's name in errors.
        sample: The file's branches, for at least one entry.
        layout: What they describe.
    """

    def __init__(self, reader: Reader, sample: "Branches", layout: BranchLayout) -> None:
        self.layout = layout
        options = reader.options
        self.label_branch = options.label_branch
        if not self.label_branch and layout.default_label and layout.default_label in sample:
            self.label_branch = layout.default_label
        try:
            if self.label_branch:
                self._require_jet_dtype(sample, "label_branch", self.label_branch)
            jet_dtypes: dict[str, Any] = {}
            for pattern in options.keep_branches:
                jet_dtypes |= self._expand_pattern(sample, pattern)
            feature_names = []
            for name in options.features:
                if name == self.label_branch or matches_pattern(name, layout.truth_patterns):
                    raise JettokError(f"features: {name} is a label or generator information, not a measurement")
                if layout.is_candidate_branch(name) and name in sample and _read_number_type(sample, name):
                    feature_names.append(name)
                else:
                    jet_dtypes[name] = self._require_jet_dtype(sample, "features", name)
        except JettokError as error:
            raise reader.make_file_error(str(error)) from error
        self.fields = ExtraFields(dict(sorted(jet_dtypes.items())), tuple(sorted(feature_names)))

    def _find_jet_dtype(self, sample: "Branches", name: str) -> str | None:
        """Return the dtype of a branch with one number for each jet or each event, and None for other branches."""
        dtype, is_list = _read_number_type(sample, name) or (None, False)
        has_valid_lists = self.layout.is_jet_branch(name) or matches_pattern(name, self.layout.event_patterns)
        return dtype if has_valid_lists or not is_list else None

    def _require_jet_dtype(self, sample: "Branches", option: str, name: str) -> str:
        if name not in sample:
            suggestion = "".join(
                f" (did you mean {match}?)" for match in difflib.get_close_matches(name, list(sample.by_name), 1)
            )
            raise JettokError(f"{option}: there is no branch {name!r}{suggestion}")
        if dtype := self._find_jet_dtype(sample, name):
            return dtype
        if not _read_number_type(sample, name):
            raise JettokError(f"{option}: the branch {name} holds neither numbers nor lists of numbers")
        if self.layout.is_candidate_branch(name):
            raise JettokError(f"{option}: {name} is a branch of the candidates; index it with the field reco.candidate")
        if self.layout.jet_prefix:
            raise JettokError(f"{option}: {name} is neither an event branch nor one of {self.layout.jet_prefix}*")
        raise JettokError(f"{option}: {name} has a list for each event; a jet branch needs --jet-collection")

    def _expand_pattern(self, sample: "Branches", pattern: str) -> dict[str, str]:
        """Return the dtypes of the jet and event branches that `pattern` matches."""
        if pattern in IDENTIFIER_BRANCHES and pattern in sample:
            return {}
        names = [pattern] if pattern in sample else [name for name in sample.by_name if fnmatchcase(name, pattern)]
        free_names = [name for name in names if name not in RESERVED_FIELDS]
        if names and not free_names:
            raise JettokError(f"keep_branches: {names[0]} is the name of one of jettok's own fields")
        dtypes = {name: dtype for name in free_names if (dtype := self._find_jet_dtype(sample, name))}
        if not dtypes:  # raises, with the reason for the first match
            self._require_jet_dtype(sample, "keep_branches", min(free_names, default=pattern))
        return dtypes

    def add_columns(self, events: Events, branches: "Branches") -> Events:
        """Return `events` with the selected branches of the same entries."""
        branch_by_field = {name: name for name in self.fields.jet_dtypes}
        if self.label_branch:
            branch_by_field["label"] = self.label_branch
        jet_fields: Columns = {}
        event_fields: Columns = {}
        for name, branch in branch_by_field.items():
            if events.jets is not None and self.layout.is_jet_branch(branch):
                columns, values = jet_fields, _read_values(branches, branch, events.jets.counts, "jet")
            else:
                columns, values = event_fields, _read_values(branches, branch, np.ones(len(events), np.int64), "event")
            if name == "label":
                values = _to_labels(values, branch)
                events.cut_flow.add("labels", f"are {NO_LABEL}, which means no label", np.sum(values == NO_LABEL))
            columns[name] = values
        candidates = events.candidates
        if candidates is not None and self.fields.feature_names:
            candidates = candidates.replace(**self._read_features(branches, candidates))
        return replace(
            events,
            candidates=candidates,
            feature_names=self.fields.feature_names,
            jet_fields=jet_fields,
            event_fields=event_fields,
        )

    def _read_features(self, branches: "Branches", candidates: Jagged) -> Columns:
        """A feature is NaN for the candidates of the other collections."""
        features = {name: np.full(candidates.size, np.nan, np.float32) for name in self.fields.feature_names}
        index_in_collection = candidates["candidate"].astype(np.int64)
        for prefix, size_branch in self.layout.size_branch_by_prefix.items():
            collection = Jagged.from_counts(ak.to_numpy(ak.num(branches[size_branch]), allow_missing=False), {})
            collection_size = collection.counts[candidates.row]
            is_member = (index_in_collection >= 0) & (index_in_collection < collection_size)
            flat_index = (collection.offsets[candidates.row] + index_in_collection)[is_member]
            for name, values in features.items():
                if name.startswith(prefix):
                    values[is_member] = _read_values(branches, name, collection.counts, "candidate")[flat_index]
            index_in_collection -= collection_size
        return features


def _read_values(branches: "Branches", name: str, expected_counts: np.ndarray, subject: str) -> np.ndarray:
    """Read a branch as a flat array, after checking that each entry has `expected_counts` values."""
    array = branches[name]
    counts = ak.to_numpy(ak.num(array)) if array.ndim > 1 else np.ones(len(array), np.int64)
    if not np.array_equal(counts, expected_counts):
        raise JettokError(f"{name} does not have one value for each {subject}")
    return ak.to_numpy(ak.flatten(array) if array.ndim > 1 else array, allow_missing=False)


def _to_labels(values: np.ndarray, branch: str) -> np.ndarray:
    if values.dtype.kind == "f" and (is_invalid := ~np.isfinite(values) | (values != np.rint(values))).any():
        raise JettokError(f"label_branch: {branch} must hold integers, got {values[is_invalid][0]:g}")
    return values.astype(np.int64)
