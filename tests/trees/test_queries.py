import awkward as ak
import numpy as np
import pytest
from generator_records import build_tree_from_rows

import jettok


@pytest.mark.parametrize("side", ["reco", "truth"])
def test_leaves_are_the_nodes_without_children(jets, side):
    trees = jets[side][:60]
    for tree, leaves in zip(trees.to_list(), jettok.leaves(trees).to_list(), strict=True):
        parents = {node["parent"] for node in tree} | ({0} if side == "truth" else set())
        assert [leaf["px"] for leaf in leaves] == [
            node["px"] for index, node in enumerate(tree) if index not in parents
        ]


def test_only_tau_jets_have_a_tau_mode(jets):
    modes = jettok.tau_mode(jets.truth)
    assert "" not in modes[jets.flavour == 15]
    assert set(modes[jets.flavour == 21]) == {""}


@pytest.mark.parametrize(
    ("products", "expected_mode"),
    [
        ([(11, 0)], "e"),
        ([(13, 0), (22, 0)], "mu"),
        ([(-211, 0)], "h"),
        ([(-213, 0), (-211, 1), (111, 1), (11, 3), (-11, 3)], "h_pi0"),
        ([(-211, 0), (111, 0), (111, 0), (111, 0)], "h_2pi0"),
        ([(-211, 0), (310, 0), (211, 2), (-211, 2)], "h"),
        ([(-211, 0), (211, 0), (-321, 0)], "3h"),
        ([(-211, 0), (211, 0), (-211, 0), (111, 0), (111, 0)], "3h_pi0"),
        ([(-211, 0)] * 3 + [(211, 0)] * 2, "other"),
    ],
)
def test_tau_mode_of_a_known_decay(products, expected_mode):
    mothers = {mother for _, mother in products}
    rows = [(pid, 2 if index in mothers else 1, mother, 5, 0) for index, (pid, mother) in enumerate(products, 1)]
    tree = build_tree_from_rows((15, 2, -1, 30, 0), *rows)
    assert jettok.tau_mode(ak.unflatten(tree, len(tree))).tolist() == [expected_mode]


def test_missing_tree_has_no_leaves_and_no_tau_mode(jets):
    taus = jets.truth[jets.flavour == 15]
    masked_taus = ak.mask(taus, np.arange(len(taus)) > 0)
    assert jettok.leaves(masked_taus)[0].to_list() == []
    assert jettok.tau_mode(masked_taus).tolist() == ["", *jettok.tau_mode(taus)[1:]]


@pytest.mark.parametrize("query", [jettok.leaves, jettok.tau_mode])
def test_wrong_argument_is_named_with_its_value(jets, query):
    for argument, description in (
        (None, "None"),
        ("jets.root", "str 'jets.root'"),
        (np.arange(3), r"array\(\[0, 1, 2\]\)"),
        (jets.truth[0], "awkward array of type"),
        (jets, "awkward array of type"),
        (jets[0], "record with the fields reco"),
    ):
        with pytest.raises(jettok.JettokError, match=f"^trees must .* not .*{description}"):
            query(argument)
    with pytest.raises(jettok.JettokError, match=r"trees\[\d+\] is incomplete"):
        query(jets.truth[np.hypot(jets.truth.px, jets.truth.py) > 2])


def test_queries_keep_the_event_axis(jets):
    events = ak.unflatten(jets[:5], [2, 0, 3])
    for query in (jettok.leaves, jettok.tau_mode):
        result = query(events.truth)
        assert ak.num(result).tolist() == [2, 0, 3]
        assert ak.array_equal(ak.flatten(result), ak.Array(query(jets.truth[:5])), equal_nan=True)


def test_find_candidates_matches_a_walk_up_from_each_leaf(delphes_file):
    jets = jettok.read_jets(delphes_file)
    expected = [[set() for _ in tree] for tree in jets.truth]
    for jet, candidates_by_node in zip(jets.tolist(), expected, strict=True):
        for index, leaf in enumerate(jet["truth"]):
            while leaf["constituent"] >= 0 and index >= 0:
                candidates_by_node[index].add(jet["reco"][leaf["constituent"]]["candidate"])
                index = jet["truth"][index]["parent"]
    expected = [[sorted(candidates) for candidates in tree] for tree in expected]
    assert jettok.find_candidates(jets.truth, jets.reco).tolist() == expected
    assert max(len(tree[0]) for tree in expected) > 10
    events = ak.unflatten(jets[:3], [2, 0, 1])
    assert jettok.find_candidates(events.truth, events.reco).tolist() == [expected[:2], [], expected[2:3]]
    assert jettok.find_candidates(ak.mask(jets.truth[:2], [False, True]), jets.reco[:2]).tolist() == [[], expected[1]]
    assert jettok.find_candidates(jets.truth[:0], jets.reco[:0]).tolist() == []


def test_find_candidates_refuses_other_reco_trees(jets):
    for reco, message in (
        (jets, "reco must be reco trees"),
        (jets.reco[:2], "a tree for each of the"),
        (jets.reco[:, :1], "nodes that reco lacks"),
        (jets.reco, "candidate is -1"),  # simulated jets have no input file
    ):
        with pytest.raises(jettok.JettokError, match=message):
            jettok.find_candidates(jets.truth, reco)


def test_tau_mode_rejects_reco_trees(jets):
    with pytest.raises(jettok.JettokError, match="not reco trees"):
        jettok.tau_mode(jets.reco)
