"""examples/boosted_resonances.py at a small size, against plain loops."""

import math

import pytest
from checker import PYTHIA, check_tree, compute_node_mass, get_children
from test_examples import run_example  # noqa: F401

import jettok


def compute_soft_drop_mass(reco):
    """Descend a Cambridge/Aachen tree along its harder branch to the first splitting with z above 0.1."""
    index = 0
    while children := get_children(reco)[index]:
        harder_pt, softer_pt = (math.hypot(child["px"], child["py"]) for child in children)
        if softer_pt > 0.1 * (harder_pt + softer_pt):
            break
        index += 1
    return compute_node_mass(reco[index])


def has_top_decay(tree):
    tops = [products for node, products in zip(tree, get_children(tree), strict=True) if abs(node["pid"]) == 6]
    pids = [abs(product["pid"]) for product in tops[0]] if tops else []
    return 24 in pids and any(abs(PYTHIA.particleData.heaviestQuark(pid)) == 5 for pid in pids)


@pytest.mark.full
def test_boosted_resonances_trains_and_compares_masses(run, run_example):  # noqa: F811
    for directory, seed in (("train", 1), ("test", 2)):
        options = ("--process", "top,hbb,qcd", "--resonances", "--seed", seed, "--workers", 1)
        run("simulate", "--out", directory, "--jets", 12, *options)
    variables, output = run_example("boosted_resonances.py", "train", "test", "model", "--steps", 2)
    rows = variables["rows"]
    assert "H0(" in jettok.JetTokenizer.from_pretrained("model").get_vocab()
    assert "H -> bb" in output
    for tree, reco in zip(rows.tree.tolist(), rows.reco.tolist(), strict=True):
        check_tree(tree, reco, masses=False)
    expected_masses = [compute_soft_drop_mass(reco) for reco in rows.reco.tolist()]
    assert variables["soft_drop_mass"] == pytest.approx(expected_masses, rel=1e-3, abs=0.5)
    _, is_top_decay = variables["find_resonance"](rows.truth, 6)
    assert is_top_decay.any()
    assert is_top_decay.tolist() == [has_top_decay(tree) for tree in rows.truth.tolist()]
