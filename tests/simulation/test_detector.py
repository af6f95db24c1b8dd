import json
from dataclasses import asdict, replace

import numpy as np
import pytest

from jettok.errors import JettokError
from jettok.events import Events
from jettok.jagged import Jagged
from jettok.physics.kinematics import P4, from_pt_eta_phi, to_p4_columns, to_pt_eta_phi, wrap_angle
from jettok.simulation.detector import apply_detector
from jettok.simulation.profiles import load_profile
from jettok.simulation.propagation import propagate_particles
from jettok.simulation.random_profiles import draw_random_profile

EVENT_COUNT = 4000


def create_events(pids, pt, eta=0.2, origin_radius=1e-9):
    """Identical events, each with collinear particles of the species `pids`."""
    size = EVENT_COUNT * len(pids)
    columns = {
        "pid": np.tile(pids, EVENT_COUNT),
        "status": np.ones(size, int),
        "mother": np.full(size, -1),
        **to_p4_columns(from_pt_eta_phi(np.full(size, pt), np.full(size, eta), np.full(size, 0.03), 0.0)),
        "x": np.full(size, origin_radius),
        "y": np.zeros(size),
        "z": np.zeros(size),
    }
    particles = Jagged.from_counts(np.full(EVENT_COUNT, len(pids)), columns)
    return Events("", {"entry": np.arange(EVENT_COUNT)}, None, particles)


def simulate_candidates(detector, *arguments, **keywords):
    return apply_detector(create_events(*arguments, **keywords), detector, np.random.default_rng(0)).candidates


def replace_tracker(**parameters):
    profile = load_profile("cms")
    return replace(profile, tracker=replace(profile.tracker, **parameters))


def get_d0_pulls(candidates):
    return (candidates["d0"] / candidates["d0_err"])[candidates["charge"] != 0]


@pytest.mark.parametrize("name", ["cms", "fcc-ee"])
def test_propagation_matches_numerical_integration(name):
    profile = load_profile(name)
    rng = np.random.default_rng(0)
    pts, etas, phis = rng.uniform([0.3, -2.5, -3], [5, 2.5, 3], (40, 3)).T
    origins = rng.normal(0, 60, (40, 3))
    charges = rng.integers(-1, 2, 40)
    trajectories = propagate_particles(from_pt_eta_phi(pts, etas, phis, 0.0), origins, charges, profile)
    step = 0.25  # mm in the transverse plane
    path = np.arange(-500, 80_000, step)
    origin_index = np.searchsorted(path, 0) - 1
    for index, (pt, eta, phi, origin, charge) in enumerate(zip(pts, etas, phis, origins, charges, strict=True)):
        heading = phi - charge * 0.299792458e-3 * profile.magnetic_field / pt * (path + step / 2)
        points = np.cumsum([np.cos(heading), np.sin(heading), np.full(len(path), np.sinh(eta))], axis=1) * step
        x, y, z = points - points[:, [origin_index]] + origin[:, None]
        radius = np.hypot(x, y)
        end = np.argmax((path > 0) & ((radius > profile.radius) | (np.abs(z) > profile.half_length)))
        if end and radius[end] > 200:  # closer to the beam, the steps are too coarse
            assert abs(wrap_angle(np.arctan2(y[end], x[end]) - trajectories.exit_phi[index])) < 5e-3
            assert trajectories.exit_eta[index] == pytest.approx(np.arcsinh(z[end] / radius[end]), abs=0.01)
        if charge:
            perigee = np.argmin(radius[:4000])
            expected_d0 = x[perigee] * np.sin(heading[perigee]) - y[perigee] * np.cos(heading[perigee])
            assert trajectories.d0[index] == pytest.approx(expected_d0, abs=0.1)
            assert trajectories.dz[index] == pytest.approx(z[perigee], abs=2)


# Each resolution is the formula of the Delphes card at 10 GeV and eta = 0.2.
@pytest.mark.parametrize(
    ("name", "pid", "efficiency", "resolution"),
    [
        ("cms", 22, 1, 0.0543),
        ("cms", 13, 0.99, 0.01005),
        ("atlas", 22, 1, 0.0317),
        ("atlas", 130, 1, 0.227),
        ("fcc-ee", 22, 1, 0.01064),
        ("fcc-ee", 130, 1, 0.0946),
    ],
)
def test_single_particle_response_matches_the_card(name, pid, efficiency, resolution):
    candidates = simulate_candidates(name, [pid], pt=10)
    response = candidates["energy"] / (10 * np.cosh(0.2))
    assert set(candidates["pid"]) == {pid}
    assert candidates.size / EVENT_COUNT == pytest.approx(efficiency, abs=0.005)
    assert response.mean() == pytest.approx(1, abs=0.012)
    assert response.std() == pytest.approx(resolution, rel=0.05)


def test_untracked_hadrons_become_neutral_candidates_and_are_linked():
    events = apply_detector(create_events([321], pt=20), "atlas", np.random.default_rng(0))
    linked_pid = events.candidates["pid"][events.candidates.starts + events.particles["candidate"]]
    assert np.mean(linked_pid == 211) == pytest.approx(0.95, abs=0.012)
    assert set(linked_pid) == {211, 130}


def test_dual_readout_merges_a_photon_and_a_hadron_in_one_cell():
    assert simulate_candidates("fcc-ee", [22, 130], pt=30)["pid"].tolist() == [130] * EVENT_COUNT
    assert simulate_candidates("atlas", [22, 130], pt=30)["pid"].tolist() == [22, 130] * EVENT_COUNT


def test_impact_parameter_pulls_have_the_configured_width_and_tails():
    assert get_d0_pulls(simulate_candidates("cms", [13], pt=2)).std() == pytest.approx(1, abs=0.04)
    wide_pulls = get_d0_pulls(simulate_candidates(replace_tracker(pull_width=1.5), [13], pt=2))
    assert wide_pulls.std() == pytest.approx(1.5, abs=0.06)
    tail_pulls = get_d0_pulls(simulate_candidates(replace_tracker(tail_fraction=0.2), [13], pt=2))
    assert 0.06 < np.mean(np.abs(tail_pulls) > 5) < 0.12


def test_core_tails_affect_only_tracks_with_neighbours():
    profile = replace_tracker(core_tail_fraction=0.6)
    assert np.abs(get_d0_pulls(simulate_candidates(profile, [13], pt=200))).max() < 5
    assert np.mean(np.abs(get_d0_pulls(simulate_candidates(profile, [13, 13], pt=200))) > 5) > 0.1


def test_tracker_thresholds_apply():
    assert simulate_candidates(replace_tracker(min_pt=3), [13], pt=2).size == 0
    assert simulate_candidates(replace_tracker(max_origin_radius=50), [13], pt=2, origin_radius=60).size == 0
    assert set(simulate_candidates(replace_tracker(min_lepton_id_pt=3), [13], pt=2)["pid"]) == {-211}
    assert np.isnan(simulate_candidates(replace_tracker(min_impact_pt=3), [13], pt=2)["d0"]).all()


def test_pileup_has_the_configured_density_and_no_truth_link():
    profile = replace(load_profile("cms"), pileup_density=0.5, pileup_dz_width=20)
    events = apply_detector(create_events([12], pt=10), profile, np.random.default_rng(0))
    _, eta, _ = to_pt_eta_phi(events.candidates.stack(P4))
    assert np.sum(np.abs(eta) < 1) / EVENT_COUNT / (4 * np.pi) == pytest.approx(0.5, rel=0.03)
    assert np.nanstd(events.candidates["dz"]) == pytest.approx(20, rel=0.03)
    assert (events.particles["candidate"] == -1).all()


def test_only_the_particle_detector_keeps_partons():
    assert simulate_candidates("cms", [21, 2], pt=10).size == 0
    candidates = simulate_candidates("none", [21, 321], pt=10)
    assert candidates["pid"][:2].tolist() == [0, 211]
    np.testing.assert_array_equal(candidates["charge"][:2], [np.nan, 1])


def test_random_profiles_vary_and_round_trip_through_files(tmp_path):
    rng = np.random.default_rng(0)
    profiles = [draw_random_profile(rng) for _ in range(40)]
    for profile in profiles:
        (tmp_path / "profile.json").write_text(json.dumps(asdict(profile)))
        assert load_profile(tmp_path / "profile.json") == profile
    assert {profile.pileup_density > 0 for profile in profiles} == {False, True}
    d0_errors = [profile.tracker.d0_resolution(np.array([10.0]), np.zeros(1)) for profile in profiles]
    assert np.min(d0_errors) < 0.004 < 0.025 < np.max(d0_errors)


def test_profile_file_overrides_its_base(tmp_path):
    (tmp_path / "profile.json").write_text('\ufeff{"base": "atlas", "tracker": {"min_pt": 0.5}}', "utf-8")
    atlas = load_profile("atlas")
    assert load_profile(tmp_path / "profile.json") == replace(atlas, tracker=replace(atlas.tracker, min_pt=0.5))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", "must be JSON"),
        ("[]", "must be a JSON object"),
        ('{"base": "lhcb"}', "base must be one of .* got 'lhcb'"),
        ('{"tracker": {"minpt": 1}}', "unknown parameter tracker.minpt"),
        ('{"radius": "1.2 m"}', "radius must be a non-negative float .* got '1.2 m'"),
        ('{"radius": NaN}', "radius must be a non-negative float .* got nan"),
        ('{"magnetic_field": 0}', "magnetic_field must be in"),
        ('{"tracker": {"tail_fraction": 5}}', r"tracker.tail_fraction must be in \[0, 1\], got 5"),
        ('{"hcal": {"resolution": {"noise": [1]}}}', "hcal.resolution.noise must have 2 entries"),
        ('{"tracker": {"efficiency": {"pt_edges": [5, 1]}}}', "tracker.efficiency.pt_edges must be .* increasing"),
    ],
)
def test_invalid_profile_file_is_rejected(tmp_path, content, message):
    (tmp_path / "profile.json").write_text(content)
    with pytest.raises(JettokError, match=f"profile.json: .*{message}"):
        load_profile(tmp_path / "profile.json")
