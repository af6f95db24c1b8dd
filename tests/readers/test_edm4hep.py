import awkward as ak
import numpy as np
import pytest
import uproot
from root_helpers import check_truth_and_tracks, get_lifetime_signed_significances, read_single_batch
from writers import add_tree

import jettok
from jettok.events import IMPACT_FIELDS

COLLECTION_IDS = {"ReconstructedParticles": 11, "Particle": 12, "EFlowTrack": 13, "Refitted": 14, "Jet": 15}
ELECTRON_MASS = 0.000511
MUON_MASS = 0.10566
PION_MASS = 0.13957
COLLISION = {"x": 0.0, "y": 0.25, "z": 2.0}
# Every momentum is along x, so that EDM4hep's D0 is y and jettok's d0 is -y.
EXPECTED_D0 = [-0.5, 0.25, 0.0, np.nan, np.nan]
EXPECTED_DZ = [1.0, 0.0, -0.5, np.nan, np.nan]
EXPECTED_LINKS = [-1, -1, -1, 0, 1, 2, 3, -1]


def add_collection(branches, prefix, **columns):
    """Add one event's columns as branches. A double underscore in a name stands for a dot."""
    branches |= {f"{prefix}.{name.replace('__', '.')}": ak.Array([values]) for name, values in columns.items()}


def add_references(branches, relation, indices, collection):
    add_collection(branches, relation, index=indices, collectionID=[COLLECTION_IDS[collection]] * len(indices))


def add_tracks(branches, name, d0, z0, location=0, correlation=-1e-6, variances=(0.0001, 0.0004)):
    """Add tracks with two states each, the first of which is at the first hit."""
    covariance = np.zeros((2 * len(d0), 21))
    covariance[:, [0, 1, 9]] = variances[0], correlation, variances[1]
    begin = 2 * np.arange(len(d0))
    add_collection(branches, name, trackStates_begin=begin.tolist(), trackStates_end=(begin + 2).tolist())
    add_collection(
        branches,
        f"_{name}_trackStates",
        location=[2, location] * len(d0),
        D0=[value for track_d0 in d0 for value in (9.0, track_d0)],
        Z0=[value for track_z0 in z0 for value in (9.0, track_z0)],
    )
    branches[f"_{name}_trackStates.covMatrix.values"] = ak.unflatten(covariance, [len(covariance)])


def add_links(branches, name, links):
    candidates, particles, weights = map(list, zip(*links, strict=True))
    add_references(branches, f"_{name}_from", candidates, "ReconstructedParticles")
    add_references(branches, f"_{name}_to", particles, "Particle")
    add_collection(branches, name, weight=weights)


def rename_branches(branches, replacements):
    for old, new in replacements.items():
        branches = {name.replace(old, new): values for name, values in branches.items()}
    return branches


@pytest.fixture
def branches():
    """One event as k4SimDelphes writes it: a pion, a muon and an electron without ids, two photons, and a jet."""
    branches = {}
    add_collection(
        branches,
        "Particle",
        PDG=[11, 5, 92, 211, 13, -11, 22, 321],
        generatorStatus=[2, 2, 2, 1, 1, 1, 1, 1],
        mass=[0.0] * 8,
        momentum__x=[0.0, 60.0, 60.0, 30.0, 12.0, 8.0, 6.0, 4.0],
        momentum__y=[0.0] * 8,
        momentum__z=[0.0] * 8,
        parents_begin=[0, 0, 1, 2, 3, 4, 5, 6],
        parents_end=[0, 1, 2, 3, 4, 5, 6, 7],
        **{f"vertex__{axis}": [value] * 8 for axis, value in COLLISION.items()},
    )
    add_references(branches, "_Particle_parents", [0, 1, 2, 2, 2, 2, 2], "Particle")
    momentum = np.array([30.0, 12.0, 8.0, 4.0, 2.0])
    add_collection(
        branches,
        "ReconstructedParticles",
        PDG=[0, 0, 0, 22, 22],
        charge=[1.0, -1.0, 1.0, 0.0, 0.0],
        mass=[PION_MASS] * 3 + [0.0] * 2,
        energy=np.hypot(momentum, [PION_MASS, MUON_MASS, ELECTRON_MASS, 0, 0]).astype(np.float32).tolist(),
        momentum__x=momentum.tolist(),
        momentum__y=[0.0] * 5,
        momentum__z=[0.0] * 5,
        tracks_begin=[0, 1, 2, 3, 3],
        tracks_end=[1, 2, 3, 3, 3],
    )
    add_references(branches, "_ReconstructedParticles_tracks", [2, 0, 1], "EFlowTrack")
    add_tracks(branches, "EFlowTrack", d0=[0.0, 0.25, 0.75], z0=[2.0, 1.5, 3.0])
    add_links(branches, "RecoMCLink", [(0, 3, 0.0), (1, 4, 0.0), (2, 5, 0.0), (3, 6, 0.0), (4, 6, 0.0)])
    add_collection(
        branches, "Jet", momentum__x=[56.0], charge=[1.0], mass=[1.0], particles_begin=[0], particles_end=[5]
    )
    return branches


@pytest.fixture
def read_branches(tmp_path):
    def read_branches(branches, has_id_table=False, **options):
        with uproot.recreate(tmp_path / "events.root") as file:
            add_tree(file, "events", branches)
            if has_id_table:
                table = {"events_collectionNames": COLLECTION_IDS.keys(), "events___idTable": COLLECTION_IDS.values()}
                add_tree(file, "podio_metadata", {name: ak.Array([list(row)]) for name, row in table.items()}, True)
        return read_single_batch(tmp_path / "events.root", **options)

    return read_branches


def assert_expected_impact(events):
    np.testing.assert_allclose(events.candidates["d0"], EXPECTED_D0, atol=1e-9)
    np.testing.assert_allclose(events.candidates["dz"], EXPECTED_DZ, atol=1e-9)
    np.testing.assert_allclose(events.candidates.stack(["d0_err", "dz_err"])[:3], [[0.01, 0.02]] * 3)


@pytest.mark.parametrize(
    "replacements",
    [
        {},
        {"RecoMCLink": "MCRecoAssociations"},
        {"RecoMCLink": "RecoMCTruthLink", "_from": "_rec", "_to": "_sim"},
        {
            "_RecoMCLink_from": "MCRecoAssociations#0",
            "_RecoMCLink_to": "MCRecoAssociations#1",
            "_Particle_parents": "Particle#0",
            "_ReconstructedParticles_tracks": "ReconstructedParticles#1",
            "_EFlowTrack_trackStates": "EFlowTrack_1",
            "ReconstructedParticles.PDG": "ReconstructedParticles.type",
        },
    ],
    ids=["RecoMCLink", "MCRecoAssociations", "rec and sim", "numbered relations"],
)
def test_every_naming_gives_the_same_event(branches, read_branches, replacements):
    events = read_branches(rename_branches(branches, replacements))
    assert events.candidates["pid"].tolist() == [211, 13, -11, 22, 22]
    assert events.particles["mother"].tolist() == [-1, 0, 1, 2, 2, 2, 2, 2]
    assert events.particles["candidate"].tolist() == EXPECTED_LINKS
    assert_expected_impact(events)


def test_massless_tracks_are_leptons_only_by_their_mass_or_their_collection(branches, read_branches):
    branches["ReconstructedParticles.energy"] = branches["ReconstructedParticles.momentum.x"]
    branches["ReconstructedParticles.mass"] = ak.Array([[PION_MASS, PION_MASS, ELECTRON_MASS, 0, 0]])
    assert read_branches(branches).candidates["pid"].tolist() == [211, -211, -11, 22, 22]
    add_references(branches, "Muon_objIdx", [1], "ReconstructedParticles")
    assert read_branches(branches).candidates["pid"].tolist() == [211, 13, -11, 22, 22]


def test_tracks_come_from_the_referenced_collection_and_the_fitted_vertex(branches, read_branches):
    add_tracks(branches, "Refitted", d0=[0.5, -0.25, 0.0], z0=[6.0, 5.0, 4.5], location=1)
    add_references(branches, "_ReconstructedParticles_tracks", [0, 1, 2], "Refitted")
    add_collection(branches, "PrimaryVertices", position__x=[0.0], position__y=[0.0], position__z=[5.0])
    assert_expected_impact(read_branches(branches, has_id_table=True))


def test_tracks_that_delphes_only_smeared_have_its_sign(branches, read_branches):
    add_tracks(branches, "EFlowTrack", d0=[0.0, -0.25, -0.75], z0=[2.0, 1.5, 3.0], correlation=0)
    assert_expected_impact(read_branches(branches))


def test_unsmeared_tracks_are_smeared_or_withheld(branches, read_branches):
    add_tracks(branches, "EFlowTrack", d0=[0.0, -0.25, -0.75], z0=[2.0, 1.5, 3.0], correlation=0, variances=(0, 0))
    candidates = read_branches(branches).candidates
    pulls = np.abs((candidates["d0"] - EXPECTED_D0) / candidates["d0_err"])[:3]
    assert np.all((pulls > 1e-6) & (pulls < 5))
    assert np.isnan(read_branches(branches, smear_tracks=False).candidates.stack(IMPACT_FIELDS)).all()


@pytest.mark.parametrize(
    "links",
    [
        [(0, 7, 0.3), (0, 3, 0.7), (1, 4, 1.0), (2, 5, 1.0), (4, 6, 0.9), (3, 6, 0.1)],
        # The first link has the largest stored weight, all of which is from the cluster.
        [(0, 7, 9_000_000), (0, 3, 1_001_000), (1, 4, 1000), (2, 5, 1000), (4, 6, 9_000_000), (3, 6, 1_000_000)],
    ],
    ids=["fractions", "encoded track and cluster weights"],
)
def test_strongest_link_wins(branches, read_branches, links):
    add_links(branches, "RecoMCLink", links)
    assert read_branches(branches).particles["candidate"].tolist() == [-1, -1, -1, 0, 1, 2, 4, -1]


def test_links_into_another_collection_are_ignored(branches, read_branches):
    branches["_RecoMCLink_from.collectionID"] = ak.Array([[COLLECTION_IDS["Jet"], 11, 11, 11, 11]])
    links = read_branches(branches, has_id_table=True).particles["candidate"]
    assert links.tolist() == [-1, -1, -1, -1, 1, 2, 3, -1]


@pytest.mark.parametrize("collection", ["Jet", "Particle", "Missing"])
def test_other_objects_are_refused_as_candidates(branches, read_branches, collection):
    branches["Particle.charge"] = branches["Particle.mass"]
    with pytest.raises(jettok.JettokError, match=f"candidates in {collection}. .*: ReconstructedParticles$"):
        read_branches(branches, collection=collection)


def test_real_fast_simulation(real_files):
    path = real_files / "edm4hep/p8_ee_WW_ecm240.root"
    check_truth_and_tracks(jettok.read_jets(path))
    events = read_single_batch(path)
    particles = events.particles.filter(events.particles["candidate"] >= 0)
    measured_pid = events.candidates["pid"][particles["candidate"] + events.candidates.offsets[particles.row]]
    is_track = ~np.isin(measured_pid, (22, 130))
    is_lepton = np.isin(np.abs(particles["pid"]), (11, 13)) & is_track
    assert is_lepton.sum() == 10
    assert measured_pid[is_lepton].tolist() == particles["pid"][is_lepton].tolist()
    assert set(np.abs(measured_pid[is_track & ~is_lepton])) == {211}


def test_real_full_simulation(real_files):
    path = real_files / "reports/cld_full_simulation.root"
    jets = jettok.read_jets(path)
    assert jets.flavour.tolist() == [5, 5]
    significances = get_lifetime_signed_significances(jets)
    assert np.isfinite(significances).sum() == 14
    assert np.sum(significances > 3) == 11
    assert np.sum(significances < -3) == 0
    # Track 0 has 33% of its hits from particle 51 and 67% from particle 76. Track 6 is entirely particle 51's.
    assert read_single_batch(path).particles["candidate"][[51, 76]].tolist() == [6, 0]


@pytest.mark.parametrize("relation", ["_Jet_particles", "Jet#2"])
def test_jets_refer_to_their_candidates(branches, read_branches, relation):
    add_references(branches, relation, [4, 0, 1, 9, 2], "ReconstructedParticles")
    jets = read_branches(branches, has_id_table=True, jet_collection="Jet").jets
    assert jets.counts.tolist() == [1]
    assert jets.constituents.to_lists("candidate") == [[4, 0, 1, -1, 2]]

    add_references(branches, relation, [4, 0, 1, 3, 2], "Refitted")
    with pytest.raises(jettok.JettokError, match="most constituents of Jet are not in ReconstructedParticles"):
        read_branches(branches, has_id_table=True, jet_collection="Jet")
