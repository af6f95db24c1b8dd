"""`PackingCollator`: many jets in one row, without padding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np
import torch

from jettok.errors import JettokError
from jettok.modeling.features.sequences import read_sources, read_targets
from jettok.modeling.features.tensors import compute_features
from jettok.tokenization.codec import encode_jets
from jettok.tokenization.inputs import to_jet_array
from jettok.tokenization.syntax import IGNORE_INDEX, PAD

Row = Mapping[str, Any]

# The keys of each side's ids and lengths in a batch, and of its tree in a jet.
SOURCE_KEYS = ("input_ids", "source_lengths", "reco")
TARGET_KEYS = ("labels", "target_lengths", "truth")


def _find_jet_label_key(row: Row) -> str | None:
    """The key under which a jet, or a pack, has one class or number for each jet instead of a truth sequence."""
    if "labels" not in row:
        return "label" if "label" in row else None
    if "source_lengths" in row:
        return None if "target_lengths" in row else "labels"
    labels = np.asarray(row["labels"])
    return "labels" if labels.ndim == 0 or labels.dtype.kind == "f" else None


def _concatenate_ids(rows: Sequence[Row], ids_key: str, lengths_key: str) -> dict[str, np.ndarray]:
    padded_ids = (np.asarray(row[ids_key]) for row in rows)
    sequences = [ids[(ids != PAD) & (ids != IGNORE_INDEX)] for ids in padded_ids]
    lengths = [row.get(lengths_key, [len(ids)]) for row, ids in zip(rows, sequences, strict=True)]
    return {ids_key: np.concatenate(sequences), lengths_key: np.concatenate(lengths)}


def _concatenate_jet_values(rows: Sequence[Row], key: str) -> np.ndarray:
    return np.concatenate([row[key] if "source_lengths" in row else [row[key]] for row in rows])


@dataclass
class PackingCollator:
    """Joins jets, tokenized jets, or the packs of `PackedJets` into one packed batch.

    The sources `[5, 6, 1]` and `[7, 1]` with the targets `[8, 1]` and `[9, 9, 1]` give

        input_ids [[5, 6, 1, 7, 1]]    source_lengths [[3, 2]]
        labels    [[8, 1, 9, 9, 1]]    target_lengths [[2, 3]]

    and the model lets no jet attend to another. If tokenized jets have a class or a number as their `label` or
    `labels`, the batch's `labels` has one for each jet. So has `jet_weights`, if the rows have that key.

    Args:
        tokenizer: Needed for jets that are not yet tokenized. With it, the batch also holds the model's `features`, so
            that loader workers compute them and a training step never waits for the host.
    """

    tokenizer: Any = None

    def __post_init__(self) -> None:
        if self.tokenizer is not None and not hasattr(self.tokenizer, "token_scheme"):
            raise JettokError(f"tokenizer must be a JetTokenizer or None, not {self.tokenizer!r:.60}")

    def _collect_sequences(self, rows: Sequence[Row]) -> tuple[dict[str, np.ndarray], str | None]:
        """The ids and lengths of each side, and the key of the rows' per-jet label if they have one."""
        arrays: dict[str, np.ndarray] = {}
        if "input_ids" in rows[0]:
            label_key = _find_jet_label_key(rows[0])
            for ids_key, lengths_key, _ in (SOURCE_KEYS,) if label_key else (SOURCE_KEYS, TARGET_KEYS):
                if ids_key in rows[0]:
                    arrays |= _concatenate_ids(rows, ids_key, lengths_key)
            return arrays, label_key
        if "reco" not in rows[0] or self.tokenizer is None:
            raise JettokError(
                f"PackingCollator needs rows with `input_ids`, or a tokenizer and rows with `reco`, but got the keys "
                f"{list(rows[0])}. Trainer removes that column unless it is given remove_unused_columns=False"
            )
        jets, _ = to_jet_array(rows)
        for ids_key, lengths_key, side in (SOURCE_KEYS, TARGET_KEYS):
            if side in rows[0]:
                sequences = encode_jets(self.tokenizer.token_scheme, jets, side)
                arrays |= {ids_key: sequences["id"], lengths_key: sequences.counts}
        return arrays, None if "truth" in rows[0] else _find_jet_label_key(rows[0])

    def __call__(self, rows: Sequence[Row]) -> dict[str, Any]:
        rows = [row.tolist() if isinstance(row, ak.Record) else row for row in rows]
        arrays, label_key = self._collect_sequences(rows)
        batch: dict[str, Any] = {key: torch.from_numpy(values.astype(np.int64))[None] for key, values in arrays.items()}
        if self.tokenizer is not None:
            scheme = self.tokenizer.token_scheme
            sources = read_sources(scheme, batch["input_ids"], source_lengths=batch["source_lengths"])
            targets = None
            if "labels" in batch:
                targets = read_targets(scheme, None, labels=batch["labels"], target_lengths=batch["target_lengths"])
            batch["features"] = compute_features(scheme, sources, targets)
        if label_key:
            labels = _concatenate_jet_values(rows, label_key)
            batch["labels"] = torch.from_numpy(labels.astype(np.float32 if labels.dtype.kind == "f" else np.int64))
        if "jet_weights" in rows[0]:
            weights = _concatenate_jet_values(rows, "jet_weights")
            batch["jet_weights"] = torch.from_numpy(weights.astype(np.float32))[None]
        return batch
