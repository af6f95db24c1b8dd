"""Top, W, Z and Higgs tokens: their constraints, their features, and models that are adapted to them."""

import awkward as ak
import numpy as np
import pytest
import torch
from checker import check_tree
from conftest import create_random_model
from test_constraints import (
    PI0,
    SOURCE,
    create_decay_weights,
    encode_text,
    find_forbidden_position,
    sample_sequences,
    split_target,
)

import jettok
from jettok.jagged import Jagged
from jettok.modeling.features.sequences import TargetBatch
from jettok.modeling.features.tensors import compute_features
from jettok.modeling.vocabulary_transfer import adapt_to_tokenizer
from jettok.physics.resonances import RESONANCE_NAMES
from jettok.tokenization.codec import decode_trees, encode_jets
from jettok.trees.resonances import find_invalid_resonances
from jettok.trees.schema import TRUTH_DTYPES

TAU = "tau+( flight=? @0 pi+ * nu_taubar z=0.021 eta=0.005 phi=0.005 )"
DISTANT_PHOTON = "gamma z=0.356 eta=0.05 phi=0.05"
TOP = f"t( W+( {TAU} ) {DISTANT_PHOTON} )"


@pytest.fixture(scope="module")
def resonance_tokenizer(compact):
    return compact.with_resonances()


def encode_target(tokenizer, particles):
    return encode_text(tokenizer, " ".join(split_target(f"{particles} ) </s>")))


def decode_target(tokenizer, particles, adjust=False):
    return decode_trees(
        tokenizer.token_scheme, encode_target(tokenizer, particles), encode_text(tokenizer, SOURCE), adjust
    )


def test_round_trip_and_tokenizers_without_resonances(compact, resonance_tokenizer):
    truth = decode_target(resonance_tokenizer, TOP)
    assert truth["pid"].tolist() == [15, 6, 24, -15, 211, -16, 22]
    assert truth["charge"].tolist() == [1, 1, 1, 1, 1, 0, 0]
    assert list(jettok.tau_mode(truth.to_awkward())) == ["h"]
    reco = compact.decode_trees(compact([SOURCE])["input_ids"])
    jets = ak.zip({"reco": reco, "truth": truth.to_awkward()}, depth_limit=1)
    for tokenizer, particles in ((resonance_tokenizer, TOP), (compact, f"{TAU} {DISTANT_PHOTON}")):
        actual_tokens = tokenizer.convert_ids_to_tokens(tokenizer(text_target=jets)["input_ids"][0])
        expected_tokens = split_target(f"{particles} ) </s>")
        assert [token.split("=")[0] for token in actual_tokens] == [token.split("=")[0] for token in expected_tokens]


@pytest.mark.parametrize(
    ("particles", "is_valid"),
    [
        (TOP, True),
        ("W-( pi+ * )", True),
        ("H0( W+( gamma * ) Z0( gamma * ) gamma * ) tbar( W-( gamma * ) )", True),
        ("t( W-( gamma * ) )", False),
        ("t( W+( gamma * ) W+( gamma * ) )", False),
        ("H0( Z0( gamma * ) Z0( gamma * ) Z0( gamma * ) )", False),
        ("W+( Z0( gamma * ) )", False),
        ("H0( H0( gamma * ) )", False),
        ("tau+( flight=? W+( pi+ * ) nu_taubar * )", False),
    ],
)
def test_constraints_and_validity_agree_on_nesting(resonance_tokenizer, particles, is_valid):
    assert (find_forbidden_position(resonance_tokenizer, split_target(particles)) == -1) == is_valid
    assert find_invalid_resonances(decode_target(resonance_tokenizer, particles)).any() != is_valid


@pytest.mark.parametrize("particles", ["H0( )", "H0( rho0( pi+ * gamma * )", "H0( pi0( gamma * gamma z=0.356 eta=0.05"])
def test_the_constraints_hold_within_a_resonance(resonance_tokenizer, particles):
    tokens = split_target(particles)
    assert find_forbidden_position(resonance_tokenizer, tokens) == len(tokens) - 1


@pytest.mark.parametrize("max_tokens", [10, 13, 30, 200])
def test_random_sequences_terminate_as_possible_trees(resonance_tokenizer, jets, max_tokens):
    scheme = resonance_tokenizer.token_scheme
    sources = encode_jets(scheme, jets[:40], "reco")
    weights = create_decay_weights(scheme, mass_exponent=0)
    weights[scheme.resonance.start : scheme.resonance.stop] = 200
    weights[scheme.tokens.index(")")] = 50
    ids = sample_sequences(scheme, sources, max_tokens, weights, np.random.default_rng(max_tokens))
    trees = resonance_tokenizer.decode_trees(ids, sources.to_lists("id"), adjust_masses=True)
    for tree, reco in zip(trees.tolist(), jets.reco[:40].tolist(), strict=True):
        check_tree(tree, reco)
    assert len(set(ak.flatten(trees.pid).tolist()) & set(RESONANCE_NAMES)) >= 3
    assert not find_invalid_resonances(Jagged.from_awkward(trees, TRUTH_DTYPES)).any()


def test_mass_adjustment_is_that_of_the_primaries(resonance_tokenizer):
    plain_tree = decode_target(resonance_tokenizer, f"{PI0} {DISTANT_PHOTON}", adjust=True)
    tree = decode_target(resonance_tokenizer, f"H0( {PI0} {DISTANT_PHOTON} )", adjust=True)
    assert plain_tree["mass_shift"][1] > 0.1
    for name in ("px", "py", "pz", "energy"):
        np.testing.assert_allclose(tree[name], [plain_tree[name][0], *plain_tree[name]])


def test_a_decay_has_the_same_features_within_resonances(resonance_tokenizer):
    def compute_decoder_inputs(particles):
        targets = TargetBatch.from_labels(encode_target(resonance_tokenizer, particles))
        sources = encode_text(resonance_tokenizer, SOURCE)
        return compute_features(resonance_tokenizer.token_scheme, sources, targets)["decoder"]

    expected = compute_decoder_inputs(TAU)
    actual = compute_decoder_inputs(f"t( W+( {TAU} ) )")
    torch.testing.assert_close(actual["leaf_features"], expected["leaf_features"])
    torch.testing.assert_close(actual["step_features"][4:7], expected["step_features"][2:5])


def test_an_adapted_model_keeps_the_odds_of_its_tokens(compact, resonance_tokenizer, jets):
    model = create_random_model(compact)
    batch = compact(jets[:3], text_target=jets[:3], padding=True, return_tensors="pt")
    logits = adapt_to_tokenizer(model, resonance_tokenizer)(**batch).logits[..., : compact.vocab_size]
    torch.testing.assert_close(logits.log_softmax(-1), model(**batch).logits.log_softmax(-1))
