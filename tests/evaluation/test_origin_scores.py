"""The scores of the `origins` column, against plain loops."""

import itertools
from collections import Counter

import awkward as ak
import numpy as np
import pytest
from checker import get_children
from particle import PDGID

from jettok.evaluation.metrics import compute_scores_with_baselines
from jettok.evaluation.tree_scorer import measure_predictions
from jettok.modeling.features.direct_labels import ORIGINS
from jettok.physics.species import load_builtin_species

SPECIES = load_builtin_species()
CTAU_BY_PID = dict(zip(SPECIES.pid.tolist(), SPECIES.ctau.tolist(), strict=True))


def find_origin_and_vertex(truth, reco_index):
    leaves = [node for node in truth if node["constituent"] == reco_index]
    if not leaves:
        return "unmatched", None
    ancestor = max(leaves, key=lambda node: np.hypot(node["px"], node["py"]))["parent"]
    vertices = []
    while ancestor > 0:
        if CTAU_BY_PID.get(truth[ancestor]["pid"], 0) > 1e-3:
            vertices.append(ancestor)
        ancestor = truth[ancestor]["parent"]
    pids = [PDGID(truth[vertex]["pid"]) for vertex in vertices]
    from_b = any(pid.has_bottom for pid in pids)
    from_c = any(pid.has_charm and not pid.has_bottom for pid in pids)
    conditions = {"b_to_c": from_b and from_c, "b": from_b, "c": from_c, "tau": 15 in map(abs, pids), "primary": True}
    return next(name for name, is_met in conditions.items() if is_met), (vertices or [0])[0]


def test_origin_and_vertex_scores_match_plain_loops(jets):
    """The prediction is the truth, with a random origin and vertex for a third of the constituents."""
    rng = np.random.default_rng(0)
    counts = Counter()
    all_origins = []
    for jet in jets[:60].tolist():
        origins = []
        tracks = []
        for index in (index for index, children in enumerate(get_children(jet["reco"])) if not children):
            origin, vertex = find_origin_and_vertex(jet["truth"], index)
            is_random = rng.random() < 1 / 3
            predicted_origin = rng.choice(ORIGINS) if is_random else origin
            predicted_vertex = int(rng.integers(3)) if is_random or vertex is None else vertex
            probabilities = {f"p_{name}": float(name == predicted_origin) for name in ORIGINS}
            origins.append({"node": index, "vertex": predicted_vertex, **probabilities})
            kind = "track" if jet["reco"][index]["charge"] else "neutral"
            counts.update({kind: 1, f"correct {kind}": int(predicted_origin == origin)})
            if kind == "track" and vertex is not None:
                tracks.append((vertex, predicted_vertex))
        for first, second in itertools.combinations(tracks, 2):
            is_true, is_predicted = np.equal(first, second).tolist()
            for kind in ("vertex", "displaced") if first[0] or second[0] else ("vertex",):
                counts.update({f"true {kind}": is_true, f"predicted {kind}": is_predicted})
                counts[f"matched {kind}"] += is_true and is_predicted
        all_origins.append(origins)

    columns = {name: jets[name][:60] for name in ("reco", "truth", "file", "entry")}
    columns |= dict.fromkeys(("weight", "p_b", "p_c", "p_tau", "p_g", "p_uds"), np.ones(60))
    per_jet = measure_predictions(ak.zip(columns | {"origins": ak.Array(all_origins)}, depth_limit=1), SPECIES)
    scores = compute_scores_with_baselines(per_jet.sample, per_jet)
    expected = {f"{kind}_origin_accuracy": counts[f"correct {kind}"] / counts[kind] for kind in ("track", "neutral")}
    for kind in ("vertex", "displaced"):
        expected[f"{kind}_pair_efficiency"] = counts[f"matched {kind}"] / counts[f"true {kind}"]
        expected[f"{kind}_pair_purity"] = counts[f"matched {kind}"] / counts[f"predicted {kind}"]
    assert {name: scores[name]["value"] for name in expected} == pytest.approx(expected)
    assert all(0 < scores[name]["baseline"]["value"] < 1 for name in expected)
