"""The inputs of the refinement heads, shifted and scaled to order 1.

They are the model's own token probabilities and the tree's physics, not hidden states, so that the heads stay usable
when the model is fine-tuned.
"""

from typing import NamedTuple

import numpy as np

from jettok.jagged import Columns, Jagged
from jettok.physics import pdg
from jettok.physics.kinematics import P4, compute_mass, compute_pt, to_pt_eta_phi, wrap_angle
from jettok.physics.species import SpeciesTable
from jettok.tokenization.compact import CompactScheme
from jettok.tokenization.fields import Field
from jettok.trees.matching import is_decay
from jettok.trees.traversal import find_subtree_ends, get_flat_parents, get_leaf_mask, get_root_p4

MIN_LOG_PROBABILITY = -12.0  # the constraints can force a token that the model rules out
MIN_PT = 1e-3  # GeV


def sum_token_scores(scheme: CompactScheme, sequences: Jagged, trees: Jagged) -> Columns:
    """For each node, the log-probabilities of its tokens: those that open and close it, and its bins.

    Args:
        sequences: With the columns `id` and `log_probability`.
        trees: What `decode_trees` gives for them, with the nodes still in the order of the tokens.
    """
    ids = sequences["id"]
    scores = np.maximum(sequences["log_probability"], MIN_LOG_PROBABILITY)

    def is_in(*fields: Field) -> np.ndarray:
        return np.any([(ids >= field.start) & (ids < field.stop) for field in fields], axis=0)

    is_link = is_in(scheme.link)
    is_opening = is_link | is_in(scheme.flavour, scheme.prompt, scheme.displaced, scheme.leaf)
    nodes = np.maximum(np.cumsum(is_opening & ~np.roll(is_link, 1)) - 1, 0)
    masks = {"opening": is_opening, "pt": is_in(scheme.z), "angles": is_in(scheme.eta, scheme.phi)}
    sums = {name: np.bincount(nodes, scores * mask, trees.size) for name, mask in masks.items()}
    inner_nodes = np.flatnonzero(~get_leaf_mask(trees) | (trees["parent"] < 0))
    post_order = inner_nodes[np.lexsort((-inner_nodes, find_subtree_ends(trees)[inner_nodes]))]
    sums["closing"] = np.zeros(trees.size)
    sums["closing"][post_order] = scores[ids == scheme.tokens.index(")")]
    return sums


def subtract_momenta(p4: np.ndarray, other_p4: np.ndarray) -> np.ndarray:
    """The differences in log pT, eta and phi, (n, 3)."""
    (pt, eta, phi), (other_pt, other_eta, other_phi) = to_pt_eta_phi(p4), to_pt_eta_phi(other_p4)
    return np.column_stack([np.log(pt / other_pt), eta - other_eta, wrap_angle(phi - other_phi)])


class LeafInputs(NamedTuple):
    """For the leaves that have a constituent to themselves. `leaves` and `constituents` are flat node indices."""

    leaves: np.ndarray
    constituents: np.ndarray
    features: np.ndarray  # (leaves, features)
    residuals: np.ndarray  # (leaves, 3): the constituent's log pT, eta and phi minus the leaf's


def compute_leaf_inputs(trees: Jagged, scores: Columns, reco: Jagged) -> LeafInputs:
    """`scores` is from `sum_token_scores`, and `reco` has the decoded source of each tree."""
    leaves = np.flatnonzero(trees["constituent"] >= 0)
    constituents = reco.starts[trees.row[leaves]] + trees["constituent"][leaves]
    is_only_link = np.bincount(constituents)[constituents] == 1
    leaves = leaves[is_only_link]
    constituents = constituents[is_only_link]
    rows = trees.row[leaves]
    measured_p4 = reco.stack(P4, constituents)
    pt, eta, _ = to_pt_eta_phi(measured_p4)
    residuals = subtract_momenta(measured_p4, trees.stack(P4, leaves))
    is_track = np.nan_to_num(reco["charge"][constituents]) != 0
    is_photon = reco["pid"][constituents] == pdg.PHOTON
    groups = 3 * rows + np.select([is_track, is_photon], [1, 2])

    def average_in_class(values: np.ndarray) -> np.ndarray:
        """Over the tree's tracks, photons or neutral hadrons, which tells the detector's response and resolution."""
        return np.bincount(groups, values)[groups] / np.bincount(groups)[groups]

    pt_residual = np.arcsinh(residuals[:, 0] / 0.05)
    features = [
        pt_residual,
        np.abs(pt_residual),
        *np.arcsinh(np.abs(residuals[:, 1:].T) / 0.01),
        np.log(pt) - 1,
        np.log(pt / compute_pt(get_root_p4(reco))[rows]) + 2,
        np.abs(eta) - 1,
        is_track,
        is_photon,
        pdg.is_hadron(trees["pid"][leaves]),
        trees["charge"][leaves] != 0,
        trees["parent"][leaves] == 0,
        trees["parent"][leaves] == trees.position[leaves] - 1,  # the hardest product
        scores["opening"][leaves],
        scores["pt"][leaves] + 2,
        scores["angles"][leaves] / 2 + 1,
        average_in_class(pt_residual),
        average_in_class(scores["pt"][leaves]) + 2,
        np.log(trees.counts[rows]) - 3,
    ]
    return LeafInputs(leaves, constituents, np.column_stack(features).astype(np.float32), residuals)


def compute_decay_features(trees: Jagged, scores: Columns, species: SpeciesTable) -> np.ndarray:
    """(decays, features). `scores` is from `sum_token_scores`."""
    decays = np.flatnonzero(is_decay(trees))
    parents = get_flat_parents(trees)
    ends = find_subtree_ends(trees)[decays]
    roots = trees.starts[trees.row[decays]]
    p4 = trees.stack(P4)
    pt = np.maximum(compute_pt(p4), MIN_PT)
    is_leaf = get_leaf_mask(trees)
    is_linked = trees["constituent"] >= 0

    def sum_products(values: np.ndarray) -> np.ndarray:
        return np.bincount(parents + 1, values, trees.size + 1)[decays + 1]

    def sum_subtrees(values: np.ndarray) -> np.ndarray:
        cumulative = np.append(0, np.cumsum(values))
        return cumulative[ends] - cumulative[decays]

    def average_leaves(values: np.ndarray) -> np.ndarray:
        return sum_subtrees(values * pt * is_leaf) / sum_subtrees(pt * is_leaf)

    pid = trees["pid"][decays]
    entry = species.index(pid)
    leaf_count = sum_subtrees(is_leaf)
    features = [
        scores["opening"][decays] / 2,
        scores["closing"][decays],
        -np.log1p(-sum_products(scores["opening"])),
        sum_subtrees(scores["opening"] + scores["closing"]) / leaf_count,
        scores["opening"][decays + 1],
        scores["opening"][parents[decays]] / 2,
        average_leaves(scores["opening"]),
        average_leaves(scores["pt"]) + 2,
        average_leaves(scores["angles"]) / 2 + 1,
        average_leaves(is_linked),
        average_leaves(is_linked & (trees["charge"] != 0)),
        average_leaves(pdg.is_invisible(trees["pid"])),
        average_leaves(pdg.is_hadron(trees["pid"]) & (trees["charge"] == 0)),
        np.log(leaf_count),
        np.log1p(sum_subtrees(is_linked)),
        np.log(sum_products(np.ones(trees.size))),
        np.log(pt[decays]) - 1.5,
        np.log(pt[decays] / pt[roots]) + 2,
        np.log(pt[decays] / pt[parents[decays]]) + 1,
        np.log(trees.counts[trees.row[decays]]) - 3,
        trees["parent"][decays] == 0,
        np.log(species.mass[entry]),
        np.log1p(species.ctau[entry] * 1e3) / 4,
        np.log1p(10 * (species.max_mass - species.min_mass)[entry]),
        np.clip(np.log(np.maximum(compute_mass(p4[decays]), MIN_PT) / species.mass[entry]), -2, 2) * 2,
        np.log1p(np.nan_to_num(trees["flight"][decays])),
        np.abs(trees["charge"][decays]),
        np.abs(pdg.get_baryon_number(pid)),
        pid == pdg.PI_ZERO,
        np.maximum(pdg.get_heaviest_quark(pid) - 2, 0),
        pdg.is_hadron(pid) * (np.abs(pid) % 10 - 1) / 2,  # the spin
    ]
    return np.column_stack(features).astype(np.float32)
