import pickle
import zipfile

import awkward as ak
import h5py
import hdf5plugin
import numpy as np
import pytest
import uproot
from array_samples import ETA, IS_REAL, P4, PHI, PID, PT, assert_sample_jets, get_leaves, write_array, write_hdf5

import jettok
from jettok.readers import arrays

CONTAINERS = ["npy", "npz", "compressed.npz", "h5"]


@pytest.mark.parametrize(
    "array",
    [P4, P4.swapaxes(1, 2), np.asfortranarray(P4), P4.astype(">f4"), np.where(IS_REAL[..., None], P4, np.nan)],
    ids=["plain", "columns first", "fortran", "big-endian", "nan padding"],
)
@pytest.mark.parametrize("container", CONTAINERS)
def test_plain_arrays_in_several_ranges_and_batches(tmp_path, monkeypatch, array, container):
    monkeypatch.setattr(arrays, "ROWS_PER_RANGE", 2)
    monkeypatch.setattr(arrays, "MAX_BATCH_ROWS", 1)
    np.save(tmp_path / "labels.npy", np.eye(3)[[2, 0, 1, 1]])
    path = write_array(tmp_path / f"jets.{container}", array)
    jets = jettok.read_jets(path, columns="px, py, pz, E", labels=tmp_path / "labels.npy")
    assert_sample_jets(jets)
    assert jets.label.tolist() == [2, 0, 1, 1]
    assert jets.entry.tolist() == [0, 1, 2, 3]


def test_quark_gluon_layout(tmp_path):
    np.savez(tmp_path / "qg.npz", X=np.stack([PT, ETA, PHI, PID], axis=-1), y=np.array([1.0, 0, 0, 1]))
    jets = jettok.read_jets(tmp_path / "qg.npz")
    assert_sample_jets(jets)
    assert jets.label.tolist() == [1, 0, 0, 1]
    assert ak.sum(jets.reco.pid == 211) == np.sum(PID == 321)


def test_jetnet_layout(tmp_path):
    path = write_hdf5(
        tmp_path / "t.hdf5",
        particle_features=np.stack([(ETA - 0.9) * IS_REAL, PHI, PT / 1000, IS_REAL], axis=-1),
        jet_features=np.tile([1000, 0.9, 80, 30], (4, 1)),
    )
    assert_sample_jets(jettok.read_jets(path))


@pytest.mark.parametrize("pandas_format", ["table", "fixed"])
def test_top_tagging_layout(tmp_path, pandas_format):
    table = np.zeros(4, [("index", "i8"), ("values_block_0", "f4", 804), ("values_block_1", "i8", 2)])
    table["values_block_0"][:, :32] = np.roll(P4, 1, axis=-1).reshape(4, 32)
    table["values_block_1"][:, -1] = [1, 1, 0, 1]
    with h5py.File(tmp_path / "test.h5", "w") as file:
        if pandas_format == "table":
            dataset = file.create_dataset("table/table", data=table, **hdf5plugin.Blosc())
            dataset.attrs["values_block_0_kind"] = np.bytes_(pickle.dumps(["E_0", "PX_0"], protocol=0))
        else:
            file["table/block0_items"] = np.array([b"E_0", b"PX_0", b"PY_0"])
            file["table/block0_values"] = table["values_block_0"]
            file["table/block1_values"] = table["values_block_1"]
    jets = jettok.read_jets(tmp_path / "test.h5")
    assert_sample_jets(jets)
    assert jets.label.tolist() == [1, 1, 0, 1]


ASPEN_CANDIDATES = np.array(
    [
        [
            [40, 0, 0, 40, 0.01, 0.002, 0.03, 0.004, 1, 211, 1],
            [20, 1, 0, 20.1, -1, -1, -1, -1, 0, 2, 0.5],
            [9, 1, 0, 9.1, -1, -1, -1, -1, 0, 130, 0],
            [0] * 11,
        ]
    ],
    np.float32,
)
ASPEN_COLUMNS = "px,py,pz,e,d0,d0_err,dz,dz_err,charge,pid,puppi_weight"


@pytest.mark.parametrize("columns", [None, ASPEN_COLUMNS])
def test_aspen_open_jets_layout_has_the_cms_convention(tmp_path, columns):
    path = write_hdf5(tmp_path / "aspen.h5", PFCands=ASPEN_CANDIDATES, event_info=np.array([[5, 6, 2**40]]))
    jets = jettok.read_jets(path, columns=columns)
    track, photon = get_leaves(jets)
    assert [track.d0, track.d0_err, track.dz, track.dz_err] == pytest.approx([-0.1, 0.02, 0.3, 0.04])
    assert (photon.pid, photon.px) == (22, 10)
    assert jets[["run", "lumi", "event"]].tolist() == [{"run": 5, "lumi": 6, "event": 2**40}]
    assert jets.attrs["tally"]["candidates: dropped, pile-up"] == 1


def test_convention_option_applies_to_plain_arrays(tmp_path):
    path = write_array(tmp_path / "jets.npy", ASPEN_CANDIDATES[:, :1])
    assert jettok.read_jets(path, columns=ASPEN_COLUMNS).reco.d0[0, 0] == pytest.approx(0.01)
    assert jettok.read_jets(path, columns=ASPEN_COLUMNS, convention="cms").reco.d0[0, 0] == pytest.approx(-0.1)


@pytest.mark.parametrize("is_columns_first", [False, True])
@pytest.mark.parametrize("suffix", [".npz", ".h5"])
def test_other_arrays_and_columns_are_branches(tmp_path, monkeypatch, suffix, is_columns_first):
    monkeypatch.setattr(arrays, "MAX_BATCH_ROWS", 3)
    # The slots are reversed, so that padding precedes the constituents.
    padded_array = np.concatenate([P4, ETA[..., None]], axis=-1)[:, ::-1]
    contents = {
        "jets": padded_array.swapaxes(1, 2) if is_columns_first else padded_array,
        "labels": np.arange(4),
        "origin": np.array([5, 0, 4, 5], ">i2"),
        "event": np.arange(4) + 10,
        "scores": np.arange(8.0).reshape(4, 2),
    }
    path = tmp_path / f"jets{suffix}"
    (np.savez if suffix == ".npz" else write_hdf5)(path, **contents)
    options = {"columns": "px,py,pz,e,part_Eta", "label_branch": "origin", "keep_branches": "scores_1,labels,event"}
    jets = jettok.read_jets(path, features=["part_Eta", "scores_0"], **options)
    assert_sample_jets(jets)
    assert jets[["label", "labels", "event", "scores_0", "scores_1"]][3].tolist() == {
        "label": 5,
        "labels": 3,
        "event": 13,
        "scores_0": 6,
        "scores_1": 7,
    }
    leaves = jets.reco[jets.reco.candidate >= 0]
    assert ak.sort(leaves.candidate).tolist() == [np.flatnonzero(row[::-1]).tolist() for row in IS_REAL]
    leaves = ak.flatten(leaves)
    np.testing.assert_allclose(leaves.part_Eta, np.arcsinh(leaves.pz / np.hypot(leaves.px, leaves.py)), rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "labels_1"}, "labels_1 is a label"),
        ({"features": "part_tof"}, "no branch 'part_tof'"),
        ({"keep_branches": "short"}, "no branch 'short'"),
        ({"label_branch": "labels_0", "labels": "labels.npy"}, "exclude each other"),
        ({"jet_collection": "jets"}, "is not supported"),
    ],
)
def test_unusable_branch_option_is_refused(tmp_path, options, message):
    np.savez(tmp_path / "jets.npz", jets=P4, labels=np.eye(4), short=np.ones(3))
    with pytest.raises(jettok.JettokError, match=message):
        jettok.read_jets(tmp_path / "jets.npz", columns="px,py,pz,e", **options)


def test_collection_selects_one_of_several_arrays(tmp_path):
    np.savez(tmp_path / "jets.npz", signal=P4, background=2 * P4)
    with pytest.raises(jettok.JettokError, match=r"signal \(4, 8, 4\), background .*--collection"):
        jettok.read_jets(tmp_path / "jets.npz", columns="px,py,pz,e")
    assert_sample_jets(jettok.read_jets(tmp_path / "jets.npz", columns="px,py,pz,e", collection="signal"))


@pytest.mark.parametrize(
    ("array", "columns", "message"),
    [
        (P4, None, "--columns"),
        (P4, "e,px,py,pz", "order of the columns"),
        (P4, "px,py,pz", r"shape is \(4, 8, 4\)"),
        (P4, "px,py,pz,w", "unknown column 'w'"),
        (P4, "px,py,pz,px", "names px twice"),
        (P4, "pt,eta,phi,pid", "order of the columns"),
        (P4 * 1000, "px,py,pz,e", "implausible units"),
        (P4 / 1000, "px,py,pz,e", "implausible units"),
        (P4 * 1e100, "px,py,pz,e", "the limit is"),
        (P4[:0], "px,py,pz,e", "no rows"),
        (P4.astype(complex), "px,py,pz,e", "complex128"),
        (np.array([{"a": 1}]), "px,py,pz,e", "array of numbers"),
    ],
)
def test_invalid_arrays_are_rejected(tmp_path, array, columns, message):
    with pytest.raises(jettok.JettokError, match=rf"a\.npy: .*{message}"):
        jettok.read_jets(write_array(tmp_path / "a.npy", array), columns=columns)


def test_appended_npy_arrays_are_rejected(tmp_path):
    path = write_array(tmp_path / "a.npy", P4)
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(jettok.JettokError, match="followed by 1,152 bytes"):
        jettok.read_jets(path, columns="px,py,pz,e")


def test_npz_checksum_is_verified_across_entry_ranges(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "ROWS_PER_RANGE", 200)
    path = write_array(tmp_path / "a.npz", np.tile(P4, (100, 1, 1)))
    first_value = P4.flat[0]
    path.write_bytes(path.read_bytes().replace(first_value.tobytes(), (first_value - 1).tobytes(), 1))
    with pytest.raises(jettok.JettokError, match="CRC"):
        jettok.read_jets(path, columns="px,py,pz,e")


def test_npz_codec_with_unbounded_output_is_rejected(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_BZIP2) as archive:
        archive.write(write_array(tmp_path / "a.npy", P4), "a.npy")
    with pytest.raises(jettok.JettokError, match="compression method"):
        jettok.read_jets(tmp_path / "a.npz", columns="px,py,pz,e")


def test_real_top_tagging_jets_have_the_top_mass(real_files):
    jets = jettok.read_jets(
        real_files / "arrays/toptagging_pf_vectors.npy",
        columns="px,py,pz,e",
        labels=real_files / "arrays/toptagging_labels.npy",
    )
    roots = jets.reco[jets.label == 1][:, 0]
    assert len(jets) == 2000
    masses = np.sqrt(roots.energy**2 - roots.px**2 - roots.py**2 - roots.pz**2)
    assert np.median(masses) == pytest.approx(173, rel=0.05)


def test_real_aspen_layout_matches_the_nanoaod_fat_jets(real_files):
    with uproot.open(real_files / "nanoaod/pfnano.root") as file:
        branches = file["Events"].arrays(filter_name=["PFCands_*", "FatJetPFCands_*", "FatJet_pt"], how=dict)
    candidates = ak.zip(
        {name.removeprefix("PFCands_"): values for name, values in branches.items() if name.startswith("PFCands_")}
    )
    members = candidates[branches["FatJetPFCands_pFCandsIdx"]]
    constituents_by_pt = {
        pt: members[event][branches["FatJetPFCands_jetIdx"][event] == jet].tolist()
        for event, jet_pts in enumerate(branches["FatJet_pt"].tolist())
        for jet, pt in enumerate(jet_pts)
    }
    path = real_files / "reports/aspen_open_jets_layout.h5"
    with h5py.File(path) as file:
        constituents = [constituents_by_pt[pt] for pt, *_ in file["jet_kinematics"][()].tolist()]
    expected = ak.flatten(jettok.jets_from_arrays(constituents).reco)
    nodes = ak.flatten(jettok.read_jets(path).reco)
    assert nodes.pid.tolist() == expected.pid.tolist()
    for name in ("px", "pz", "d0", "dz_err"):
        np.testing.assert_allclose(nodes[name], expected[name], rtol=1e-4, atol=1e-5)
