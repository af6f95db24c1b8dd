"""Tracker parameters: efficiency, momentum resolution and impact-parameter resolution. Units are GeV and mm.

`eta_edges` and `pt_edges` are the boundaries between bins of |eta| and pT, so n edges define n + 1 bins.
"""

from dataclasses import dataclass

import numpy as np

from jettok.physics.pdg import ELECTRON, MUON
from jettok.simulation.parameters import Matrix, Vector, require_increasing, require_length, require_range

TRACK_SPECIES = ("hadron", "electron", "muon")
CORE_CELL_SIZE = 0.08  # in eta and phi; tracks in one cell share hits
CORE_PT_SCALE = 200.0  # the neighbours' total pT at which `core_tail_fraction` has half its effect
# of an outlier's pull width
MIN_TAIL_SCALE = 2.5
MAX_TAIL_SCALE = 125.0
TAIL_PARETO_INDEX = 0.8


def _get_species_index(pid: np.ndarray) -> np.ndarray:
    """The index into `TRACK_SPECIES`."""
    return (np.abs(pid) == ELECTRON) + 2 * (np.abs(pid) == MUON)


@dataclass(frozen=True)
class SpeciesTable:
    """A matrix for each species, with a row for each |eta| bin."""

    eta_edges: Vector
    hadron: Matrix
    electron: Matrix
    muon: Matrix

    def _validate(self, column_count: int, max_value: float) -> None:
        require_increasing("eta_edges", self.eta_edges)
        for species in TRACK_SPECIES:
            require_length(species, getattr(self, species), len(self.eta_edges) + 1)
            for row in getattr(self, species):
                require_length(species, row, column_count)
                require_range(species, max(row), 0, max_value)

    def _get_rows(self, pid: np.ndarray, eta: np.ndarray) -> np.ndarray:
        row_index = _get_species_index(pid) * len(self.hadron) + np.searchsorted(self.eta_edges, np.abs(eta))
        return np.array(self.hadron + self.electron + self.muon).take(row_index, axis=0)


@dataclass(frozen=True)
class TrackEfficiency(SpeciesTable):
    """The probability of reconstructing a track, with a column for each pT bin."""

    pt_edges: Vector

    def __post_init__(self) -> None:
        require_increasing("pt_edges", self.pt_edges)
        self._validate(column_count=len(self.pt_edges) + 1, max_value=1)

    def __call__(self, pid: np.ndarray, pt: np.ndarray, eta: np.ndarray) -> np.ndarray:
        return self._get_rows(pid, eta)[np.arange(len(pt)), np.searchsorted(self.pt_edges, pt)]


@dataclass(frozen=True)
class MomentumResolution(SpeciesTable):
    """sigma(pT) / pT = hypot(a, b pT). Each row is (a, b)."""

    def __post_init__(self) -> None:
        self._validate(column_count=2, max_value=1)

    def __call__(self, pid: np.ndarray, pt: np.ndarray, eta: np.ndarray) -> np.ndarray:
        constant, slope = self._get_rows(pid, eta).T
        return np.hypot(constant, slope * pt)


@dataclass(frozen=True)
class ImpactResolution:
    """sigma = constant + scattering / pT^exponent, with an entry for each |eta| bin."""

    eta_edges: Vector
    constant: Vector
    scattering: Vector
    exponent: Vector

    def __post_init__(self) -> None:
        require_increasing("eta_edges", self.eta_edges)
        for name in ("constant", "scattering", "exponent"):
            require_length(name, getattr(self, name), len(self.eta_edges) + 1)
        require_range("constant", min(self.constant), 1e-6)
        require_range("exponent", max(self.exponent), 0, 3)

    def __call__(self, pt: np.ndarray, eta: np.ndarray) -> np.ndarray:
        eta_bin = np.searchsorted(self.eta_edges, np.abs(eta))
        constant, scattering, exponent = np.take([self.constant, self.scattering, self.exponent], eta_bin, axis=1)
        return constant + scattering / pt**exponent


@dataclass(frozen=True)
class Tracker:
    """Track reconstruction.

    Args:
        efficiency: Within the acceptance.
        momentum_resolution: Relative.
        d0_resolution: The reported uncertainty of the transverse impact parameter.
        dz_resolution: The reported uncertainty of the longitudinal impact parameter.
        max_eta: The acceptance in |eta|.
        min_pt: The acceptance in pT.
        max_origin_radius: Particles produced further from the beam leave no track.
        min_impact_pt: Softer tracks have no impact parameters.
        min_lepton_id_pt: Softer electrons and muons are classified as charged hadrons.
        uses_exit_eta: Whether efficiency and momentum resolution depend on the eta at which a track leaves the
            tracker, as in most Delphes cards, instead of its momentum's eta. Soft tracks spiral far forward.
        muon_efficiency_decay: Per GeV; the muon efficiency falls exponentially at this rate above 1 TeV.
        angle_resolution: Of eta and phi.
        displaced_error_factor: On the impact-parameter uncertainties of a track produced far from the beam.
        displaced_error_radius: The production radius at which half of that increase applies.
        pull_width: The true impact-parameter resolution divided by the reported one.
        tail_fraction: The probability that a track of 2 GeV has a non-Gaussian impact-parameter error.
        core_tail_fraction: The additional probability in the limit of a dense jet core.
    """

    efficiency: TrackEfficiency
    momentum_resolution: MomentumResolution
    d0_resolution: ImpactResolution
    dz_resolution: ImpactResolution
    max_eta: float
    min_pt: float
    max_origin_radius: float
    min_impact_pt: float
    min_lepton_id_pt: float
    uses_exit_eta: bool
    muon_efficiency_decay: float
    angle_resolution: float
    displaced_error_factor: float
    displaced_error_radius: float
    pull_width: float
    tail_fraction: float
    core_tail_fraction: float

    def __post_init__(self) -> None:
        for name in ("tail_fraction", "core_tail_fraction", "angle_resolution"):
            require_range(name, getattr(self, name), 0, 1)
        require_range("displaced_error_factor", self.displaced_error_factor, 1)
        require_range("displaced_error_radius", self.displaced_error_radius, 1e-3)

    def compute_efficiency(self, pid: np.ndarray, pt: np.ndarray, eta: np.ndarray) -> np.ndarray:
        excess_muon_pt = np.maximum(pt - 1000, 0) * (np.abs(pid) == MUON)
        is_accepted = (pt > self.min_pt) & (np.abs(eta) <= self.max_eta)
        return self.efficiency(pid, pt, eta) * np.exp(-self.muon_efficiency_decay * excess_muon_pt) * is_accepted

    def compute_impact_resolution(self, pt: np.ndarray, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The uncertainties of d0 and dz in mm, shape (tracks,). They are NaN at and below `min_impact_pt`."""
        measured_pt = np.where(pt > self.min_impact_pt, pt, np.nan)
        return self.d0_resolution(measured_pt, eta), self.dz_resolution(measured_pt, eta)

    def compute_displaced_error_scale(self, origin_radius: np.ndarray) -> np.ndarray:
        """The factor on the uncertainties of tracks produced `origin_radius` from the beam."""
        weight = origin_radius**2 / (origin_radius**2 + self.displaced_error_radius**2)
        return 1 + (self.displaced_error_factor - 1) * weight

    def draw_pull_widths(
        self, event_index: np.ndarray, pt: np.ndarray, eta: np.ndarray, phi: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Each track's true impact-parameter resolution divided by the reported one, shape (tracks,)."""
        widths = np.full(len(pt), self.pull_width)
        if not (self.tail_fraction or self.core_tail_fraction):
            return widths
        eta_cell, phi_cell = np.floor(np.array([eta, phi]) / CORE_CELL_SIZE).astype(np.int64)
        cell_index = np.unique((event_index << 20) + (eta_cell << 10) + phi_cell, return_inverse=True)[1]
        neighbour_pt = np.bincount(cell_index, pt)[cell_index] - pt
        # Hard scattering in material, which causes the tails of isolated tracks, is rarer at high pT.
        probability = self.tail_fraction / np.sqrt(np.clip(pt / 2, 0.5, 4))
        probability += self.core_tail_fraction * neighbour_pt / (neighbour_pt + CORE_PT_SCALE)
        outliers = np.flatnonzero(rng.random(len(pt)) < probability)
        tail_scale = MIN_TAIL_SCALE * (1 + rng.pareto(TAIL_PARETO_INDEX, len(outliers)))
        widths[outliers] *= np.minimum(tail_scale, MAX_TAIL_SCALE)
        return widths
