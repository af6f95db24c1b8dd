"""`jettok predict --out friend.root`, checked against the input file and the Parquet rows with plain loops."""

import json
import subprocess

import awkward as ak
import numpy as np
import pytest
import torch
import uproot
from nanoaod_samples import CONSTITUENT_COUNTS, make_pfnano_collections, write_pfnano

import jettok
from jettok.inference.checkpoint import load_checkpoint
from jettok.inference.files import predict_files
from jettok.inference.predictor import Predictor
from jettok.inference.settings import Decoding
from jettok.inference.status import STATUS_REASONS
from jettok.readers.base import ReadOptions
from jettok.readers.nanoaod import NanoAODReader

JET_COUNTS = [len(counts) for counts in CONSTITUENT_COUNTS]
COLLECTIONS = make_pfnano_collections()


@pytest.fixture(scope="module")
def pfnano(tmp_path_factory):
    return write_pfnano(tmp_path_factory.mktemp("nano") / "nano.root", COLLECTIONS)


@pytest.fixture(scope="module")
def translator(compact):
    torch.manual_seed(0)
    model = jettok.JetTreeForConditionalGeneration(jettok.JetTreeConfig.named("tiny", compact))
    model.direct_heads.is_trained.fill_(1)
    model.generation_config.max_length = 60
    return model


@pytest.fixture
def tagger(translator):
    predictor = Predictor(translator, Decoding(tags_only=True))
    predictor.batch_size = 5
    return predictor


@pytest.fixture
def small_batches(monkeypatch):
    """Sources, batches, parts and baskets then all end at different entries."""
    monkeypatch.setattr(NanoAODReader, "entries_per_range", 5)
    monkeypatch.setattr("jettok.readers.nanoaod.MAX_BATCH_ENTRIES", 1)
    monkeypatch.setattr("jettok.inference.friend.ENTRIES_PER_BASKET", 2)


def read_friend(path):
    """Return a dict for each entry, with a list of records for each collection."""
    with path.open("rb") as stream, uproot.open(stream) as file:
        branches = file["jettok"].arrays(how=dict)
    fields = {name.removeprefix("Jettok_"): values for name, values in branches.items() if name.startswith("Jettok_")}
    for name in ("JettokJet", "JettokNode", "JettokConstituent"):
        if columns := {key.split("_", 1)[1]: values for key, values in branches.items() if key.startswith(f"{name}_")}:
            fields[name] = ak.zip(columns)
    return ak.zip(fields, depth_limit=1)


def write_friend(path, directory, predictor, **options):
    predict_files(path, directory / "a:friend.root", predictor, ReadOptions(**{"jet_collection": "Jet"} | options))
    return read_friend(directory / "a:friend.root")


def decode_status(mask):
    return "; ".join(reason for bit, reason in enumerate(STATUS_REASONS) if mask >> bit & 1) or "ok"


def check_nodes(nodes, root_index, row):
    for position, expected in enumerate(row["tree"]):
        node = nodes[root_index + position]
        link = expected["constituent"]
        assert (node["jet"], node["pid"]) == (row["jet"], expected["pid"])
        assert node["parent"] == (root_index + expected["parent"] if position else -1)
        assert node["candidate"] == (row["reco"][link]["candidate"] if link >= 0 else -1)
        assert node["pt"] == pytest.approx(np.hypot(expected["px"], expected["py"]), rel=1e-5)
        descendants = {position}
        for index, other in enumerate(row["tree"]):
            if other["parent"] in descendants:
                descendants.add(index)
        assert descendants == set(range(position, position + node["descendant_count"] + 1))


def test_friend_has_the_parquet_rows_at_the_indices_of_the_input(pfnano, checkpoint, tmp_path, small_batches):
    predictor = Predictor(load_checkpoint(checkpoint)[0], Decoding(samples=0))
    friend = write_friend(pfnano, tmp_path, predictor)
    predict_files(pfnano, tmp_path / "rows.parquet", predictor, ReadOptions(jet_collection="Jet"))
    rows = ak.from_parquet(tmp_path / "rows.parquet")
    assert friend.event.tolist() == COLLECTIONS["event"].tolist()
    assert ak.num(friend.JettokJet).tolist() == JET_COUNTS
    assert ak.almost_equal(friend.JettokJet.pt, COLLECTIONS["Jet"].pt, rtol=0.02)
    assert ak.sum(ak.num(friend.JettokNode)) == ak.sum(ak.num(rows.tree))
    assert ak.any(friend.JettokNode.candidate >= 0)
    for row in rows.tolist():
        event = friend[row["entry"]].tolist()
        jet = event["JettokJet"][row["jet"]]
        assert decode_status(jet["status"]) == row["status"]
        constituents = [item for item in event["JettokConstituent"] if item["jet"] == row["jet"]]
        table = COLLECTIONS["JetPFCands"][row["entry"]]
        assert sorted(item["candidate"] for item in constituents) == sorted(
            table.pFCandsIdx[table.jetIdx == row["jet"]]
        )
        if row["tree"] is None:
            assert np.isnan(jet["p_b"])
            assert jet["root_node"] == -1
            continue
        assert [jet["p_b"], jet["visible_pt"]] == pytest.approx([row["p_b"], row["visible_pt"]])
        assert jet["tau_modes_3h"] == pytest.approx((row["tau_modes"] or {"3h": np.nan})["3h"], nan_ok=True)
        check_nodes(event["JettokNode"], jet["root_node"], row)
        for item, origin in zip(constituents, row["origins"], strict=True):
            assert item["candidate"] == row["reco"][origin["node"]]["candidate"]
            assert (item["vertex"], item["p_b"]) == (origin["vertex"], origin["p_b"])


@pytest.mark.parametrize("min_pt", [50, 1000])
def test_jets_that_fail_the_cut_keep_their_index(pfnano, tagger, tmp_path, min_pt):
    expected = write_friend(pfnano, tmp_path, tagger).JettokJet
    friend = write_friend(pfnano, tmp_path, tagger, cut=f"pt > {min_pt}")
    jets = friend.JettokJet
    passes = expected.pt > min_pt
    assert ak.sum(passes) == (0 if min_pt == 1000 else 6)
    assert (jets.status == 1).tolist() == (~passes).tolist() == np.isnan(jets.p_b).tolist()
    assert ak.almost_equal(jets.p_b[passes], expected.p_b[passes], rtol=1e-4)
    assert ak.all(passes[friend.JettokConstituent.jet])


def test_skipped_events_and_those_beyond_max_events_have_entries(tagger, tmp_path, small_batches):
    candidates = COLLECTIONS["PFCands"]
    invalid_charge = ak.where(np.arange(len(candidates)) == 1, candidates.charge + 7, candidates.charge)
    path = write_pfnano(
        tmp_path / "a.root", COLLECTIONS | {"PFCands": ak.with_field(candidates, invalid_charge, "charge")}
    )
    with pytest.raises(jettok.JettokError, match="cannot read events 1 to 1"):
        write_friend(path, tmp_path, tagger)
    assert list(tmp_path.iterdir()) == [path]
    friend = write_friend(path, tmp_path, tagger, skip_bad=True, max_events=6)
    was_read = np.isin(np.arange(9), [0, 2, 3, 4, 5])
    assert friend.was_read.tolist() == was_read.tolist() == (friend.event >= 0).tolist()
    assert ak.num(friend.JettokJet).tolist() == (JET_COUNTS * was_read).tolist()


def test_without_a_collection_the_friend_has_the_jets_that_jettok_finds(pfnano, tagger, tmp_path):
    friend = write_friend(pfnano, tmp_path, tagger, jet_collection=None)
    jets = jettok.read_jets(pfnano)
    assert ak.num(friend.JettokJet).tolist() == np.bincount(jets.entry, minlength=9).tolist()
    assert ak.flatten(friend.JettokJet.pt).tolist() == pytest.approx(jets.pt.tolist())


def test_an_interrupted_run_resumes_and_a_damaged_friend_is_remade(pfnano, tagger, tmp_path):
    output_file = tmp_path / "friend.root"
    steps = []

    def predict(interrupted_step=None):
        def record_step(*step):
            steps.append(step)
            if step == interrupted_step:
                raise KeyboardInterrupt

        steps.clear()
        return predict_files(pfnano, output_file, tagger, ReadOptions(jet_collection="Jet"), record_step)

    for interrupted_step in ((1, 3), (9, 9)):  # while predicting, and while writing
        with pytest.raises(KeyboardInterrupt):
            predict(interrupted_step)
        assert [path.name for path in tmp_path.iterdir()] == [".friend.root.parts"]
    cut_flow = predict()
    assert steps == [(1, 1), (3, 3), (9, 9)]
    assert list(tmp_path.iterdir()) == [output_file]
    assert predict() == cut_flow
    assert not steps

    expected = read_friend(output_file)
    with uproot.open(output_file) as file:
        assert json.loads(file["jettok_metadata"])["input"]["jet_collection"] == "Jet"
        branch = file["jettok/JettokConstituent_jet"]
        basket_end = branch.member("fBasketSeek")[0] + branch.member("fBasketBytes")[0]
    content = bytearray(output_file.read_bytes())
    content[basket_end - 8] ^= 1
    output_file.write_bytes(content)
    predict()
    assert steps
    assert ak.array_equal(read_friend(output_file), expected, equal_nan=True)


def create_classifier(tokenizer, class_names):
    torch.manual_seed(0)
    id2label = dict(enumerate(class_names))
    config = jettok.JetTreeConfig(
        hidden_size=32, intermediate_size=64, tokens=tokenizer.definition, task="classify", id2label=id2label
    )
    return jettok.JetTreeForSequenceClassification(config)


def test_class_names_become_valid_branch_names(pfnano, compact, tmp_path):
    friend = write_friend(pfnano, tmp_path, Predictor(create_classifier(compact, ["H->bb", "QCD"]), Decoding()))
    totals = ak.flatten(friend.JettokJet.p_H__bb + friend.JettokJet.p_QCD).to_numpy()
    assert totals[~np.isnan(totals)] == pytest.approx([1] * 10)
    with pytest.raises(jettok.JettokError, match=r"'p_W\+' and 'p_W-' would both be"):
        write_friend(pfnano, tmp_path, Predictor(create_classifier(compact, ["W+", "W-"]), Decoding()))


def test_the_features_of_a_checkpoint_are_read_without_an_option(pfnano, compact, tmp_path):
    names = ["PFCands_trkQuality", "Jet_area"]
    jets = jettok.read_jets(pfnano, jet_collection="Jet", features=names)
    tokenizer = compact.with_features(jets[ak.num(jets.reco) > 0], names)
    model = create_classifier(tokenizer, ["a", "b"])
    model.save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    jettok.write_predictions(pfnano, tmp_path / "friend.root", tmp_path / "model", jet_collection="Jet")
    scores = ak.flatten(read_friend(tmp_path / "friend.root").JettokJet.p_a).to_numpy()
    predictor = Predictor(model, Decoding())
    np.testing.assert_allclose(scores, ak.fill_none(predictor(jets).p_a, np.nan).tolist(), rtol=1e-5)
    assert predictor(ak.with_field(jets, np.nan, "Jet_area")).p_a[0] != pytest.approx(scores[0], rel=1e-5)


def test_inputs_and_outputs_without_a_friend_are_refused(pfnano, tagger, tmp_path):
    other_file = write_pfnano(tmp_path / "other.root", COLLECTIONS)
    jettok.write_jets(jettok.read_jets(pfnano), tmp_path / "shards")
    np.save(tmp_path / "a.npy", np.full((1, 1, 3), 20.0))
    (tmp_path / "empty.root").touch()
    names = set(tmp_path.iterdir())
    for inputs, options, message in (
        ([pfnano, other_file], {}, "one input file, got 2"),
        (tmp_path / "shards", {}, "the shard .* has none"),
        (tmp_path / "a.npy", {"columns": "px,py,pz"}, r"a\.npy has none"),
        (tmp_path / "empty.root", {"skip_bad": True}, "needs a readable input"),
    ):
        with pytest.raises(jettok.JettokError, match=message):
            predict_files(inputs, tmp_path / "friend.root", tagger, ReadOptions(**options))
    with pytest.raises(jettok.JettokError, match="does not hold predictions"):
        predict_files(pfnano, other_file, tagger, ReadOptions())
    with pytest.raises(jettok.JettokError, match="use the cut 'pt > 30'"):
        Predictor(tagger.model, Decoding(), min_pt=30).open_sources(pfnano, ReadOptions(jet_collection="Jet"))
    with pytest.raises(jettok.JettokError, match="use the cut 'pt > 30'"):
        jettok.read_jets(pfnano, min_pt=30, jet_collection="Jet")
    assert set(tmp_path.iterdir()) == names


ROOT_MACRO = """
void read_friend(const char* parent_path, const char* friend_path) {
    TChain events("Events"), friends("jettok");
    for (int copy = 0; copy < 2; ++copy) {
        events.Add(parent_path);
        friends.Add(friend_path);
    }
    events.AddFriend(&friends);
    printf("mismatches %lld\\n", events.GetEntries("event != Jettok_event || nJet != nJettokJet"));
    TTreeReader reader(&events);
    TTreeReaderArray<float> jet_pt(reader, "Jet_pt"), p_b(reader, "JettokJet_p_b");
    TTreeReaderArray<int> root_node(reader, "JettokJet_root_node"), node_jet(reader, "JettokNode_jet");
    while (reader.Next())
        for (size_t jet = 0; jet < jet_pt.GetSize(); ++jet)
            if (root_node[jet] >= 0) printf("jet %.9g %.9g %d\\n", jet_pt[jet], p_b[jet], node_jet[root_node[jet]]);

    TFile file(parent_path);
    auto tree = file.Get<TTree>("Events");
    tree->AddFriend("jettok", friend_path);
    printf("drawn %lld\\n", tree->Draw("Jet_pt", "JettokJet_p_b >= 0", "goff"));
}
"""


@pytest.mark.full
def test_root_reads_the_friend_with_its_parent(pfnano, translator, tmp_path, small_batches):
    path = tmp_path / "friend.root"
    predict_files(pfnano, path, Predictor(translator, Decoding(samples=0)), ReadOptions(jet_collection="Jet"))
    (tmp_path / "read_friend.C").write_text(ROOT_MACRO)
    command = ["root", "-l", "-b", "-q", f'read_friend.C("{pfnano}", "{path}")']
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert not result.stderr
    lines = result.stdout.splitlines()
    assert {"mismatches 0", "drawn 10"} <= set(lines)
    p_b = read_friend(path).JettokJet.p_b
    expected = [ak.flatten(values[p_b >= 0]) for values in (COLLECTIONS["Jet"].pt, p_b, ak.local_index(p_b))]
    printed = np.array([line.split()[1:] for line in lines if line.startswith("jet ")], float)
    np.testing.assert_allclose(printed, np.tile(np.array(expected).T, (2, 1)), rtol=1e-6)
