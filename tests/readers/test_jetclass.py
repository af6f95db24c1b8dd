import awkward as ak
import numpy as np
import pytest
from root_helpers import get_root_pt, get_significances, read_single_batch
from writers import make_jetclass_branches, write_tree

import jettok
from jettok.readers import jetclass


@pytest.fixture(params=["root", "parquet"])
def write_jets(request, tmp_path):
    def write_file(branches):
        if request.param == "root":
            write_tree(tmp_path / "jets", "tree", branches)
        else:
            ak.to_parquet(ak.Array(branches), tmp_path / "jets")
        return tmp_path / "jets"

    return write_file


def test_reads_classes_and_impact_parameters(write_jets):
    flags = ("isElectron", "isMuon", "isPhoton", "isChargedHadron", "isNeutralHadron")
    columns = dict(zip(flags, np.eye(5, dtype=np.int32).tolist(), strict=True))
    columns |= {"charge": [-1, 1, 0, -1, 0], "d0val": [0.5, -0.25, 0, 0, 0], "d0err": [0.125, 0.25, 0, 0, 0]}
    branches = {f"part_{name}": ak.Array([values]) for name, values in columns.items()}
    branches |= make_jetclass_branches([[50.0] * 5]) | {"jet_label": np.array([161])}
    events = read_single_batch(write_jets(branches))
    assert events.candidates["pid"].tolist() == [11, -13, 22, -211, 130]
    np.testing.assert_array_equal(events.candidates["d0"], [0.5, -0.25, np.nan, np.nan, np.nan])
    assert np.isnan(events.candidates["dz"]).all()
    assert events.info["label"].tolist() == [161]


def test_mixed_dtype_label_flags_become_labels(write_jets):
    names = ("QCD", "Hbb", "Hcc", "Hgg", "H4q", "Hqql", "Zqq", "Wqq", "Tbqq", "Tbl")
    labels = np.array([8, 0, -1])
    dtypes = [bool, np.float32, np.int32]
    flags = {f"label_{name}": (labels == label).astype(dtypes[label % 3]) for label, name in enumerate(names)}
    jets = jettok.read_jets(write_jets(flags | make_jetclass_branches([[50.0], [], [30.0, 20.0]])))
    assert jets.label.tolist() == labels.tolist()
    assert ak.num(jets.reco).tolist() == [1, 0, 3]


def test_collection_option_is_refused(write_jets):
    with pytest.raises(jettok.JettokError, match="collection='background' does not exist"):
        jettok.read_jets(write_jets(make_jetclass_branches([[50.0]])), collection="background")


def test_branches_of_different_lengths_are_refused(write_jets):
    branches = make_jetclass_branches([[50.0], [30.0, 20.0]]) | {"part_charge": ak.Array([[1, 1], [0]])}
    with pytest.raises(jettok.JettokError, match="part_charge differs in length"):
        jettok.read_jets(write_jets(branches))


def test_parquet_row_groups_are_each_read_once(tmp_path, monkeypatch):
    monkeypatch.setattr(jetclass, "ROWS_PER_RANGE", 3)
    expected_pt = [10.0 * (index + 1) for index in range(7)]
    rows = ak.Array(make_jetclass_branches([[pt] for pt in expected_pt]))
    ak.to_parquet(rows, tmp_path / "jets.parquet", row_group_size=2)
    jets = jettok.read_jets(tmp_path / "jets.parquet")
    assert get_root_pt(jets.reco).tolist() == expected_pt
    assert jets.entry.tolist() == list(range(7))


def test_real_root_and_parquet_files_agree(real_files):
    root_jets = jettok.read_jets(real_files / "jetclass/JetClassII_example.root")
    parquet_jets = jettok.read_jets(real_files / "jetclass/JetClassII_example.parquet")
    rows = ak.from_parquet(real_files / "jetclass/JetClassII_example.parquet")
    assert root_jets.label.tolist() == parquet_jets.label.tolist() == rows.jet_label.tolist()
    fields = ["pid", "px", "charge"]
    assert root_jets.reco[fields].tolist() == parquet_jets.reco[fields].tolist()
    assert (ak.num(root_jets.reco) == 2 * rows.jet_nparticles - 1).tolist() == [True] * 100
    assert ak.sum(abs(root_jets.reco.pid) == 13) == ak.sum(rows.part_isMuon)
    np.testing.assert_allclose(get_root_pt(root_jets.reco), rows.jet_pt, rtol=1e-4)
    is_track = rows.part_d0err > 0
    expected = ak.flatten(rows.part_d0val[is_track] / rows.part_d0err[is_track])
    assert sorted(get_significances(root_jets, "d0")) == sorted(expected)
