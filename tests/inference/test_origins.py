"""Constituent origins and vertex groups."""

import awkward as ak
import numpy as np
import pytest
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

import jettok
from jettok.inference.origins import group_tracks
from jettok.inference.predictor import Predictor
from jettok.inference.settings import Decoding
from jettok.modeling.features.direct_labels import ORIGINS


@pytest.mark.parametrize("seed", range(5))
def test_groups_equal_scipys_average_linkage(seed):
    rng = np.random.default_rng(seed)
    track_counts = np.array([7, 0, 1, 12, 2])
    logits = [rng.normal(size=count * (count - 1) // 2).astype(np.float32) for count in track_counts]
    groups = np.split(group_tracks(track_counts, np.concatenate(logits)), track_counts.cumsum()[:-1])
    assert groups[2].tolist() == [0]
    for count, jet_logits, jet_groups in zip(track_counts, logits, groups, strict=True):
        if count > 1:
            distances = np.zeros((count, count))
            distances[np.tril_indices(count, -1)] = 10 - jet_logits
            expected = fcluster(linkage(squareform(distances + distances.T), "average"), 10, "distance")
            np.testing.assert_array_equal(jet_groups[:, None] == jet_groups, expected[:, None] == expected)
            assert list(dict.fromkeys(jet_groups)) == list(range(expected.max()))


@pytest.mark.parametrize("order", ["pt", "energy"])
def test_origins_follow_the_leaves_of_reco_in_any_batch(jets, order):
    torch.manual_seed(0)
    model = jettok.JetTreeForConditionalGeneration(jettok.JetTreeConfig.named("tiny", jettok.JetTokenizer(order=order)))
    model.direct_heads.is_trained.fill_(1)
    predictor = Predictor(model, Decoding(tags_only=True))
    rows = predictor(jets[::10])
    assert predictor(jets[:0]).origins.fields == rows.origins.fields
    leaves = jettok.leaves(rows.reco)
    assert rows.reco.px[rows.origins.node].tolist() == leaves.px.tolist()
    assert (rows.origins.vertex >= 0).tolist() == (leaves.charge != 0).tolist()
    np.testing.assert_allclose(ak.flatten(sum(rows.origins[f"p_{name}"] for name in ORIGINS)).tolist(), 1, atol=1e-5)
    np.testing.assert_allclose(predictor(jets[30:31]).origins.p_b[0].tolist(), rows.origins.p_b[3].tolist(), atol=1e-5)
