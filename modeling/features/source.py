"""Features of a reco tree's nodes: the sums and splittings of subjets, and each constituent's neighbours."""

from dataclasses import dataclass

import numpy as np

from jettok.jagged import Jagged, counts_to_offsets
from jettok.modeling.features.columns import CONSTITUENT, NODE_FEATURES, define_columns, to_matrix
from jettok.modeling.features.kinematics import (
    ENERGY,
    Record,
    add_p4,
    compute_mass,
    compute_pt,
    decode_p4,
    kernel,
    scale_angle,
    scale_log,
    store_p4,
    to_pt_eta_phi,
)
from jettok.modeling.features.token_table import CLASS_COUNT, PHOTON_CLASS, TRACK_CLASS, TokenType

MIN_DISPLACED_SIGNIFICANCE = 2.5  # standard deviations
NEARBY_RADIUS = 0.08
PI0_MASS = 0.135
RHO_MASS = 0.775
K_SHORT_MASS = 0.498

# Sums over the constituents below a node.
SUBJET = define_columns(
    ("p4", 4),
    ("displaced_p4", 4),
    ("class_pt", CLASS_COUNT),
    ("class_count", CLASS_COUNT),
    *("charge", "displaced_count", "significance"),
    dtype=np.float64,
)


@dataclass(frozen=True)
class SourceSummary:
    """What the target features need to know about each jet.

    Args:
        node_counts: Each jet's number of encoder positions.
        constituents: A row for each jet, with a `CONSTITUENT` for each link number in the column `record`.
        jet_pt: The decoded header's pT, in GeV.
    """

    node_counts: np.ndarray
    constituents: Jagged
    jet_pt: np.ndarray

    def __len__(self) -> int:
        return len(self.node_counts)

    @property
    def constituent_nodes(self) -> np.ndarray:
        """Each constituent's index among the encoder positions of all jets."""
        first_nodes = counts_to_offsets(self.node_counts)[self.constituents.row]
        return first_nodes + self.constituents["record"]["node"].astype(np.int64)


@kernel
def _describe_subjet(features: Record, subjet: Record, jet_pt: float, jet_eta: float) -> None:
    pt, eta, phi = to_pt_eta_phi(subjet["p4"])
    mass = compute_mass(subjet["p4"])
    scalar_pt = subjet["class_pt"].sum() + 1e-9
    features["log_pt"] = scale_log(pt, 5.0)
    features["log_pt_fraction"] = scale_log(pt / jet_pt, 0.1)
    features["pt_fraction"] = 2 * min(pt / jet_pt, 2)
    features["eta"] = scale_angle(eta)
    features["phi"] = scale_angle(phi)
    features["log_axis_distance"] = scale_log(np.hypot(eta, phi), 0.1)
    features["log_mass"] = scale_log(mass + 0.05, 1.0)
    features["detector_eta"] = min(abs(eta + jet_eta), 3) - 1
    for particle_class in range(CLASS_COUNT):
        features["class_pt_fraction"][particle_class] = subjet["class_pt"][particle_class] / scalar_pt
        features["class_count"][particle_class] = np.log1p(subjet["class_count"][particle_class])
    features["charge"] = np.arcsinh(subjet["charge"])
    features["displaced_count"] = np.log1p(subjet["displaced_count"])
    features["significance_sum"] = np.arcsinh(subjet["significance"] / 2)
    features["displaced_mass"] = np.log1p(compute_mass(subjet["displaced_p4"]))
    features["displaced_pt_fraction"] = 2 * compute_pt(subjet["displaced_p4"]) / scalar_pt
    features["mass"] = np.log1p(mass)
    features["log_jet_pt"] = scale_log(jet_pt, 50.0)


@kernel
def _describe_splitting(features: Record, subjet: Record, parent: Record, depth: int) -> None:
    pt, eta, phi = to_pt_eta_phi(subjet["p4"])
    sibling_pt, sibling_eta, sibling_phi = to_pt_eta_phi(add_p4(parent["p4"], subjet["p4"], -1.0))
    angle = np.hypot(eta - sibling_eta, phi - sibling_phi)
    features["log_splitting_angle"] = scale_log(angle, 0.1)
    features["log_kt"] = scale_log(min(pt, sibling_pt) * angle, 0.3)
    features["pt_balance"] = 2 * pt / (pt + sibling_pt + 1e-9) - 1
    features["log_parent_mass"] = scale_log(compute_mass(parent["p4"]) + 0.05, 1.0)
    features["depth"] = np.log1p(depth) - 1
    features["has_sibling"] = 1


@kernel
def _score_mass(mass: float, expected_mass: float, relative_width: float) -> float:
    return 1 / (1 + ((mass - expected_mass) / (relative_width * expected_mass)) ** 2)


@kernel
def _describe_neighbours(features: Record, index: int, constituents: np.ndarray) -> None:
    constituent = constituents[index]
    nearest_distances = np.ones(CLASS_COUNT)
    harder_count = 0
    nearby_pt = 0.0
    for other_index in range(len(constituents)):
        other = constituents[other_index]
        if other_index == index or not other["node"]:
            continue
        distance = np.sqrt((constituent["eta"] - other["eta"]) ** 2 + (constituent["phi"] - other["phi"]) ** 2)
        other_class = int(other["particle_class"])
        nearest_distances[other_class] = min(nearest_distances[other_class], distance)
        harder_count += other["pt"] > constituent["pt"]
        nearby_pt += other["pt"] * (distance < NEARBY_RADIUS)
        if constituent["particle_class"] == PHOTON_CLASS and other_class == PHOTON_CLASS:
            score = 2 * _score_mass(compute_mass(add_p4(constituent["p4"], other["p4"])), PI0_MASS, 0.3)
            if score > features["pi0_score"]:
                features["pi0_score"] = score
                features["pi0_partner_pt"] = np.log(other["pt"] / constituent["pt"])
        elif constituent["charge"] * other["charge"] < 0:
            mass = compute_mass(add_p4(constituent["p4"], other["p4"]))
            features["k_short_score"] = max(features["k_short_score"], _score_mass(mass, K_SHORT_MASS, 0.08))
            features["rho_score"] = max(features["rho_score"], _score_mass(mass, RHO_MASS, 0.15))
    for particle_class in range(CLASS_COUNT):
        features["nearest_distance"][particle_class] = scale_log(nearest_distances[particle_class], 0.15)
    features["pt_rank"] = np.log1p(harder_count) - 1
    features["nearby_pt"] = np.log1p(nearby_pt / constituent["pt"])
    features["log_abs_eta"] = scale_log(abs(constituent["eta"]), 0.05)
    features["log_abs_phi"] = scale_log(abs(constituent["phi"]), 0.05)


@kernel
def _describe_impact_parameters(features: Record, subjet: Record, d0: float, dz: float) -> None:
    significance = np.hypot(d0, dz)
    features["d0"] = np.arcsinh(d0) / 2
    features["dz"] = np.arcsinh(dz) / 2
    features["significance"] = np.log1p(significance)
    features["impact_angle"] = np.arctan2(abs(dz), abs(d0))
    subjet["significance"] = np.arcsinh(d0 / 2) + np.arcsinh(dz / 2)
    if significance > MIN_DISPLACED_SIGNIFICANCE and d0 + dz > 0:
        store_p4(subjet["displaced_p4"], subjet["p4"])
        subjet["displaced_count"] = 1


@kernel
def _store_constituent(constituent: Record, pt: float, leaf: Record, z: Record, eta: Record, phi: Record) -> None:
    store_p4(constituent["p4"], decode_p4(pt, leaf["mass"], eta, phi))
    constituent["pt"] = pt
    constituent["eta"] = eta["value"]
    constituent["phi"] = phi["value"]
    constituent["particle_class"] = leaf["particle_class"]
    constituent["charge"] = leaf["charge"]
    for axis, bin_index in enumerate((z["index"], eta["index"], phi["index"])):
        constituent["bins"][axis] = bin_index


@kernel
def _read_jet(
    token_table: np.ndarray,
    ids: np.ndarray,
    opens_node: np.ndarray,
    features: np.ndarray,
    subjets: np.ndarray,
    parents: np.ndarray,
    constituents: np.ndarray,
) -> tuple[float, float]:
    """Fill in one jet's leaves and `parents`, and return its pT and eta. Node 0 is the header: the whole jet."""
    jet_pt = 1.0
    jet_eta = d0 = 0.0
    node = open_node = 0
    link = -1
    leaf = z = eta = token_table[0]
    for position in range(len(ids)):
        token = token_table[ids[position]]
        if opens_node[position] and position > 0:
            node += 1
            parents[node] = open_node
            link = -1
            d0 = 0.0
        token_type = token["type"]
        if token_type == TokenType.JET_PT:
            jet_pt = max(token["value"], 1e-3)
        elif token_type == TokenType.JET_ETA:
            jet_eta = token["value"]
        elif token_type == TokenType.OPEN:
            open_node = node
        elif token_type == TokenType.CLOSE:
            open_node = parents[open_node]
        elif token_type == TokenType.LEAF:
            leaf = token
        elif token_type == TokenType.LINK:
            link = token["index"]
        elif token_type == TokenType.Z:
            z = token
        elif token_type == TokenType.ETA:
            eta = token
        elif token_type == TokenType.PHI:
            pt = max(z["value"] * jet_pt, 1e-9)
            subjet = subjets[node]
            store_p4(subjet["p4"], decode_p4(pt, leaf["mass"], eta, token))
            subjet["class_pt"][leaf["particle_class"]] = pt
            subjet["class_count"][leaf["particle_class"]] = 1
            subjet["charge"] = leaf["charge"]
            if link >= 0:
                _store_constituent(constituents[link], pt, leaf, z, eta, token)
                constituents[link]["node"] = node
        elif token_type == TokenType.D0:
            d0 = token["value"]
        elif token_type == TokenType.DZ and leaf["particle_class"] == TRACK_CLASS:
            _describe_impact_parameters(features[node], subjets[node], d0, token["value"])
    return jet_pt, jet_eta


@kernel
def _describe_jets(
    token_table: np.ndarray,
    ids: np.ndarray,
    opens_node: np.ndarray,
    token_offsets: np.ndarray,
    node_offsets: np.ndarray,
    constituent_offsets: np.ndarray,
    features: np.ndarray,
    subjets: np.ndarray,
    subjet_matrix: np.ndarray,
    constituents: np.ndarray,
) -> np.ndarray:
    """Fill in `features` and `constituents`, and return each jet's pT. `subjet_matrix` is a view of `subjets`."""
    jet_pts = np.empty(len(token_offsets) - 1)
    for jet in range(len(jet_pts)):
        tokens = slice(token_offsets[jet], token_offsets[jet + 1])
        nodes = slice(node_offsets[jet], node_offsets[jet + 1])
        jet_features = features[nodes]
        jet_subjets = subjets[nodes]
        jet_constituents = constituents[constituent_offsets[jet] : constituent_offsets[jet + 1]]
        parents = np.zeros(len(jet_features), np.int64)
        jet_pt, jet_eta = _read_jet(
            token_table, ids[tokens], opens_node[tokens], jet_features, jet_subjets, parents, jet_constituents
        )
        jet_pts[jet] = jet_pt

        sums = subjet_matrix[nodes]
        for node in range(len(parents) - 1, 0, -1):
            for column in range(sums.shape[1]):
                sums[parents[node], column] += sums[node, column]
        depths = np.zeros_like(parents)
        for node, parent in enumerate(parents):
            if jet_subjets[node]["p4"][ENERGY] > 0:
                _describe_subjet(jet_features[node], jet_subjets[node], jet_pt, jet_eta)
                if parent > 0:
                    depths[node] = depths[parent] + 1
                    _describe_splitting(jet_features[node], jet_subjets[node], jet_subjets[parent], depths[node])
        for index in range(len(jet_constituents)):
            if jet_constituents[index]["node"]:
                _describe_neighbours(jet_features[int(jet_constituents[index]["node"])], index, jet_constituents)
    return jet_pts


def describe_sources(token_table: np.ndarray, sources: Jagged) -> tuple[np.ndarray, np.ndarray, SourceSummary]:
    """Compute the encoder's inputs from source sequences, none of them empty.

    Returns:
        The flat index of each node's first token; a `NODE_FEATURES` record for each node; and the jets' summary.
    """
    ids = sources["id"]
    opens_node = token_table["opens_node"][ids]
    opens_node[1:] &= ~token_table["is_condition"][ids[:-1]]
    opens_node[sources.starts] = True
    node_starts = np.flatnonzero(opens_node)
    node_offsets = np.searchsorted(node_starts, sources.offsets)
    link_counts = ((token_table["index"] + 1) * (token_table["type"] == TokenType.LINK))[ids]
    constituent_offsets = counts_to_offsets(np.maximum.reduceat(link_counts, sources.starts))

    features = np.zeros(len(node_starts), NODE_FEATURES)
    subjets = np.zeros(len(node_starts), SUBJET)
    constituents = np.zeros(constituent_offsets[-1], CONSTITUENT)
    offsets = (sources.offsets, node_offsets, constituent_offsets)
    jet_pt = _describe_jets(token_table, ids, opens_node, *offsets, features, subjets, to_matrix(subjets), constituents)
    summary = SourceSummary(np.diff(node_offsets), Jagged(constituent_offsets, {"record": constituents}), jet_pt)
    return node_starts, features, summary
