"""Random detector profiles, from an FCC-ee-like detector to an LHC one with realistic tails and pile-up."""

from dataclasses import replace

import numpy as np

from jettok.simulation.calorimeters import Calorimeter, CellGrid, EnergyResolution
from jettok.simulation.parameters import Matrix
from jettok.simulation.profiles import PROFILE_NAMES, DetectorProfile, load_profile
from jettok.simulation.tracker import TRACK_SPECIES, ImpactResolution, Tracker

Interval = tuple[float, float]

REALISTIC_PROBABILITY = 0.6  # of an LHC detector as in full simulation; the others are Gaussian, as in Delphes
CALORIMETER_MAX_ETA = 5.0


def _draw_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _to_matrix(values: np.ndarray) -> Matrix:
    return tuple(map(tuple, values.tolist()))


def _scale_impact_resolution(resolution: ImpactResolution, factor: float) -> ImpactResolution:
    constant, scattering = _to_matrix(factor * np.array([resolution.constant, resolution.scattering]))
    return replace(resolution, constant=constant, scattering=scattering)


def _draw_calorimeter(
    rng: np.random.Generator,
    *,
    cell_size: Interval,
    stochastic: Interval,
    noise: Interval,
    min_energy: Interval,
    scale_error: float,
) -> Calorimeter:
    size = _draw_log_uniform(rng, *cell_size)
    return Calorimeter(
        cells=CellGrid((CALORIMETER_MAX_ETA,), (int(CALORIMETER_MAX_ETA / size),), (int(2 * np.pi / size),)),
        resolution=EnergyResolution(
            eta_edges=(),
            constant=(_draw_log_uniform(rng, 0.005, 0.05),),
            stochastic=(_draw_log_uniform(rng, *stochastic),),
            noise=(_draw_log_uniform(rng, *noise),),
        ),
        min_energy=_draw_log_uniform(rng, *min_energy),
        min_significance=rng.uniform(1, 2.5),
        energy_scale=float(np.exp(rng.normal(0, scale_error))),
    )


def _draw_gaussian_tracker(rng: np.random.Generator, impact_profiles: tuple[str, ...]) -> Tracker:
    reference = load_profile("cms").tracker
    inefficiency_scale = _draw_log_uniform(rng, 0.03, 1.9)
    efficiencies = {
        species: _to_matrix(1 - inefficiency_scale * (1 - np.array(getattr(reference.efficiency, species))))
        for species in TRACK_SPECIES
    }
    resolution_scale = _draw_log_uniform(rng, 0.02, 0.9)
    hadron_resolution = resolution_scale * np.array(reference.momentum_resolution.hadron)
    impact_tracker = load_profile(str(rng.choice(impact_profiles))).tracker
    impact_scale = _draw_log_uniform(rng, 0.6, 1.8)
    return replace(
        reference,
        efficiency=replace(reference.efficiency, **efficiencies),  # type: ignore[arg-type]
        momentum_resolution=replace(
            reference.momentum_resolution,
            hadron=_to_matrix(hadron_resolution),
            electron=_to_matrix(hadron_resolution * _draw_log_uniform(rng, 0.5, 2)),
            muon=_to_matrix(np.minimum(hadron_resolution, reference.momentum_resolution.muon)),
        ),
        d0_resolution=_scale_impact_resolution(impact_tracker.d0_resolution, impact_scale),
        dz_resolution=_scale_impact_resolution(impact_tracker.dz_resolution, impact_scale),
        max_eta=rng.uniform(2.4, 3.0),
        uses_exit_eta=bool(rng.random() < 0.4),
        displaced_error_factor=_draw_log_uniform(rng, 2, 20) if rng.random() < 0.6 else 1.0,
        displaced_error_radius=_draw_log_uniform(rng, 30, 300),
    )


def draw_random_profile(rng: np.random.Generator) -> DetectorProfile:
    is_realistic = rng.random() < REALISTIC_PROBABILITY
    profile = DetectorProfile(
        magnetic_field=rng.uniform(2, 4),
        radius=rng.uniform(1100, 2250),
        half_length=rng.uniform(2200, 3500),
        tracker=_draw_gaussian_tracker(rng, ("cms", "cms", "atlas") if is_realistic else (*PROFILE_NAMES, "fcc-ee")),
        ecal=_draw_calorimeter(
            rng,
            cell_size=(0.008, 0.05),
            stochastic=(0.03, 0.2),
            noise=(0.01, 0.4),
            min_energy=(0.1, 1),
            scale_error=0.02,
        ),
        hcal=_draw_calorimeter(
            rng,
            cell_size=(0.025, 0.15),
            stochastic=(0.3, 1.5),
            noise=(0.05, 1.5),
            min_energy=(0.3, 2),
            scale_error=0.06,
        ),
        is_dual_readout=bool(not is_realistic and rng.random() < 0.15),
        pileup_density=0.0,
        pileup_dz_width=0.0,
    )
    if not is_realistic:
        return profile
    tracker = replace(
        profile.tracker,
        uses_exit_eta=False,
        angle_resolution=_draw_log_uniform(rng, 3e-4, 2e-3),
        min_pt=rng.uniform(0.1, 0.7),
        max_origin_radius=_draw_log_uniform(rng, 60, 900),
        min_lepton_id_pt=rng.uniform(0, 4),
        min_impact_pt=float(rng.choice([0.1, 0.5, 0.95])),
        pull_width=rng.uniform(0.95, 1.45),
        tail_fraction=rng.uniform(0.005, 0.22),
        core_tail_fraction=rng.uniform(0, 0.7),
    )
    return replace(
        profile,
        tracker=tracker,
        pileup_density=_draw_log_uniform(rng, 0.3, 8) * bool(rng.random() < 0.65),
        pileup_dz_width=_draw_log_uniform(rng, 0.2, 5),
    )
