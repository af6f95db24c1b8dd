"""Associates each primary with a top, W, Z or Higgs of the generator record, and adds those to the truth trees.

A colour singlet hadronises alone, so the record's mothers tell which hadrons are its own. A top's b quark shares a
string with other partons, whose hadrons all have one mother, so those hadrons are associated through nearby partons.
"""

import numpy as np

from jettok.jagged import Jagged, concatenate_ranges
from jettok.jets.decay_chains import find_decayed_particles, find_nearest_marked_ancestors, get_flat_mothers
from jettok.physics import pdg
from jettok.physics.kinematics import P4, compute_delta_r, compute_mass, to_p4_columns
from jettok.physics.resonances import is_allowed_nesting, is_resonance
from jettok.trees.traversal import sort_trees

NO_RESONANCE = -1
MAX_CLOSURE_ERROR = 0.01  # of any component of a resonance's four-momentum, relative to its energy
MIN_MASS_FRACTION = 2 / 3  # above that of a top's W, and of one quark's hadrons


def _sum_by_index(indices: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """Sum the rows of `values`, (n, columns), by `indices`, and ignore those with -1. The result is (size, columns)."""
    return np.column_stack([np.bincount(indices + 1, column, size + 1)[1:] for column in values.T])


def _exclude_mothers(mask: np.ndarray, mothers: np.ndarray, is_counted: np.ndarray) -> np.ndarray:
    """`mask`, without the mothers of the particles in `is_counted`."""
    result = mask.copy()
    result[mothers[is_counted & (mothers >= 0)]] = False
    return result


def _find_resonances(pid: np.ndarray, mothers: np.ndarray, is_prompt: np.ndarray) -> np.ndarray:
    """A mask of the last copies of resonances, except those that decay to a resonance that they cannot hold."""
    mask = _exclude_mothers(is_resonance(pid) & is_prompt, mothers, pid == pid[mothers])
    outer = find_nearest_marked_ancestors(mothers, mask)
    inner = np.flatnonzero(mask & (outer >= 0))
    mask[outer[inner][~is_allowed_nesting(pid[outer[inner]], pid[inner])]] = False
    return mask


def _find_closed_resonances(particles: Jagged, mask: np.ndarray, ancestors: np.ndarray) -> np.ndarray:
    """A mask of the resonances in `mask` whose descendants in the record add up to their four-momentum."""
    products = np.flatnonzero(((particles["status"] == 1) | mask) & (ancestors >= 0))
    resonances = np.flatnonzero(mask)
    product_sums = _sum_by_index(
        np.searchsorted(resonances, ancestors[products]), particles.stack(P4, products), len(resonances)
    )
    errors = np.abs(product_sums - particles.stack(P4, resonances)).max(axis=1)
    is_closed = np.zeros(particles.size, bool)
    is_closed[resonances] = errors < MAX_CLOSURE_ERROR * particles["energy"][resonances]
    return is_closed


def _find_nearest_partons(particles: Jagged, hadrons: np.ndarray, partons: np.ndarray) -> np.ndarray:
    """For each of `hadrons`, the nearest of `partons` in its event, or -1. All are flat indices."""
    event_offsets = np.searchsorted(partons, particles.offsets)
    events = particles.row[hadrons]
    counts = np.diff(event_offsets)[events]
    pairs = Jagged.from_counts(counts, {"parton": partons[concatenate_ranges(event_offsets[events], counts)]})
    score = -compute_delta_r(particles.stack(P4, hadrons)[pairs.row], particles.stack(P4, pairs["parton"]))
    return np.append(pairs["parton"], -1)[pairs.find_first(score == pairs.max_by_row(score)[pairs.row])]


def associate_resonances(particles: Jagged, primaries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the resonance of each of `primaries`, and the resonance that decayed to it.

    All three are flat indices in the records `particles`, with `NO_RESONANCE` for none.
    """
    pid = particles["pid"]
    mothers = get_flat_mothers(particles.offsets, particles["mother"])
    # Decays of hadrons and taus can contain partons and virtual W bosons.
    is_prompt = find_nearest_marked_ancestors(mothers, find_decayed_particles(particles)) < 0
    mask = _find_resonances(pid, mothers, is_prompt)
    ancestors = find_nearest_marked_ancestors(mothers, mask)
    is_from_closed = (ancestors >= 0) & _find_closed_resonances(particles, mask, ancestors)[ancestors]

    is_parton = pdg.is_parton(pid)
    has_pt = (particles["px"] != 0) | (particles["py"] != 0)
    is_final_parton = _exclude_mothers(is_parton & is_prompt & has_pt, mothers, is_parton)
    is_ambiguous = pdg.is_hadron(pid[primaries]) & ~is_from_closed[primaries]
    origins = primaries.copy()
    origins[is_ambiguous] = _find_nearest_partons(
        particles, primaries[is_ambiguous], np.flatnonzero(is_final_parton & ~is_from_closed)
    )
    ancestors = np.append(ancestors, NO_RESONANCE)  # the extra element maps -1 to -1
    return ancestors[origins], ancestors[ancestors[origins]]


def insert_resonances(trees: Jagged, particles: Jagged) -> Jagged:
    """Add a node for each resonance whose primaries in a jet have at least `MIN_MASS_FRACTION` of its mass.

    Args:
        trees: Truth trees whose nodes hold `particle`, their flat index in `particles`.
        particles: The generator records.
    """
    primaries = np.flatnonzero(trees["parent"] == 0)
    if not (len(primaries) and is_resonance(particles["pid"]).any()):
        return trees
    resonances = np.stack(associate_resonances(particles, trees["particle"][primaries]))
    # A group is the part of one resonance in one jet. Each primary has an inner and an outer group.
    keys = np.where(resonances < 0, -1, trees.row[primaries] * particles.size + resonances)
    group_keys = np.unique(keys[keys >= 0])
    groups = np.where(keys < 0, -1, np.searchsorted(group_keys, keys))
    group_jets, group_particles = np.divmod(group_keys, particles.size)
    sums = _sum_by_index(groups.ravel(), np.tile(trees.stack((*P4, "charge"), primaries), (2, 1)), len(group_keys))
    is_kept = compute_mass(sums[:, :4]) >= MIN_MASS_FRACTION * compute_mass(particles.stack(P4, group_particles))

    nodes = Jagged.from_counts(np.bincount(group_jets[is_kept], minlength=len(trees)), {})
    node_by_group = np.zeros(len(group_keys) + 1, trees["parent"].dtype)  # 0, the root, for a group without a node
    node_by_group[np.flatnonzero(is_kept)] = trees.counts[nodes.row] + nodes.position
    inner_nodes, outer_nodes = node_by_group[groups]
    parent = trees["parent"].copy()
    parent[primaries] = np.where(inner_nodes > 0, inner_nodes, outer_nodes)
    parent_by_group = np.zeros_like(node_by_group)
    parent_by_group[groups[0]] = outer_nodes
    pid = particles["pid"][group_particles[is_kept]]
    nodes = nodes.replace(
        parent=parent_by_group[:-1][is_kept],
        pid=pid,
        production_pid=pid,
        charge=sums[is_kept, 4].astype(trees["charge"].dtype),
        **to_p4_columns(sums[is_kept, :4]),
        flight=np.full(nodes.size, np.nan),
        particle=group_particles[is_kept],
    )
    return sort_trees(Jagged.join([trees.replace(parent=parent), nodes]))[0]
