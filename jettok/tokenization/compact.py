"""The compact scheme: each number is written once, on the leaves, relative to the jet's decoded header.

    reco   <cms> jet_pt= jet_eta= jet_phi= ( [h+] @0 z= eta= phi= d0= dz= [gamma] @1 z= eta= phi= ) </s>
    truth  tau:( truth_pt= tau+( flight= @0 pi+ z= eta= phi= pi0( @1 gamma z= eta= phi= ... ) ... ) ) </s>

Inner nodes are sums of their leaves, so errors do not accumulate with depth and every vertex conserves momentum.
Condition tokens such as `<cms>` are optional. The tokens of extra features end the header and each reco leaf.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jettok.errors import JettokError
from jettok.jagged import Columns, Jagged, counts_to_offsets
from jettok.physics import pdg
from jettok.physics.classes import get_class_mass
from jettok.physics.kinematics import P4, from_pt_eta_phi, to_p4_columns, to_pt_eta_phi, wrap_angle
from jettok.physics.resonances import RESONANCE_NAMES, is_resonance
from jettok.tokenization.class_field import create_neutral_field, create_track_field, from_class_keys, to_class_keys
from jettok.tokenization.feature_field import JET_LEVEL, FeatureField
from jettok.tokenization.fields import CategoricalField, Field, define_binning, define_symmetric_binning
from jettok.tokenization.scheme import MAX_CONSTITUENTS, Scheme
from jettok.tokenization.species_field import SpeciesField
from jettok.tokenization.syntax import FieldValues, Form, Role, Syntax
from jettok.trees.tracks import compute_lifetime_signs
from jettok.trees.traversal import get_leaf_mask, get_root_p4, sum_leaves

TRACK, NEUTRAL, MERGE = range(3)  # the forms of a reco node
ROOT, LINKED_LEAF, UNLINKED_LEAF, PROMPT_DECAY, DISPLACED_DECAY, RESONANCE = range(6)  # the forms of a truth node
DEFAULT_BINS = 384  # in eta; the other leaf quantities scale with it
# The two limits, in mm, select the tokens of a vocabulary, so saved tokenizers depend on them.
MIN_DISPLACED_CTAU = 1e-3  # b and c hadrons and taus above it have a flight length
MIN_LONG_LIVED_CTAU = 1e-5  # a generator setting can make any species above it stable, or let it decay in flight


class JetAxis(NamedTuple):
    """Arrays with one value per jet; `pt` is in GeV."""

    pt: np.ndarray
    eta: np.ndarray
    phi: np.ndarray


def _compute_link_indices(reco: Jagged, is_leaf: np.ndarray) -> np.ndarray:
    """For each node, the number of leaves before it in its tree."""
    leaf_offsets = counts_to_offsets(is_leaf)
    return leaf_offsets[:-1] - leaf_offsets[reco.starts][reco.row]


class CompactScheme(Scheme):
    default_max_length = 1024
    default_conditions = ("cms", "atlas", "fcc-ee", "particle", "no-mpi")
    link: Field

    @staticmethod
    def define_binnings(bins: int | None) -> dict[str, Any]:
        def scale_counts(*counts: int) -> list[int]:
            return [max(round(count * (bins or DEFAULT_BINS) / DEFAULT_BINS), 1) for count in counts]

        significance = define_symmetric_binning([30, 1e6], [24, 12], "asinh")
        return {
            "jet_pt": define_binning([1e-3, 10, 1e4, 1e5], [12, 128, 4], "log"),
            "jet_eta": define_symmetric_binning([2.6, 12], [64, 12]),
            "jet_phi": define_binning([-np.pi, np.pi], [128]),
            "z": define_binning([1e-10, 1e-6, 1e-4, 0.05, 1.2, 5, 1e4], scale_counts(8, 24, 104, 106, 24, 16), "log"),
            "eta": define_symmetric_binning([0.04, 0.16, 0.48, 1.5, 3, 20], scale_counts(20, 30, 40, 82, 12, 8)),
            "phi": define_symmetric_binning([0.04, 0.16, 0.48, 1.5, np.pi], scale_counts(20, 30, 40, 82, 12)),
            "d0": significance,
            "dz": significance,
            "flight": define_binning([0, 20, 1e5], [24, 8], "asinh", unit=0.02),
            "truth_pt": define_binning([0, 0.6, 1.8, 3, 10, 1e4], [15, 80, 24, 14, 3]),
        }

    def __init__(self, definition: dict[str, Any]) -> None:
        super().__init__(definition)
        species = self.species
        is_long_lived = species.ctau > MIN_LONG_LIVED_CTAU
        is_heavy = (pdg.get_heaviest_quark(species.pid) >= 4) | (np.abs(species.pid) == pdg.TAU)
        is_displaced = is_heavy & (species.ctau > MIN_DISPLACED_CTAU)
        is_prompt = (species.may_decay | is_long_lived) & ~is_displaced

        flavour_tokens = {pid: f"{name}:(" for pid, name in pdg.FLAVOURS.items()}
        self.flavour = self.add_field(CategoricalField("flavour", flavour_tokens))
        self.root_pt = self.add_binned_field("truth_pt")
        self.leaf = self.add_field(SpeciesField("leaf", species, species.may_be_leaf | is_long_lived))
        self.prompt = self.add_field(SpeciesField("decay", species, is_prompt, "{}("))
        self.displaced = self.add_field(SpeciesField("displaced", species, is_displaced, "{}(", include_unlisted=False))
        self.flight = self.add_binned_field("flight")
        close_bracket = self.add_field(Field(")"))
        self.link = self.add_field(Field("link", [f"@{index}" for index in range(MAX_CONSTITUENTS)]))
        self.z = self.add_binned_field("z")
        self.eta = self.add_binned_field("eta")
        self.phi = self.add_binned_field("phi")
        self.header = [self.add_binned_field(name) for name in ("jet_pt", "jet_eta", "jet_phi")]
        self.track = self.add_field(create_track_field())
        self.neutral = self.add_field(create_neutral_field())
        open_bracket = self.add_field(Field("("))
        self.d0 = self.add_binned_field("d0")
        self.dz = self.add_binned_field("dz")
        if definition.get("resonances"):
            resonance_tokens = {pid: f"{name}(" for pid, name in RESONANCE_NAMES.items()}
            self.resonance = self.add_field(CategoricalField("resonance", resonance_tokens))
        self.features = tuple(self._add_feature(FeatureField(**entry)) for entry in definition.get("features", []))
        self.jet_features = [field for field in self.features if field.level == JET_LEVEL]
        self.constituent_features = [field for field in self.features if field.level != JET_LEVEL]

        def create_reco_forms(leaf_fields: Sequence[Field], features: Sequence[Field] = ()) -> list[Form]:
            return [
                Form([self.track, *leaf_fields, self.d0, self.dz, *features], may_be_root=True),
                Form([self.neutral, *leaf_fields, *features], may_be_root=True),
                Form([open_bracket], [close_bracket], min_children=2, may_be_root=True),
            ]

        self.source = Syntax(
            create_reco_forms([self.link, self.z, self.eta, self.phi], self.constituent_features),
            header=[*self.header, *self.jet_features],
            condition_count=len(self.condition_ids),
        )
        self.unlinked = Syntax(create_reco_forms([self.z, self.eta, self.phi]))  # for the targets of pre-training
        leaf_slots = [(self.leaf, Role.LEAF), (self.z, Role.PT), (self.eta, Role.ETA), (self.phi, Role.PHI)]
        self.target = Syntax(
            [
                Form([self.flavour, (self.root_pt, Role.BIN)], [close_bracket], may_be_root=True, may_be_child=False),
                Form([(self.link, Role.LINK), *leaf_slots]),
                Form(leaf_slots),
                Form([(self.prompt, Role.DECAY)], [close_bracket], min_children=1),
                Form([(self.displaced, Role.DECAY), self.flight], [close_bracket], min_children=1),
                *([Form([(self.resonance, Role.DECAY)], [close_bracket], min_children=1)] if self.resonance else []),
            ]
        )

    def _add_feature(self, feature: FeatureField) -> FeatureField:
        if feature.name in (field.name for field in self.fields):
            raise JettokError(f"{feature.name!r} cannot be a feature: the vocabulary has a field of that name")
        return self.add_field(feature)

    def _encode_header(self, reco: Jagged) -> list[np.ndarray]:
        axis = to_pt_eta_phi(get_root_p4(reco))
        return [field.encode(values) for field, values in zip(self.header, axis, strict=True)]

    def _decode_header(self, header_indices: list[np.ndarray]) -> JetAxis:
        return JetAxis(*(field.decode(indices) for field, indices in zip(self.header, header_indices, strict=True)))

    def decode_axis(self, trees: Jagged, values: Columns) -> JetAxis:
        """The decoded header of each jet, from the result of `parse_sources`."""
        return self._decode_header([values[field.name][trees.starts] for field in self.header])

    def get_pt_unit(self, sources: Jagged) -> np.ndarray:
        return self.decode_axis(*self.parse_sources(sources)).pt

    def _encode_leaves(
        self, trees: Jagged, leaves: np.ndarray, axis: JetAxis
    ) -> tuple[FieldValues, np.ndarray, np.ndarray]:
        """The token indices of the momenta of the nodes `leaves`, and their unbinned eta and phi."""
        pt, eta, phi = to_pt_eta_phi(trees.stack(P4, leaves))
        jets = trees.row[leaves]
        values = {
            "z": (leaves, self.z.encode(pt / axis.pt[jets])),
            "eta": (leaves, self.eta.encode(eta - axis.eta[jets])),
            "phi": (leaves, self.phi.encode(wrap_angle(phi - axis.phi[jets]))),
        }
        return values, eta, phi

    def _decode_momenta(
        self, trees: Jagged, values: Columns, is_leaf: np.ndarray, axis: JetAxis, mass: np.ndarray
    ) -> Jagged:
        leaves = np.flatnonzero(is_leaf)
        jets = trees.row[leaves]
        z, eta, phi = (field.decode(values[field.name][leaves]) for field in (self.z, self.eta, self.phi))
        p4 = np.zeros((trees.size, 4))
        p4[leaves] = from_pt_eta_phi(z * axis.pt[jets], eta + axis.eta[jets], phi + axis.phi[jets], mass[leaves])
        return sum_leaves(trees.replace(**to_p4_columns(p4)), is_leaf)

    def encode_source(self, reco: Jagged) -> Jagged:
        is_leaf = get_leaf_mask(reco)
        leaves = np.flatnonzero(is_leaf)
        header_indices = self._encode_header(reco)
        values, eta, phi = self._encode_leaves(reco, leaves, self._decode_header(header_indices))
        for header_field, indices in zip(self.header, header_indices, strict=True):
            values[header_field.name] = (reco.starts, indices)
        values["link"] = (leaves, _compute_link_indices(reco, is_leaf)[leaves])
        for feature in self.features:
            nodes = reco.starts if feature.level == JET_LEVEL else leaves
            values[feature.name] = (nodes, feature.encode(reco[feature.name][nodes]))

        class_keys = to_class_keys(reco["pid"][leaves], reco["charge"][leaves])
        is_track = self.track.find_indices(class_keys) >= 0
        tracks = leaves[is_track]
        neutrals = leaves[~is_track]
        values["track"] = (tracks, self.track.encode(class_keys[is_track]))
        values["neutral"] = (neutrals, self.neutral.encode(class_keys[~is_track]))
        signs = compute_lifetime_signs(reco, tracks, eta[is_track], phi[is_track])
        for field, sign in zip((self.d0, self.dz), signs, strict=True):
            uncertainty = reco[f"{field.name}_err"][tracks]
            significance = sign * reco[field.name][tracks] / np.where(uncertainty > 0, uncertainty, np.nan)
            values[field.name] = (tracks, field.encode(significance))

        form = np.full(reco.size, MERGE)
        form[tracks] = TRACK
        form[neutrals] = NEUTRAL
        return self.source.write(reco, form, values)

    def parse_sources(self, sources: Jagged) -> tuple[Jagged, Columns]:
        """Also checks that the link tokens count up from @0, since a truth leaf's link is resolved by position."""
        trees, values = super().parse_sources(sources)
        is_leaf = trees["form"] != MERGE
        expected_links = _compute_link_indices(trees, is_leaf)
        is_misnumbered = is_leaf & (values["link"] != expected_links)
        if is_misnumbered.any():
            node = is_misnumbered.argmax()
            raise JettokError(
                f"sequence {trees.row[node]} is not a reco tree: "
                f"expected the link token @{expected_links[node]}, got @{values['link'][node]}"
            )
        return trees, values

    def decode_source_classes(self, trees: Jagged, values: Columns) -> tuple[np.ndarray, np.ndarray]:
        """The `pid` and `charge` of each node of parsed sources. Only the values of leaves are meaningful."""
        is_track = trees["form"] == TRACK
        class_keys = np.where(is_track, self.track.decode(values["track"]), self.neutral.decode(values["neutral"]))
        return from_class_keys(class_keys)

    def decode_source(self, trees: Jagged, values: Columns) -> Jagged:
        """The tokens keep only significances, so `d0` and `dz` are in units of their uncertainties, which are 1."""
        is_leaf = trees["form"] != MERGE
        has_nodes = trees.counts > 0
        pid, charge = self.decode_source_classes(trees, values)
        axis = self._decode_header(
            [np.append(values[field.name], 0)[trees.starts] * has_nodes for field in self.header]
        )
        trees = trees.replace(pid=pid * is_leaf, charge=charge)
        trees = self._decode_momenta(trees, values, is_leaf, axis, get_class_mass(pid))

        tracks = np.flatnonzero(trees["form"] == TRACK)
        _, eta, phi = to_pt_eta_phi(trees.stack(P4, tracks))
        for field, sign in zip((self.d0, self.dz), compute_lifetime_signs(trees, tracks, eta, phi), strict=True):
            significance = np.full(trees.size, np.nan)
            significance[tracks] = sign * field.decode(values[field.name][tracks])
            uncertainty = np.where(np.isnan(significance), np.nan, 1.0)
            trees = trees.replace(**{field.name: significance, f"{field.name}_err": uncertainty})
        return trees

    @staticmethod
    def _encode_links(truth: Jagged, reco: Jagged, linked_leaves: np.ndarray) -> np.ndarray:
        jets = truth.row[linked_leaves]
        constituents = truth["constituent"][linked_leaves]
        reco_nodes = reco.starts[jets] + constituents
        is_reco_leaf = get_leaf_mask(reco)
        is_invalid = (constituents >= reco.counts[jets]) | ~is_reco_leaf.take(reco_nodes, mode="clip")
        if is_invalid.any():
            index = is_invalid.argmax()
            raise JettokError(
                f"jet {jets[index]} has a truth leaf with constituent={constituents[index]}, "
                "which is not a leaf of its reco tree"
            )
        return _compute_link_indices(reco, is_reco_leaf)[reco_nodes]

    def encode_target(self, truth: Jagged, reco: Jagged) -> Jagged:
        pid = truth["pid"]
        leaf_form = np.where(truth["constituent"] >= 0, LINKED_LEAF, UNLINKED_LEAF)
        form = np.where(get_leaf_mask(truth), leaf_form, PROMPT_DECAY)
        form[truth.starts] = ROOT
        resonances = np.flatnonzero(is_resonance(pid))
        form[resonances] = RESONANCE
        decays = np.flatnonzero(form == PROMPT_DECAY)
        form[decays[self.displaced.is_listed(pid[decays])]] = DISPLACED_DECAY
        leaves = np.flatnonzero((form == LINKED_LEAF) | (form == UNLINKED_LEAF))
        linked_leaves = np.flatnonzero(form == LINKED_LEAF)
        prompt_decays = np.flatnonzero(form == PROMPT_DECAY)
        displaced_decays = np.flatnonzero(form == DISPLACED_DECAY)

        axis = self._decode_header(self._encode_header(reco))
        root_pt, _, _ = to_pt_eta_phi(get_root_p4(truth))
        flight = truth["flight"][displaced_decays]  # 0 in a file without vertices, and after mixing
        values, _, _ = self._encode_leaves(truth, leaves, axis)
        values |= {
            "flavour": (truth.starts, self.flavour.encode(pid[truth.starts])),
            "truth_pt": (truth.starts, self.root_pt.encode(root_pt / axis.pt)),
            "link": (linked_leaves, self._encode_links(truth, reco, linked_leaves)),
            "flight": (displaced_decays, self.flight.encode(np.where(flight > 0, flight, np.nan))),
        }
        for field, nodes in ((self.leaf, leaves), (self.prompt, prompt_decays), (self.displaced, displaced_decays)):
            values[field.name] = (nodes, field.encode(pid[nodes], truth["charge"][nodes]))
        if self.resonance:
            values["resonance"] = (resonances, self.resonance.encode(pid[resonances]))
        return self.target.write(truth, form, values)

    def decode_target(self, trees: Jagged, values: Columns, sources: Jagged | None) -> Jagged:
        if sources is None:
            raise JettokError("a compact truth tree is relative to its jet: pass the jet's input_ids as source_ids")
        reco, reco_values = self.parse_sources(sources)
        form = trees["form"]
        is_root = form == ROOT
        is_leaf = (form == LINKED_LEAF) | (form == UNLINKED_LEAF)
        is_displaced = form == DISPLACED_DECAY
        pid = np.zeros(trees.size, np.int64)
        charge = np.zeros(trees.size)
        for field, mask in ((self.leaf, is_leaf), (self.prompt, form == PROMPT_DECAY), (self.displaced, is_displaced)):
            indices = values[field.name][mask]
            pid[mask] = field.pid[indices]
            charge[mask] = field.charge[indices]
        pid[is_root] = self.flavour.decode(values["flavour"][is_root])
        resonances = np.flatnonzero(form == RESONANCE)
        if self.resonance:
            pid[resonances] = self.resonance.decode(values["resonance"][resonances])

        axis = self.decode_axis(reco, reco_values)
        mass = self.leaf.mass[values["leaf"]]
        trees = self._decode_momenta(trees.replace(pid=pid, charge=charge), values, is_leaf, axis, mass)
        charge[resonances] = trees["charge"][resonances]
        # A decay keeps its species' charge, so that a violation of charge conservation remains detectable.
        charge[is_root] = trees.sum(charge * (trees["parent"] == 0))[trees.counts > 0]

        constituents = reco.replace(node=reco.position).filter(reco["form"] != MERGE)
        linked_leaves = np.flatnonzero(form == LINKED_LEAF)
        jets = trees.row[linked_leaves]
        links = values["link"][linked_leaves]
        is_valid = links < constituents.counts[jets]
        constituent = np.full(trees.size, -1)
        constituent[linked_leaves[is_valid]] = constituents["node"][(constituents.starts[jets] + links)[is_valid]]
        trees["energy"][trees.starts[jets[~is_valid]]] = np.nan
        flight = np.where(is_displaced, self.flight.decode(values["flight"]), np.nan)
        return trees.replace(charge=charge, flight=flight, constituent=constituent)
