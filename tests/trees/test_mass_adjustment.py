import numpy as np
from checker import check_tree

from jettok.jagged import Jagged
from jettok.physics.kinematics import P4
from jettok.physics.species import load_builtin_species
from jettok.trees.masses import adjust_masses
from jettok.trees.matching import count_matches, select_decays
from jettok.trees.schema import TRUTH_DTYPES, use_float64_momenta
from jettok.trees.traversal import get_leaf_mask, sum_leaves


def test_smeared_trees_get_physical_masses_and_stay_matched(jets):
    truth = Jagged.from_awkward(jets.truth[:60], use_float64_momenta(TRUTH_DTYPES))
    scale = np.random.default_rng(0).normal(1, 0.03, truth.size)
    smeared = sum_leaves(truth.replace(**{name: truth[name] * scale for name in P4}), get_leaf_mask(truth))
    adjusted, momentum_shift = adjust_masses(smeared, load_builtin_species())
    for tree in adjusted.to_awkward().to_list():
        check_tree(tree)
    assert 0 < np.mean(momentum_shift) < 0.03
    true_decays = select_decays(truth)
    assert count_matches(true_decays, select_decays(adjusted)).sum() > 0.95 * true_decays.size
