"""Conversion between flat items and their padded form."""

import torch

from jettok.modeling.layers.inputs import Padding


def is_dense(padding: Padding) -> bool:
    """Whether there is no padding. A compiled graph does not depend on that, so it serves every batch."""
    return not torch.compiler.is_compiling() and len(padding["padded_index"]) == padding["mask"].numel()


def pad_items(items: torch.Tensor, padding: Padding) -> torch.Tensor:
    """(items, ...) to (rows, width, ...), with zeros."""
    if not is_dense(padding):
        zeros = items.new_zeros(padding["mask"].numel(), *items.shape[1:])
        items = zeros.index_copy_(0, padding["padded_index"], items)
    return items.view(*padding["mask"].shape, *items.shape[1:])


def unpad_items(padded: torch.Tensor, padding: Padding) -> torch.Tensor:
    """(rows, width, ...) to (items, ...)."""
    items = padded.flatten(0, 1)
    return items if is_dense(padding) else items.index_select(0, padding["padded_index"])
