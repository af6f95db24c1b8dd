"""HepMC3's ROOT trees give the same records and jets as the text that the HepMC3 library writes for those events."""

import io

import awkward as ak
import numpy as np
import pyhepmc
import pytest
import uproot
from hepmc_samples import B_FLIGHT, TRUTH_TREE_PIDS, format_hepmc, make_b_jet_record
from writers import write_tree

import jettok
from jettok.events import PARTICLE_FIELDS
from jettok.jagged import Jagged
from jettok.readers.base import ReadOptions
from jettok.readers.formats import open_reader

# The branch of each field in pyhepmc's view of `GenEventData`.
PARTICLE_BRANCHES = {"pid": "particles.pid", "status": "particles.status"} | {
    name: f"particles.momentum.m_v{index}" for index, name in enumerate(("px", "py", "pz", "e"), 1)
}
VERTEX_BRANCHES = {name: f"vertices.position.m_v{index}" for index, name in enumerate("xyzt", 1)}


def make_hepmc_branches(listing):
    """Return the branches of `WriterRootTree`, from the library's own serialisation of a listing's events."""
    entries = []
    with pyhepmc.open(io.BytesIO(listing)) as events:
        for event in events:
            data = pyhepmc.GenEventData()
            event.write_data(data)
            entry = {name: int(getattr(data, name)) for name in ("event_number", "momentum_unit", "length_unit")}
            entry |= {name: np.asarray(getattr(data, name)).tolist() for name in ("links1", "links2", "weights")}
            entry |= {f"event_pos.m_v{index}": value for index, value in enumerate(data.event_pos, 1)}
            entry |= {branch: data.particles[name].tolist() for name, branch in PARTICLE_BRANCHES.items()}
            entries.append(entry | {branch: data.vertices[name].tolist() for name, branch in VERTEX_BRANCHES.items()})
    return {name: ak.Array([entry[name] for entry in entries]) for name in entries[0]}


def format_tree_as_text(path):
    """Rebuild each entry of a tree with the library, link by link, and return the text that it writes."""
    with uproot.open(path) as file:
        tree = file["hepmc3_tree"]
        names = [*PARTICLE_BRANCHES.values(), *VERTEX_BRANCHES.values(), "links1", "links2", "weights", "event_number"]
        branches = {name: tree[name].array() for name in names}
    buffer = io.BytesIO()
    with pyhepmc.open(buffer, "w", precision=16) as file:
        for entry in ak.Array(branches).tolist():
            event = pyhepmc.GenEvent()
            for pid, status, *p4 in zip(*(entry[name] for name in PARTICLE_BRANCHES.values()), strict=True):
                event.add_particle(pyhepmc.GenParticle(p4, pid, status))
            for position in zip(*(entry[name] for name in VERTEX_BRANCHES.values()), strict=True):
                event.add_vertex(pyhepmc.GenVertex(position))
            for source, target in zip(entry["links1"], entry["links2"], strict=True):
                if source > 0:
                    event.vertices[-target - 1].add_particle_in(event.particles[source - 1])
                else:
                    event.vertices[-source - 1].add_particle_out(event.particles[target - 1])
            event.event_number = entry["event_number"]
            event.weights = entry["weights"]
            file.write(event)
    return buffer.getvalue()


def assert_same_records(root_path, text_path):
    batch_lists = []
    for path in (root_path, text_path):
        reader = open_reader(path, ReadOptions())
        batch_lists.append([batch for entries in reader.get_entry_ranges() for batch in reader.read(entries)])
    for root_batch, text_batch in zip(*batch_lists, strict=True):
        for name in ("entry", "event", "weight"):
            assert root_batch.info[name].tolist() == text_batch.info[name].tolist()
    actual, expected = (Jagged.concatenate([batch.particles for batch in batches]) for batches in batch_lists)
    assert actual.counts.tolist() == expected.counts.tolist()
    for name in PARTICLE_FIELDS:
        np.testing.assert_allclose(actual[name], expected[name], rtol=1e-12, atol=1e-12, err_msg=name)


@pytest.fixture(scope="module")
def branches():
    return make_hepmc_branches(format_hepmc([make_b_jet_record()] * 3))


@pytest.mark.parametrize(("units", "event_count"), [(("GEV", "MM"), 102), (("MEV", "CM"), 2)])
def test_tree_gives_the_jets_of_the_text(tmp_path, units, event_count):
    listing = format_hepmc([make_b_jet_record()] * event_count, "hepmc3", *units, collision_point=(0.5, -0.3, 40))
    (tmp_path / "events.hepmc").write_bytes(listing)
    write_tree(tmp_path / "events.root", "hepmc3_tree", make_hepmc_branches(listing))
    assert_same_records(tmp_path / "events.root", tmp_path / "events.hepmc")
    jets, expected = (jettok.read_jets(tmp_path / name) for name in ("events.root", "events.hepmc"))
    assert jets.truth.pid.tolist() == [TRUTH_TREE_PIDS] * event_count
    assert jets.truth.flight[0, 1] == pytest.approx(B_FLIGHT)
    assert jets.reco.px.tolist() == expected.reco.px.tolist()


def test_vertex_without_a_position_inherits_one(tmp_path):
    listing = b"""HepMC::Asciiv3-START_EVENT_LISTING
E 7 3 5 @ 1 2 3 0
U GEV MM
P 1 0 2212 0 0 6500 6500 0.9 4
P 2 1 310 30 0 0 30.004 0.5 2
V -2 0 [2] @ 21 2 3 20
P 3 -2 111 30 0 0 30.004 0.1 2
P 4 3 22 20 0 0 20 0 1
P 5 3 22 10 0 0 10 0 1
HepMC::Asciiv3-END_EVENT_LISTING
"""
    branches = make_hepmc_branches(listing)
    assert branches["vertices.position.m_v1"].tolist() == [[0, 21, 0]]
    write_tree(tmp_path / "events.root", "hepmc3_tree", branches | {"weights": ak.Array([[1.0]])[:, :0]})
    (events,) = open_reader(tmp_path / "events.root", ReadOptions()).read(range(1))
    assert events.particles["x"].tolist() == [0, 0, 20, 20, 20]
    assert events.info["weight"].tolist() == [1]


@pytest.mark.parametrize(
    ("branch", "offset", "message"),
    [
        ("links2", 50, "does not join one of the 14 particles"),
        ("links1", -50, "does not join one of the 14 particles"),
        ("momentum_unit", 1, "0 or 1, got 2 and 0"),
        ("particles.momentum.m_v1", np.nan, "px is not finite"),
        ("vertices.position.m_v3", np.nan, "vertex position is not finite"),
        ("weights", np.inf, "weight inf is not finite"),
    ],
)
def test_corrupt_event_is_named(tmp_path, branches, branch, offset, message):
    corrupt_values = branches[branch] + np.array([0, offset, 0])
    write_tree(tmp_path / "events.root", "hepmc3_tree", branches | {branch: corrupt_values})
    with pytest.raises(jettok.JettokError, match=rf"events\.root: .*event 1 is corrupt: .*{message}"):
        jettok.read_jets(tmp_path / "events.root")


def test_missing_branch_is_named(tmp_path, branches):
    write_tree(tmp_path / "a.root", "hepmc3_tree", {name: branches[name] for name in branches.keys() - {"links2"}})
    with pytest.raises(jettok.JettokError, match="lacks the branches links2"):
        jettok.read_jets(tmp_path / "a.root")


def test_real_tree_matches_the_hepmc_library(real_files, tmp_path):
    path = real_files / "reports/hepmc3_root_tree.root"
    (tmp_path / "events.hepmc").write_bytes(format_tree_as_text(path))
    assert_same_records(path, tmp_path / "events.hepmc")
    # e+e- to two undecayed taus at 92 GeV.
    jets = jettok.read_jets(path, detector="particle")
    assert len(jets) > 150
    assert np.median(jets.reco.energy[:, 0].to_numpy()) == pytest.approx(46, abs=0.5)


@pytest.mark.parametrize("name", ["herwig7_pp13.hepmc", "pythia8_pp13p6_MeV.hepmc3"])
def test_real_generator_records_match_their_text(real_files, tmp_path, name):
    # The library renumbers the particles of HepMC 2, so the reference is the text that it writes.
    path = real_files / "hepmc" / name
    with pyhepmc.open(path) as events, pyhepmc.open(tmp_path / "a.hepmc", "w") as file:
        for event in events:
            file.write(event)
    for source_path in (path, tmp_path / "a.hepmc"):  # From the second, Herwig's vertices are not in the order of ids.
        write_tree(tmp_path / "a.root", "hepmc3_tree", make_hepmc_branches(source_path.read_bytes()))
        assert_same_records(tmp_path / "a.root", tmp_path / "a.hepmc")
