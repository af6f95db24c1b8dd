"""`Predictor` and `predict_files`: rows, batching, resuming and errors."""

import shutil
from pathlib import Path

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from checker import check_tree, get_children
from conftest import create_random_model, read_shards

import jettok
from jettok.inference.checkpoint import load_checkpoint
from jettok.inference.files import predict_files
from jettok.inference.predictor import Predictor
from jettok.inference.settings import Decoding
from jettok.jets.definition import JetDefinition
from jettok.readers.base import ReadOptions
from jettok.simulation.processes import Simulation
from jettok.storage.parquet import to_table
from jettok.storage.shard_builder import convert_files, simulate_shards

KNOWN_FLAVOUR_COLUMNS = ("p_b", "p_c", "p_tau", "p_g", "p_uds")
FLAVOUR_COLUMNS = (*KNOWN_FLAVOUR_COLUMNS, "p_unknown")
TREE_STATUSES = {"tree closed at the length limit", "tree lacks the likeliest tau mode"}
MODEL_WITHOUT_DIRECT_HEADS = Path(__file__).parents[1] / "stored/0.1.0/translator"


@pytest.fixture(scope="module")
def predictor(checkpoint):
    return Predictor(load_checkpoint(checkpoint)[0], Decoding(samples=2))


def predict_rows(predictor, paths, directory, **options):
    predict_files(paths, directory / "out.parquet", predictor, ReadOptions(**options))
    return ak.from_parquet(directory / "out.parquet")


def get_reasons(rows):
    return [set(status.split("; ")) - {"ok"} for status in rows.status.tolist()]


@pytest.mark.parametrize(
    "name", ["reference_bb", "reference_ztautau", "skhep_issue513_eflow", "jetclass2_higgs2p_pfcand_pileup"]
)
def test_every_jet_of_a_real_file_gets_a_valid_tree(predictor, real_files, tmp_path, name):
    path = real_files / f"delphes/{name}.root"
    rows = predict_rows(predictor, path, tmp_path)
    assert rows[["event", "jet", "flavour"]].tolist() == jettok.read_jets(path)[["event", "jet", "flavour"]].tolist()
    for row in rows.tolist():
        check_tree(row["tree"], row["reco"])
        assert sum(row[column] for column in FLAVOUR_COLUMNS) == pytest.approx(1)
        for products in get_children(row["tree"]):
            assert np.all(np.diff([np.hypot(node["px"], node["py"]) for node in products]) < 1e-9)


@pytest.mark.parametrize("order", ["pt", "energy"])
def test_rows_do_not_depend_on_their_batch(tokenizer, jets, order):
    model = create_random_model(jettok.JetTokenizer(tokenizer.definition["scheme"], order=order), seed=3)
    model.generation_config.max_length = 90
    predictor = Predictor(model, Decoding(samples=2))
    batch_rows = predictor(jets[:10]).tolist()
    for index in (0, 4, 9):
        (single_row,) = predictor(jets[index : index + 1]).tolist()
        assert [node["pid"] for node in single_row["tree"]] == [node["pid"] for node in batch_rows[index]["tree"]]
        for column in (*FLAVOUR_COLUMNS, "truth_pt"):
            assert single_row[column] == pytest.approx(batch_rows[index][column], rel=1e-3)
    for row in batch_rows:
        assert len(row["samples"]) == 2
        for tree in row["samples"]:
            check_tree(tree, row["reco"])


def test_probabilities_and_truth_pt_match_sampling(predictor, compact, jets):
    (row,) = predictor(jets[:1]).tolist()
    sources = compact(jets[:1], return_tensors="pt")
    conditional = [row[column] / (1 - row["p_unknown"]) for column in KNOWN_FLAVOUR_COLUMNS]
    assert predictor.model.flavour_probabilities(**sources)[0].tolist() == pytest.approx(conditional, abs=1e-5)

    torch.manual_seed(0)
    output = predictor.model.generate(**sources, do_sample=True, num_return_sequences=3000, max_length=5)
    flavour_tokens, pt_tokens = zip(*(text.split()[1:3] for text in compact.batch_decode(output)), strict=True)
    for column in KNOWN_FLAVOUR_COLUMNS:
        assert flavour_tokens.count(f"{column.removeprefix('p_')}:(") / 3000 == pytest.approx(row[column], abs=0.03)
    jet_pt = float(compact.decode(sources["input_ids"][0]).split()[0].removeprefix("jet_pt="))
    pt = jet_pt * np.array([float(token.removeprefix("truth_pt").lstrip("=<>")) for token in pt_tokens])
    assert np.mean(pt < row["truth_pt"]) == pytest.approx(0.5, abs=0.05)
    assert row["truth_pt_err"] == pytest.approx(np.quantile(np.abs(pt - row["truth_pt"]), 0.683), rel=0.1)


def test_empty_and_oversize_jets_keep_their_rows(predictor, tmp_path):
    array = np.random.default_rng(0).normal([10, 0, 0], [1, 0.05, 0.05], (5, 600, 3))
    for jet, constituent_count in zip(array, (4, 0, 600, 100, 4), strict=True):
        jet[constituent_count:] = 0
    array[4, :2] += [0, 2, 0]
    np.save(tmp_path / "a.npy", array)
    rows = predict_rows(predictor, tmp_path / "a.npy", tmp_path, columns="pt,eta,phi")
    assert ak.is_none(rows.tree).tolist() == ak.is_none(rows.p_b).tolist() == [False, True, True, False, False]
    small, empty, oversize, large, wide = (
        reasons - TREE_STATUSES - {"likely none of the five flavours"} for reasons in get_reasons(rows)
    )
    assert small == {"no classes", "no charges", "no impact parameters"}
    assert empty == {"no constituents"}
    assert "over 512 constituents" in oversize
    assert large == small | {"pT outside training", "size outside training"}
    assert wide == small | {"radius outside training"}


def test_shards_of_another_algorithm_are_reclustered(predictor, delphes_file, tmp_path):
    convert_files(delphes_file, tmp_path / "kt", JetDefinition(algorithm="kt"), ReadOptions())
    from_file = predict_rows(predictor, delphes_file, tmp_path)
    from_shards = predict_rows(predictor, tmp_path / "kt", tmp_path)
    assert from_shards.reco.parent.tolist() == from_file.reco.parent.tolist()
    assert from_shards.reco.parent.tolist() != read_shards(tmp_path / "kt").reco.parent.tolist()
    assert from_shards[["p_b", "status"]].tolist() == from_file[["p_b", "status"]].tolist()


def test_workers_and_resuming_give_the_same_rows(checkpoint, delphes_file, tmp_path):
    def interrupt_second_stage(done, total):
        if total > 3 and done == 2:
            raise KeyboardInterrupt

    predictor = Predictor(load_checkpoint(checkpoint)[0], Decoding(samples=1))
    inputs = [shutil.copy(delphes_file, tmp_path / f"{name}.root") for name in "abc"]
    predictor.batch_size = len(jettok.read_jets(delphes_file)) - 1  # two parts for each file
    predict_files(inputs, tmp_path / "serial", predictor, ReadOptions())
    with pytest.raises(KeyboardInterrupt):
        predict_files(inputs, tmp_path / "resumed", predictor, ReadOptions(), interrupt_second_stage)
    assert not (tmp_path / "resumed").exists()
    done_counts = []
    predict_files(
        inputs, tmp_path / "resumed", predictor, ReadOptions(), lambda done, total: done_counts.append(done), workers=2
    )
    assert done_counts == [3, 2, 3, 4, 5, 6]
    serial, resumed = (ak.from_arrow(pq.read_table(tmp_path / name)) for name in ("serial", "resumed"))
    assert serial.file.tolist() == resumed.file.tolist()
    assert serial.tree.pid.tolist() == resumed.tree.pid.tolist()
    assert serial.samples.pid.tolist() == resumed.samples.pid.tolist()
    assert not list(tmp_path.glob(".*"))


def test_a_finished_run_is_not_repeated(predictor, delphes_file, tmp_path):
    output_file = tmp_path / "out.parquet"
    cut_flow = predict_files(delphes_file, output_file, predictor, ReadOptions())
    steps = []
    assert (
        predict_files(delphes_file, output_file, predictor, ReadOptions(), lambda *step: steps.append(step)) == cut_flow
    )
    assert not steps
    predict_files(delphes_file, output_file, Predictor(predictor.model, Decoding(samples=0)), ReadOptions())
    assert "samples" not in ak.from_parquet(output_file).fields


def test_only_predictions_are_overwritten(predictor, delphes_file):
    with pytest.raises(jettok.JettokError, match="does not hold predictions"):
        predict_files(delphes_file, delphes_file, predictor, ReadOptions())


def test_damaged_input_fails_before_any_prediction(predictor, shards, tmp_path, monkeypatch):
    intact_shard = min(shards.glob("*.parquet"))
    data = bytearray(intact_shard.read_bytes())
    data[len(data) // 3 : len(data) // 3 + 16] = bytes(range(16))
    (tmp_path / "bad.parquet").write_bytes(data)
    monkeypatch.setattr(predictor, "_run_model", None)
    with pytest.raises(jettok.JettokError, match="damaged"):
        predict_files([intact_shard, tmp_path / "bad.parquet"], tmp_path / "out", predictor, ReadOptions())


def test_predicting_again_drops_the_previous_prediction(jets):
    model, _ = load_checkpoint(MODEL_WITHOUT_DIRECT_HEADS)
    inputs = ak.with_field(jets[:2], [1, 2], "user_column")
    sampled_rows = Predictor(model, Decoding(samples=6))(inputs)
    assert "visible_pt_err" in sampled_rows.fields
    assert "visible_pt_err" not in Predictor(model, Decoding(samples=5))(inputs).fields
    greedy = Predictor(model, Decoding(samples=0))
    assert set(greedy(sampled_rows).fields) == set(greedy(inputs).fields) >= {"user_column"}
    assert not [name for name in sampled_rows.fields if name.startswith("_")]


@pytest.mark.parametrize(
    "decoding",
    [
        Decoding(),
        Decoding(samples=2),
        Decoding(tags_only=True),
        Decoding(beams=2, samples=0),
        Decoding(beams=2, samples=2, adjust_masses=False, brief=True),
    ],
)
def test_an_empty_batch_has_the_same_schema(model, jets, decoding):
    model.generation_config.max_length = 40
    predictor = Predictor(model, decoding)
    assert to_table(predictor(jets[:0])).schema == to_table(predictor(jets[:2])).schema


def test_tags_only_gives_the_same_tags_as_a_full_prediction(run, checkpoint, delphes_file):
    command = ("predict", delphes_file, "--model", checkpoint)
    run(*command, "--out", "trees.parquet", "--samples", 0)
    run(*command, "--out", "tags.parquet", "--tags-only")
    trees, tags = map(ak.from_parquet, ("trees.parquet", "tags.parquet"))
    assert set(trees.fields) - set(tags.fields) == {"tree", "momentum_shift"}
    for column in (*FLAVOUR_COLUMNS, "truth_pt", "truth_pt_err"):
        assert tags[column].tolist() == trees[column].tolist()
    assert get_reasons(tags) == [reasons - TREE_STATUSES for reasons in get_reasons(trees)]
    assert "Truth pT" in run("show", "tags.parquet", "--out", "jet.svg")
    assert "do not go with" in run(*command, "--out", "no.parquet", "--tags-only", "--beams", 2, fails=True)


def test_misuse_of_prediction_files_is_explained(run, checkpoint, delphes_file, jets):
    command = ("predict", "--model", checkpoint, "--tags-only")
    assert "end the name in .parquet" in run(*command, delphes_file, "--out", "rows.csv", fails=True)
    run(*command, delphes_file, "--out", "rows.parquet")
    ak.to_parquet(jets[:3], "jets.parquet")
    for name in ("rows.parquet", "jets.parquet"):
        assert "ak.from_parquet opens it" in run(*command, name, "--out", "again.parquet", fails=True)


def test_a_cut_on_p_tau_rejects_prompt_leptons(tmp_path):
    simulate_shards(tmp_path, Simulation(150, ("zll",), seed=950), JetDefinition())
    jets = read_shards(tmp_path)
    leptons = jets[(jets.flavour == 0) & (ak.num(jets.truth) == 2)]
    rows = Predictor(load_checkpoint("shipped")[0], Decoding(tags_only=True))(leptons)
    assert len(rows) > 30
    assert ak.mean(rows.p_unknown > 0.5) > 0.8
    assert ak.mean(rows.p_tau > 0.5) < 0.2
    assert ["likely none" in status for status in rows.status.tolist()] == (rows.p_unknown > 0.5).tolist()
    true_pt = np.hypot(rows.truth.px, rows.truth.py)[:, 0]
    assert np.median((rows.truth_pt / true_pt).tolist()) == pytest.approx(1, abs=0.03)
