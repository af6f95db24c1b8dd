"""A padded clustering history as a tree, in operations that ONNX has.

Axes: J jets, C constituents, N = 2 C + 1 slots. Slot 0 is the header, which stands for the whole jet and is the parent
of the root. The constituents follow it, and then the merges.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from jettok.tokenization.scheme import MAX_CONSTITUENTS

JUMP_COUNT = MAX_CONSTITUENTS.bit_length()  # each jump doubles the number of generations reached


def pad_to_slots(values: Tensor) -> Tensor:
    """(J, C, ...) to (J, N, ...), with zeros in the other slots."""
    zeros = torch.zeros_like(values)
    return torch.cat([zeros[:, :1], values, zeros], 1)


def gather_slots(values: Tensor, slots: Tensor) -> Tensor:
    """`values[j, slots[j, n]]`, for `values` of shape (J, N, columns)."""
    return values.gather(1, slots[..., None].expand(-1, -1, values.shape[2]))


@dataclass(frozen=True)
class History:
    """All but `ancestors` have shape (J, N). The header is its own parent, and the root has sibling 0.

    Args:
        ancestors: (J, N, N), in float64: 1 if the last index is the slot before it or an ancestor of that slot.
    """

    is_node: Tensor
    is_merge: Tensor
    parents: Tensor
    siblings: Tensor
    ancestors: Tensor

    def sum_descendants(self, values: Tensor) -> Tensor:
        """Sum `values`, (J, N, columns), over each slot's subtree."""
        return self.ancestors.mT @ values

    def sum_ancestors(self, values: Tensor) -> Tensor:
        """Sum `values`, (J, N), over each slot and its ancestors."""
        return (self.ancestors * values[:, None]).sum(2)


def read_history(is_constituent: Tensor, merges: Tensor) -> History:
    """`is_constituent` is (J, C), and `merges` (J, C, 2) is numbered as docs/export.md says."""
    width = is_constituent.shape[1]
    counts = is_constituent.sum(1, keepdim=True)
    is_step = torch.arange(width) < counts - 1
    children = 1 + torch.where(merges < counts[..., None], merges, merges - counts[..., None] + width)
    slots = torch.arange(2 * width + 1)
    is_child = (children[:, None] == slots[:, None, None]) & is_step[:, None, :, None]  # (J, N, C, 2)
    parents = (is_child * (1 + width + torch.arange(width))[:, None]).sum((2, 3))
    siblings = (is_child * (children.sum(2, keepdim=True) - children)[:, None]).sum((2, 3))

    is_node = torch.cat([counts >= 0, is_constituent, is_step], 1)
    ancestors = (slots[:, None] == slots) & is_node[..., None]
    reached = parents
    for _ in range(JUMP_COUNT):
        ancestors = ancestors | gather_slots(ancestors, reached)
        reached = reached.gather(1, reached)
    return History(is_node, is_node & (slots > width), parents, siblings, (ancestors & is_node[..., None]).double())


@dataclass(frozen=True)
class TreeOrder:
    """What the pre-order of the source sequence gives each slot, (J, N), in float64."""

    positions: Tensor  # in the encoder
    links: Tensor  # the number of leaves before it
    closed_merges: Tensor  # for a leaf, the number of closing brackets after it
    is_last: Tensor  # 1 for the leaf that the end token follows


def compute_tree_order(history: History, sort_keys: Tensor) -> TreeOrder:
    """Siblings are in descending `sort_keys`, (J, N)."""
    slots = torch.arange(sort_keys.shape[1])
    sibling_keys = sort_keys.gather(1, history.siblings)
    is_second = (sort_keys < sibling_keys) | ((sort_keys == sibling_keys) & (slots > history.siblings))
    sizes = history.ancestors.sum(1)
    skipped_nodes = (is_second & (history.siblings > 0)) * sizes.gather(1, history.siblings)
    positions = history.sum_ancestors((slots > 0) + skipped_nodes)
    links = history.sum_ancestors((skipped_nodes > 0) * (skipped_nodes + 1) / 2)
    ends_subtree = history.ancestors * (positions[..., None] == (positions + sizes - 1)[:, None])
    return TreeOrder(positions, links, (ends_subtree * history.is_merge[:, None]).sum(2), ends_subtree[..., 0])
