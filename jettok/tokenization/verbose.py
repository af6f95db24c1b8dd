"""The verbose scheme: each node is written relative to its parent, at 36 N - 24 tokens for N constituents.

    root    ( < T Pt= Eta= Phi= Ene= Ch= > children )
    child   ( < C0 lEne= lEta= lPhi= > ( < P rEne= rEta= rPhi= Ch= PID= > children ) )

`lEne` is the child's fraction of the energy that its earlier siblings left, and `left` for the last child. `lEta` and
`lPhi` are its direction in the parent's rest frame. `rEne` is its energy over the parent's, and `rEta` and `rPhi` are
child minus parent. A truth tree has `PDGID` in place of `PID`, and its flavour directly after `T`.
"""

from typing import Any

import numpy as np
from numba import njit

from jettok.jagged import Columns, Jagged
from jettok.physics import pdg
from jettok.physics.classes import CHARGED_HADRON, NEUTRAL_HADRON, UNKNOWN, get_class_mass
from jettok.physics.kinematics import (
    MIN_MOMENTUM,
    P4,
    boost_to_rest,
    from_pt_eta_phi,
    to_p4_columns,
    to_pt_eta_phi,
    wrap_angle,
)
from jettok.tokenization.class_field import to_signed_class, to_unsigned_class
from jettok.tokenization.fields import CategoricalField, Field, define_binning
from jettok.tokenization.scheme import Scheme
from jettok.tokenization.species_field import SpeciesField
from jettok.tokenization.syntax import FieldValues, Form, Role, Slot, Syntax
from jettok.trees.traversal import get_flat_parents, get_leaf_mask, sum_leaves

ROOT, CHILD = range(2)  # the forms of a node
ROOT_QUANTITIES = ("Pt", "Eta", "Phi", "Ene")
RANGES = {  # in the order of their token ids; Pt and Ene are in GeV
    "Pt": (0, 500),
    "Eta": (-3, 3),
    "Phi": (-np.pi, np.pi),
    "Ene": (0, 2000),
    "lEne": (0, 1),
    "lEta": (-8, 8),
    "lPhi": (-np.pi, np.pi),
    "rEne": (0, 1),
    "rEta": (-4, 4),
    "rPhi": (-np.pi, np.pi),
}
CLASS_LABELS = {
    pdg.ELECTRON: "1",
    pdg.MUON: "2",
    pdg.PHOTON: "3",
    CHARGED_HADRON: "4",
    NEUTRAL_HADRON: "5",
    UNKNOWN: "?",
}
DEFAULT_BINS = 100
MAX_CHILDREN = 256
MAX_CHARGE = 64
UNKNOWN_CHARGE = MAX_CHARGE + 1000


@njit(cache=True)
def _compute_leftover_fractions(parents: np.ndarray, energy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each child's index among its siblings, and its fraction of the leftover energy, which is NaN for a last child."""
    sibling_indices = np.zeros(len(parents), np.int64)
    child_counts = np.zeros(len(parents), np.int64)
    for node in range(len(parents)):
        if parents[node] >= 0:
            sibling_indices[node] = child_counts[parents[node]]
            child_counts[parents[node]] += 1
    fractions = np.full(len(parents), np.nan)
    leftover_energy = np.zeros(len(parents))
    for node in range(len(parents) - 1, -1, -1):  # in reverse, so that the leftover is a sum and not a difference
        parent = parents[node]
        if parent >= 0:
            leftover_energy[parent] += energy[node]
            if sibling_indices[node] + 1 < child_counts[parent]:
                fractions[node] = energy[node] / max(leftover_energy[parent], MIN_MOMENTUM)
    return sibling_indices, fractions


@njit(cache=True)
def _resolve_relative_values(
    parents: np.ndarray, fractions: np.ndarray, energy: np.ndarray, eta: np.ndarray, phi: np.ndarray
) -> None:
    """Convert the children's fractions and offsets to energies and directions, in place. The roots' are absolute."""
    leftover_energy = energy.copy()
    for node in range(len(parents)):
        parent = parents[node]
        if parent >= 0:
            energy[node] = leftover_energy[node] = fractions[node] * leftover_energy[parent]
            leftover_energy[parent] -= energy[node]
            eta[node] += eta[parent]
            phi[node] += phi[parent]


def compute_node_quantities(trees: Jagged) -> Columns:
    """Each node's unbinned value of every quantity in `RANGES`, and `C`, its index among its siblings."""
    summed_trees = sum_leaves(trees, get_leaf_mask(trees))
    p4 = summed_trees.stack(P4)
    energy = summed_trees["energy"].astype(np.float64)
    parents = get_flat_parents(trees)
    reference_nodes = np.where(parents < 0, np.arange(trees.size), parents)
    pt, eta, phi = to_pt_eta_phi(p4)
    sibling_indices, fractions = _compute_leftover_fractions(parents, energy)
    _, rest_frame_eta, rest_frame_phi = to_pt_eta_phi(boost_to_rest(p4, p4[reference_nodes]))
    has_siblings = (sibling_indices > 0) | ~np.isnan(fractions)  # an only child is at rest, and has no direction
    return {
        "Pt": pt,
        "Eta": eta,
        "Phi": phi,
        "Ene": energy,
        "C": sibling_indices,
        "lEne": fractions,
        "lEta": rest_frame_eta * has_siblings,
        "lPhi": rest_frame_phi * has_siblings,
        "rEne": energy / np.maximum(energy[reference_nodes], MIN_MOMENTUM),
        "rEta": eta - eta[reference_nodes],
        "rPhi": wrap_angle(phi - phi[reference_nodes]),
    }


class VerboseScheme(Scheme):
    default_max_length = 4096

    @staticmethod
    def define_binnings(bins: int | None) -> dict[str, Any]:
        return {name: define_binning(limits, [bins or DEFAULT_BINS]) for name, limits in RANGES.items()}

    def __init__(self, definition: dict[str, Any]) -> None:
        super().__init__(definition)
        open_node, close_node, open_values, close_values, particle_marker, root_marker = (
            self.add_field(Field(token)) for token in "()<>PT"
        )
        # A root has no PID token, and a jet of one constituent is only a root, so there the T token has the class.
        root_class_tokens = {pid: f"T:PID={label}" for pid, label in CLASS_LABELS.items()}
        root_class = self.add_field(CategoricalField("T:PID", root_class_tokens))
        self.child_index = self.add_field(CategoricalField("C", {index: f"C{index}" for index in range(MAX_CHILDREN)}))
        self.bins = {name: self.add_binned_field(name, *(["left"] if name == "lEne" else [])) for name in RANGES}
        charge_tokens = {charge: f"Ch={charge}" for charge in range(-MAX_CHARGE, MAX_CHARGE + 1)}
        self.charge = self.add_field(CategoricalField("Ch", charge_tokens | {UNKNOWN_CHARGE: "Ch=?"}))
        class_tokens = {pid: f"PID={label}" for pid, label in CLASS_LABELS.items()}
        self.detector_class = self.add_field(CategoricalField("PID", class_tokens))
        flavour_tokens = {pid: f"PDGID={name}" for pid, name in pdg.FLAVOURS.items()}
        self.flavour = self.add_field(CategoricalField("flavour", flavour_tokens))
        self.pdgid = self.add_field(SpeciesField("PDGID", self.species, np.ones(len(self.species), bool), "PDGID={}"))
        self.root_pt = self.bins["Pt"]
        self.flavour_prefix = (open_node.start, open_values.start, root_marker.start)
        self._last_child_index = len(self.bins["lEne"]) - 1  # of the token lEne=left

        def create_bin_slots(*names: str) -> list[Slot]:
            return [(self.bins[name], Role.LEFTOVER if name == "lEne" else Role.BIN) for name in names]

        def create_root_form(*marker_fields: Field) -> Form:
            values = [*marker_fields, *create_bin_slots(*ROOT_QUANTITIES), (self.charge, Role.ROOT_CHARGE)]
            opening = [open_node, open_values, *values, close_values]
            return Form(opening, [close_node], may_be_root=True, may_be_child=False)

        def create_child_form(identity: Field) -> Form:
            opening: list[Slot] = [(open_node, Role.CHILD), open_values, (self.child_index, Role.CHILD_NUMBER)]
            opening += [*create_bin_slots("lEne", "lEta", "lPhi"), close_values]
            opening += [open_node, open_values, particle_marker, *create_bin_slots("rEne", "rEta", "rPhi")]
            opening += [(self.charge, Role.CHARGE), (identity, Role.SPECIES), close_values]
            return Form(opening, [close_node, close_node])

        # The two fields have adjacent ids, so one slot accepts the tokens of both.
        reco_root_marker = Field("root", root_marker.tokens + root_class.tokens)
        reco_root_marker.start = root_marker.start
        self.source = Syntax(
            [create_root_form(reco_root_marker), create_child_form(self.detector_class)], writes_bos=True
        )
        self.target = Syntax([create_root_form(root_marker, self.flavour), create_child_form(self.pdgid)])

    def _encode_trees(self, syntax: Syntax, trees: Jagged, identity_values: FieldValues) -> Jagged:
        quantities = compute_node_quantities(trees)
        children = np.flatnonzero(trees["parent"] >= 0)
        values = dict(identity_values)
        for name, field in self.bins.items():
            nodes = trees.starts if name in ROOT_QUANTITIES else children
            indices = field.encode(quantities[name][nodes])
            if name == "lEne":
                indices[indices == field.unknown] = self._last_child_index
            values[name] = (nodes, indices)
        values["C"] = (children, self.child_index.encode(quantities["C"][children]))
        values["Ch"] = (np.arange(trees.size), self.charge.encode(np.nan_to_num(trees["charge"], nan=UNKNOWN_CHARGE)))
        return syntax.write(trees, np.where(trees["parent"] < 0, ROOT, CHILD), values)

    def encode_source(self, reco: Jagged) -> Jagged:
        charge = reco["charge"]
        merge_class = np.select([np.isnan(charge), charge == 0], [UNKNOWN, NEUTRAL_HADRON], CHARGED_HADRON)
        unsigned_class = np.where(get_leaf_mask(reco), to_unsigned_class(reco["pid"], charge), merge_class)
        class_indices = self.detector_class.encode(unsigned_class)
        root_indices = np.where(reco.counts == 1, 1 + class_indices[reco.starts], 0)
        identity_values = {"PID": (np.arange(reco.size), class_indices), "root": (reco.starts, root_indices)}
        return self._encode_trees(self.source, reco, identity_values)

    def encode_target(self, truth: Jagged, reco: Jagged) -> Jagged:
        children = np.flatnonzero(truth["parent"] >= 0)
        identity_values = {
            "PDGID": (children, self.pdgid.encode(truth["pid"][children], truth["charge"][children])),
            "flavour": (truth.starts, self.flavour.encode(truth["pid"][truth.starts])),
        }
        return self._encode_trees(self.target, truth, identity_values)

    def _decode_charges(self, values: Columns) -> np.ndarray:
        charge = self.charge.decode(values["Ch"])
        return np.where(charge == UNKNOWN_CHARGE, np.nan, charge)

    def _decode_momenta(self, trees: Jagged, values: Columns, is_leaf: np.ndarray, mass: np.ndarray) -> Jagged:
        """Leaves get their energies from `lEne` and their directions from `rEta` and `rPhi`. Other nodes are sums."""
        quantities = {name: field.decode(values[name]) for name, field in self.bins.items()}
        is_root = trees["parent"] < 0
        # Pt has finer bins than Ene, so it determines the energy within the bin of Ene.
        energy_edges = np.append(self.bins["Ene"].edges, [np.inf] * 3)
        energy_bin = values["Ene"] - (values["Ene"] == self.bins["Ene"].overflow)
        energy = quantities["Pt"] * np.cosh(quantities["Eta"])
        energy = np.clip(energy, energy_edges[energy_bin], energy_edges[energy_bin + 1])
        energy[np.isinf(energy)] = np.nan
        fractions = np.where(values["lEne"] == self._last_child_index, 1.0, quantities["lEne"])
        eta = np.where(is_root, quantities["Eta"], quantities["rEta"])
        phi = np.where(is_root, quantities["Phi"], quantities["rPhi"])
        _resolve_relative_values(get_flat_parents(trees), fractions, energy, eta, phi)
        # Coarse bins can give a particle less energy than its mass. It then gets a small momentum.
        momentum = np.sqrt(np.maximum(energy**2 - mass**2, (1e-3 * mass) ** 2 + MIN_MOMENTUM**2))
        p4 = from_pt_eta_phi(momentum / np.cosh(eta), eta, phi, mass)
        return sum_leaves(trees.replace(**to_p4_columns(p4)), is_leaf).replace(charge=trees["charge"])

    def decode_source(self, trees: Jagged, values: Columns) -> Jagged:
        is_leaf = get_leaf_mask(trees)
        charge = self._decode_charges(values)
        class_indices = np.where(trees["parent"] < 0, values["root"] - 1, values["PID"])
        pid = to_signed_class(self.detector_class.decode(class_indices), charge) * is_leaf
        impact_parameters = dict.fromkeys(("d0", "d0_err", "dz", "dz_err"), np.full(trees.size, np.nan))
        trees = trees.replace(pid=pid, charge=charge, **impact_parameters)
        return self._decode_momenta(trees, values, is_leaf, get_class_mass(pid))

    def decode_target(self, trees: Jagged, values: Columns, sources: Jagged | None) -> Jagged:
        is_root = trees["parent"] < 0
        trees = trees.replace(
            pid=np.where(is_root, self.flavour.decode(values["flavour"]), self.pdgid.pid[values["PDGID"]]),
            charge=self._decode_charges(values),
            flight=np.full(trees.size, np.nan),
            constituent=np.full(trees.size, -1),
        )
        return self._decode_momenta(trees, values, get_leaf_mask(trees) & ~is_root, self.pdgid.mass[values["PDGID"]])
