"""The default decoding of a model with refinement heads: one greedy tree, corrected, scored and pruned."""

import copy

import awkward as ak
import numpy as np
import pytest
import torch

import jettok
from jettok.evaluation.tree_scorer import TREE_DTYPES
from jettok.evaluation.validity import find_valid_trees
from jettok.inference.checkpoint import load_checkpoint
from jettok.inference.decoding import SequenceDecoder
from jettok.inference.predictor import Predictor
from jettok.inference.refinement import prune_trees
from jettok.inference.refinement_features import sum_token_scores
from jettok.inference.settings import Decoding
from jettok.jagged import Jagged
from jettok.tokenization.codec import decode_trees
from jettok.tokenization.inputs import encode_sources, extract_trees
from jettok.trees.matching import count_matches, is_decay, match_nodes, select_decays, select_particles


@pytest.fixture(scope="module")
def shipped_model():
    return load_checkpoint("shipped")[0]


@pytest.fixture(scope="module")
def greedy_sequences(shipped_model, jets):
    sources = encode_sources(shipped_model.config.token_scheme, jets[:8])
    flavours = np.zeros((len(sources), 1), np.int64)
    return sources, SequenceDecoder(shipped_model, 0).sample_sequences(sources, flavours, np.zeros(1), np.ones(1, bool))


def test_recorded_log_probabilities_are_those_of_a_forward_pass(shipped_model, greedy_sequences):
    sources, sequences = greedy_sequences
    for source, ids, scores in zip(
        sources.to_lists("id"), sequences.to_lists("id"), sequences.to_lists("log_probability"), strict=True
    ):
        with torch.no_grad():
            logits = shipped_model(input_ids=torch.tensor([source]), decoder_input_ids=torch.tensor([ids[:-1]])).logits
        expected = logits[0, range(len(ids) - 1), ids[1:]]
        assert scores[2:] == pytest.approx(expected[1:].tolist(), abs=1e-3)  # the first two tokens are the prompt


def test_token_scores_go_to_their_nodes(shipped_model, greedy_sequences):
    scheme = shipped_model.config.token_scheme
    sources, sequences = greedy_sequences
    scores = sum_token_scores(scheme, sequences, decode_trees(scheme, sequences, sources))
    nodes, open_nodes, previous = [], [], ""
    for token_id, score in zip(sequences["id"], sequences["log_probability"].clip(-12), strict=True):
        token = scheme.tokens[token_id]
        is_species = scheme.leaf.start <= token_id < scheme.leaf.stop
        if token.endswith("(") or token.startswith("@") or (is_species and not previous.startswith("@")):
            nodes.append({"opening": score, "closing": 0.0, "pt": 0.0})
            open_nodes += nodes[-1:] * token.endswith("(")
        elif is_species:
            nodes[-1]["opening"] += score
        elif token == ")":
            open_nodes.pop()["closing"] = score
        elif scheme.z.start <= token_id < scheme.z.stop:
            nodes[-1]["pt"] = score
        previous = token
    for name in ("opening", "closing", "pt"):
        assert scores[name] == pytest.approx([node[name] for node in nodes], abs=1e-5)


def list_kept_primaries(tree, index, scheme):
    """The indices of the nodes that take the place of the primary `index`."""
    node = tree[index]
    children = [child for child, other in enumerate(tree) if other["parent"] == index]
    if not children:
        return [index] if node["constituent"] >= 0 or abs(node["pid"]) in (12, 14, 16) else []
    if node["confidence"] >= 0.16 or scheme.displaced.is_listed(np.array([node["pid"]]))[0]:
        return [index]
    return [kept for child in children for kept in list_kept_primaries(tree, child, scheme)]


def test_pruning_equals_a_recursion_and_keeps_trees_valid(compact, jets):
    scheme = compact.token_scheme
    trees, reco = extract_trees(jets, "truth"), extract_trees(jets, "reco")
    confidences = np.where(is_decay(trees), 0.3 * np.random.default_rng(0).random(trees.size), np.nan)
    trees = trees.replace(confidence=confidences, index=trees.position)
    pruned = prune_trees(trees, scheme)
    assert pruned.size < 0.9 * trees.size
    assert find_valid_trees(pruned, reco, scheme.species)[find_valid_trees(trees, reco, scheme.species)].all()
    for tree, result in zip(trees.to_awkward().tolist(), pruned.to_awkward().tolist(), strict=True):
        primaries = [node["index"] for node in tree if node["parent"] == 0]
        expected = [kept for index in primaries for kept in list_kept_primaries(tree, index, scheme)]
        assert [node["index"] for node in result if node["parent"] == 0] == expected
        for node in result[1:]:
            ancestor = tree[node["index"]]["parent"]
            while ancestor != result[node["parent"]]["index"]:  # a removed one; within a decay, a broad resonance
                assert tree[ancestor]["confidence"] < 0.16
                assert node["parent"] == 0 or abs(tree[ancestor]["pid"]) not in (111, 221, 310, 311, 413, 423)
                ancestor = tree[ancestor]["parent"]
            assert node["parent"] == 0 or abs(node["pid"]) not in (113, 213) or node["confidence"] >= 0.16
        assert result[0]["px"] == pytest.approx(sum(node["px"] for node in result if node["parent"] == 0), abs=1e-6)


def test_refinement_beats_plain_greedy_search_and_is_calibrated(shipped_model, jets):
    truth = extract_trees(jets[:300], "truth")
    rows = Predictor(shipped_model, Decoding())(jets[:300])
    assert {"visible_pt_err", "tau_modes", "origins"} <= set(rows.fields)
    refined = Jagged.from_awkward(rows["tree"], TREE_DTYPES | {"confidence": float})
    decays = select_decays(refined)
    is_matched = match_nodes(decays, select_decays(truth))["is_matched"]
    confidences = refined["confidence"][decays["node"]]
    for is_in_bin in (confidences < 0.4, confidences >= 0.4):
        assert is_matched[is_in_bin].mean() == pytest.approx(confidences[is_in_bin].mean(), abs=0.08)

    plain_model = copy.deepcopy(shipped_model)
    plain_model.direct_heads.refinement = None
    plain = Jagged.from_awkward(Predictor(plain_model, Decoding(samples=0))(jets[:300])["tree"], TREE_DTYPES)

    def compute_f1(trees, select):
        return 2 * count_matches(select(trees), select(truth)).sum() / (select(trees).size + select(truth).size)

    for select in (select_particles, select_decays):
        assert compute_f1(refined, select) > compute_f1(plain, select)


def test_a_new_model_from_the_shipped_config_samples_by_default(shipped_model, jets):
    model = jettok.JetTreeForConditionalGeneration(shipped_model.config)
    model.direct_heads.is_trained.fill_(1)
    assert Predictor(model, Decoding()).decoding.sample_count == 16
    assert Predictor(shipped_model, Decoding()).decoding.sample_count == 0
    assert ak.num(Predictor(shipped_model, Decoding(samples=2))(jets[:1])["samples"]).tolist() == [2]
