"""Mergeable statistics of a set of jets. Each shard stores its own, so training knows its data without reading it."""

import math
from collections import Counter
from dataclasses import dataclass, field, fields
from typing import Any, Self

import awkward as ak
import numpy as np

from jettok.cuts import count_constituents
from jettok.jagged import Jagged
from jettok.physics.classes import UNKNOWN
from jettok.physics.kinematics import to_pt_eta_phi
from jettok.physics.resonances import is_resonance
from jettok.tokenization.scheme import MAX_CONSTITUENTS
from jettok.trees.schema import RECO_DTYPES
from jettok.trees.tracks import GAUSSIAN_MEDIAN, MIN_PULL_COUNT, compute_pulls
from jettok.trees.traversal import get_leaf_mask, get_root_p4

TAIL_FRACTION = 1e-3  # of the jets lie beyond each end of a range
PT_BIN_RATIO = 1.01
PULL_BIN_RATIO = 1.1
ETA_BINS_PER_UNIT = 10
MAX_ABS_ETA = 100.0  # stands in for the infinite eta of a jet without pT
MIN_TRACK_PT = 1.0  # GeV; softer tracks have no impact parameters in any file


def has_supported_size(node_counts: np.ndarray) -> np.ndarray:
    """Return whether a model accepts each jet, given the number of nodes in its reco tree."""
    return (node_counts > 0) & (count_constituents(node_counts) <= MAX_CONSTITUENTS)


def find_missing_information(reco: Jagged) -> dict[str, np.ndarray]:
    """Return, for each kind of information, a mask of the jets in which no constituent has it."""
    is_leaf = get_leaf_mask(reco)
    is_track = is_leaf & (reco["charge"] != 0) & (np.hypot(reco["px"], reco["py"]) > MIN_TRACK_PT)
    return {
        "classes": reco.count(is_leaf & (reco["pid"] != UNKNOWN)) == 0,
        "charges": reco.count(is_leaf & ~np.isnan(reco["charge"])) == 0,
        "impact parameters": (reco.count(reco["d0_err"] > 0) == 0) & (reco.count(is_track) > 0),
    }


@dataclass(frozen=True)
class Coverage:
    """Jet counts, minima (`least_`) and maxima (`most_`). The field names are stored keys, and pT is in GeV.

    `fitting` jets have a supported size, and `trainable` ones a truth tree as well. The information counts and the
    extremes are of the fitting jets.
    """

    jets: int = 0
    with_truth: int = 0
    fitting: int = 0
    trainable: int = 0
    with_classes: int = 0
    with_charges: int = 0
    with_impact_parameters: int = 0
    weighted: int = 0
    negative_weights: int = 0
    least_pt: int = 10**9
    most_pt: int = 0
    most_eta: float = 0.0
    most_constituents: int = 0
    most_truth_nodes: int = 0

    def __add__(self, other: Self) -> Self:
        merged = {}
        for name in (member.name for member in fields(self)):
            values = [getattr(self, name), getattr(other, name)]
            if name.startswith("least_"):
                merged[name] = min(values)
            elif name.startswith("most_"):
                merged[name] = max(values)
            else:
                merged[name] = sum(values)
        return type(self)(**merged)


def _count_bins(bin_indices: np.ndarray) -> Counter[int]:
    return Counter(bin_indices.astype(np.int64).tolist())


def _find_quantile_bin(histogram: Counter[int], fraction: float, upper: bool) -> int:
    """Return the bin of the most extreme entry that remains when `fraction` of the entries is removed at one end."""
    bin_indices = sorted(histogram, reverse=upper)
    cumulative_counts = np.cumsum([histogram[index] for index in bin_indices])
    return bin_indices[np.searchsorted(cumulative_counts, int(fraction * histogram.total()), side="right")]


@dataclass(frozen=True)
class Histograms:
    """Sparse histograms with fixed bins, so that the quantiles of their sum do not depend on the sharding."""

    pt: Counter[int] = field(default_factory=Counter)
    eta: Counter[int] = field(default_factory=Counter)
    constituents: Counter[int] = field(default_factory=Counter)
    pulls: Counter[int] = field(default_factory=Counter)
    resonances: Counter[int] = field(default_factory=Counter)  # truth nodes by PDG id

    @classmethod
    def from_values(cls, pt: np.ndarray, eta: np.ndarray, constituent_counts: np.ndarray, pulls: Any = ()) -> Self:
        """`pulls` are those of `compute_pulls`. The other arguments have shape (jets,), and `pt` is in GeV."""
        pt_bins = np.floor(np.log(np.fmax(pt, 1e-3)) / math.log(PT_BIN_RATIO))
        eta_bins = np.ceil(ETA_BINS_PER_UNIT * np.fmin(np.abs(eta), MAX_ABS_ETA))
        pull_bins = np.rint(np.log(np.clip(pulls, 1e-6, 1e6)) / math.log(PULL_BIN_RATIO))
        return cls(*map(_count_bins, (pt_bins, eta_bins, constituent_counts, pull_bins)))

    @classmethod
    def from_json(cls, stored: dict[str, dict[str, int]]) -> Self:
        """JSON has turned the bin indices into strings."""
        return cls(**{name: Counter({int(key): bins[key] for key in bins}) for name, bins in stored.items()})

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: counts + getattr(other, name) for name, counts in vars(self).items()})

    def estimate_pull_width(self) -> float | None:
        """Return the width of the tracks' pulls, or None if there are too few tracks."""
        if self.pulls.total() < MIN_PULL_COUNT:
            return None
        return round(PULL_BIN_RATIO ** _find_quantile_bin(self.pulls, 0.5, upper=False) / GAUSSIAN_MEDIAN, 4)

    def get_ranges(self) -> dict[str, float]:
        """Return the quantiles, rounded outwards to bin edges, under the keys that `Coverage` has for the extremes."""
        return {
            "least_pt": math.floor(PT_BIN_RATIO ** _find_quantile_bin(self.pt, TAIL_FRACTION, upper=False)),
            "most_pt": math.ceil(PT_BIN_RATIO ** (_find_quantile_bin(self.pt, TAIL_FRACTION, upper=True) + 1)),
            "most_eta": _find_quantile_bin(self.eta, TAIL_FRACTION, upper=True) / ETA_BINS_PER_UNIT,
            "most_constituents": _find_quantile_bin(self.constituents, TAIL_FRACTION, upper=True),
        }


def measure_jets(jets: ak.Array) -> tuple[Coverage, Histograms]:
    """The histograms are of the jets that have a supported size."""
    reco = Jagged.from_awkward(jets["reco"], RECO_DTYPES)
    truth_node_counts = ak.to_numpy(ak.num(jets["truth"]))
    weights = ak.to_numpy(jets["weight"])
    is_supported = has_supported_size(reco.counts)
    is_missing = find_missing_information(reco)
    pt, eta, _ = to_pt_eta_phi(get_root_p4(reco)[is_supported])
    pulls = compute_pulls(reco).take(is_supported)["pull"]
    histograms = Histograms.from_values(pt, eta, count_constituents(reco.counts[is_supported]), pulls)
    truth_pids = Jagged.from_awkward(jets["truth"], {"pid": np.int32})["pid"]
    histograms.resonances.update(truth_pids[is_resonance(truth_pids)].tolist())
    coverage = Coverage(
        jets=len(jets),
        with_truth=int(np.sum(truth_node_counts > 0)),
        fitting=int(is_supported.sum()),
        trainable=int(np.sum(is_supported & (truth_node_counts > 0))),
        with_classes=int(np.sum(is_supported & ~is_missing["classes"])),
        with_charges=int(np.sum(is_supported & ~is_missing["charges"])),
        with_impact_parameters=int(np.sum(is_supported & (reco.count(reco["d0_err"] > 0) > 0))),
        weighted=int(np.sum(weights != 1)),
        negative_weights=int(np.sum(weights < 0)),
        least_pt=math.floor(pt.min(initial=Coverage.least_pt)),
        most_pt=math.ceil(pt.max(initial=0)),
        most_eta=max(histograms.eta, default=0) / ETA_BINS_PER_UNIT,
        most_constituents=max(histograms.constituents, default=0),
        most_truth_nodes=int(truth_node_counts[is_supported].max(initial=0)),
    )
    return coverage, histograms
