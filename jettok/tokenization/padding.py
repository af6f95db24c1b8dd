"""Flat id sequences to the padded arrays or lists of a `BatchEncoding`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from transformers import TensorType

from jettok.arguments import require_choice, require_integer
from jettok.errors import JettokError
from jettok.jagged import Jagged

TENSOR_TYPES = (None, *(tensor_type.value for tensor_type in TensorType))


def pad_sequences(sequences: Jagged, width: int, pad_id: int, side: str = "right") -> tuple[np.ndarray, np.ndarray]:
    """Ids of shape (sequences, width), and a mask that is false at the padding."""
    mask = np.arange(width) < sequences.counts[:, None]
    if side == "left":
        mask = mask[:, ::-1]
    ids = np.full(mask.shape, pad_id, np.int64)
    ids[mask] = sequences["id"]
    return ids, mask


@dataclass(frozen=True)
class PaddingOptions:
    """The arguments of a tokenizer call with the same names, validated."""

    padding: bool | str | None
    max_length: int | None
    pad_to_multiple_of: int | None
    return_tensors: str | None

    def __post_init__(self) -> None:
        require_choice("padding", self.padding, (True, False, "longest", "max_length", "do_not_pad", None))
        require_choice("return_tensors", self.return_tensors, TENSOR_TYPES)
        if self.max_length is not None:
            require_integer("max_length", self.max_length, minimum=1)
        if self.pad_to_multiple_of is not None:
            require_integer("pad_to_multiple_of", self.pad_to_multiple_of, minimum=1)

    def check_lengths(self, sequences: Jagged, name: str) -> None:
        if self.max_length is not None and sequences.counts.max(initial=0) > self.max_length:
            raise JettokError(
                f"jet {sequences.counts.argmax()} has {sequences.counts.max()} tokens in {name}, "
                f"more than max_length={self.max_length}; jets are never truncated"
            )

    def create_columns(self, sequences: Jagged, pad_id: int, padding_side: str) -> dict[str, Any]:
        """`ids`, `attention_mask` and `length`: arrays if `return_tensors` is set, and lists otherwise."""
        lengths = sequences.counts
        width = int(lengths.max(initial=0))
        if self.padding in (False, "do_not_pad", None):
            if not self.return_tensors:
                masks = [[1] * length for length in lengths.tolist()]
                return {"ids": sequences.to_lists("id"), "attention_mask": masks, "length": lengths.tolist()}
            if (lengths != width).any():
                raise JettokError(
                    f"return_tensors={self.return_tensors!r} needs padding=True: "
                    f"the sequences have {lengths.min()} to {width} tokens"
                )
        if self.padding == "max_length" and self.max_length:
            width = self.max_length
        width += -width % (self.pad_to_multiple_of or 1)
        ids, mask = pad_sequences(sequences, width, pad_id, padding_side)
        columns = {"ids": ids, "attention_mask": mask.astype(np.int64), "length": lengths}
        return columns if self.return_tensors else {name: column.tolist() for name, column in columns.items()}
