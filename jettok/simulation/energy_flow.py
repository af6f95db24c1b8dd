"""Energy flow: the comparison of each calorimeter cell's energy with that of the tracks that point to it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jettok.events import IMPACT_FIELDS
from jettok.jagged import Columns
from jettok.physics import pdg
from jettok.physics.classes import NEUTRAL_HADRON
from jettok.physics.kinematics import from_pt_eta_phi, to_p4_columns
from jettok.simulation.calorimeters import CELL_INDEX_BITS, Calorimeter, CellGrid
from jettok.simulation.profiles import DetectorProfile

STRANGE_HADRON_ECAL_FRACTION = 0.3  # for an undecayed K0S or Lambda, which may yield neutral pions


@dataclass(frozen=True)
class EnergyFlow:
    """The result for one layer of cells.

    Args:
        neutrals: The columns of the neutral candidates.
        neutral_index: For each particle, the index of the neutral candidate in its cell, or -1.
        track_scale: For each track, the factor that combines its momentum with the energy of its cell.
    """

    neutrals: Columns
    neutral_index: np.ndarray
    track_scale: np.ndarray


def draw_log_normal(mean: np.ndarray, sigma: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Positive values with this mean and standard deviation."""
    variance = np.log1p((sigma / mean) ** 2)
    return mean * np.exp(np.sqrt(variance) * rng.standard_normal(len(mean)) - variance / 2)


def compute_energy_flow(
    profile: DetectorProfile, particles: Columns, tracks: Columns, rng: np.random.Generator
) -> list[EnergyFlow]:
    """Simulate each layer of the calorimeters.

    Args:
        profile: The detector.
        particles: `row` (the event), `pid`, `energy`, `exit_eta` and `exit_phi` of the particles that reach them.
        tracks: `particle` (an index into `particles`), and the measured `energy` with its relative `resolution`.
        rng: For the smearing.
    """
    code = np.abs(particles["pid"])
    ecal_fraction = STRANGE_HADRON_ECAL_FRACTION * ((code == pdg.K_SHORT) | (code == pdg.LAMBDA))
    ecal_fraction += (code == pdg.ELECTRON) | (code == pdg.PHOTON) | (code == pdg.PI_ZERO)
    hcal_fraction = pdg.is_hadron(particles["pid"]) * (1 - ecal_fraction)
    if profile.is_dual_readout:
        layers = [(profile.ecal.cells, ecal_fraction + hcal_fraction, hcal_fraction > 0)]
    else:
        layers = [
            (profile.ecal.cells, ecal_fraction, np.zeros(len(code), bool)),
            (profile.hcal.cells, hcal_fraction, np.ones(len(code), bool)),
        ]
    return [_simulate_layer(profile, *layer, particles, tracks, rng) for layer in layers]


def _simulate_layer(
    profile: DetectorProfile,
    grid: CellGrid,
    absorbed_fraction: np.ndarray,
    is_hadronic: np.ndarray,
    particles: Columns,
    tracks: Columns,
    rng: np.random.Generator,
) -> EnergyFlow:
    """A tower is a cell with energy in one event. It is hadronic if a particle with `is_hadronic` hit it."""
    absorbed = np.flatnonzero(absorbed_fraction > 0)
    cell = grid.find_cell_indices(particles["exit_eta"][absorbed], particles["exit_phi"][absorbed])
    absorbed = absorbed[cell >= 0]
    keys, inverse = np.unique((particles["row"][absorbed] << CELL_INDEX_BITS) | cell[cell >= 0], return_inverse=True)
    tower_count = len(keys)
    tower_index = np.full(len(absorbed_fraction), -1)
    tower_index[absorbed] = inverse
    event_index, cell = np.divmod(keys, 1 << CELL_INDEX_BITS)
    abs_eta = grid.get_abs_eta(cell)
    is_hadronic_tower = np.bincount(inverse, is_hadronic[absorbed], tower_count) > 0

    def select_by_tower(compute_value: Callable[[Calorimeter], np.ndarray | float]) -> np.ndarray:
        if is_hadronic_tower.all() or not is_hadronic_tower.any():
            calorimeter = profile.hcal if is_hadronic_tower.any() else profile.ecal
            return np.broadcast_to(compute_value(calorimeter), tower_count)
        return np.where(is_hadronic_tower, compute_value(profile.hcal), compute_value(profile.ecal))

    def compute_sigma(energy: np.ndarray) -> np.ndarray:
        return select_by_tower(lambda calorimeter: calorimeter.resolution(abs_eta, energy))

    min_energy = select_by_tower(lambda calorimeter: calorimeter.min_energy)
    min_significance = select_by_tower(lambda calorimeter: calorimeter.min_significance)
    deposit = np.bincount(inverse, (absorbed_fraction * particles["energy"])[absorbed], tower_count)
    energy = draw_log_normal(deposit, compute_sigma(deposit), rng)
    variance = compute_sigma(energy) ** 2
    energy *= (energy >= min_energy) & (energy >= min_significance * np.sqrt(variance))

    has_tower = tower_index[tracks["particle"]] >= 0
    track_tower = tower_index[tracks["particle"]][has_tower]
    track_energy = np.bincount(track_tower, tracks["energy"][has_tower], tower_count)
    track_variance = np.bincount(track_tower, (tracks["resolution"] * tracks["energy"])[has_tower] ** 2, tower_count)
    excess = energy - track_energy
    is_neutral = excess > np.maximum(min_energy, min_significance * np.sqrt(variance + track_variance))

    # Without a significant excess, the tower is a second measurement of its tracks.
    combined_energy = (track_energy * variance + energy * track_variance) / (variance + track_variance)
    track_scale = np.ones(len(has_tower))
    track_scale[has_tower] = (
        np.where(is_neutral, track_energy, combined_energy)[track_tower] / track_energy[track_tower]
    )

    neutral_energy = (excess * select_by_tower(lambda calorimeter: calorimeter.energy_scale))[is_neutral]
    eta, phi = grid.sample_directions(cell[is_neutral], rng)
    neutrals = {
        "row": event_index[is_neutral],
        "pid": np.where(is_hadronic_tower[is_neutral], NEUTRAL_HADRON, pdg.PHOTON).astype(np.int32),
        "charge": np.zeros(len(eta)),
        **to_p4_columns(from_pt_eta_phi(neutral_energy / np.cosh(eta), eta, phi, 0.0)),
        **dict.fromkeys(IMPACT_FIELDS, np.full(len(eta), np.nan)),
    }
    neutral_index_by_tower = np.where(is_neutral, np.cumsum(is_neutral) - 1, -1)
    return EnergyFlow(neutrals, np.append(neutral_index_by_tower, -1)[tower_index], track_scale)
