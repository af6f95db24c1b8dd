"""Events to jet records."""

import awkward as ak
import numpy as np

from jettok.cut_flow import KEPT, CutFlow
from jettok.errors import BadFileError
from jettok.events import Events, JetCollection
from jettok.jagged import Jagged, counts_to_offsets
from jettok.jets.clustering import build_reco_trees, find_jets
from jettok.jets.definition import MAX_ETA, JetDefinition
from jettok.jets.links import link_by_angle, link_by_reference
from jettok.jets.truth import build_truth_trees, count_unbalanced_decays, find_resonance_labels
from jettok.physics.classes import UNKNOWN, get_class_mass
from jettok.physics.kinematics import P4, compute_delta_r, compute_pt, put_on_shell, to_p4_columns, to_pt_eta_phi
from jettok.trees.schema import NO_CANDIDATE, RECO_DTYPES, TRUTH_DTYPES, get_extra_dtypes, get_reco_dtypes
from jettok.trees.traversal import get_leaf_mask, get_root_p4, remap_links

READY_MADE = "rows: taken as ready-made jets, without cuts"  # a key of the cut flow, stored in shards

# Medians in GeV. Momenta above both maxima are in MeV. Jets below the minimum are in TeV, or relative to the jet.
MAX_ROW_PT = 15_000
MAX_CANDIDATE_PT = 200
MIN_READY_MADE_PT = 1.5
MAX_EXTENT_RATIO = 1.2  # of the radius; anti-kT constituents can lie slightly outside the cone about the final axis


def _select_candidates(candidates: Jagged, cut_flow: CutFlow) -> Jagged:
    """The candidates that can be clustered, with their flat `_index` in `candidates`."""
    if "candidate" not in candidates.columns:
        candidates = candidates.replace(candidate=np.full(candidates.size, NO_CANDIDATE))
    p4 = candidates.stack(P4)
    has_pt = compute_pt(p4) != 0
    is_finite = np.isfinite(p4).all(axis=1)
    cut_flow.drop("candidates", "pT = 0", np.sum(~has_pt))
    cut_flow.drop("candidates", "momentum not finite", np.sum(has_pt & ~is_finite))
    return candidates.replace(_index=np.arange(candidates.size)).filter(has_pt & is_finite)


def _check_units(events: Events, candidates: Jagged) -> None:
    if not candidates.size or events.has_verified_units:
        return
    pt = compute_pt(candidates.stack(P4))
    row_pt = np.median(candidates.sum(pt)[candidates.counts > 0])
    is_too_large = row_pt > MAX_ROW_PT and np.median(pt) > MAX_CANDIDATE_PT
    is_too_small = events.row_is_jet and row_pt < MIN_READY_MADE_PT
    if is_too_large or is_too_small:
        raise BadFileError(
            f"{events.file}: implausible units: the median scalar pT sum of a row is {row_pt:.3g} GeV. "
            "Momenta must be absolute; give their unit with --units"
        )


def _assign_class_masses(constituents: Jagged) -> Jagged:
    """Jet finding uses the file's masses, to match the file's jets. In the tree they would leak the true species."""
    p4 = constituents.stack(P4)
    has_class = constituents["pid"] != UNKNOWN
    class_p4 = put_on_shell(p4, get_class_mass(constituents["pid"]))
    return constituents.replace(**to_p4_columns(np.where(has_class[:, None], class_p4, p4)))


def _select_jets(candidates: Jagged, definition: JetDefinition, cut_flow: CutFlow) -> tuple[np.ndarray, Jagged]:
    """Each accepted jet's event index and constituents, in descending pT within an event."""
    event_index, constituent_counts, candidate_index = find_jets(candidates, definition)
    constituents = candidates.gather(candidate_index, constituent_counts)
    pt, eta, _ = to_pt_eta_phi(np.stack([constituents.sum(constituents[name]) for name in P4], axis=1))
    is_central = np.abs(eta) < MAX_ETA
    order = np.lexsort((-pt, event_index))
    accepted = order[is_central[order]]
    cut_flow.drop("jets", f"|eta| >= {MAX_ETA}", np.sum(~is_central))
    cut_flow.drop("candidates", "in no accepted jet", candidates.size - constituent_counts[accepted].sum())
    return event_index[accepted], constituents.take(accepted)


def _gather_jets(candidates: Jagged, jets: JetCollection, cut_flow: CutFlow) -> tuple[np.ndarray, Jagged]:
    """The event index and the constituents of each of the file's jets. A dropped candidate is left out of its jet."""
    event_index = np.repeat(np.arange(len(jets.counts)), jets.counts)
    is_in_file = jets.constituents["candidate"] >= 0
    cut_flow.add(
        "jets", "of them lack constituents that are not in the file", np.sum(jets.constituents.count(~is_in_file) > 0)
    )
    references = jets.constituents.filter(is_in_file)
    candidate_keys = (candidates.row << 32) + candidates["candidate"]  # ascending
    reference_keys = (event_index[references.row] << 32) + references["candidate"]
    index = np.searchsorted(candidate_keys, reference_keys)
    is_present = np.append(candidate_keys, -1)[index] == reference_keys
    cut_flow.drop("candidates", f"in no jet of {jets.name}", candidates.size - len(np.unique(index[is_present])))
    return event_index, candidates.gather(index[is_present], references.count(is_present))


def _count_wide_jets(reco: Jagged, truth: Jagged, radius: float, cut_flow: CutFlow) -> None:
    """A file does not store its jets' radius, so report if the truth trees were built in too narrow a cone."""
    delta_r = compute_delta_r(reco.stack(P4), get_root_p4(reco)[reco.row])
    is_wide = (truth.counts > 0) & (reco.max_by_row(delta_r) > MAX_EXTENT_RATIO * radius)
    cut_flow.add("jets", f"of them are wider than the truth cone of --radius {radius:g}", is_wide.sum())


def _build_linked_truth(
    events: Events, event_index: np.ndarray, reco: Jagged, constituents: Jagged, radius: float, resonances: bool
) -> Jagged:
    """Each jet's truth tree with its `constituent` links; a tree without nodes if the event has no decay history."""
    particles = events.particles
    candidates = events.candidates
    if particles is None or candidates is None or not particles.size:
        empty_columns = {name: np.zeros(0, dtype) for name, dtype in TRUTH_DTYPES.items()}
        return Jagged.from_counts(np.zeros(len(event_index), np.int64), empty_columns)

    truth = build_truth_trees(particles, event_index, get_root_p4(reco), radius, resonances)
    if "candidate" in particles.columns:
        candidate_jet = np.full(candidates.size, -1)
        candidate_jet[constituents["_index"]] = constituents.row
        candidate_leaf = np.full(candidates.size, -1)
        candidate_leaf[constituents["_index"]] = constituents["_leaf"]
        index_in_event = np.where(truth["particle"] >= 0, particles["candidate"][truth["particle"]], -1)
        node_candidate = np.where(index_in_event < 0, -1, index_in_event + candidates.offsets[event_index[truth.row]])
        links = link_by_reference(truth, node_candidate, candidate_jet, candidate_leaf)
    else:
        links = link_by_angle(truth, reco)
    # A record of only beams and final particles has no history. A jet without primaries has a root-only tree instead.
    has_history = particles.find_first((particles["status"] != 1) & (particles["px"] != 0)) >= 0
    has_truth = has_history[event_index] & (reco.counts > 0)  # a jet without constituents has no direction
    return truth.replace(constituent=links).filter(has_truth[truth.row])


def _get_flavours(truth: Jagged) -> np.ndarray:
    flavour = np.zeros(len(truth), np.int32)
    has_truth = truth.counts > 0
    flavour[has_truth] = truth["pid"][truth.starts[has_truth]]
    return flavour


def build_jets(events: Events, definition: JetDefinition, resonances: bool = False) -> tuple[ak.Array, CutFlow]:
    """Find the jets of a batch of events, or take `events.jets`, and build their trees.

    With `resonances`, the truth trees have the top, W, Z and Higgs as inner nodes.

    Returns:
        A record for each jet, and the counts of what was kept and dropped.
    """
    if events.candidates is None:
        raise ValueError(f"the events of {events.file!r} have no candidates: apply a detector first")
    cut_flow = CutFlow(events.cut_flow)
    constituents = _select_candidates(events.candidates, cut_flow)
    _check_units(events, constituents)
    event_index = np.arange(len(events))
    if events.jets is not None:
        event_index, constituents = _gather_jets(constituents, events.jets, cut_flow)
    elif not events.row_is_jet:
        event_index, constituents = _select_jets(constituents, definition, cut_flow)
    jet_count = len(event_index)
    jets_per_event = np.bincount(event_index, minlength=len(events))
    if events.row_is_jet:
        cut_flow[READY_MADE] += len(events)
    elif events.jets is not None:
        cut_flow.add("events", KEPT, len(events))
        cut_flow.add("events", f"of them have no jet in {events.jets.name}", np.sum(jets_per_event == 0))
    else:
        cut_flow.add("events", KEPT, np.count_nonzero(jets_per_event))
        cut_flow.drop("events", f"no central jet above {definition.min_pt:g} GeV", np.sum(jets_per_event == 0))
    cut_flow.add("jets", KEPT, jet_count)
    cut_flow.add("jets", "of them have no constituents", np.sum(constituents.counts == 0))
    cut_flow.add("candidates", KEPT, constituents.size)

    extra_dtypes = get_extra_dtypes(["candidate", *sorted(events.feature_names)])
    reco, leaf_index = build_reco_trees(_assign_class_masses(constituents), definition.exponent, extra_dtypes)
    constituents = constituents.replace(_leaf=leaf_index)
    truth = _build_linked_truth(events, event_index, reco, constituents, definition.radius, resonances)
    if events.jets is not None:
        _count_wide_jets(reco, truth, definition.radius, cut_flow)
    decay_count, unbalanced_count = count_unbalanced_decays(truth)
    cut_flow.add("decays", "balanced", decay_count - unbalanced_count)
    cut_flow.add("decays", "kept although the file's charge or momentum does not balance", unbalanced_count)

    identifiers = {name: values[event_index] for name, values in events.get_identifiers().items()}
    extra_fields = {name: values[event_index] for name, values in events.event_fields.items()} | events.jet_fields
    label = extra_fields.pop("label", identifiers.pop("label", None))
    if events.resonances is not None and events.particles is not None:
        label = find_resonance_labels(
            events.particles, event_index, get_root_p4(reco), definition.radius, events.resonances
        )
    columns = {
        "reco": reco.astype(RECO_DTYPES | extra_dtypes).to_awkward(),
        "truth": truth.astype(TRUTH_DTYPES).to_awkward(),
        "flavour": _get_flavours(truth),
        "file": ak.to_packed(ak.Array([events.file])[np.zeros(jet_count, np.int64)]),
        "jet": (np.arange(jet_count) - counts_to_offsets(jets_per_event)[event_index]).astype(np.int32),
        **identifiers,
        **definition.to_columns(jet_count, is_ready_made=events.row_is_jet or events.jets is not None),
        **dict(sorted(extra_fields.items())),
    }
    if label is not None:  # last, where it is also appended to the jets of unlabelled inputs
        columns["label"] = label
    return ak.zip(columns, depth_limit=1), cut_flow


def recluster(jets: ak.Array, exponent: float, kept: np.ndarray | None = None) -> ak.Array:
    """Rebuild the jets' reco trees, and renumber the truth links to match.

    Args:
        jets: Jet records.
        exponent: Of the clustering distance: 1 for kT, 0 for Cambridge/Aachen and -1 for anti-kT.
        kept: A mask over the flattened reco nodes that selects the leaves to cluster. By default, all leaves.
    """
    reco_dtypes = get_reco_dtypes(jets)
    reco = Jagged.from_awkward(jets["reco"], reco_dtypes)
    is_constituent = get_leaf_mask(reco) if kept is None else kept
    new_reco, leaf_index = build_reco_trees(reco.filter(is_constituent), exponent, get_extra_dtypes(reco_dtypes))
    new_position = np.full(reco.size, -1, np.int32)
    new_position[is_constituent] = leaf_index
    jets = ak.with_field(jets, new_reco.astype(reco_dtypes).to_awkward(), "reco")
    if "exponent" in jets.fields:
        jets = ak.with_field(jets, np.full(len(jets), exponent, np.float64), "exponent")
    if "truth" not in jets.fields:
        return jets
    truth = remap_links(Jagged.from_awkward(jets["truth"], TRUTH_DTYPES), reco, new_position)
    return ak.with_field(jets, truth.to_awkward(), "truth")
