"""The consensus, confidences, alternatives and intervals, and the agreement of a row's tree with its tags."""

import collections

import awkward as ak
import numpy as np
import pytest
from checker import check_tree, get_children
from token_trees import parse_truth_tree

import jettok
from jettok.inference import translator
from jettok.inference.checkpoint import load_checkpoint
from jettok.inference.consensus import build_consensus, compute_confidences
from jettok.inference.predictor import Predictor
from jettok.inference.settings import Decoding
from jettok.inference.uncertainty import estimate_median_error, list_alternatives
from jettok.jagged import Jagged
from jettok.physics.pdg import FLAVOURS
from jettok.tokenization.inputs import extract_trees
from jettok.trees.masses import adjust_masses
from jettok.trees.taus import MODES, find_tau_modes

PI0 = "pi0( @1 gamma * @1 gamma * )"


@pytest.fixture(scope="module")
def shipped_model():
    return load_checkpoint("shipped")[0]


def get_chain(tree, node=0):
    subchains = sorted(get_chain(tree, index) for index, child in enumerate(tree) if child["parent"] == node)
    return tree[node]["pid"], tree[node]["constituent"], tuple(subchains)


def parse_trees(tokenizer, *texts):
    return Jagged.concatenate([parse_truth_tree(tokenizer, text) for text in texts])


def test_the_consensus_combines_the_best_primaries(compact):
    samples = parse_trees(compact, *[f"@0 pi+ * {PI0}"] * 3, "@0 K+ * @1 gamma *")
    candidates = parse_trees(compact, "@0 pi+ * @1 K_L0 * n0 *", f"K*+( @0 K+ * K_L0 * ) {PI0}", "@0 e+ *")
    consensus = build_consensus(candidates, samples, 1)
    (tree,) = consensus.to_awkward().tolist()
    check_tree(tree, masses=False)
    assert get_chain(tree) == get_chain(samples.to_awkward()[0].tolist())
    assert np.nan_to_num(compute_confidences(consensus, samples)).tolist() == [0, 0.75, 0, 0, 0]


def test_the_consensus_has_exactly_one_tau_if_each_candidate_has(compact):
    samples = parse_trees(compact, *[f"@0 pi+ * {PI0}"] * 4)
    linked_tau = "tau+( flight=1.35 @0 pi+ * nu_taubar * )"
    unlinked_tau = "tau+( flight=1.35 K+ * nu_taubar * )"
    candidates = parse_trees(compact, f"{linked_tau} {PI0}", f"{unlinked_tau} @0 pi+ *")
    assert np.sum(np.abs(build_consensus(candidates, samples, 1)["pid"][1:]) == 15) == 1


@pytest.mark.parametrize("has_links", [True, False])
def test_the_consensus_of_equal_trees_is_that_tree(jets, has_links):
    truth = extract_trees(jets[:50], "truth")
    truth = truth if has_links else truth.replace(constituent=np.full(truth.size, -1))
    copies = truth.take(np.arange(50).repeat(4))
    consensus = build_consensus(copies, copies, 50)
    assert [*map(get_chain, consensus.to_awkward().tolist())] == [*map(get_chain, truth.to_awkward().tolist())]


def test_alternatives_merge_trees_that_differ_in_child_order(compact):
    trees = parse_trees(compact, "@0 K+ *", f"@0 pi+ * {PI0}", f"{PI0} @0 pi+ *", "K+ *")
    (alternatives,) = list_alternatives(trees, np.full((1, 4), 0.25)).tolist()
    assert [(len(entry["tree"]), entry["probability"]) for entry in alternatives] == [(5, 0.5), (2, 0.25), (2, 0.25)]


def test_the_mass_fit_moves_the_neutrino_more_than_the_track(compact):
    tree = parse_truth_tree(compact, "tau+( flight=1.35 @0 pi+ * nu_taubar z=0.356 eta=0.005 phi=0.005 )")
    adjusted, _ = adjust_masses(tree, compact.token_scheme.species)
    check_tree(adjusted.to_awkward()[0].tolist())
    phi_shifts = np.abs(np.arctan2(adjusted["py"], adjusted["px"]) - np.arctan2(tree["py"], tree["px"]))
    *_, track_shift, neutrino_shift = phi_shifts
    assert track_shift < 0.002 < 0.03 < neutrino_shift


@pytest.mark.parametrize("sample_count", [6, 7, 16, 64])
@pytest.mark.parametrize("distribution", ["normal", "lognormal", "exponential"])
def test_intervals_cover_68_percent_of_further_draws(distribution, sample_count):
    draws = getattr(np.random.default_rng(0), distribution)(size=(20_000, sample_count + 1))
    truth, samples = np.split(draws, [1], axis=1)
    is_covered = np.abs(truth.ravel() - np.median(samples, axis=1)) <= estimate_median_error(samples)
    assert 0.655 < is_covered.mean() < 0.705


def test_samples_give_the_alternatives_and_confidences(shipped_model, jets):
    rows = Predictor(shipped_model, Decoding(samples=12))(jets[:24]).tolist()
    for row in rows:
        check_tree(row["tree"], row["reco"])
        chain_counts = collections.Counter(map(get_chain, row["samples"]))
        probabilities = {get_chain(entry["tree"]): entry["probability"] for entry in row["alternatives"]}
        assert probabilities == pytest.approx({chain: count / 12 for chain, count in chain_counts.items()})
        assert list(probabilities.values()) == sorted(probabilities.values(), reverse=True)
        for node, products in list(zip(row["tree"], get_children(row["tree"]), strict=True))[1:]:
            assert 0 <= node["confidence"] <= 1 + 1e-9 if products else np.isnan(node["confidence"])
        assert (row["tau_modes"] is None) == (row["p_tau"] < 0.02 * (1 - row["p_unknown"]))
        assert row["tau_modes"] is None or sum(row["tau_modes"].values()) == pytest.approx(1)
    assert any(row["tau_modes"] for row in rows)


def test_beams_are_distinct_chains_with_the_frequencies_of_sampling(shipped_model, jets):
    taus = jets[(jets.flavour == 15) & (ak.num(jets.reco) < 6)][:5]
    beam_rows = Predictor(shipped_model, Decoding(beams=8, samples=0))(taus).tolist()
    sample_rows = Predictor(shipped_model, Decoding(samples=200))(taus).tolist()
    for beam_row, sample_row in zip(beam_rows, sample_rows, strict=True):
        alternatives = beam_row["alternatives"]
        assert len(alternatives) > 1
        assert (
            sum(entry["probability"] for entry in alternatives) <= beam_row[f"p_{FLAVOURS[beam_row['tree'][0]['pid']]}"]
        )
        assert get_chain(beam_row["tree"]) in [get_chain(entry["tree"]) for entry in alternatives]
        frequency = [*map(get_chain, sample_row["samples"])].count(get_chain(alternatives[0]["tree"])) / 200
        assert alternatives[0]["probability"] == pytest.approx(frequency, abs=0.15)


def test_random_numbers_depend_only_on_the_jet_and_the_seed(shipped_model, jets):
    def sample_chains(batch, seed=0):
        rows = Predictor(shipped_model, Decoding(samples=3, seed=seed))(batch)
        return [list(map(get_chain, samples)) for samples in rows.samples.tolist()]

    assert sample_chains(jets[:6])[4:] == sample_chains(jets[4:6]) != sample_chains(jets[4:6], seed=1)


@pytest.mark.parametrize(
    "decoding",
    [Decoding(samples=4), Decoding(samples=0), Decoding(beams=2, samples=0), Decoding(beams=2, samples=1)],
    ids=["consensus", "greedy", "beams", "beams and samples"],
)
def test_the_tree_has_the_likeliest_flavour_and_tau_mode(shipped_model, jets, decoding):
    small_jets = jets[ak.num(jets.reco) < 12]
    batch = ak.concatenate([small_jets[small_jets.flavour == 15][:40], small_jets[small_jets.flavour != 15][:15]])
    rows = Predictor(shipped_model, decoding)(batch)
    tree_modes = find_tau_modes(extract_trees(ak.zip({"truth": rows.tree}, depth_limit=1), "truth"))
    assert ak.sum(rows.p_tau > 0.5) > 20
    for row, tree_mode in zip(rows.tolist(), tree_modes, strict=True):
        flavour = max(FLAVOURS, key=lambda code: row[f"p_{FLAVOURS[code]}"])
        assert row["tree"][0]["pid"] == flavour
        if flavour == 15:
            assert tree_mode >= 0
        if flavour == 15 and "tau_modes" in row:
            assert row["tau_modes"][MODES[tree_mode]] == max(row["tau_modes"].values())


@pytest.fixture
def force_direct_heads(monkeypatch):
    """Make every jet a tau with one mode and a visible pT of 7 +- 2 GeV, as if direct heads had said so."""
    compute_tags_in_batches = translator.compute_tags_in_batches

    def force_mode(mode):
        def compute_forced_tags(model, sources):
            values = {f"p_{name}": float(name == "tau") for name in FLAVOURS.values()}
            values |= {"visible_pt": 7.0, "visible_pt_err": 2.0}
            tags = compute_tags_in_batches(model, sources) | {
                name: np.full(len(sources), values[name]) for name in values
            }
            return tags | {"tau_modes": np.eye(len(MODES))[[MODES.index(mode)] * len(sources)]}

        monkeypatch.setattr(translator, "compute_tags_in_batches", compute_forced_tags)

    return force_mode


@pytest.mark.parametrize("decoding", [Decoding(samples=6), Decoding(samples=0), Decoding(tags_only=True)])
def test_direct_heads_replace_the_sample_estimates(shipped_model, jets, force_direct_heads, decoding):
    force_direct_heads("h_2pi0")
    taus = jets[jets.flavour == 15]
    rows = Predictor(shipped_model, decoding)(
        taus[find_tau_modes(extract_trees(taus, "truth")) == MODES.index("h_pi0")][:8]
    )
    assert rows[["visible_pt", "visible_pt_err"]].tolist() == [{"visible_pt": 7, "visible_pt_err": 2}] * 8
    assert rows.tau_modes.h_2pi0.tolist() == [1] * 8
    if not decoding.tags_only:
        tree_modes = find_tau_modes(extract_trees(ak.zip({"truth": rows.tree}, depth_limit=1), "truth"))
        has_mode = tree_modes == MODES.index("h_2pi0")
        assert has_mode.sum() >= 3  # the decoder alone prefers the true mode
        assert ["tree lacks" in status for status in rows.status.tolist()] == (~has_mode).tolist()


def test_an_unreachable_tau_mode_shows_in_the_status(shipped_model, jets, force_direct_heads):
    force_direct_heads("3h_pi0")
    muons = jets[(jets.flavour == 15) & (ak.num(jets.reco) == 1) & (abs(jets.reco.pid[:, 0]) == 13)][:1]
    (row,) = Predictor(shipped_model, Decoding(samples=0))(muons).tolist()
    assert "tree lacks the likeliest tau mode" in row["status"]
    assert jettok.tau_mode(ak.Array([row["tree"]])).tolist() == ["mu"]
