"""The exported graph against `predict`, whose features come from other code."""

import json
import re
import subprocess
import sys
from pathlib import Path

import awkward as ak
import fastjet
import numpy as np
import pytest
import torch
from conftest import create_random_model
from feature_samples import CONSTITUENT_FEATURES, FEATURE_NAMES, JET_FEATURES, add_features

import jettok
from jettok.export.features import decode_leaves, describe_nodes
from jettok.export.history import read_history
from jettok.export.inputs import build_tagger_inputs
from jettok.export.tagger import PaddedTagger
from jettok.export.tokens import CONSTITUENT_COLUMNS, encode_constituents
from jettok.inference.inputs import add_detector
from jettok.inference.predictor import Predictor
from jettok.inference.settings import Decoding
from jettok.modeling.features.columns import to_matrix
from jettok.modeling.features.source import describe_sources
from jettok.modeling.features.token_table import get_token_table
from jettok.tokenization.codec import encode_trees
from jettok.tokenization.inputs import extract_trees

RUN_GRAPH = """
import sys, numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
inputs = np.load(sys.argv[2])
names = [output.name for output in session.get_outputs()]
np.savez(sys.argv[3], **dict(zip(names, session.run(None, dict(inputs)))))
print(session.get_modelmeta().custom_metadata_map["jettok"])
assert "jettok" not in sys.modules and "torch" not in sys.modules
"""


def create_inputs(jets, extra_width=0, columns=CONSTITUENT_COLUMNS):
    """Reverse each jet's constituents, so that their order is not the tree's, and cluster them with FastJet."""
    all_leaves = jettok.attach_vector_behavior(jettok.leaves(jets.reco))[:, ::-1]
    width = ak.max(ak.num(all_leaves)) + extra_width
    constituents = np.zeros((len(jets), width, len(columns)), np.float32)
    merges = np.full((len(jets), width, 2), -1)
    for jet, leaves in enumerate(all_leaves):
        constituents[jet, : len(leaves)] = np.column_stack([getattr(leaves, name) for name in columns])
        particles = [fastjet.PseudoJet(leaf["px"], leaf["py"], leaf["pz"], leaf["energy"]) for leaf in leaves.tolist()]
        sequence = fastjet.ClusterSequence(particles, fastjet.JetDefinition(fastjet.cambridge_algorithm, 100.0))
        for step, merged in enumerate(sequence.jets()[len(leaves) :]):
            parents = (fastjet.PseudoJet(), fastjet.PseudoJet())
            sequence.has_parents(merged, *parents)
            merges[jet, step] = [parent.cluster_hist_index() for parent in parents]
    return {"constituents": constituents, "merges": merges}


def run_onnx(path, inputs):
    np.savez(path.with_name("inputs.npz"), **inputs)
    arguments = [path, path.with_name("inputs.npz"), path.with_name("outputs.npz")]
    metadata = json.loads(subprocess.check_output([sys.executable, "-c", RUN_GRAPH, *arguments]))
    return dict(np.load(arguments[-1])), metadata


def run_module(module, inputs):
    with torch.no_grad():
        return {name: value.numpy() for name, value in module(*map(torch.from_numpy, inputs.values())).items()}


def predict_tags(model, jets):
    return Predictor(model, Decoding(tags_only=True))(jets)


def assert_outputs_match(outputs, columns_by_output, rows, constituent_step=-1):
    for name, columns in columns_by_output.items():
        for index, column in enumerate(columns):
            if name == "origins":
                for actual, expected in zip(outputs[name][..., index], rows.origins[column].tolist(), strict=True):
                    np.testing.assert_allclose(actual[: len(expected)], expected[::constituent_step], atol=1e-4)
            elif name == "tau_modes":
                has_modes = ~ak.to_numpy(ak.is_none(rows.tau_modes))
                expected = rows.tau_modes[has_modes][column].tolist()
                np.testing.assert_allclose(outputs[name][has_modes, index], expected, atol=1e-4)
            else:
                np.testing.assert_allclose(outputs[name][:, index], rows[column].tolist(), rtol=1e-4, atol=1e-4)


@pytest.fixture(scope="module")
def varied_jets(jets):
    return jets[:: len(jets) // 100]


@pytest.fixture(scope="module")
def exported_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "tagger.onnx"
    jettok.export_tagger("shipped", path)
    return path


@pytest.fixture(scope="module")
def shipped_model():
    return jettok.JetTreeForConditionalGeneration.from_pretrained(jettok.pretrained_path())


def test_node_features_equal_the_kernels(compact, varied_jets):
    scheme = compact.token_scheme
    tagger = PaddedTagger(create_random_model(compact))
    constituents, merges = map(torch.from_numpy, create_inputs(varied_jets).values())
    is_present = constituents[..., 0] > 0
    history = read_history(is_present, merges)
    tokens = encode_constituents(scheme, constituents, tagger.class_tokens)
    features = describe_nodes(decode_leaves(tokens, tagger.properties, is_present), history)
    positions = tagger._compute_order(tokens, history).positions
    actual = [
        row[mask][order[mask].argsort()] for row, mask, order in zip(features, history.is_node, positions, strict=True)
    ]
    _, expected, _ = describe_sources(get_token_table(scheme), encode_trees(scheme, extract_trees(varied_jets, "reco")))
    np.testing.assert_allclose(torch.cat(actual), to_matrix(expected), atol=2e-4)


def test_onnx_runtime_gives_the_columns_of_predict(exported_path, shipped_model, varied_jets):
    outputs, metadata = run_onnx(exported_path, create_inputs(varied_jets, extra_width=3))
    assert list(outputs) == list(metadata["outputs"])
    assert_outputs_match(outputs, metadata["outputs"], predict_tags(shipped_model, varied_jets))


def test_built_inputs_give_the_columns_of_predict(exported_path, shipped_model, varied_jets):
    inputs = build_tagger_inputs(varied_jets, {"inputs": {"constituents": CONSTITUENT_COLUMNS}})
    outputs, metadata = run_onnx(exported_path, inputs)
    assert_outputs_match(outputs, metadata["outputs"], predict_tags(shipped_model, varied_jets), constituent_step=1)


def test_one_jet_of_one_constituent(exported_path, shipped_model, jets):
    jet = jets[ak.num(jets.reco) == 1][:1]
    outputs, metadata = run_onnx(exported_path, create_inputs(jet))
    assert_outputs_match(outputs, metadata["outputs"], predict_tags(shipped_model, jet))


@pytest.mark.parametrize(
    "name", ["delphes/reference_bb.root", "nanoaod/pfnano.root", "arrays/toptagging_pf_vectors.npy"]
)
def test_real_files(exported_path, shipped_model, real_files, name):
    options = {"columns": "px,py,pz,energy"} if name.endswith(".npy") else {}
    jets = jettok.read_jets(real_files / name, quiet=True, **options)[:40]
    outputs, metadata = run_onnx(exported_path, create_inputs(jets))
    assert_outputs_match(outputs, metadata["outputs"], predict_tags(shipped_model, jets))


def test_the_file_holds_no_local_path(exported_path):
    assert not re.search(
        rb"site-packages|" + re.escape(bytes(Path(jettok.__file__).parent)), exported_path.read_bytes()
    )


def test_direct_heads_conditions_and_energy_order(varied_jets, tmp_path):
    tokenizer = jettok.JetTokenizer(order="energy")
    torch.manual_seed(0)
    config = jettok.JetTreeConfig.named("tiny", tokenizer, parametrization="mup", trained_on={"detectors": ["atlas"]})
    model = jettok.JetTreeForConditionalGeneration(config)
    model.direct_heads.is_trained.fill_(1)
    columns = jettok.export_tagger(model, tmp_path / "tagger.pt2", "atlas")["outputs"]
    tagger = torch.export.load(tmp_path / "tagger.pt2").module()
    rows = predict_tags(model, add_detector(varied_jets, "atlas"))
    assert "origins" in columns
    assert_outputs_match(run_module(tagger, create_inputs(varied_jets)), columns, rows)


def test_a_classifier_as_a_torch_program(varied_jets, tmp_path):
    torch.manual_seed(0)
    model = jettok.JetTreeForSequenceClassification(jettok.JetTreeConfig.named("tiny", num_labels=3))
    torch.nn.init.normal_(model.classifier.weight)
    metadata = jettok.export_tagger(model, tmp_path / "tagger.pt2")
    module = torch.export.load(tmp_path / "tagger.pt2").module()
    assert model.classifier.weight.requires_grad
    assert_outputs_match(
        run_module(module, create_inputs(varied_jets)), metadata["outputs"], predict_tags(model, varied_jets)
    )


@pytest.mark.full
def test_extra_features_in_onnx_runtime(compact, varied_jets, tmp_path):
    jets = add_features(varied_jets)
    model = create_random_model(compact.with_features(jets[:20], FEATURE_NAMES))
    input_columns = jettok.export_tagger(model, tmp_path / "tagger.onnx")["inputs"]
    assert input_columns["constituents"] == [*CONSTITUENT_COLUMNS, *CONSTITUENT_FEATURES]
    assert input_columns["jet_features"] == JET_FEATURES
    inputs = create_inputs(jets, columns=input_columns["constituents"])
    inputs["jet_features"] = np.column_stack([jets[name].to_numpy() for name in JET_FEATURES]).astype(np.float32)
    outputs, metadata = run_onnx(tmp_path / "tagger.onnx", inputs)
    rows = predict_tags(model, jets)
    assert_outputs_match(outputs, metadata["outputs"], rows)
    outputs, _ = run_onnx(tmp_path / "tagger.onnx", build_tagger_inputs(jets, metadata))
    assert_outputs_match(outputs, metadata["outputs"], rows)


@pytest.mark.parametrize(
    ("scheme", "name", "detector", "message"),
    [
        ("compact", "tagger.txt", None, "out must end in .onnx or .pt2, not"),
        ("compact", "tagger.onnx", "cms", "trained without detector names"),
        ("verbose", "tagger.onnx", None, "compact scheme, not 'verbose'"),
    ],
)
def test_invalid_arguments_write_nothing(tmp_path, scheme, name, detector, message):
    with pytest.raises(jettok.JettokError, match=message):
        jettok.export_tagger(create_random_model(jettok.JetTokenizer(scheme)), tmp_path / name, detector)
    assert not list(tmp_path.iterdir())
