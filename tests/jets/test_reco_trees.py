import awkward as ak
import fastjet
import numpy as np
import pytest
from checker import get_children
from writers import generate_pythia_events

import jettok
from jettok.jets.builder import build_jets, recluster
from jettok.jets.definition import JetDefinition
from jettok.physics.kinematics import P4

PION_MASS = 0.13957


def get_fastjet_structure(jet):
    """The clustering history as nested tuples of the leaves' px."""
    branches = (fastjet.PseudoJet(), fastjet.PseudoJet())
    if not jet.has_parents(*branches):
        return round(jet.px(), 9)
    return tuple(map(get_fastjet_structure, sorted(branches, key=lambda branch: -branch.pt())))


def get_tree_structure(tree, index=0):
    children = [child for child, node in enumerate(tree) if node["parent"] == index]
    return tuple(get_tree_structure(tree, child) for child in children) or round(tree[index]["px"], 9)


@pytest.mark.parametrize(
    ("algorithm", "fastjet_arguments"),
    [
        ("kt", [fastjet.kt_algorithm, 50.0]),
        ("C/A", [fastjet.cambridge_algorithm, 50.0]),
        ("antikt", [fastjet.antikt_algorithm, 50.0]),
        (0.5, [fastjet.genkt_algorithm, 50.0, 0.5]),
    ],
)
def test_reco_trees_match_fastjet_history(jets, algorithm, fastjet_arguments):
    for tree in recluster(jets[:100], JetDefinition(algorithm=algorithm).exponent).reco.to_list():
        leaves = [node for node, children in zip(tree, get_children(tree), strict=True) if not children]
        particles = [fastjet.PseudoJet(*(leaf[name] for name in P4)) for leaf in leaves]
        sequence = fastjet.ClusterSequence(particles, fastjet.JetDefinition(*fastjet_arguments))
        assert get_tree_structure(tree) == get_fastjet_structure(sequence.inclusive_jets()[0])


def test_reco_trees_do_not_leak_the_species(jets):
    assert set(np.abs(ak.flatten(jets.reco.pid).to_numpy())) == {0, 11, 13, 22, 130, 211}
    soft_hadrons = jets.reco[(abs(jets.reco.pid) == 211) & (jets.reco.energy < 5)]
    px, py, pz, energy = (ak.flatten(soft_hadrons[name]).to_numpy().astype(np.float64) for name in P4)
    np.testing.assert_allclose(energy**2 - px**2 - py**2 - pz**2, PION_MASS**2, atol=1e-4)


def test_non_finite_candidates_are_dropped_and_counted():
    events = generate_pythia_events("gg", 5)
    events.candidates["px"][[0, 5]] = np.nan
    events.candidates["energy"][9] = np.inf
    jets, cut_flow = build_jets(events, JetDefinition())
    assert cut_flow["candidates: dropped, momentum not finite"] == 3
    assert sum(count for key, count in cut_flow.items() if key.startswith("candidates")) == events.candidates.size
    assert cut_flow["jets: kept"] == len(jets) > 0


def test_deep_tree_of_512_constituents_is_tokenized_and_formatted(compact):
    rng = np.random.default_rng(0)
    constituents = np.stack([np.append(4000, rng.uniform(0.5, 1, 511)), *rng.uniform(-1, 1, (2, 512))], axis=1)
    jets = jettok.jets_from_arrays(constituents[None], "antikt", columns="pt,eta,phi")
    assert jets.reco.parent[0, 400] == 399
    assert compact.decode_trees(compact(jets)["input_ids"]).parent.to_list() == jets.reco.parent.to_list()
    assert len(jettok.format_tree(jets.reco[0]).splitlines()) == 1023
