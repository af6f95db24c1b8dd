"""Padded or packed id tensors to validated flat sequences."""

from dataclasses import dataclass

import numpy as np
import torch

from jettok.errors import JettokError
from jettok.jagged import Jagged
from jettok.tokenization.scheme import Scheme
from jettok.tokenization.syntax import BOS, IGNORE_INDEX, PAD

SLICED_BATCH_ADVICE = (
    'A packed batch is one row, which must not be sliced: give Trainer accelerator_config={"dispatch_batches": False}'
)


@dataclass(frozen=True)
class TargetBatch:
    """The decoder's input sequences.

    Args:
        sequences: With the column `id`, and `label` if there are labels.
        mask: Which positions of the caller's tensor they are, in row-major order.
    """

    sequences: Jagged
    mask: np.ndarray

    @classmethod
    def from_prompts(cls, prompts: np.ndarray) -> "TargetBatch":
        """`prompts` has the shape (rows, tokens), without padding."""
        sequences = Jagged.from_counts(np.full(len(prompts), prompts.shape[1]), {"id": prompts.ravel()})
        return cls(sequences, np.ones(prompts.shape, bool))

    @classmethod
    def from_labels(cls, labels: Jagged) -> "TargetBatch":
        """A packed batch, in which each sequence's input is the start token and then its labels."""
        ids = np.roll(labels["id"], 1)
        ids[labels.starts] = BOS
        return cls(labels.replace(id=ids, label=labels["id"]), np.ones((1, labels.size), bool))


def _to_id_array(ids: torch.Tensor, name: str) -> np.ndarray:
    if not isinstance(ids, torch.Tensor) or ids.ndim != 2 or ids.is_floating_point():
        description = (
            f"{ids.dtype} of shape {tuple(ids.shape)}" if isinstance(ids, torch.Tensor) else type(ids).__name__
        )
        raise JettokError(
            f"{name} must be an integer tensor of shape (rows, tokens), got {description}: "
            'call the tokenizer with padding=True and return_tensors="pt"'
        )
    return ids.cpu().numpy().astype(np.int64, copy=False)


def _read_lengths(lengths: torch.Tensor, ids: np.ndarray, name: str) -> np.ndarray:
    counts = lengths.flatten().cpu().numpy()
    if ids.shape != (1, counts.sum()):
        raise JettokError(
            f"{name} add up to {counts.sum()} tokens, but the ids have shape {ids.shape}. {SLICED_BATCH_ADVICE}"
        )
    return counts


def _validate_sequences(scheme: Scheme, ids: np.ndarray, counts: np.ndarray, name: str) -> None:
    if not len(counts) or not counts.all():
        raise JettokError(f"{name} must hold at least one sequence and no empty one, got the lengths {counts[:20]}")
    for token_id in (ids.min(initial=0), ids.max(initial=0)):
        if not 0 <= token_id < len(scheme.tokens):
            raise JettokError(
                f"{name} must lie between 0 and {len(scheme.tokens) - 1}, got {token_id}: "
                "is this the model's tokenizer?"
            )


def read_sources(
    scheme: Scheme,
    input_ids: torch.Tensor,
    attention_mask: torch.Tensor | None = None,
    source_lengths: torch.Tensor | None = None,
) -> Jagged:
    """Source sequences, with the columns `id` and `input_index`, a token's index in the flattened `input_ids`."""
    ids = _to_id_array(input_ids, "input_ids")
    if source_lengths is not None:
        counts = _read_lengths(source_lengths, ids, "source_lengths")
        indices = np.arange(ids.size)
    else:
        mask = ids != PAD if attention_mask is None else attention_mask.cpu().numpy() != 0
        counts = mask.sum(axis=1)
        indices = np.flatnonzero(mask)
    sources = Jagged.from_counts(counts, {"id": ids.ravel()[indices], "input_index": indices})
    _validate_sequences(scheme, sources["id"], counts, "input_ids")
    if not (is_valid := scheme.source.has_valid_prefix(sources)).all():
        raise JettokError(
            f"input_ids of jet {is_valid.argmin()} do not begin as a reco jet does: is this the model's tokenizer?"
        )
    return sources


def shift_labels(labels: torch.Tensor, target_lengths: torch.Tensor | None = None) -> torch.Tensor:
    """The decoder's input: the start token, then the labels but the last. Padding may be on either side."""
    is_label = (labels != IGNORE_INDEX) & (labels != PAD)
    ids = labels.masked_fill(~is_label, PAD).roll(1, dims=1)
    ids[:, 0] = PAD
    ids = ids.masked_fill(is_label & (is_label.cumsum(1) == 1), BOS)
    if target_lengths is not None:
        ids[:, target_lengths.flatten().cumsum(0) % labels.shape[1]] = BOS
    return ids


def read_targets(
    scheme: Scheme,
    decoder_input_ids: torch.Tensor | None,
    decoder_attention_mask: torch.Tensor | None = None,
    labels: torch.Tensor | None = None,
    target_lengths: torch.Tensor | None = None,
) -> TargetBatch:
    """The decoder's input, from `decoder_input_ids` or else from `labels`."""
    columns = {}
    if labels is not None:
        columns["label"] = np.where((label_ids := _to_id_array(labels, "labels")) == PAD, IGNORE_INDEX, label_ids)
    if decoder_input_ids is not None:
        ids = _to_id_array(decoder_input_ids, "decoder_input_ids")
    elif labels is not None:
        ids = shift_labels(labels, target_lengths).cpu().numpy().astype(np.int64, copy=False)
    else:
        raise JettokError(
            "pass labels or decoder_input_ids, or call generate. Trainer withholds the labels for label smoothing, "
            "which therefore needs DataCollatorForSeq2Seq(tokenizer, model)"
        )
    if labels is not None and labels.shape != ids.shape:
        raise JettokError(f"labels have shape {tuple(labels.shape)}, but decoder_input_ids have shape {ids.shape}")

    if target_lengths is not None:
        mask = np.ones(ids.shape, bool)
        counts = _read_lengths(target_lengths, ids, "target_lengths")
    else:
        if decoder_attention_mask is not None:
            mask = decoder_attention_mask.cpu().numpy() != 0
        else:
            mask = np.logical_or.accumulate(ids != PAD, axis=1)
            if labels is not None:  # up to the last label
                mask &= np.logical_or.accumulate(columns["label"][:, ::-1] != IGNORE_INDEX, axis=1)[:, ::-1]
        counts = mask.sum(axis=1)
    sequences = Jagged.from_counts(counts, {name: column[mask] for name, column in (columns | {"id": ids}).items()})
    name = "labels" if decoder_input_ids is None else "decoder_input_ids"
    _validate_sequences(scheme, sequences["id"], counts, name)
    if labels is not None:
        is_label = sequences["label"] != IGNORE_INDEX
        _validate_sequences(scheme, sequences["label"][is_label], counts, "labels")
        if decoder_input_ids is not None and decoder_attention_mask is None and (sequences["id"] == PAD).any():
            raise JettokError(
                f"decoder_input_ids hold the pad id {PAD} after a sequence's start and before its last label: "
                "derive them with model.prepare_decoder_input_ids_from_labels"
            )
        starts_within_tree = not mask[:, 0].all() and not scheme.target.has_valid_prefix(sequences).all()
        if decoder_input_ids is None and (starts_within_tree or not is_label.all()):
            raise JettokError(
                f"labels hold {IGNORE_INDEX} in place of a tree's tokens, so the decoder's input cannot be derived "
                "from them: pass decoder_input_ids too"
            )
    return TargetBatch(sequences, mask)
