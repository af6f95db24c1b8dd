"""Each score against a plain loop or another library."""

import itertools
import math
from functools import cache

import awkward as ak
import numpy as np
import pytest
from checker import get_children
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching
from sklearn.metrics import roc_auc_score
from token_trees import SOURCE, parse_truth_tree

import jettok
from jettok.evaluation import baselines, per_jet_metrics, scores, shifts
from jettok.evaluation.curves import compute_species_table
from jettok.evaluation.metrics import compute_scores_with_baselines
from jettok.evaluation.statistics import NOMINAL, BootstrapSample, summarize_replicas, summarize_weights
from jettok.evaluation.topology import compute_edit_distances, count_correct_pairs
from jettok.evaluation.tree_scorer import measure_predictions
from jettok.evaluation.validity import find_valid_trees
from jettok.jagged import Jagged
from jettok.physics.species import load_builtin_species
from jettok.tokenization.inputs import extract_trees
from jettok.trees import matching
from jettok.trees.taus import MODES, find_tau_modes


@pytest.fixture(scope="module")
def jet_trees(jets):
    return per_jet_metrics.JetTrees(extract_trees(jets, "reco"), extract_trees(jets, "truth"))


@pytest.fixture(scope="module")
def source_reco(compact):
    """The reco tree that `parse_truth_tree` links to."""
    return extract_trees(ak.zip({"reco": compact.decode_trees(compact([SOURCE])["input_ids"])}, depth_limit=1), "reco")


def create_sample(weights):
    return BootstrapSample.from_events(np.asarray(weights), np.arange(len(weights)))


def get_pt(node):
    return math.hypot(node["px"], node["py"])


points = st.lists(
    st.tuples(st.sampled_from([22, 211]), st.floats(0, 0.4), st.floats(0, 0.06), st.sampled_from([-3.13, 3.11, 3.13])),
    max_size=9,
)


@given(points, points)
def test_matching_finds_as_many_pairs_as_scipy(left, right):
    def is_close(first, second):
        kind, log_pt, eta, phi = np.subtract(first, second)
        return kind == 0 and abs(log_pt) < 0.2 and math.hypot(eta, math.remainder(phi, 2 * math.pi)) < 0.04

    graph = np.array([[is_close(first, second) for second in right] for first in left], bool)
    matches = maximum_bipartite_matching(csr_array(graph.reshape(len(left), len(right))))
    selections = (Jagged.from_counts([len(side)], {"point": np.reshape(side, (-1, 4))}) for side in (left, right))
    assert matching.count_matches(*selections) == np.sum(matches >= 0)


def test_the_truth_overlaps_itself_completely(jets, jet_trees):
    particle_counts = []
    decay_counts = []
    for tree in jets.truth.tolist():
        particles = list(zip(tree, get_children(tree), strict=True))[1:]
        leaves = [node for node, products in particles if not products]
        decays = [node for node, products in particles if products]
        decays = [node for node in decays if node["parent"] == 0 or node["pid"] != -tree[node["parent"]]["pid"]]
        particle_counts.append(sum(get_pt(node) > 1 and abs(node["pid"]) not in (12, 14, 16) for node in leaves))
        decay_counts.append(sum(get_pt(node) > 2 for node in decays))
    metrics = per_jet_metrics.compute_tree_metrics(jet_trees, jet_trees.truth)
    assert metrics["particle_overlap"].T.tolist() == [particle_counts] * 3
    assert metrics["decay_overlap"].T.tolist() == [decay_counts] * 3
    assert not metrics["edit_distance"].any()
    assert scores.compute_topology_agreement(metrics)["exact_topology"].all()
    assert (metrics["b_track_overlap"][jets.flavour == 5].sum(axis=0) > 200).all()
    assert not metrics["b_track_overlap"][jets.flavour == 15].any()


def test_species_efficiency_and_purity(compact, source_reco):
    truth = parse_truth_tree(compact, "K+ * pi+ * pi0( gamma * gamma * )")
    predicted = parse_truth_tree(compact, "pi+ * pi+ * pi0( gamma * gamma * )")
    metrics = per_jet_metrics.compute_tree_metrics(per_jet_metrics.JetTrees(source_reco, truth), predicted)
    table = compute_species_table(create_sample([1]), metrics)
    results = zip(table["efficiency"]["value"], table["purity"]["value"], strict=True)
    by_species = dict(zip(table["names"], results, strict=True))
    assert metrics["particle_overlap"].tolist() == [[4, 4, 4]]  # particle F1 does not tell kaons from pions
    expected = {"K+-": (0, None), "pi+-": (1, 0.5), "pi0": (1, 1), "B_s": (None, None)}
    assert {name: by_species[name] for name in expected} == expected


def test_flavour_probabilities_are_renormalized_over_the_known_flavours():
    conditional = np.random.default_rng(0).dirichlet(np.ones(5), 20)
    joint = conditional * np.linspace(0.01, 1, 20)[:, None]
    metrics = per_jet_metrics.compute_tag_metrics(joint)
    np.testing.assert_allclose(metrics["flavour_probabilities"], conditional)
    for name, expected in per_jet_metrics.compute_tag_metrics(conditional).items():
        np.testing.assert_allclose(metrics[name], expected)


@st.composite
def labelled_trees(draw):
    parents = [-1]
    path = [0]
    for node in range(1, draw(st.integers(1, 8))):
        path = [*path[: draw(st.integers(1, len(path)))], node]
        parents.append(path[-2])
    return parents, [draw(st.integers(0, 2)) for _ in parents]


@given(labelled_trees(), labelled_trees())
def test_edit_distance_matches_the_recursive_definition(first, second):
    def to_nested(parents, labels, node=0):
        children = [child for child, parent in enumerate(parents) if parent == node]
        return labels[node], tuple(to_nested(parents, labels, child) for child in children)

    @cache
    def compute_distance(left, right):
        if not left or not right:
            return sum(1 + compute_distance(children, ()) for _, children in left + right)
        left_label, left_children = left[-1]
        right_label, right_children = right[-1]
        subtree_distance = compute_distance(left_children, right_children) + (left_label != right_label)
        return min(
            compute_distance(left[:-1] + left_children, right) + 1,
            compute_distance(left, right[:-1] + right_children) + 1,
            compute_distance(left[:-1], right[:-1]) + subtree_distance,
        )

    trees = (
        Jagged.from_counts([len(parents)], {"parent": np.array(parents), "pid": np.array(labels)})
        for parents, labels in (first, second)
    )
    assert compute_edit_distances(*trees) == compute_distance((to_nested(*first),), (to_nested(*second),))


def compute_lca_heights_with_sets(tree, links):
    def find_hardest_leaf(link):
        leaves = [index for index, node in enumerate(tree) if node["constituent"] == link]
        return max(leaves, key=lambda index: get_pt(tree[index]), default=0)

    def list_ancestors(node):
        return [node, *list_ancestors(tree[node]["parent"])] if node > 0 else []

    ancestors = {link: list_ancestors(find_hardest_leaf(link)) for link in links}
    groups = {frozenset(link for link in links if node in ancestors[link]) for node in range(1, len(tree))}

    def compute_height(group):
        return max((1 + compute_height(subgroup) for subgroup in groups if subgroup and subgroup < group), default=0)

    common_groups = ([group for group in groups if {*pair} <= group] for pair in itertools.combinations(links, 2))
    return [compute_height(min(common, key=len)) if common else -1 for common in common_groups]


def test_correct_pairs_match_a_set_based_definition(jets, jet_trees):
    copied = baselines.build_copied_trees(jet_trees.reco)
    all_counts = zip(*count_correct_pairs(jet_trees.truth, copied, jet_trees.reco), strict=True)
    for truth, tree, counts in zip(jets.truth[:150].tolist(), copied.to_awkward().tolist(), all_counts, strict=False):
        links = sorted({node["constituent"] for node in truth} - {-1})
        is_correct = np.equal(compute_lca_heights_with_sets(truth, links), compute_lca_heights_with_sets(tree, links))
        assert counts == (len(links), is_correct.sum())


@pytest.mark.parametrize(
    ("products", "mode"),
    [
        ("e+ * nu_e * nu_taubar *", "e"),
        ("mu+ * nu_mu * nu_taubar * gamma *", "mu"),
        ("K+ * nu_taubar *", "h"),
        ("pi+ * Kbar0( K_S0( pi+ * pi- * ) ) nu_taubar *", "h"),
        ("rho+( pi+ * pi0( e+ * e- * gamma * ) ) nu_taubar *", "h_pi0"),
        ("pi+ * pi0( gamma * gamma * ) pi0( gamma * gamma * ) pi0( gamma * gamma * ) nu_taubar *", "h_2pi0"),
        ("pi+ * pi+ * pi- * nu_taubar *", "3h"),
        ("pi+ * omega( pi+ * pi- * pi0( gamma * gamma * ) ) nu_taubar *", "3h_pi0"),
        ("pi+ * pi+ * pi- * pi+ * pi- * nu_taubar *", "other"),
    ],
)
def test_tau_modes(compact, products, mode):
    assert MODES[find_tau_modes(parse_truth_tree(compact, f"gamma * tau+( flight=1.35 {products} )"))[0]] == mode
    assert find_tau_modes(parse_truth_tree(compact, "pi+ *")) == -1


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("@0 pi+ * pi0( @1 gamma * @1 gamma * ) K0( K_L0 * )", True),
        ("pi0( gamma * e+ * )", False),
        ("pi0( gamma * nu_e * )", False),
        ("pi0( pi+ * pi- * )", False),
        ("pi0( gamma * )", False),
        ("phi( K_S0( pi+ * pi- * ) K_L0 * ) K*+( K_L0 * pi+ * )", True),
        ("K*+( pi+ * pi0( gamma * gamma * ) )", False),
        ("rho+( K_L0 * pi+ * )", False),
        ("@0 pi+ * @0 K+ *", False),
        ("@0 pi- *", False),
        ("@1 nu_e *", False),
    ],
)
def test_validity(compact, source_reco, text, is_valid):
    assert find_valid_trees(parse_truth_tree(compact, text), source_reco, load_builtin_species()) == is_valid


@pytest.mark.parametrize(("pid", "is_valid"), [(511, True), (531, True), (313, False)])
def test_only_mixing_mesons_may_become_their_antiparticle(source_reco, pid, is_valid):
    columns = {"parent": [-1, 0, 1, 2, 2], "pid": [5, pid, -pid, -321, 211], "charge": [0, 0, 0, -1, 1]}
    tree = Jagged.from_counts(
        [5], {name: np.array(columns[name]) for name in columns} | {"constituent": np.full(5, -1)}
    )
    assert find_valid_trees(tree, source_reco, load_builtin_species()) == is_valid


def test_generated_decays_are_valid(jet_trees):
    unlinked_truth = jet_trees.truth.replace(constituent=np.full(jet_trees.truth.size, -1))
    assert find_valid_trees(unlinked_truth, jet_trees.reco, load_builtin_species()).mean() > 0.98


def test_the_baselines_reach_their_documented_scores(jet_trees):
    truth = per_jet_metrics.compute_truth_metrics(jet_trees)
    baseline = per_jet_metrics.compute_baseline_metrics(jet_trees)
    sections = scores.compute_scores(create_sample(np.ones(len(jet_trees.reco))), truth, baseline)
    results = {
        name: summarize_replicas(replicas) for section in sections.values() for name, replicas in section.items()
    }
    expected = {"particle_f1": 0.68, "decay_f1": 0.22, "tau_mode_accuracy": 0.88, "truth_pt_resolution": 0.17}
    for name, value in expected.items():
        assert results[name]["value"] == pytest.approx(value, abs=3 * results[name]["error"])
    assert results["b_vs_light_auc"]["value"] > 0.8


@pytest.fixture(scope="module")
def weighted_jets():
    """The flavour, integer weight and b discriminant of 4,000 jets."""
    rng = np.random.default_rng(0)
    flavour = rng.choice([5, 4], 4000)
    weights = rng.integers(0, 4, len(flavour))
    return flavour, weights, rng.normal(flavour)


def test_weighted_statistics_match_repeated_jets(weighted_jets):
    flavour, weights, discriminant = weighted_jets
    sample = create_sample(weights)
    assert sample.compute_mean(discriminant)[NOMINAL] == pytest.approx(np.average(discriminant, weights=weights))
    expected_quantile = np.quantile(discriminant.repeat(weights), 0.3, method="inverted_cdf")
    assert sample.compute_quantiles(discriminant, [0.3])[NOMINAL] == expected_quantile
    predicted = {"score_b": discriminant, "score_c": -discriminant}
    results = dict(scores.compute_tagging_scores(sample, {"flavour": flavour}, predicted))
    expected_auc = roc_auc_score(flavour, discriminant, sample_weight=weights)
    assert results["b_vs_c_auc"][NOMINAL] == pytest.approx(expected_auc, abs=0.001)
    threshold = np.quantile(discriminant[flavour == 5].repeat(weights[flavour == 5]), 0.3)
    mistag_rate = np.average(discriminant[flavour == 4] > threshold, weights=weights[flavour == 4])
    assert results["b_vs_c_rejection"][NOMINAL] == pytest.approx(1 / mistag_rate, rel=0.01)


def test_bootstrap_errors(weighted_jets):
    flavour, weights, discriminant = weighted_jets
    sample = create_sample(weights)
    expected_error = discriminant.std() / np.sqrt(sample.effective_size)
    assert summarize_replicas(sample.compute_mean(discriminant))["error"] == pytest.approx(expected_error, rel=0.2)
    # Two equal jets of one event hold no more information than one.
    doubled = BootstrapSample.from_events(weights.repeat(2), np.arange(len(weights)).repeat(2))
    assert summarize_replicas(doubled.compute_mean(discriminant.repeat(2)))["error"] == pytest.approx(
        expected_error, rel=0.2
    )
    assert summarize_replicas(sample.where(flavour == 0).compute_mean(discriminant)) == {"value": None, "error": None}
    mistag_rates = create_sample(np.ones(1000)).compute_mean(np.arange(1000) == 0)
    rejection = summarize_replicas(scores.compute_rejection(mistag_rates))
    assert rejection == pytest.approx({"value": 1000, "error": 1000}, rel=0.1)


def test_a_negative_weight_cancels_a_positive_one():
    weights = np.array([1.0, 1, 2, -2])
    sample = create_sample(weights)
    assert sample.compute_mean(np.array([1.0, 3, 50, 50]))[NOMINAL] == 2
    assert sample.effective_size == pytest.approx(0.4)
    assert sample.where(weights < 0).effective_size == 0
    assert summarize_weights(weights) == {"negative_jets": 1, "jets_with_half_the_weight": 2}


def test_the_shifts_have_their_stated_sizes(jets):
    def get_leaves(batch):
        return ak.flatten(batch.reco[batch.reco.pid != 0])

    nominal = get_leaves(jets)
    shifted_jets = {
        name: shifts.apply_shift(jets, shift, 0.0, np.random.default_rng(1)) for name, shift in shifts.SHIFTS.items()
    }
    smeared, thinned, scaled, _ = map(get_leaves, shifted_jets.values())
    assert np.nanstd(ak.to_numpy((smeared.d0 - nominal.d0) / nominal.d0_err)) == pytest.approx(0.663, abs=0.03)
    assert (len(nominal) - len(thinned)) / ak.sum(nominal.charge != 0) == pytest.approx(0.02, abs=0.007)
    for is_neutral, factor in ((True, 1.03), (False, 1)):
        after, before = (ak.sum(leaves.energy[(leaves.charge == 0) == is_neutral]) for leaves in (scaled, nominal))
        assert after / before == pytest.approx(factor, rel=1e-4)
    thinned_jets = shifted_jets["2% of tracks lost"]
    linked = thinned_jets.truth[(thinned_jets.truth.constituent >= 0) & (thinned_jets.truth.charge != 0)]
    assert ak.mean(thinned_jets.reco[linked.constituent].charge == linked.charge) > 0.9
    assert len(jettok.JetTokenizer()(thinned_jets, text_target=thinned_jets)["labels"]) == len(jets)


def test_resonance_nodes_do_not_change_the_scores(jets):
    def insert_higgs(tree):
        root, *particles = tree
        higgs = root | {"parent": 0, "pid": 25}
        return [root, higgs, *(node | {"parent": node["parent"] + 1} for node in particles)]

    def compute_all_scores(trees):
        columns = {name: b_jets[name] for name in ("reco", "file", "entry")} | {"truth": trees, "tree": trees}
        columns |= dict.fromkeys(("weight", "p_b", "p_c", "p_tau", "p_g", "p_uds"), np.ones(len(trees)))
        per_jet = measure_predictions(ak.zip(columns, depth_limit=1), load_builtin_species())
        return compute_scores_with_baselines(per_jet.sample, per_jet)

    b_jets = jets[jets.flavour == 5][:20]
    expected = compute_all_scores(b_jets.truth)
    assert expected["valid_trees"]["value"] > 0
    assert compute_all_scores(ak.Array(list(map(insert_higgs, b_jets.truth.tolist())))) == expected
