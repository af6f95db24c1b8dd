"""A predicted neutral B meson must fit its products, as a true one does."""

import awkward as ak
import pytest
from token_trees import parse_truth_tree
from transformers import pipeline

import jettok
from jettok.jets.mixing import split_mixed_mesons

B0_PRODUCTS = "D*-( Dbar0( flight=? K+ * pi- * ) pi- * ) mu+ * nu_mu *"
BS_PRODUCTS = "D_s-( flight=? K+ * K- * pi- * ) mu+ * nu_mu *"


@pytest.mark.parametrize(
    ("generated", "expected"),
    [
        (["B0"], ["B0"]),
        (["Bbar0"], ["Bbar0", "B0"]),
        (["Bbar0", "B0"], ["Bbar0", "B0"]),
        (["B0", "Bbar0"], ["B0"]),
        (["B_s0"], ["B_s0"]),
        (["B_sbar0"], ["B_sbar0", "B_s0"]),
        (["B_sbar0", "B_s0"], ["B_sbar0", "B_s0"]),
        (["B_s0", "B_sbar0"], ["B_s0"]),
    ],
)
def test_generated_meson_is_split_or_merged_to_fit_its_products(compact, generated, expected):
    def parse_chain(names):
        openings = " ".join(f"{name}( flight=?" for name in names)
        products = BS_PRODUCTS if "_s" in names[0] else B0_PRODUCTS
        return parse_truth_tree(compact, f"pi+ * {openings} {products}{' )' * len(names)} pi0( gamma * gamma * )")

    trees = split_mixed_mesons(parse_chain(generated))
    expected_trees = parse_chain(expected)
    assert list(trees.columns) == list(expected_trees.columns)
    for name in ("pid", "parent", "px"):
        assert trees[name].tolist() == pytest.approx(expected_trees[name].tolist())


def test_sampled_semileptonic_b_decays_have_the_parents_lepton_charge(jets):
    rows = pipeline("jet-to-tree", model=jettok.pretrained_path())(jets[jets.flavour == 5][:20], samples=16)
    pairs = []
    for tree in ak.flatten(rows.samples).tolist():
        for index, meson in enumerate(tree):
            neutrinos = [node["pid"] for node in tree if node["parent"] == index and abs(node["pid"]) in (12, 14)]
            if abs(meson["pid"]) in (511, 531) and len(neutrinos) == 1:  # a neutrino pair fits either flavour
                pairs.append((meson["pid"], neutrinos[0]))
    assert len(pairs) > 10
    assert all(meson * neutrino > 0 for meson, neutrino in pairs)
