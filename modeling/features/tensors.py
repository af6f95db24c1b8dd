"""`compute_features`: sequences to all the tensors that the layers read. `layers/inputs.py` describes them.

It needs no model and no device, so the collator calls it in loader workers.
"""

from typing import Any, Self

import numpy as np
import torch

from jettok.errors import JettokError
from jettok.jagged import Jagged, concatenate_ranges
from jettok.modeling.features.columns import to_matrix
from jettok.modeling.features.direct_labels import compute_direct_labels
from jettok.modeling.features.sequences import TargetBatch
from jettok.modeling.features.source import SourceSummary, describe_sources
from jettok.modeling.features.target import TargetDescription, describe_targets
from jettok.modeling.features.token_table import get_token_table
from jettok.modeling.features.vocabulary import get_input_spec, get_token_fields
from jettok.modeling.layers.inputs import InputSpec
from jettok.tokenization.scheme import Scheme
from jettok.tokenization.syntax import BOS

Arrays = dict[str, Any]  # numpy arrays, or lists and dicts of them


def to_tensors(value: Any, device: torch.device | str = "cpu") -> Any:
    """Nested dicts and lists of arrays or tensors, as tensors on `device`."""
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value).to(device)
    if isinstance(value, dict):
        return {name: to_tensors(item, device) for name, item in value.items()}
    if isinstance(value, list):
        return [to_tensors(item, device) for item in value]
    return value.to(device)


class JetFeatures(dict[str, Any]):
    """The nested tensors of one batch. Like a tensor, it has `to`."""

    def to(self, device: torch.device | str, **_: Any) -> Self:
        return type(self)(to_tensors(self, device))


def make_padding(mask: np.ndarray) -> Arrays:
    return {"mask": mask, "padded_index": np.flatnonzero(mask)}


def make_segments(counts: np.ndarray) -> Arrays:
    layout = Jagged.from_counts(counts, {})
    padding = make_padding(np.arange(counts.max(initial=0)) < counts[:, None])
    return padding | {"offsets": layout.offsets.astype(np.int32), "positions": layout.position}


def make_source_layout(summary: SourceSummary) -> Arrays:
    return {"nodes": make_segments(summary.node_counts), "constituent_nodes": summary.constituent_nodes}


def make_encoder_inputs(scheme: Scheme, sources: Jagged) -> tuple[Arrays, SourceSummary]:
    node_starts, node_features, summary = describe_sources(get_token_table(scheme), sources)
    return {"bag_ids": sources["id"], "bag_offsets": node_starts, "node_features": to_matrix(node_features)}, summary


def make_decoder_inputs(description: TargetDescription) -> Arrays:
    return {
        "bag_ids": description.bag_ids,
        "bag_offsets": description.bag_offsets,
        "linked_constituent": description.linked_constituent,
        "hardest_unused_constituent": description.hardest_unused_constituent,
        "parent_ids": description.parent_ids,
        "step_features": to_matrix(description.step_features),
        "leaf_features": to_matrix(description.leaf_features),
        "previous_step": description.previous_step,
        "split_index": description.split_index,
    }


def _make_link_inputs(description: TargetDescription, summary: SourceSummary, positions: np.ndarray) -> Arrays:
    constituents = summary.constituents
    position_jets = description.jet[positions]
    position_counts = np.bincount(position_jets)
    jets = np.flatnonzero(position_counts)
    columns = np.arange(constituents.counts[jets].max(initial=1))
    candidates = (1 + constituents.starts[jets, None] + columns) * (columns < constituents.counts[jets, None])
    candidates *= np.append(0, constituents["record"]["node"])[candidates] > 0

    pair_starts = description.pair_starts[positions]
    pair_counts = constituents.counts[position_jets] * (pair_starts >= 0)
    rows = np.arange(len(positions))
    pairs = to_matrix(description.pairs)
    if pair_counts.sum() < len(pairs):
        pairs = pairs[concatenate_ranges(pair_starts, pair_counts)]
    return {
        "jet_padding": make_padding(np.arange(position_counts.max(initial=0)) < position_counts[jets, None]),
        "candidates": candidates,
        "pair_features": pairs,
        "pair_rows": rows.repeat(pair_counts),
        "pair_score_index": concatenate_ranges(rows * len(columns), pair_counts),
    }


def make_field_inputs(
    spec: InputSpec, field: int, description: TargetDescription, summary: SourceSummary, positions: np.ndarray
) -> Arrays:
    """What the head needs to score one field at `positions`, which must be in ascending order."""
    if field == spec.link_field:
        return _make_link_inputs(description, summary, positions)
    if field in spec.momentum_fields:
        return {"anchors": description.anchors[positions, spec.momentum_fields.index(field)]}
    return {}


def make_logit_inputs(
    spec: InputSpec, description: TargetDescription, summary: SourceSummary, positions: np.ndarray
) -> list[Arrays]:
    return [make_field_inputs(spec, field, description, summary, positions) for field in range(len(spec.field_sizes))]


def _make_label_inputs(
    scheme: Scheme, labels: np.ndarray, description: TargetDescription, summary: SourceSummary
) -> Arrays:
    spec = get_input_spec(scheme)
    positions = np.flatnonzero(labels >= 0)
    fields = get_token_fields(scheme)[labels[positions]]
    order = np.argsort(fields, kind="stable")
    positions = positions[order]
    groups = np.split(positions, np.bincount(fields, minlength=len(scheme.fields)).cumsum()[:-1])
    return {
        "ids": labels,
        "positions": positions,
        "jets": description.jet[positions],
        "fields": fields[order].astype(np.int64),
        "indices": [labels[group] - field.start for field, group in zip(scheme.fields, groups, strict=True)],
        "field_inputs": [
            make_field_inputs(spec, field, description, summary, group) for field, group in enumerate(groups)
        ],
    }


def compute_decoder_features(
    scheme: Scheme,
    summary: SourceSummary,
    targets: TargetBatch | None,
    logit_columns: slice | None = None,
    sources: Jagged | None = None,
) -> Arrays:
    """The decoder's and the heads' part of `compute_features`. Rows may outnumber jets by a whole factor.

    Args:
        sources: If given, the direct heads' labels are derived too.
    """
    targets = targets or TargetBatch.from_prompts(np.full((len(summary), 1), BOS))
    sequences = targets.sequences
    if len(sequences) % len(summary):
        raise JettokError(f"{len(sequences)} target sequences cannot belong to {len(summary)} jets")
    row_jets = np.arange(len(sequences)) // (len(sequences) // len(summary))
    needs_logits = np.zeros(targets.mask.shape, bool)
    if logit_columns is not None:
        needs_logits[:, logit_columns] = True
    needs_logits = needs_logits[targets.mask]
    needs_pairs = needs_logits
    labels = sequences.columns.get("label")
    if labels is not None and scheme.link:
        needs_pairs = needs_logits | ((labels >= scheme.link.start) & (labels < scheme.link.stop))
    description = describe_targets(
        get_token_table(scheme),
        sequences["id"],
        sequences.starts,
        sequences.offsets[1:],
        row_jets,
        summary,
        needs_pairs,
    )

    features = {
        "decoder": make_decoder_inputs(description),
        "row_steps": make_segments(np.bincount(description.step_row)),
        "target_padding": make_padding(targets.mask),
    }
    if len(sequences) > len(summary):
        features["jet_steps"] = make_segments(np.bincount(row_jets[description.step_row]))
    if labels is not None:
        features["labels"] = _make_label_inputs(scheme, labels, description, summary)
        if sources is not None and scheme.link:
            features["direct_labels"] = compute_direct_labels(scheme, sources, sequences.replace(id=labels), summary)
    if logit_columns is not None:
        positions = np.flatnonzero(needs_logits)
        features["logits"] = {
            "positions": positions,
            "padding": make_padding(np.ascontiguousarray(targets.mask[:, logit_columns])),
            "field_inputs": make_logit_inputs(get_input_spec(scheme), description, summary, positions),
        }
    return features


def compute_features(
    scheme: Scheme, sources: Jagged, targets: TargetBatch | None = None, logit_columns: slice | None = None
) -> JetFeatures:
    """Everything that a model's `forward` reads, as CPU tensors.

    Args:
        scheme: The model's token scheme.
        sources: Source sequences, with an `id` column.
        targets: The decoder's input and labels. By default, the start token for each jet.
        logit_columns: The columns of `targets.mask` at which logits are needed. A loss needs none.
    """
    encoder_inputs, summary = make_encoder_inputs(scheme, sources)
    features = {
        "vocabulary": np.zeros((len(scheme.tokens), 0), bool),  # its shape tells schemes apart on any device
        "encoder": encoder_inputs,
        "source": make_source_layout(summary),
        **compute_decoder_features(scheme, summary, targets, logit_columns, sources),
    }
    return JetFeatures(to_tensors(features))
