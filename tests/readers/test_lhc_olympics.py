"""The LHC Olympics frames: an event in each row."""

import pickle

import awkward as ak
import fastjet
import h5py
import hdf5plugin
import numpy as np
import pytest

import jettok

LABELS = [0, 1, 1]


def make_rows():
    """Three events of two large jets and soft particles, each followed by its label. The second is empty."""
    rng = np.random.default_rng(0)
    particles = np.zeros((3, 700, 3))
    particles[:, :40] = rng.normal([60, 0.5, 1], [10, 0.2, 0.2], (3, 40, 3))
    particles[:, 40:70] = rng.normal([40, -1, -2], [5, 0.2, 0.2], (3, 30, 3))
    particles[:, 70:100] = rng.uniform([0.5, -4, -3], [2, 4, 3], (3, 30, 3))
    particles[1] = 0
    return np.column_stack([particles.reshape(3, -1), LABELS])


def write_frame(path, rows, pandas_format="fixed"):
    with h5py.File(path, "w") as file:
        if pandas_format == "fixed":
            file["df/axis1"] = np.arange(len(rows))
            dataset = file.create_dataset("df/block0_values", data=rows, **hdf5plugin.Blosc())
        else:
            table = np.zeros(len(rows), [("index", "i8"), ("values_block_0", "f8", rows.shape[1])])
            table["values_block_0"] = rows
            dataset = file.create_dataset("df/table", data=table)
        dataset.attrs["name"] = np.bytes_(pickle.dumps(None, protocol=0))
    return path


def assert_jets_match_fastjet(jets, rows, radius, min_pt):
    expected_entries = []
    expected_pt = []
    expected_slots = []
    for entry, row in enumerate(rows):
        particles = []
        for slot, (pt, eta, phi) in enumerate(row[:2100].reshape(700, 3).tolist()):
            if pt > 0:
                particles.append(fastjet.PtYPhiM(pt, eta, phi, 0))
                particles[-1].set_user_index(slot)
        if not particles:
            continue
        sequence = fastjet.ClusterSequence(particles, fastjet.JetDefinition(fastjet.antikt_algorithm, radius))
        for jet in fastjet.sorted_by_pt(sequence.inclusive_jets(min_pt)):
            if abs(jet.eta()) < 2.5:
                expected_entries.append(entry)
                expected_pt.append(jet.pt())
                expected_slots.append(sorted(particle.user_index() for particle in jet.constituents()))
    assert len(expected_entries) >= 4
    assert jets.entry.tolist() == expected_entries
    assert ak.sort(jets.reco.candidate[jets.reco.candidate >= 0]).tolist() == expected_slots
    np.testing.assert_allclose(np.hypot(jets.reco.px[:, 0], jets.reco.py[:, 0]), expected_pt, rtol=1e-5)
    assert jets.label.tolist() == rows[expected_entries, -1].tolist()


@pytest.mark.parametrize("pandas_format", ["fixed", "table"])
def test_jets_are_found_in_each_row_without_unpickling(tmp_path, monkeypatch, pandas_format):
    path = write_frame(tmp_path / "events.h5", make_rows(), pandas_format)
    jettok.read_jets(path)  # numba unpickles its cache on first use
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    jets = jettok.read_jets(path, radius=1.0, min_pt=100)
    monkeypatch.undo()
    assert_jets_match_fastjet(jets, make_rows(), 1.0, 100)
    assert jets.radius.tolist() == [1.0] * 4
    assert jets.attrs["tally"]["events: dropped, no central jet above 100 GeV"] == 1


def test_black_box_has_labels_only_from_another_file(tmp_path):
    path = write_frame(tmp_path / "events.h5", make_rows()[:, :-1])
    assert "label" not in jettok.read_jets(path).fields
    np.save(tmp_path / "key.npy", [2.0, 0.0, 1.0])
    assert jettok.read_jets(path, radius=1.0, min_pt=100, labels=tmp_path / "key.npy").label.tolist() == [2, 2, 1, 1]


@pytest.mark.parametrize(
    "option", ["collection", "columns", "jet_collection", "label_branch", "keep_branches", "features"]
)
def test_option_without_a_meaning_is_refused(tmp_path, option):
    with pytest.raises(jettok.JettokError, match=rf"events\.h5: {option}=.* is not supported"):
        jettok.read_jets(write_frame(tmp_path / "events.h5", make_rows()), **{option: "df/axis1"})


def test_real_frame_matches_fastjet(real_files):
    path = real_files / "reports/lhc_olympics_layout.h5"
    with h5py.File(path) as file:
        rows = file["df/block0_values"][()]
    assert_jets_match_fastjet(jettok.read_jets(path, radius=1.0), rows, 1.0, 20)
