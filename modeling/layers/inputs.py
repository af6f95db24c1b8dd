"""The tensors that the layers read. Sizes that control a loop or a kernel are shapes, never values.

Axes: J jets, N encoder positions (nodes) of all jets, C constituents of all jets, T target positions, S of those that
end a step, P positions at which one field is scored, Q pairs, D hidden size, V vocabulary.
"""

from dataclasses import dataclass
from typing import TypedDict

from torch import Tensor


@dataclass(frozen=True, eq=False)
class InputSpec:
    """What the layers know of a token scheme. A *field* is a range of ids, such as the bins of one quantity."""

    field_sizes: tuple[int, ...]
    output_field_count: int  # the later fields are extra features, which the model never predicts
    row_scales: tuple[float | None, ...]  # the weight of a token's learned row; None for a field without traits
    token_traits: Tensor  # (V, traits)
    flavour_field: int
    root_pt_field: int
    link_field: int | None
    momentum_fields: tuple[int, ...]  # z, eta and phi
    has_multi_token_steps: bool
    node_feature_count: int
    step_feature_count: int
    leaf_feature_count: int
    pair_feature_count: int
    tau_mode_count: int
    origin_count: int


class Padding(TypedDict):
    """Maps flat items to a padded matrix."""

    mask: Tensor  # (rows, width): which entries are items
    padded_index: Tensor  # each item's index in the flattened matrix


class Segments(Padding):
    """Sequences laid end to end, so that no padding passes through a layer."""

    offsets: Tensor  # (rows + 1), int32 as the variable-length kernels require
    positions: Tensor  # each item's index within its sequence


class SourceLayout(TypedDict):
    nodes: Segments
    constituent_nodes: Tensor  # (C): indices into N


class EncoderInputs(TypedDict):
    bag_ids: Tensor  # all source tokens; those of a node are summed
    bag_offsets: Tensor  # (N)
    node_features: Tensor  # (N, features)


class DecoderInputs(TypedDict):
    """In split order: the S positions that end a step, then the others. Constituents count from 1, and 0 is none."""

    bag_ids: Tensor  # each position's tokens since the last step
    bag_offsets: Tensor  # (T)
    linked_constituent: Tensor  # (T)
    hardest_unused_constituent: Tensor  # (S)
    parent_ids: Tensor  # (S): the token of the open decay
    step_features: Tensor  # (S, features)
    leaf_features: Tensor  # (T - S, features)
    previous_step: Tensor  # (T - S)
    split_index: Tensor  # (T), in sequence order: each position's index in split order


class FieldInputs(TypedDict, total=False):
    """A momentum field has `anchors`, the link field has the rest, and other fields have none."""

    anchors: Tensor  # (P): the bin that the nearby scores are centred on, or -1
    jet_padding: Padding  # the positions of each jet that has any
    candidates: Tensor  # (those jets, width): their constituents, from 1; 0 for none
    pair_features: Tensor  # (Q, features)
    pair_rows: Tensor  # (Q): indices into P
    pair_score_index: Tensor  # (Q): indices into the flattened scores, (P, width)


class LabelInputs(TypedDict):
    """The labelled positions, sorted by their label's field."""

    ids: Tensor  # (T): the labels in sequence order
    positions: Tensor
    jets: Tensor
    fields: Tensor
    indices: list[Tensor]  # for each field, (P): the labels' indices within it
    field_inputs: list[FieldInputs]


class DirectLabels(TypedDict):
    """-100 marks a missing label."""

    tau_modes: Tensor  # (J)
    visible_pt_bins: Tensor  # (J): indices in the root's pT field
    origins: Tensor  # (C)
    constituent_jets: Tensor  # (C)
    track_pairs: Tensor  # (2, Q): indices into C
    shares_vertex: Tensor  # (Q)
    pair_weights: Tensor  # (Q): one over the jet's number of tracks


@dataclass(frozen=True)
class Memory:
    """The encoder's output, prepared once for all beams and samples of a jet."""

    token_vectors: Tensor  # (V, D)
    field_vectors: tuple[Tensor, ...]  # the same, split by field
    nodes: Segments
    node_states: Tensor  # (N, D)
    constituent_states: Tensor  # (1 + C, D); the first row is zero
