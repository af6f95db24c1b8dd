"""`compute_embeddings`, against the models' own outputs."""

import awkward as ak
import numpy as np
import pytest
import torch
from conftest import create_random_model
from feature_samples import FEATURE_NAMES, add_features

import jettok
from jettok.jets.builder import recluster


def test_jet_vectors_give_the_classifier_logits(tokenizer, jets):
    torch.manual_seed(0)
    model = jettok.JetTreeForSequenceClassification(create_random_model(tokenizer).config).eval()
    embeddings = jettok.compute_embeddings(model, jets[:8], constituents=False)
    expected = model(**tokenizer(jets[:8], padding=True, return_tensors="pt")).logits
    torch.testing.assert_close(model.classifier(torch.from_numpy(embeddings.jet.to_numpy())), expected)


def test_constituent_vectors_are_the_encoder_states_of_the_leaves(compact, jets):
    sample = add_features(jets[:6])
    tokenizer = compact.with_features(sample, FEATURE_NAMES)
    model = create_random_model(tokenizer)
    embeddings = jettok.compute_embeddings(model, sample)
    for jet, vectors in zip(sample, embeddings.constituents, strict=True):
        states = model.get_encoder()(tokenizer(jet, return_tensors="pt").input_ids).last_hidden_state[0, 1:].detach()
        parents = set(jet.reco.parent.tolist())
        expected = [state for index, state in enumerate(states) if index not in parents]
        np.testing.assert_allclose(vectors.to_numpy(), torch.stack(expected), atol=1e-4)


@pytest.mark.parametrize("order", ["pt", "energy"])
def test_constituent_vectors_follow_the_input_leaves_for_any_clustering(jets, order):
    model = create_random_model(jettok.JetTokenizer(order=order))
    model.config.jet_definition = {"algorithm": "ca"}
    samples = (jets[:20], recluster(jets[:20], 1.0))
    leaf_px = [jettok.leaves(sample.reco)["px"] for sample in samples]
    assert leaf_px[0].tolist() != leaf_px[1].tolist()
    expected, actual = (
        ak.flatten(jettok.compute_embeddings(model, sample).constituents[ak.argsort(px)]).to_numpy()
        for sample, px in zip(samples, leaf_px, strict=True)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_embeddings_keep_the_event_axis_and_empty_jets(compact):
    model = create_random_model(compact)
    jets = jettok.jets_from_arrays(ak.Array([[{"pt": 30.0, "eta": 0.0, "phi": 0.0}] * count for count in (2, 0, 1)]))
    embeddings = jettok.compute_embeddings(model, ak.unflatten(jets, [2, 0, 1]))
    assert ak.num(embeddings.constituents, axis=2).tolist() == [[2, None], [], [1]]
    assert jettok.compute_embeddings(model, jets[1:2]).tolist() == [None]
    assert jettok.compute_embeddings(model, jets[:0]).tolist() == []
    assert jettok.compute_embeddings(model, jets[2]).jet.tolist() == pytest.approx(
        embeddings.jet[2, 0].tolist(), abs=1e-5
    )


def test_a_detector_name_needs_a_model_trained_with_it(compact, jets):
    model = create_random_model(compact)
    with pytest.raises(jettok.JettokError, match=r"detector must be .*not 'cms'"):
        jettok.compute_embeddings(model, jets[:2], detector="cms")
    model.config.trained_on = {"detectors": ["cms"]}
    expected = model.model(**compact(jets[:2], detector="cms", padding=True, return_tensors="pt")).last_hidden_state
    actual = jettok.compute_embeddings(model, jets[:2], detector="cms").jet.to_numpy()
    np.testing.assert_allclose(actual, expected[:, 0].detach(), atol=1e-4)
