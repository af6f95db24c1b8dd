"""Calorimeter parameters: cells, energy resolution and thresholds. Energies are in GeV."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jettok.simulation.parameters import Vector, require_increasing, require_length, require_range

# rings on each side of eta = 0
MAX_PHI_CELL_COUNT = 2048
MAX_RING_COUNT = 2048
CELL_INDEX_BITS = 23  # enough for 2 * MAX_RING_COUNT * MAX_PHI_CELL_COUNT cells


@dataclass(frozen=True)
class CellGrid:
    """Rings of cells, symmetric in eta. Each field has an entry for each region of |eta|.

    Args:
        max_eta: The outer edge of the region.
        ring_counts: The number of rings of equal width in the region.
        phi_cell_counts: The number of cells in each of those rings.
    """

    max_eta: Vector
    ring_counts: tuple[int, ...]
    phi_cell_counts: tuple[int, ...]

    def __post_init__(self) -> None:
        require_increasing("max_eta", self.max_eta)
        require_range("max_eta", max(self.max_eta, default=0), 0.1, 10)
        for name in ("ring_counts", "phi_cell_counts"):
            require_length(name, getattr(self, name), len(self.max_eta))
            require_range(name, min(getattr(self, name)), 1)
        require_range("ring_counts", sum(self.ring_counts), 1, MAX_RING_COUNT)
        require_range("phi_cell_counts", max(self.phi_cell_counts), 1, MAX_PHI_CELL_COUNT)

    @cached_property
    def ring_edges(self) -> np.ndarray:
        """The eta boundaries of all rings, shape (rings + 1,)."""
        region_ends = np.cumsum((0, *self.ring_counts))
        edges = np.interp(np.arange(region_ends[-1] + 1), region_ends, (0, *self.max_eta))
        return np.concatenate([-edges[:0:-1], edges])

    @cached_property
    def cell_count_by_ring(self) -> np.ndarray:
        counts = np.repeat(self.phi_cell_counts, self.ring_counts)
        return np.concatenate([counts[::-1], counts])

    def find_cell_indices(self, eta: np.ndarray, phi: np.ndarray) -> np.ndarray:
        """`ring * MAX_PHI_CELL_COUNT + phi_index` for each direction, or -1 outside the calorimeter."""
        is_inside = np.abs(eta) < self.ring_edges[-1]
        ring = np.where(is_inside, np.searchsorted(self.ring_edges, eta) - 1, 0)
        phi_cell_count = self.cell_count_by_ring[ring]
        phi_index = ((phi + np.pi) / (2 * np.pi) * phi_cell_count).astype(np.int64) % phi_cell_count
        return np.where(is_inside, ring * MAX_PHI_CELL_COUNT + phi_index, -1)

    def get_abs_eta(self, cell_index: np.ndarray) -> np.ndarray:
        """The |eta| of each cell's centre."""
        ring = cell_index // MAX_PHI_CELL_COUNT
        return np.abs(self.ring_edges[ring] + self.ring_edges[ring + 1]) / 2

    def sample_directions(self, cell_index: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """An eta and a phi, uniform within each cell."""
        ring, phi_index = np.divmod(cell_index, MAX_PHI_CELL_COUNT)
        phi = 2 * np.pi * (phi_index + rng.random(len(cell_index))) / self.cell_count_by_ring[ring] - np.pi
        return rng.uniform(self.ring_edges[ring], self.ring_edges[ring + 1]), phi


@dataclass(frozen=True)
class EnergyResolution:
    """sigma(E) = material * sqrt((constant E)^2 + stochastic^2 E + noise^2), with an entry for each |eta| bin.

    `eta_edges` are the boundaries between the bins. The factor for the material in front of the calorimeter is
    `material_offset + material_curvature * (|eta| - material_centre)^2`, or 1 if those three are empty.
    """

    eta_edges: Vector
    constant: Vector
    stochastic: Vector
    noise: Vector
    material_offset: Vector = ()
    material_curvature: Vector = ()
    material_centre: Vector = ()

    def __post_init__(self) -> None:
        require_increasing("eta_edges", self.eta_edges)
        bin_count = len(self.eta_edges) + 1
        for name in ("constant", "stochastic", "noise"):
            require_length(name, getattr(self, name), bin_count)
        require_range("stochastic", min(self.stochastic), 1e-6)
        if self.material_offset or self.material_curvature or self.material_centre:
            for name in ("material_offset", "material_curvature", "material_centre"):
                require_length(name, getattr(self, name), bin_count)
            require_range("material_offset", min(self.material_offset), 1e-6)

    def __call__(self, abs_eta: np.ndarray, energy: np.ndarray) -> np.ndarray:
        eta_bin = np.searchsorted(self.eta_edges, abs_eta)
        constant, stochastic, noise = np.array([self.constant, self.stochastic, self.noise]).take(eta_bin, axis=1)
        sigma = np.sqrt((constant * energy) ** 2 + stochastic**2 * energy + noise**2)
        if not self.material_offset:
            return sigma
        material = np.array([self.material_offset, self.material_curvature, self.material_centre])
        offset, curvature, centre = material.take(eta_bin, axis=1)
        return (offset + curvature * (abs_eta - centre) ** 2) * sigma


@dataclass(frozen=True)
class Calorimeter:
    """An electromagnetic or a hadronic calorimeter.

    Args:
        cells: The segmentation.
        resolution: The energy resolution of a cell.
        min_energy: The threshold for a cell, and for its excess over the energy of its tracks.
        min_significance: The same threshold in standard deviations.
        energy_scale: A miscalibration factor on the energy of neutral candidates.
    """

    cells: CellGrid
    resolution: EnergyResolution
    min_energy: float
    min_significance: float
    energy_scale: float

    def __post_init__(self) -> None:
        require_range("energy_scale", self.energy_scale, 0.1, 10)
