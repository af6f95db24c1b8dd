"""Format detection, the selection of a ROOT tree, and damaged ROOT files."""

import os
from pkgutil import resolve_name

import awkward as ak
import pytest
import uproot
from root_helpers import get_root_pt, get_sample_events, read_single_batch
from writers import add_tree, make_delphes_branches, make_jetclass_branches, write_tree

import jettok
from jettok.readers.formats import FORMATS


@pytest.fixture
def two_tree_file(tmp_path):
    path = tmp_path / "two.root"
    with uproot.recreate(path) as file:
        add_tree(file, "signal", make_jetclass_branches([[50.0]]))
        add_tree(file, "samples/background", make_jetclass_branches([[30.0], [40.0]]))
        add_tree(file, "counts", {"events": [3]})
    return path


def test_every_format_has_a_reader_or_a_reason():
    for row in FORMATS:
        assert row.unsupported_reason or callable(resolve_name(row.reader))


@pytest.mark.parametrize("options", [{}, {"collection": "background"}])
def test_two_trees_are_refused_and_listed(two_tree_file, options):
    with pytest.raises(jettok.JettokError, match=r"2 trees can be read: signal, samples/background\. .*--tree"):
        jettok.read_jets(two_tree_file, **options)


@pytest.mark.parametrize(("tree", "expected_pt"), [("signal", [50]), ("samples/background", [30, 40])])
def test_tree_option_selects_a_tree(two_tree_file, tree, expected_pt):
    jets = jettok.read_jets(two_tree_file, tree=tree)
    assert get_root_pt(jets.reco).tolist() == expected_pt
    assert set(jets.file.tolist()) == {f"{two_tree_file}:{tree}"}


@pytest.mark.parametrize(
    ("tree", "message"),
    [("data", "tree='data' is not in the file, which has signal, "), ("counts", "no constituents: .* got counts")],
)
def test_unusable_tree_option_is_refused(two_tree_file, tree, message):
    with pytest.raises(jettok.JettokError, match=message):
        jettok.read_jets(two_tree_file, tree=tree)


def test_real_file_with_two_trees(real_files):
    path = real_files / "reports/two_trees.root"
    with pytest.raises(jettok.JettokError, match="signal, background"):
        jettok.read_jets(path)
    assert [len(jettok.read_jets(path, tree=tree)) for tree in ("signal", "background")] == [5, 7]


@pytest.mark.parametrize("tree_path", ["analysis/Delphes", "renamed"])
def test_delphes_tree_is_read_under_another_path(tmp_path, tree_path):
    events = get_sample_events()
    write_tree(tmp_path / "a.root", tree_path, make_delphes_branches(events))
    assert read_single_batch(tmp_path / "a.root").candidates["pid"].tolist() == events.candidates["pid"].tolist()


def test_prerelease_rntuple_is_named(tmp_path):
    path = tmp_path / "old.root"
    with uproot.recreate(path) as file:
        file["Events_________________"] = "anchor"
    # The key's class name and object name are replaced by a pair of the same total length.
    key = b"\x0aTObjString\x17Events_________________"
    path.write_bytes(path.read_bytes().replace(key, b"\x1bROOT::Experimental::RNTuple\x06Events"))
    with pytest.raises(jettok.JettokError, match=r"old\.root: Events is an RNTuple in the pre-release format"):
        jettok.read_jets(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"hmpb\x0d\x10\x00\x00\x00", "protobuf encoding is not supported"),
        (b'<?xml version="1.0"?>\n<LesHouchesEvents version="3.0">', "simulate --lhe"),
        (b"", "the file is empty"),
        (b"%PDF-1.4", "not a format that jettok reads .*Delphes"),
        (b"root\0" + bytes(20), "damaged ROOT file"),
        (b"PAR1" + bytes(20), "damaged|cut"),
    ],
)
def test_unreadable_file_gets_its_reason(tmp_path, content, message):
    (tmp_path / "input").write_bytes(content)
    with pytest.raises(jettok.JettokError, match=f"input: .*({message})"):
        read_single_batch(tmp_path / "input")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nanoaod/nano_dimuon_data.root", "expected PFCands_pt or PFCand_pt"),
        ("nanoaod/nano_dy_empty.root", "no entries"),
        ("lhe/madgraph_pp_jj.lhe.gz", "simulate --lhe"),
        ("arrays/toptagging_labels.npy", "--labels"),
        ("arrays/toptagging_pf_vectors.npy", "--columns"),
    ],
)
def test_real_files_are_refused_with_their_reason(real_files, name, message):
    with pytest.raises(jettok.JettokError, match=f"{name}: .*{message}"):
        jettok.read_jets(real_files / name)


@pytest.mark.parametrize("container", ["root", "parquet"])
def test_file_name_that_is_not_utf8_is_escaped(tmp_path, container, capsys):
    branches = make_jetclass_branches([[50.0]])
    if container == "root":
        write_tree(tmp_path / "jets", "tree", branches)
    else:
        ak.to_parquet(ak.Array(branches), tmp_path / "jets")
    (tmp_path / "jets").rename(tmp_path / os.fsdecode(b"caf\xe9"))
    (tmp_path / os.fsdecode(b"vid\xe9")).touch()
    jets = jettok.read_jets(tmp_path, skip_bad=True)
    assert jets.file.tolist() == [f"{tmp_path}/caf\\xe9"]
    assert "vid\\xe9: the file is empty" in capsys.readouterr().out


def test_damaged_basket_is_named_and_can_be_skipped(tmp_path):
    write_tree(tmp_path / "good.root", "Delphes", make_delphes_branches(get_sample_events()))
    content = bytearray((tmp_path / "good.root").read_bytes())
    with uproot.open(tmp_path / "good.root") as file:
        offset = file["Delphes"]["Particle.Px"].member("fBasketSeek")[0]
    content[offset + 200 : offset + 400] = bytes(200)
    (tmp_path / "bad.root").write_bytes(content)
    with pytest.raises(jettok.JettokError, match=r"bad\.root: cannot read events 0 to 19"):
        jettok.read_jets(tmp_path)
    jets = jettok.read_jets(tmp_path, skip_bad=True)
    assert len(jets) == len(jettok.read_jets(tmp_path / "good.root"))
    assert [key for key in jets.attrs["tally"] if key.startswith("skipped") and "bad.root" in key]
