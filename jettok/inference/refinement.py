"""Refines one generated tree until it scores like the consensus of many: corrected momenta, confidences and pruning.

Children are generated in order of pT, so a leaf's momentum is conditioned on a guessed order, which biases it. The
correction removes that bias, mostly by moving the leaf towards its constituent.
"""

import numpy as np
import torch

from jettok.inference.consensus import DECAY_THRESHOLD, share_mixing_confidences, sum_truth_leaves
from jettok.inference.refinement_features import (
    LeafInputs,
    compute_decay_features,
    compute_leaf_inputs,
    sum_token_scores,
)
from jettok.jagged import Jagged
from jettok.modeling.constraints.tables import K0_SIGN_EXCEPTIONS
from jettok.modeling.layers.refinement_heads import RefinementHeads
from jettok.physics.kinematics import P4, compute_mass, from_pt_eta_phi, to_p4_columns, to_pt_eta_phi
from jettok.tokenization.codec import decode_trees
from jettok.tokenization.compact import CompactScheme
from jettok.trees.matching import is_decay, is_visible_leaf
from jettok.trees.traversal import find_nearest_ancestors, remove_nodes

MIN_BROAD_MASS_RANGE = 0.02  # GeV, between a species' minimum and maximum mass


@torch.inference_mode()
def correct_leaves(heads: RefinementHeads, trees: Jagged, inputs: LeafInputs) -> Jagged:
    corrections = heads.predict_corrections(torch.from_numpy(inputs.features), torch.from_numpy(inputs.residuals))
    log_pt_shift, eta_shift, phi_shift = corrections.cpu().numpy().T
    p4 = trees.stack(P4)
    pt, eta, phi = to_pt_eta_phi(p4[inputs.leaves])
    mass = compute_mass(p4[inputs.leaves])
    p4[inputs.leaves] = from_pt_eta_phi(pt * np.exp(log_pt_shift), eta + eta_shift, phi + phi_shift, mass)
    return sum_truth_leaves(trees.replace(**to_p4_columns(p4)))


def prune_trees(trees: Jagged, scheme: CompactScheme) -> Jagged:
    """Replace decays of low `confidence` by their products: primaries from the top down, and broad resonances.

    Hadrons with a flight length and taus stay, since they carry the jet's flavour. Visible primaries that neither
    decay nor link to a constituent are removed. Every remaining decay keeps its leaves, so the tree stays valid.
    """
    species = scheme.species
    has_low_confidence = (trees["confidence"] < DECAY_THRESHOLD) & ~scheme.displaced.is_listed(trees["pid"])
    ancestors = find_nearest_ancestors(trees, ~has_low_confidence)
    is_primary = (ancestors >= 0) & (trees["parent"][ancestors] < 0)
    is_broad = (species.max_mass - species.min_mass)[species.index(trees["pid"])] > MIN_BROAD_MASS_RANGE
    is_broad &= ~np.isin(np.abs(trees["pid"]), K0_SIGN_EXCEPTIONS)  # their products are valid only under them
    is_unlinked_leaf = is_visible_leaf(trees) & (trees["constituent"] < 0)
    is_removed = (has_low_confidence & (is_primary | is_broad)) | (is_unlinked_leaf & is_primary)
    return sum_truth_leaves(remove_nodes(trees, is_removed))


@torch.inference_mode()
def decode_refined_trees(heads: RefinementHeads, scheme: CompactScheme, sequences: Jagged, sources: Jagged) -> Jagged:
    """`decode_trees` for one sequence per source, with corrected leaves and a `confidence` for each decay, and pruned.

    Args:
        sequences: With the columns `id` and `log_probability`.
    """
    trees = decode_trees(scheme, sequences, sources)
    scores = sum_token_scores(scheme, sequences, trees)
    features = torch.from_numpy(compute_decay_features(trees, scores, scheme.species))
    confidences = np.full(trees.size, np.nan)
    confidences[is_decay(trees)] = heads.score_decays(features).sigmoid().cpu().numpy()
    trees = correct_leaves(heads, trees, compute_leaf_inputs(trees, scores, decode_trees(scheme, sources, None)))
    return prune_trees(trees.replace(confidence=share_mixing_confidences(trees, confidences)), scheme)
