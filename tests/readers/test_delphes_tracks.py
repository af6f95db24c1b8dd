"""Impact parameters of Delphes tracks, for each combination of modules that a card can have."""

import os
import shutil
import subprocess
from importlib.resources import files
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from root_helpers import EVENT_COUNT, check_truth_and_tracks, get_sample_events, read_single_batch
from writers import make_delphes_branches, write_tree

import jettok
from jettok.events import IMPACT_FIELDS
from jettok.jagged import Jagged
from jettok.physics.kinematics import P4, to_pt_eta_phi
from jettok.readers.delphes_tracks import shift_to_vertex
from jettok.simulation.profiles import load_profile

TRACK = "ParticleFlowCandidate."
SMEARED_KEY = "tracks: smeared in d0 and dz with the {} resolution"


@pytest.fixture
def branches():
    """The branches of a card with `TrackSmearing`."""
    return make_delphes_branches(get_sample_events())


@pytest.fixture
def unsmeared_branches(branches):
    """The branches of a stock card. The sample's impact parameters serve as the true ones."""
    return branches | {TRACK + name: 0 * branches[TRACK + name] for name in ("ErrorD0", "ErrorDZ")}


@pytest.fixture
def read_branches(tmp_path):
    def read_branches(branches, **options):
        write_tree(tmp_path / "events.root", "Delphes", branches)
        return read_single_batch(tmp_path / "events.root", **options)

    return read_branches


def remove_branches(branches, *prefixes):
    return {name: values for name, values in branches.items() if not name.startswith(prefixes)}


def assert_same_impact(events, expected_events, atol=1e-6):
    assert np.isfinite(expected_events.candidates["d0"]).sum() > 100
    for name in IMPACT_FIELDS:
        np.testing.assert_allclose(events.candidates[name], expected_events.candidates[name], atol=atol)


@pytest.mark.parametrize("has_record", [True, False])
def test_hard_vertex_is_selected_among_pile_up(branches, read_branches, has_record):
    vertex_z = 12.0
    branches[TRACK + "DZ"] = branches[TRACK + "DZ"] + vertex_z
    branches["Particle.Z"] = branches["Particle.Z"] + vertex_z * (branches["Particle.Status"] == 1)
    branches["Vertex.Z"] = ak.Array([[40.0, vertex_z, -9.0]] * EVENT_COUNT)
    branches["Vertex.Index"] = ak.Array([[7, 0, 2]] * EVENT_COUNT)
    events = read_branches(branches if has_record else remove_branches(branches, "Particle."))
    assert_same_impact(events, get_sample_events())
    if has_record:
        np.testing.assert_allclose(events.particles["z"], get_sample_events().particles["z"], atol=1e-6)


def test_track_covariance_has_the_opposite_sign(branches, read_branches):
    branches[TRACK + "D0"] = -branches[TRACK + "D0"]
    branches[TRACK + "ErrorD0Phi"] = -branches[TRACK + "ErrorD0"]
    assert_same_impact(read_branches(branches), get_sample_events())


@pytest.mark.parametrize("z_spread", [0.1, 50.0])
@pytest.mark.parametrize("origin", ["detector", "beam spot", "beam spot in Delphes 3.5"])
@pytest.mark.parametrize("record", ["complete", "statuses 1, 2 and 3"])
def test_impact_parameters_are_relative_to_the_collision(branches, read_branches, origin, z_spread, record):
    x = 0.3
    y = -0.2
    z = np.random.default_rng(0).normal(0, z_spread, EVENT_COUNT)
    for axis, offset in {"X": x, "Y": y, "Z": z}.items():
        branches[f"Particle.{axis}"] = branches[f"Particle.{axis}"] + offset
    if record != "complete":
        branches["Particle.Status"] = np.minimum(branches["Particle.Status"], 3)
    phi = branches[TRACK + "Phi"]
    if origin != "beam spot":
        branches[TRACK + "DZ"] = branches[TRACK + "DZ"] - (x * np.cos(phi) + y * np.sin(phi)) * np.sinh(
            branches[TRACK + "Eta"]
        )
    if origin == "detector":
        branches[TRACK + "DZ"] = branches[TRACK + "DZ"] + z
        branches[TRACK + "D0"] = branches[TRACK + "D0"] + x * np.sin(phi) - y * np.cos(phi)
    assert_same_impact(read_branches(branches), get_sample_events())


@pytest.mark.parametrize(("z_spread", "tolerance"), [(0.0, 1e-6), (50.0, 0.1)])
def test_vertex_is_estimated_from_tracks_without_a_record(branches, read_branches, z_spread, tolerance):
    branches[TRACK + "DZ"] = branches[TRACK + "DZ"] + np.random.default_rng(0).normal(0, z_spread, EVENT_COUNT)
    dz = read_branches(remove_branches(branches, "Particle.")).candidates["dz"]
    assert np.nanquantile(np.abs(dz - get_sample_events().candidates["dz"]), 0.8) < tolerance


def test_beam_spot_is_detected_under_pile_up():
    rng = np.random.default_rng(0)
    vertex_z = rng.normal(0, 50, 20)
    track_vertex_z = vertex_z.repeat(3000)
    size = len(track_vertex_z)
    absolute_dz = np.where(rng.random(size) < 0.02, rng.normal(track_vertex_z, 0.1), rng.normal(0, 50, size))
    columns = dict.fromkeys(("eta", "phi", "d0", "d0_err"), np.zeros(size)) | {"dz_err": np.full(size, 0.1)}
    for dz in (absolute_dz, absolute_dz - track_vertex_z):
        tracks = Jagged.from_counts(np.full(20, 3000), columns | {"dz": dz})
        shifted = shift_to_vertex(tracks, np.outer(vertex_z, [0, 0, 1]))
        assert np.array_equal(shifted["dz"], absolute_dz - track_vertex_z)


@pytest.mark.parametrize("branch", ["ErrorD0", "SDxy"])
def test_random_errors_of_impact_parameter_smearing_are_not_uncertainties(branches, read_branches, branch):
    resolution = branches[TRACK + "ErrorD0"]
    branches = remove_branches(branches, TRACK + "Error")
    pulls = np.random.default_rng(0).standard_normal(ak.count(resolution))
    branches[TRACK + branch] = resolution * ak.unflatten(pulls, ak.num(resolution))
    events = read_branches(branches)
    assert np.isnan(events.candidates.stack(IMPACT_FIELDS)).all()
    track_count = np.count_nonzero(events.candidates["charge"])
    assert events.cut_flow == {"tracks: have no d0: ImpactParameterSmearing stores no uncertainty": track_count}


def test_value_without_an_error_is_unknown_if_the_card_smears(branches, read_branches):
    branches[TRACK + "ErrorD0"] = 0 * branches[TRACK + "ErrorD0"]
    candidates = read_branches(branches).candidates
    assert np.isnan(candidates["d0"]).all()
    np.testing.assert_allclose(candidates["dz"], get_sample_events().candidates["dz"], atol=1e-6)


@pytest.mark.parametrize(("options", "profile"), [({}, "cms"), ({"detector": "atlas"}, "atlas")])
def test_unsmeared_tracks_get_the_resolution_of_the_profile(unsmeared_branches, read_branches, options, profile):
    events = read_branches(unsmeared_branches, **options)
    candidates = events.candidates
    pt, eta, _ = to_pt_eta_phi(candidates.stack(P4))
    resolutions = load_profile(profile).tracker.compute_impact_resolution(pt, eta)
    pulls = []
    for name, resolution in zip(("d0", "dz"), resolutions, strict=True):
        expected_error = np.where(candidates["charge"] != 0, resolution, np.nan)
        np.testing.assert_allclose(candidates[f"{name}_err"], expected_error, rtol=1e-6)
        assert np.array_equal(np.isnan(candidates[name]), np.isnan(expected_error))
        true_values = ak.to_numpy(ak.flatten(unsmeared_branches[TRACK + name.upper()]))
        pulls.append(((candidates[name] - true_values) / expected_error)[np.isfinite(expected_error)])
    assert np.all(pulls)
    np.testing.assert_allclose(np.mean(pulls, axis=1), 0, atol=0.2)
    np.testing.assert_allclose(np.cov(pulls), np.eye(2), atol=0.25)
    assert events.cut_flow[SMEARED_KEY.format(profile)] == len(pulls[0]) > 300


def test_smearing_depends_on_the_seed_and_not_on_the_file_name(unsmeared_branches, read_branches, tmp_path):
    expected = read_branches(unsmeared_branches)
    path = (tmp_path / "events.root").rename(tmp_path / "renamed.root")
    assert_same_impact(read_single_batch(path), expected, atol=0)
    assert not (read_single_batch(path, seed=1).candidates["d0"] == expected.candidates["d0"]).any()


@pytest.mark.parametrize("options", [{"smear_tracks": False}, {"detector": "none"}])
def test_true_impact_parameters_are_withheld_without_smearing(unsmeared_branches, read_branches, options):
    events = read_branches(unsmeared_branches, **options)
    assert np.isnan(events.candidates.stack(IMPACT_FIELDS)).all()
    assert [key for key in events.cut_flow if "smearing is off" in key]


def test_sample_without_decay_vertices_is_not_smeared(unsmeared_branches, read_branches):
    for name in ("D0", "DZ"):
        unsmeared_branches[TRACK + name] = 0 * unsmeared_branches[TRACK + name]
    events = read_branches(unsmeared_branches)
    assert np.isnan(events.candidates.stack(IMPACT_FIELDS)).all()
    assert [key for key in events.cut_flow if "no displaced tracks" in key]


@pytest.mark.parametrize(("names", "distance"), [(("Xd", "Yd", "Zd"), 0.0), (("X", "Y", "Z"), 3.0)])
def test_true_impact_parameters_are_computed_from_positions(unsmeared_branches, read_branches, names, distance):
    """`distance` is the transverse path in mm from the point of closest approach to the stored position."""
    expected = read_branches(unsmeared_branches)
    d0, dz, eta, phi = (unsmeared_branches[TRACK + name] for name in ("D0", "DZ", "Eta", "Phi"))
    x = d0 * np.sin(phi) + distance * np.cos(phi)
    y = -d0 * np.cos(phi) + distance * np.sin(phi)
    z = dz + distance * np.sinh(eta)
    positions = {TRACK + name: values for name, values in zip(names, (x, y, z), strict=True)}
    branches = remove_branches(unsmeared_branches, TRACK + "D0", TRACK + "DZ") | positions
    assert_same_impact(read_branches(branches), expected)


def run_delphes(card_text, directory, pythia_settings=()):
    """Simulate the same 40 b-quark events with a card that may source the stock cards. Returns the ROOT file."""
    program = shutil.which("DelphesPythia8")
    if program is None:
        pytest.skip("DelphesPythia8 is not on the PATH")
    prefix = Path(program).resolve().parents[1]
    directory.mkdir()
    for name in ("delphes_card_CMS.tcl", "trackResolutionCMS.tcl"):
        shutil.copy(prefix / "cards" / name, directory)
    (directory / "card.tcl").write_text(f"{card_text}\nset RandomSeed 1\n")
    settings = ["HardQCD:hardbbbar = on", "PhaseSpace:pTHatMin = 60", "Main:numberOfEvents = 40", *pythia_settings]
    (directory / "pythia.cmnd").write_text("\n".join([*settings, ""]))
    environment = os.environ | {"PYTHIA8DATA": str(prefix / "share/Pythia8/xmldoc")}
    command = [program, "card.tcl", "pythia.cmnd", "events.root"]
    subprocess.run(command, cwd=directory, env=environment, capture_output=True, check=True)
    return directory / "events.root"


def read_reference_card():
    return files("jettok.simulation").joinpath("reference.tcl").read_text()


def get_impact_by_particle(events):
    """Return the `IMPACT_FIELDS` of each particle's candidate, which are NaN for particles without one."""
    particles = events.particles
    index = particles["candidate"] + events.candidates.offsets[particles.row]
    is_linked = particles["candidate"] >= 0
    return {name: np.append(events.candidates[name], np.nan)[np.where(is_linked, index, -1)] for name in IMPACT_FIELDS}


@pytest.mark.full
def test_smeared_stock_card_agrees_with_the_reference_card(tmp_path):
    stock_file = run_delphes("source delphes_card_CMS.tcl", tmp_path / "stock")
    check_truth_and_tracks(jettok.read_jets(stock_file))
    stock = get_impact_by_particle(read_single_batch(stock_file))
    reference = get_impact_by_particle(read_single_batch(run_delphes(read_reference_card(), tmp_path / "reference")))
    for name in ("d0", "dz"):
        error = f"{name}_err"
        pulls = (stock[name] - reference[name]) / np.hypot(stock[error], reference[error])
        is_displaced = np.abs(reference[name] / reference[error]) > 5
        assert np.isfinite(pulls[is_displaced]).sum() > 50
        assert np.nanstd(pulls) == pytest.approx(1, abs=0.1)
        assert np.nanmax(np.abs(pulls[is_displaced])) < 5
        assert np.nanmedian(stock[error] / reference[error]) == pytest.approx(1, abs=0.1)


@pytest.mark.full
@pytest.mark.parametrize("has_beam_spot", [True, False])
def test_real_delphes_with_a_displaced_collision(tmp_path, has_beam_spot):
    beam_spot_module = """
        module BeamSpotFilter BeamSpotFilter {
          set InputArray Delphes/stableParticles
          set OutputArray beamSpotParticle
        }
        set ExecutionPath [linsert $ExecutionPath 0 BeamSpotFilter]
    """
    card_text = read_reference_card() + (beam_spot_module if has_beam_spot else "")
    settings = ["Beams:allowVertexSpread = on", "Beams:sigmaVertexZ = 0.25", "Beams:offsetVertexX = 0.3"]
    check_truth_and_tracks(jettok.read_jets(run_delphes(card_text, tmp_path / "run", settings)))
