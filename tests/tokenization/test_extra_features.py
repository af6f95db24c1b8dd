"""Extra per-constituent and per-jet features: their bins, their tokens, and models that are adapted to them."""

import awkward as ak
import numpy as np
import pytest
import torch
from conftest import create_random_model
from feature_samples import FEATURE_NAMES, add_features

import jettok
from jettok.modeling.vocabulary_transfer import adapt_to_tokenizer
from jettok.storage.parquet import to_table
from jettok.tokenization import pretraining
from jettok.tokenization.feature_field import FeatureField, define_feature
from jettok.tokenization.inputs import encode_sources


@pytest.fixture(scope="module")
def feature_jets(jets):
    return add_features(jets[:60])


@pytest.fixture(scope="module")
def feature_tokenizer(compact, feature_jets):
    return compact.with_features(feature_jets, FEATURE_NAMES)


def fit_field(values, bin_count):
    return FeatureField(**define_feature("x", "jet", np.float32(values), bin_count))


def test_quantile_bins_are_equally_filled():
    values = np.random.default_rng(0).lognormal(size=800).astype(np.float32)
    assert np.bincount(fit_field(values, 8).encode(values)).tolist() == [100] * 8


@pytest.mark.parametrize("default_value", [-1, 999])
def test_a_frequent_value_has_its_own_bin(default_value):
    values = np.float32([*np.linspace(0, 1, 500), *[default_value] * 500])
    indices = fit_field(values, 8).encode(values)
    assert indices[-1] not in indices[:500]


def test_distinct_unseen_and_missing_values():
    field = fit_field([4, 0, 1, 4, np.nan, np.inf], 8)
    assert field.tokens == ["x=0", "x=1", "x=4", "x=?"]
    assert field.encode(np.float32([-np.inf, 0, 1, 3, 4, 1e9, np.nan])).tolist() == [0, 0, 1, 1, 2, 2, 3]


@pytest.mark.parametrize("order", ["pt", "energy"])
def test_tokens_follow_their_constituents(feature_jets, order):
    base = jettok.JetTokenizer(order=order)
    jets = ak.with_field(feature_jets, ak.where(feature_jets.reco.pid == 22, 7, 3), ("reco", "quality"))
    tokenizer = base.with_features(jets, ["quality", "vertex_count"])
    for jet, ids, base_ids in zip(jets, tokenizer(jets)["input_ids"], base(jets)["input_ids"], strict=True):
        assert [token_id for token_id in ids if token_id < base.vocab_size] == base_ids
        tokens = tokenizer.convert_ids_to_tokens(ids)
        assert tokens[3] == f"vertex_count={jet.vertex_count}"
        expected = ["quality=7" if token == "[gamma]" else "quality=3" for token in tokens if token.startswith("[")]
        assert [token for token in tokens if token.startswith("quality")] == expected


def test_containers_text_and_saved_tokenizers_give_the_same_ids(feature_tokenizer, feature_jets, tmp_path):
    jets = feature_jets[:3]
    expected = feature_tokenizer(jets)["input_ids"]
    table = to_table(jets)
    for container in (table, table.to_pydict(), table.to_pylist(), feature_tokenizer.batch_decode(expected)):
        assert feature_tokenizer(container)["input_ids"] == expected
    assert feature_tokenizer(jets[:0])["input_ids"] == []
    feature_tokenizer.save_pretrained(tmp_path)
    loaded = jettok.JetTokenizer.from_pretrained(tmp_path)
    assert loaded.feature_names == FEATURE_NAMES
    assert loaded(jets)["input_ids"] == expected
    assert loaded.with_features(jets, FEATURE_NAMES[:1]).definition == loaded.definition


def test_pretraining_targets_have_no_feature_tokens(compact, feature_tokenizer, feature_jets):
    def make_targets(scheme):
        sources = encode_sources(scheme, feature_jets)
        _, generated = pretraining.make_generation_pairs(scheme, sources)
        _, masked = pretraining.make_masked_pairs(scheme, sources, np.random.default_rng(0))
        return generated.to_lists("id"), masked.to_lists("id")

    assert make_targets(feature_tokenizer.token_scheme) == make_targets(compact.token_scheme)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["absent"], "lack the feature 'absent'"),
        (["flavour"], "truth information"),
        (["d0"], "standard field"),
        (["file"], "one number per jet"),
        (["two words"], "without white space"),
        (["empty"], "no finite value"),
        (["z"], "has a field of that name"),
        ("area", "names must be"),
    ],
)
def test_invalid_features(compact, feature_jets, names, message):
    jets = ak.with_field(ak.with_field(feature_jets, np.nan, "empty"), 1.0, "z")
    with pytest.raises(jettok.JettokError, match=message):
        compact.with_features(jets, names)


def test_encoding_requires_the_features(feature_tokenizer, feature_jets, jets):
    with pytest.raises(jettok.JettokError, match="lack the feature"):
        feature_tokenizer(jets[:2])
    with pytest.raises(jettok.JettokError, match="one value per jet, not per constituent"):
        feature_tokenizer(ak.with_field(feature_jets, 1.0, ("reco", "area")))
    with pytest.raises(jettok.JettokError, match="features need the compact scheme"):
        jettok.JetTokenizer("verbose").with_features(feature_jets, ["area"])


def encode_batch(tokenizer, jets):
    return tokenizer(jets, text_target=jets, padding=True, return_tensors="pt")


def test_an_adapted_translator_starts_unchanged_and_can_learn(compact, feature_tokenizer, feature_jets, tmp_path):
    model = create_random_model(compact)
    adapt_to_tokenizer(model, feature_tokenizer).save_pretrained(tmp_path)
    adapted = jettok.JetTreeForConditionalGeneration.from_pretrained(tmp_path)
    expected = model(**encode_batch(compact, feature_jets[:4]))
    actual = adapted(**encode_batch(feature_tokenizer, feature_jets[:4]))
    torch.testing.assert_close(actual.logits[..., : compact.vocab_size], expected.logits)
    actual.loss.backward()
    assert adapted.get_input_embeddings().traits.grad[-len(FEATURE_NAMES) :].flatten(1).any(1).all()
    assert model.config.vocab_size == compact.vocab_size


def test_an_adapted_classifier_starts_unchanged(compact, feature_tokenizer, feature_jets):
    model = jettok.JetTreeForSequenceClassification(jettok.JetTreeConfig.named("tiny", num_labels=3)).eval()
    adapted = adapt_to_tokenizer(model, feature_tokenizer)
    torch.testing.assert_close(
        adapted(**feature_tokenizer(feature_jets, padding=True, return_tensors="pt")).logits,
        model(**compact(feature_jets, padding=True, return_tensors="pt")).logits,
    )
    with pytest.raises(jettok.JettokError, match="differs from the model's in its bins"):
        adapt_to_tokenizer(model, jettok.JetTokenizer(bins=100))
