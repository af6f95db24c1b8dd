"""The true flavour of a jet: from its truth tree, or from the label that the experiment gave it."""

import awkward as ak
import numpy as np

from jettok.errors import JettokError
from jettok.physics.pdg import FLAVOURS, GLUON, TAU
from jettok.readers.padded import NO_LABEL

UNKNOWN = 0
LIGHT = 81  # g or uds, for labels that do not distinguish them; the PDG scheme leaves this id to programs
FLAVOUR_BY_LABEL = {5: 5, 4: 4, TAU: TAU, GLUON: GLUON, 1: 1, 2: 1, 3: 1, 0: LIGHT}  # by absolute value
KNOWN_FLAVOURS = np.array([code for code in FLAVOURS if code])
PROBABILITY_COLUMNS = [f"p_{FLAVOURS[code]}" for code in KNOWN_FLAVOURS]
CODES_BY_GROUP = {name: (code,) for code, name in FLAVOURS.items()} | {
    "light": (GLUON, 1, LIGHT),
    "qcd": (5, 4, GLUON, 1, LIGHT),
}


def get_flavour_mask(flavours: np.ndarray, name: str) -> np.ndarray:
    """The jets of one flavour, or of the group "light" or "qcd"."""
    return np.isin(flavours, CODES_BY_GROUP[name])


def has_truth_tree(jets: ak.Array) -> np.ndarray:
    return ak.to_numpy(ak.num(jets["truth"]) > 0) if "truth" in jets.fields else np.zeros(len(jets), bool)


def get_labels(jets: ak.Array, column: str = "label") -> np.ndarray:
    """An integer field, with `NO_LABEL` where it is missing."""
    if column not in jets.fields:
        return np.full(len(jets), NO_LABEL)
    return ak.to_numpy(ak.fill_none(jets[column], NO_LABEL))


def convert_labels(labels: np.ndarray) -> np.ndarray:
    """The flavour code of each label; `UNKNOWN` for `NO_LABEL` and for a value that is not a flavour."""
    conditions = [(np.abs(labels) == label) & (labels != NO_LABEL) for label in FLAVOUR_BY_LABEL]
    return np.select(conditions, list(FLAVOUR_BY_LABEL.values()), UNKNOWN)


def get_label_flavours(jets: ak.Array) -> np.ndarray:
    """The flavour codes of the field `label`. Raises a `JettokError` if it holds classes of another kind."""
    labels = get_labels(jets)
    flavours = convert_labels(labels)
    if (is_invalid := (flavours == UNKNOWN) & (labels != NO_LABEL)).any():
        raise JettokError(
            f"label={labels[is_invalid][0]} is not a flavour, so a flavour tagger cannot be scored on these labels; "
            "expected 5 (b), 4 (c), 15 (tau), 21 (g), 1 to 3 (uds) or 0 (light). Choose another --label-branch, "
            "exclude those jets with --cut, or evaluate a classifier of these classes"
        )
    return flavours


def has_signal_label(jets: ak.Array) -> np.ndarray:
    """The jets labelled b, c, tau or g. Labels of only 0 and 1 are rather a binary classification than flavours."""
    return np.isin(get_label_flavours(jets), (5, 4, TAU, GLUON))
