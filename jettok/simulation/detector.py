"""The fast detector simulation: tracks and calorimeter cells, combined by energy flow into candidates.

It processes whole batches of events. docs/detectors.md compares it with Delphes.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from jettok.events import IMPACT_FIELDS, Events
from jettok.jagged import Columns, Jagged
from jettok.physics import pdg
from jettok.physics.classes import CHARGED_HADRON, UNKNOWN, to_detector_class
from jettok.physics.kinematics import P4, compute_mass, compute_pt, from_pt_eta_phi, to_p4_columns, to_pt_eta_phi
from jettok.simulation.energy_flow import compute_energy_flow, draw_log_normal
from jettok.simulation.pileup import draw_pileup
from jettok.simulation.profiles import DetectorProfile, load_profile, resolve_detector
from jettok.simulation.propagation import is_inside_tracker, propagate_particles
from jettok.simulation.random_profiles import draw_random_profile
from jettok.simulation.tracker import Tracker

MIN_PARTICLE_PT = 1e-4  # GeV; softer particles have no usable direction


def _get_record(events: Events) -> Jagged:
    if events.particles is None:
        raise ValueError("events.particles is None: a detector simulation needs the generator record")
    return events.particles


def _select_visible_particles(record: Jagged, profile: DetectorProfile | None = None) -> Columns:
    """The visible final particles; with a `profile`, only those that start in its tracker and are not partons.

    `p4` has shape (particles, 4) and `position` (particles, 3).
    """
    index = np.flatnonzero(record["status"] == 1)
    pid = record["pid"][index]
    p4 = record.stack(P4, index)
    position = record.stack("xyz", index)
    is_visible = ~pdg.is_invisible(pid) & np.isfinite(p4).all(axis=1) & (compute_pt(p4) > MIN_PARTICLE_PT)
    if profile is not None:
        is_visible &= is_inside_tracker(position, profile) & ~pdg.is_coloured(pid)
    visible = np.flatnonzero(is_visible)
    return {
        "record_index": index[visible],
        "row": record.row[index[visible]],
        "pid": pid[visible],
        "charge": pdg.get_charge(pid[visible]),
        "p4": p4.T.take(visible, axis=1).T,  # keeps each component contiguous
        "energy": record["energy"][index[visible]].astype(np.float64, copy=False),
        "position": position.T.take(visible, axis=1).T,
    }


def _reconstruct_tracks(
    particles: Columns, has_vertices: np.ndarray, tracker: Tracker, rng: np.random.Generator
) -> Columns:
    """Smeared tracks, each with the index of its `particle`. `has_vertices` has an entry for each event."""
    uniform_draws = rng.random(len(particles["charge"]))
    index = np.flatnonzero(particles["charge"])
    pt, eta, _ = to_pt_eta_phi(particles["p4"].T.take(index, axis=1).T)
    binning_eta = particles["exit_eta"][index] if tracker.uses_exit_eta else eta
    x, y, _ = particles["position"].T.take(index, axis=1)
    origin_radius = np.sqrt(x**2 + y**2)
    efficiency = tracker.compute_efficiency(particles["pid"][index], pt, binning_eta)
    reconstructed = np.flatnonzero((uniform_draws[index] < efficiency) & (origin_radius < tracker.max_origin_radius))
    index, pt, eta, binning_eta, origin_radius = (
        values[reconstructed] for values in (index, pt, eta, binning_eta, origin_radius)
    )
    row, pid, charge, phi = (particles[name][index] for name in ("row", "pid", "charge", "phi"))
    tracks = {
        "particle": index,
        "row": row,
        "pid": to_detector_class(np.where(pt < tracker.min_lepton_id_pt, CHARGED_HADRON, pid), charge),
        "charge": charge.astype(np.float64),
        "mass": compute_mass(particles["p4"][index]),
    }

    pull_width = tracker.draw_pull_widths(row, pt, eta, phi, rng)
    error_scale = np.where(has_vertices[row], tracker.compute_displaced_error_scale(origin_radius), np.nan)
    for name, prompt_error in zip(("d0", "dz"), tracker.compute_impact_resolution(pt, eta), strict=True):
        error = prompt_error * error_scale
        tracks[name] = particles[name][index] + error * pull_width * rng.standard_normal(len(index))
        tracks[f"{name}_err"] = error

    resolution = tracker.momentum_resolution(pid, pt, binning_eta)
    pt = draw_log_normal(pt, resolution * pt, rng)
    if tracker.angle_resolution:
        eta, phi = rng.normal([eta, phi], tracker.angle_resolution)
    energy = np.hypot(pt * np.cosh(eta), tracks["mass"])
    return tracks | {"pt": pt, "eta": eta, "phi": phi, "energy": energy, "resolution": resolution}


def _attach_candidates(
    events: Events, groups: list[Columns], record_index: np.ndarray, candidate_index: np.ndarray
) -> Events:
    """Particle `record_index[i]` became candidate `candidate_index[i]` of the concatenated `groups`, or -1 for none."""
    row = np.concatenate([group["row"] for group in groups])
    order = np.argsort(row, kind="stable")
    names = ("pid", "charge", *IMPACT_FIELDS, *P4)
    columns = {name: np.concatenate([group[name] for group in groups])[order] for name in names}
    candidates = Jagged.from_counts(np.bincount(row, minlength=len(events)), columns)
    position_in_event = np.full(len(order) + 1, -1)  # the last entry serves the index -1
    position_in_event[order] = candidates.position
    record = _get_record(events)
    links = np.full(record.size, -1)
    links[record_index] = position_in_event[candidate_index]
    return replace(events, candidates=candidates, particles=record.replace(candidate=links))


def simulate_detector(events: Events, rng: np.random.Generator, profile: DetectorProfile | None = None) -> Events:
    """Add candidates to generated events, and link each particle to its candidate. The default profile is "cms"."""
    profile = profile or load_profile("cms")
    record = _get_record(events)
    particles = _select_visible_particles(record, profile)
    particles |= vars(propagate_particles(particles["p4"], particles["position"], particles["charge"], profile))
    # Some files put every particle at the origin. Impact parameters from those would make each b jet look light.
    has_vertices = record.count((record["x"] != 0) | (record["y"] != 0)) > 0
    tracks = _reconstruct_tracks(particles, has_vertices, profile.tracker, rng)

    groups = [tracks]
    candidate_index = np.full(len(particles["row"]), -1)
    track_pt = tracks["pt"]
    for flow in compute_energy_flow(profile, particles, tracks, rng):
        offset = sum(len(group["row"]) for group in groups)
        candidate_index = np.where(flow.neutral_index >= 0, flow.neutral_index + offset, candidate_index)
        track_pt = track_pt * flow.track_scale
        groups.append(flow.neutrals)
    candidate_index[tracks["particle"]] = np.arange(len(track_pt))
    tracks |= to_p4_columns(from_pt_eta_phi(track_pt, tracks["eta"], tracks["phi"], tracks["mass"]))
    if profile.pileup_density:
        groups.append(draw_pileup(len(events), profile, rng))
    return _attach_candidates(events, groups, particles["record_index"], candidate_index)


def simulate_ideal_detector(events: Events) -> Events:
    """Make each visible final particle a candidate, without impact parameters. Partons get no class or charge."""
    particles = _select_visible_particles(_get_record(events))
    particle_count = len(particles["row"])
    is_parton = pdg.is_coloured(particles["pid"])
    candidates = {
        "row": particles["row"],
        "pid": np.where(is_parton, UNKNOWN, to_detector_class(particles["pid"], particles["charge"])),
        "charge": np.where(is_parton, np.nan, particles["charge"]),
        **to_p4_columns(particles["p4"]),
        **dict.fromkeys(IMPACT_FIELDS, np.full(particle_count, np.nan)),
    }
    return _attach_candidates(events, [candidates], particles["record_index"], np.arange(particle_count))


def apply_detector(events: Events, detector: str | Path | DetectorProfile, rng: np.random.Generator) -> Events:
    """Add the candidates of a detector to generated events.

    Args:
        events: With a generator record.
        detector: A profile, a name or a JSON file, as for `--detector`. "random" draws one profile for each call.
        rng: For all random draws.
    """
    if not isinstance(detector, DetectorProfile):
        detector = resolve_detector(detector)
    if detector == "particle":
        return simulate_ideal_detector(events)
    if detector == "random":
        detector = draw_random_profile(rng)
    return simulate_detector(events, rng, detector if isinstance(detector, DetectorProfile) else load_profile(detector))
