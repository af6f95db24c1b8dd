"""Pre-training, the jet generator, and classifiers."""

import json

import awkward as ak
import numpy as np
import pytest
import torch
from checker import get_children
from transformers import AutoModelForSequenceClassification, pipeline

import jettok
from jettok.evaluation.evaluate import evaluate
from jettok.inference.checkpoint import load_checkpoint
from jettok.inference.predictor import Predictor
from jettok.inference.settings import Decoding
from jettok.jets.definition import JetDefinition
from jettok.modeling.constraints.reco import RecoConstraintState
from jettok.readers.base import ReadOptions
from jettok.storage.shard_builder import convert_files
from jettok.tokenization import pretraining
from jettok.tokenization.codec import encode_jets
from jettok.tokenization.inputs import extract_trees, to_id_sequences
from jettok.training.settings import Budget, Recipe
from jettok.training.train import train


def write_labelled_shards(directory, seed):
    """Jets without truth: narrow ones have the label 3, wide ones 7, and ten have none."""
    labels = np.array([3, 7] * 200 + [-1] * 10)
    constituents = np.random.default_rng(seed).normal([8, 0, 0], [1, 0.03, 0.03], (len(labels), 4, 3))
    constituents[labels == 7] *= [1, 6, 6]
    np.savez(directory / "a.npz", X=constituents, labels=labels)
    options = ReadOptions(collection="X", columns="pt,eta,phi")
    convert_files(directory / "a.npz", directory / "jets", JetDefinition(), options)
    return directory / "jets"


@pytest.fixture(scope="module")
def labelled_shards(tmp_path_factory):
    return write_labelled_shards(tmp_path_factory.mktemp("labelled"), seed=0)


@pytest.fixture(scope="module")
def backbone(labelled_shards, tmp_path_factory):
    directory = tmp_path_factory.mktemp("backbone")
    train(labelled_shards, directory, Recipe("tiny", batch_tokens=512, task="pretrain"), Budget(steps=100))
    return directory


def split_subtrees(target_text):
    subtrees = []
    depth = 0
    for token in target_text.split()[:-1]:
        if depth == 0 and token.startswith(("(", "[")):
            subtrees.append([])
        subtrees[-1].append(token)
        depth += (token == "(") - (token == ")")
    return [" ".join(tokens) for tokens in subtrees]


def remove_links(tokens):
    return [token for token in tokens if not token.startswith("@")]


def test_the_masked_source_and_its_target_reconstruct_the_jet(compact, jets):
    sequences = encode_jets(compact.token_scheme, jets, "reco")
    sources, targets = pretraining.make_masked_pairs(compact.token_scheme, sequences, np.random.default_rng(0))
    texts = (compact.batch_decode(side.to_lists("id")) for side in (sequences, sources, targets))
    masked_fractions = []
    for original, source, target in zip(*texts, strict=True):
        subtrees = split_subtrees(target)
        assert source.count("<mask>") == len(subtrees) > 0
        links = [token for token in source.split() if token.startswith("@")]
        assert links == [f"@{index}" for index in range(len(links))]
        reconstructed = source.replace("<mask>", "{}").format(*subtrees).split()[1:]
        assert remove_links(reconstructed) == remove_links(original.split())
        masked_fractions.append(1 - len(links) / original.count("@"))
    assert 0.2 < np.median(masked_fractions) < 0.5


def test_the_reco_constraints_accept_real_trees(compact, jets):
    scheme = compact.token_scheme
    sources, targets = pretraining.make_generation_pairs(scheme, encode_jets(scheme, jets[:50], "reco"))
    expected = compact.decode_trees(compact(jets[:50])["input_ids"])
    assert pretraining.decode_generated_trees(scheme, sources, targets).to_awkward().px.tolist() == expected.px.tolist()
    for ids in targets.to_lists("id"):
        state = RecoConstraintState(scheme, 1, radius=0.4)
        for token_id in ids:
            assert state.get_allowed_tokens()[0, token_id]
            state.advance(np.array([token_id]))
        assert state.finished


def test_the_reco_constraints_allow_only_binary_trees(compact, jets):
    scheme = compact.token_scheme
    rng = np.random.default_rng(0)
    sources, _ = pretraining.make_generation_pairs(scheme, encode_jets(scheme, jets[:50], "reco"))
    state = RecoConstraintState(scheme, 50, max_constituents=6, radius=0.4)
    token_preferences = np.ones(len(compact))
    token_preferences[compact.convert_tokens_to_ids("(")] = 4
    steps = []
    while not state.finished.all():
        steps.append((state.get_allowed_tokens() * token_preferences * rng.random((50, len(compact)))).argmax(axis=1))
        state.advance(steps[-1])
    trees = pretraining.decode_generated_trees(scheme, sources, to_id_sequences(np.array(steps).T, len(compact))[0])
    assert (trees.counts.min(), trees.counts.max()) == (1, 11)
    reco = extract_trees(jets[:50], "reco")
    assert (trees["energy"] < 6 * 2 * np.exp(3.1) * reco["energy"][reco.starts][trees.row]).all()
    assert all(len(children) in (0, 2) for tree in trees.to_awkward().tolist() for children in get_children(tree))


def test_a_backbone_generates_jets_like_its_training_jets_and_finds_those_likelier(backbone, labelled_shards, jets):
    model, tokenizer = load_checkpoint(backbone)
    generator = jettok.JetGenerator(model)
    real = ak.from_parquet(labelled_shards)[:60]
    generated = generator.sample(like=real)
    assert ak.mean(ak.num(generated.reco) == 7) > 0.7
    pt, expected_pt = (np.hypot(sample.reco.px[:, 0], sample.reco.py[:, 0]) for sample in (generated, real))
    assert np.median(pt / expected_pt) == pytest.approx(1, abs=0.1)
    assert generated.log_likelihood.tolist() == generator.sample(real).log_likelihood.tolist()

    log_likelihoods = generator.log_likelihood(real)
    assert np.median(log_likelihoods) > 10 + np.median(generator.log_likelihood(jets[ak.num(jets.reco) == 7]))
    scheme = tokenizer.token_scheme
    source, target = pretraining.make_generation_pairs(scheme, encode_jets(scheme, real[5:6], "reco"))
    loss = model(torch.tensor(source["id"])[None], labels=torch.tensor(target["id"])[None]).loss
    assert log_likelihoods[5] == pytest.approx(-loss.item() * target.size, rel=1e-4)
    with pytest.raises(jettok.JettokError, match="pre-trained"):
        Predictor(model, Decoding())


def test_a_classifier_is_fine_tuned_and_served(backbone, labelled_shards, tmp_path):
    messages = []
    recipe = Recipe(init=backbone, batch_tokens=1024, task="classify", learning_rate=0.003)
    train(labelled_shards, tmp_path / "model", recipe, Budget(steps=40), messages.append)
    assert "10 jets are left out: their label is unknown" in messages
    model = AutoModelForSequenceClassification.from_pretrained(tmp_path / "model")
    assert model.config.id2label == {0: "3", 1: "7"}
    unused_name = "model.decoder.within_step.up_proj.weight"
    initial_weight = load_checkpoint(backbone)[0].get_parameter(unused_name)
    assert torch.cosine_similarity(model.get_parameter(unused_name).flatten(), initial_weight.flatten(), 0) > 0.999

    test_shards = write_labelled_shards(tmp_path, seed=1)
    metrics = evaluate(test_shards, tmp_path / "out", model)
    rows = ak.from_parquet(tmp_path / "out/predictions.parquet")[:400]
    pipeline_rows = pipeline("jet-to-tree", model=str(tmp_path / "model"))(str(test_shards))[:400]
    assert pipeline_rows.p_7.tolist() == pytest.approx(rows.p_7.tolist(), abs=1e-5)
    accuracy = metrics["scores"]["all"]["accuracy"]
    assert accuracy["value"] == pytest.approx(ak.mean((rows.p_7 > 0.5) == (rows.label == 7)))
    assert accuracy["value"] > 0.9
    assert accuracy["baseline"]["value"] == 0.5
    assert {metrics["scores"][f"class {name}"]["accuracy"]["baseline"]["value"] for name in "37"} == {0, 1}
    assert metrics["scores"]["all"]["auc_of_7"]["value"] > 0.95
    assert metrics["tally"]["jets: not scored: no label that the model knows"] == 10
    assert "<img" in (tmp_path / "out/report.html").read_text()


def test_flavours_are_the_classes_of_jets_without_labels(shards, tmp_path):
    train(shards, tmp_path, Recipe("tiny", task="classify"), Budget(steps=1))
    assert list(json.loads((tmp_path / "config.json").read_text())["label2id"]) == ["b", "c", "g", "tau", "uds"]


def test_a_model_of_ready_made_jets_has_no_radius(labelled_shards, backbone, delphes_file, run):
    assert load_checkpoint(backbone)[0].config.jet_definition == {"algorithm": "ca"}
    run("train", labelled_shards, "--out", "model", "--task", "classify", "--init", "shipped", "--steps", 1)
    assert "radius" not in run("predict", labelled_shards, "--model", "model", "--out", "p.parquet")
    assert "pass --radius" in run("predict", delphes_file, "--model", "model", "--out", "q.parquet", fails=True)
