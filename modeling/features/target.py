"""Reads truth sequences token by token, and describes each position to the decoder.

A *step* is a whole leaf, the opening of a decay, or a closing bracket. Nothing is kept between calls: reading a prefix
again costs a microsecond, and beams then need no state reordered.

Within a top, W, Z or Higgs, the features treat that resonance as the root. Its primaries then look as they do in a tree
without resonances, which is what a model has learned before it is fine-tuned.
"""

from typing import NamedTuple

import numpy as np

from jettok.modeling.features.columns import LEAF_FEATURES, PAIR_FEATURES, STEP_FEATURES
from jettok.modeling.features.decay_levels import (
    LEVEL,
    MAX_LEVELS,
    ROOT_LEVEL,
    add_product,
    describe_decay,
    describe_leaf,
    describe_pairs,
    describe_unused_constituents,
    open_level,
)
from jettok.modeling.features.kinematics import PX, ZERO_P4, compute_mass, decode_p4, kernel, replace_mass
from jettok.modeling.features.source import SourceSummary
from jettok.modeling.features.token_table import CLASS_COUNT, QUANTUM_NUMBER_COUNT, TokenType

MAX_STEP_LENGTH = 5  # tokens: a link, the species and three bins


class TargetDescription(NamedTuple):
    """T positions, of which S end a step. Constituents count from 1 over all jets, and 0 is none.

    The decoder holds the S positions first and the others after them. The comments give each array's length, and call
    that order "split"; the other arrays follow the sequences.
    """

    split_index: np.ndarray  # T: each position's index in split order
    jet: np.ndarray  # T
    anchors: np.ndarray  # T x 3: the linked constituent's bins in z, eta and phi, or the last leaf's; -1 before any
    pair_starts: np.ndarray  # T: the index in `pairs` of the jet's first constituent, or -1
    pairs: np.ndarray  # `PAIR_FEATURES`
    bag_ids: np.ndarray  # each position's tokens since the last step, split
    bag_offsets: np.ndarray  # T, split
    linked_constituent: np.ndarray  # T, split
    step_row: np.ndarray  # S
    hardest_unused_constituent: np.ndarray  # S
    parent_ids: np.ndarray  # S: the token of the open decay
    step_features: np.ndarray  # S
    leaf_row: np.ndarray  # T - S
    previous_step: np.ndarray  # T - S
    leaf_features: np.ndarray  # T - S


@kernel
def _allocate_description(
    token_table: np.ndarray,
    ids: np.ndarray,
    starts: np.ndarray,
    output_starts: np.ndarray,
    stops: np.ndarray,
    constituent_counts: np.ndarray,
    needs_pairs: np.ndarray,
) -> TargetDescription:
    position_count = step_count = pair_count = 0
    for row in range(len(starts)):
        for index in range(output_starts[row], stops[row]):
            if token_table[ids[index]]["ends_step"] or index == starts[row]:
                step_count += 1
                pair_count += constituent_counts[row] * needs_pairs[position_count]
            position_count += 1
    leaf_count = position_count - step_count
    return TargetDescription(
        split_index=np.empty(position_count, np.int64),
        jet=np.empty(position_count, np.int64),
        anchors=np.empty((position_count, 3), np.int64),
        pair_starts=np.full(position_count, -1),
        pairs=np.zeros(pair_count, PAIR_FEATURES),
        bag_ids=np.full(position_count * MAX_STEP_LENGTH, -1),
        bag_offsets=np.empty(position_count, np.int64),
        linked_constituent=np.empty(position_count, np.int64),
        step_row=np.empty(step_count, np.int64),
        hardest_unused_constituent=np.empty(step_count, np.int64),
        parent_ids=np.empty(step_count, np.int64),
        step_features=np.zeros(step_count, STEP_FEATURES),
        leaf_row=np.empty(leaf_count, np.int64),
        previous_step=np.empty(leaf_count, np.int64),
        leaf_features=np.zeros(leaf_count, LEAF_FEATURES),
    )


@kernel
def _compact_bags(bag_ids: np.ndarray, bag_offsets: np.ndarray) -> int:
    """Remove the -1 that pads each bag, in place, and return the number of ids that remain."""
    id_count = 0
    for bag in range(len(bag_offsets)):
        bag_offsets[bag] = id_count
        for index in range(bag * MAX_STEP_LENGTH, (bag + 1) * MAX_STEP_LENGTH):
            if bag_ids[index] >= 0:
                bag_ids[id_count] = bag_ids[index]
                id_count += 1
    return id_count


@kernel
def _describe_rows(
    token_table: np.ndarray,
    ids: np.ndarray,
    starts: np.ndarray,
    output_starts: np.ndarray,
    stops: np.ndarray,
    row_jets: np.ndarray,
    all_constituents: np.ndarray,
    constituent_offsets: np.ndarray,
    jet_pts: np.ndarray,
    needs_pairs: np.ndarray,
) -> tuple[TargetDescription, int]:
    constituent_counts = constituent_offsets[row_jets + 1] - constituent_offsets[row_jets]
    output = _allocate_description(token_table, ids, starts, output_starts, stops, constituent_counts, needs_pairs)
    levels = np.zeros(MAX_LEVELS, LEVEL)
    use_counts = np.zeros(constituent_counts.max(), np.int64)
    anchor = np.empty(3, np.int64)
    max_pts = np.empty(CLASS_COUNT)
    position = step = pair_start = 0

    for row, jet in enumerate(row_jets):
        first_constituent = constituent_offsets[jet]
        constituents = all_constituents[first_constituent : constituent_offsets[jet + 1]]
        jet_pt = jet_pts[jet]
        leaf = z = eta = token_table[0]
        open_level(levels[0], token_table[0], 0)
        use_counts[:] = 0
        anchor[:] = -1
        depth = resonance_count = 0
        link = last_link = -1
        step_start = starts[row]
        unmeasured_pt = undecoded_pt = jet_pt  # the root's pT, less that of the constituents used, or of the leaves
        for index in range(starts[row], stops[row]):
            token = token_table[ids[index]]
            token_type = token["type"]
            if token_type in (TokenType.OPEN, TokenType.LEAF):
                leaf = token
                for number in range(QUANTUM_NUMBER_COUNT):
                    levels[depth]["remaining_quantum_numbers"][number] -= token["quantum_numbers"][number]
                if token_type == TokenType.OPEN:
                    depth = min(depth + 1, MAX_LEVELS - 1)
                    open_level(levels[depth], token, ids[index])
            elif token_type == TokenType.CLOSE and depth > 0:
                add_product(levels[depth - 1], levels[depth]["measured_p4"], levels[depth]["decoded_p4"])
                depth -= 1
                resonance_count = min(resonance_count, max(depth - ROOT_LEVEL, 0))
            elif token_type == TokenType.RESONANCE:
                leaf = token
                is_above_primaries = depth == ROOT_LEVEL + resonance_count
                depth = min(depth + 1, MAX_LEVELS - 1)
                open_level(levels[depth], token_table[0], ids[index])
                if is_above_primaries:
                    resonance_count = depth - ROOT_LEVEL
            elif token_type == TokenType.ROOT_PT:
                unmeasured_pt = undecoded_pt = token["value"] * jet_pt
            elif token_type == TokenType.LINK:
                if token["index"] < len(constituents) and constituents[token["index"]]["node"]:
                    link = last_link = token["index"]
                    use_counts[link] += 1
                    for axis in range(len(anchor)):
                        anchor[axis] = constituents[link]["bins"][axis]
            elif token_type == TokenType.Z:
                z = token
            elif token_type == TokenType.ETA:
                eta = token
            elif token_type == TokenType.PHI:
                decoded_p4 = decode_p4(z["value"] * jet_pt, leaf["mass"], eta, token)
                measured_p4 = ZERO_P4
                if not leaf["is_species"]:  # a reco leaf is its own measurement
                    measured_p4 = decoded_p4
                elif link >= 0 and use_counts[link] == 1:
                    measured_p4 = replace_mass(constituents[link]["p4"], leaf["mass"])
                add_product(levels[depth], measured_p4, decoded_p4)
                unmeasured_pt -= measured_p4[PX]
                undecoded_pt -= decoded_p4[PX]
                for axis, bin_index in enumerate((z["index"], eta["index"], token["index"])):
                    anchor[axis] = bin_index

            ends_step = token["ends_step"] or index == starts[row]
            if index >= output_starts[row]:
                leaf_index = position - step
                split_index = step if ends_step else len(output.step_row) + leaf_index
                output.split_index[position] = split_index
                output.jet[position] = jet
                for axis in range(len(anchor)):
                    output.anchors[position, axis] = anchor[axis]
                output.linked_constituent[split_index] = (first_constituent + link + 1) * (link >= 0)
                hides_momentum = ends_step and leaf["is_species"]
                for offset in range(min(index + 1 - step_start, MAX_STEP_LENGTH), 0, -1):
                    token_id = ids[index + 1 - offset]
                    if not (hides_momentum and token_table[token_id]["type"] >= TokenType.Z):
                        output.bag_ids[(split_index + 1) * MAX_STEP_LENGTH - offset] = token_id

                open_levels = levels[resonance_count : depth + 1]
                if ends_step:
                    features = output.step_features[step]
                    describe_decay(features, open_levels, jet_pt, unmeasured_pt)
                    if resonance_count and depth == ROOT_LEVEL + resonance_count:
                        nominal_mass = token_table[levels[depth]["token_id"]]["mass"]
                        features["mass_ratio"] = 2 * min(compute_mass(levels[depth]["measured_p4"]) / nominal_mass, 1.5)
                    hardest = describe_unused_constituents(
                        features, levels[depth], constituents, use_counts, jet_pt, max_pts
                    )
                    if needs_pairs[position]:
                        pairs = output.pairs[pair_start:]
                        describe_pairs(pairs, open_levels, constituents, use_counts, last_link, hardest, max_pts)
                        output.pair_starts[position] = pair_start
                        pair_start += len(constituents)
                    output.step_row[step] = row
                    output.parent_ids[step] = levels[depth]["token_id"]
                    output.hardest_unused_constituent[step] = (first_constituent + hardest + 1) * (hardest >= 0)
                    step += 1
                else:
                    output.leaf_row[leaf_index] = row
                    output.previous_step[leaf_index] = step - 1
                    if token_type in (TokenType.LEAF, TokenType.Z, TokenType.ETA):
                        leaf_pt = np.nan if token_type == TokenType.LEAF else z["value"] * jet_pt
                        leaf_eta = eta["value"] if token_type == TokenType.ETA else np.nan
                        describe_leaf(
                            output.leaf_features[leaf_index],
                            open_levels,
                            jet_pt,
                            undecoded_pt,
                            leaf["mass"],
                            leaf_pt,
                            leaf_eta,
                        )
                position += 1
            if ends_step:
                link = -1
                step_start = index + 1
    return output, _compact_bags(output.bag_ids, output.bag_offsets)


def describe_targets(
    token_table: np.ndarray,
    ids: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    row_jets: np.ndarray,
    summary: SourceSummary,
    needs_pairs: np.ndarray,
    last_only: bool = False,
) -> TargetDescription:
    """Describe every position of the sequences `ids[start:stop]`, or only the last.

    Args:
        row_jets: Each sequence's jet in `summary`, in ascending order.
        needs_pairs: For each described position, whether the probabilities of links will be needed there.
    """
    output_starts = stops - 1 if last_only else starts
    jets = (row_jets, summary.constituents["record"], summary.constituents.offsets, summary.jet_pt)
    description, id_count = _describe_rows(token_table, ids, starts, output_starts, stops, *jets, needs_pairs)
    return description._replace(bag_ids=description.bag_ids[:id_count])
