"""Assigns jets to packs, under limits on source tokens, target tokens and jets.

"streaming", the default, keeps the jets close to their input order, so each pack is an unbiased sample.
"shortest-first" and "longest-first" go through the two-dimensional histogram of lengths from the longest jets down, so
their packs hold jets of similar size.
"""

import heapq
import warnings
from dataclasses import dataclass, fields
from numbers import Integral

import numpy as np
from numba import njit

from jettok.arguments import require_choice, require_type
from jettok.errors import JettokError
from jettok.jagged import Jagged

PACKERS = ("streaming", "shortest-first", "longest-first")
BALANCE_LOOKAHEAD = 4  # jets that the streaming packer compares to fill both sides evenly
FILL_LOOKAHEAD = 128  # jets that it compares to fill a pack's last tokens


class OversizeWarning(UserWarning):
    """Some jets exceed a pack's limits. Each is packed alone and is not truncated."""


@dataclass(frozen=True)
class PackLimits:
    """The maximum numbers of source tokens, target tokens and jets in a pack."""

    source_tokens: int = 4096
    target_tokens: int = 4096
    jets: int = 4096

    def __post_init__(self) -> None:
        for name in (member.name for member in fields(self)):
            limit = getattr(self, name)
            require_type(name, limit, Integral)
            if limit < 1:
                raise JettokError(f"{name} must be positive, not {limit}")


@njit(cache=True)
def _assign_streaming(
    source_lengths: np.ndarray, target_lengths: np.ndarray, source_limit: int, target_limit: int, max_jets: int
) -> np.ndarray:
    """Return each jet's pack index."""
    pack_indices = np.empty(len(source_lengths), np.int64)
    queue = np.arange(len(source_lengths))
    fill_threshold = 1.5 * (source_lengths.mean() / source_limit + target_lengths.mean() / target_limit)
    head = 0
    pack_index = 0
    jet_count = 0
    source_free = source_limit
    target_free = target_limit
    while head < len(queue):
        best_position = head if jet_count == 0 else -1  # The oldest jet opens a pack, so none starves.
        best_cost = np.inf
        is_nearly_full = source_free / source_limit + target_free / target_limit < fill_threshold
        search_end = min(head + FILL_LOOKAHEAD, len(queue)) if 0 < jet_count < max_jets else head
        for position in range(head, search_end):
            if best_position >= 0 and not is_nearly_full and position >= head + BALANCE_LOOKAHEAD:
                break
            jet = queue[position]
            if source_lengths[jet] <= source_free and target_lengths[jet] <= target_free:
                source_slack = (source_free - source_lengths[jet]) / source_limit
                target_slack = (target_free - target_lengths[jet]) / target_limit
                cost = abs(source_slack - target_slack)
                if is_nearly_full:
                    cost += max(source_slack, target_slack)
                if cost < best_cost:
                    best_position = position
                    best_cost = cost
        if best_position < 0:
            pack_index += 1
            jet_count = 0
            source_free = source_limit
            target_free = target_limit
            continue
        jet = queue[best_position]
        for position in range(best_position, head, -1):
            queue[position] = queue[position - 1]
        pack_indices[jet] = pack_index
        head += 1
        jet_count += 1
        source_free -= source_lengths[jet]
        target_free -= target_lengths[jet]
    return pack_indices


@njit(cache=True)
def _assign_histogram_cells(
    source_lengths: np.ndarray,
    target_lengths: np.ndarray,
    cell_counts: np.ndarray,
    source_limit: int,
    target_limit: int,
    max_jets: int,
    prefer_emptiest: bool,
) -> np.ndarray:
    """Return each jet's pack index, cell after cell. A jet joins the emptiest, or else the fullest, pack that fits."""
    pack_indices = np.empty(cell_counts.sum(), np.int64)
    source_free, target_free, jet_counts, open_packs = np.empty((4, len(pack_indices)), np.int32)
    min_source_length = source_lengths.min()
    min_target_length = target_lengths.min()
    priority_sign = -1.0 if prefer_emptiest else 1.0
    assigned_count = 0
    pack_count = 0
    open_count = 0
    for cell in range(len(cell_counts)):
        source_length = source_lengths[cell]
        target_length = target_lengths[cell]
        heap = [(0.0, np.int64(0)) for _ in range(0)]  # an empty list whose type numba can infer
        still_open_count = 0
        for pack in open_packs[:open_count]:
            is_full = source_free[pack] < min_source_length or target_free[pack] < min_target_length
            if is_full or jet_counts[pack] >= max_jets:
                continue
            open_packs[still_open_count] = pack
            still_open_count += 1
            if source_free[pack] >= source_length and target_free[pack] >= target_length:
                free_fraction = min(source_free[pack] / source_limit, target_free[pack] / target_limit)
                heap.append((priority_sign * free_fraction, np.int64(pack)))
        open_count = still_open_count
        heapq.heapify(heap)
        for _ in range(cell_counts[cell]):
            if heap:
                _, pack = heapq.heappop(heap)
            else:
                pack = pack_count
                pack_count += 1
                source_free[pack] = source_limit
                target_free[pack] = target_limit
                jet_counts[pack] = 0
                open_packs[open_count] = pack
                open_count += 1
            source_free[pack] -= source_length
            target_free[pack] -= target_length
            jet_counts[pack] += 1
            pack_indices[assigned_count] = pack
            assigned_count += 1
            fits_another = source_free[pack] >= source_length and target_free[pack] >= target_length
            if fits_another and jet_counts[pack] < max_jets:
                free_fraction = min(source_free[pack] / source_limit, target_free[pack] / target_limit)
                heapq.heappush(heap, (priority_sign * free_fraction, np.int64(pack)))
    return pack_indices


def _assign_by_histogram(
    source_lengths: np.ndarray, target_lengths: np.ndarray, limits: PackLimits, prefer_emptiest: bool
) -> np.ndarray:
    stride = target_lengths.max() + 1
    cells, cell_indices, cell_counts = np.unique(
        source_lengths * stride + target_lengths, return_inverse=True, return_counts=True
    )
    cell_source_lengths, cell_target_lengths = np.divmod(cells, stride)
    cell_sizes = np.maximum(cell_source_lengths / limits.source_tokens, cell_target_lengths / limits.target_tokens)
    cell_order = np.argsort(-cell_sizes, kind="stable")
    jet_order = np.argsort(np.argsort(cell_order)[cell_indices], kind="stable")
    pack_indices = np.empty(len(source_lengths), np.int64)
    pack_indices[jet_order] = _assign_histogram_cells(
        cell_source_lengths[cell_order],
        cell_target_lengths[cell_order],
        cell_counts[cell_order],
        limits.source_tokens,
        limits.target_tokens,
        limits.jets,
        prefer_emptiest,
    )
    return pack_indices


def plan_packs(
    source_lengths: np.ndarray, target_lengths: np.ndarray, limits: PackLimits, packer: str = "streaming"
) -> Jagged:
    """Assign every jet to exactly one pack.

    Args:
        source_lengths: Each jet's number of source tokens, shape (jets,).
        target_lengths: Each jet's number of target tokens, shape (jets,).
        limits: The limits of a pack. A jet that exceeds them is packed alone, with an `OversizeWarning`.
        packer: "streaming", "shortest-first" or "longest-first".

    Returns:
        A row for each pack, with the indices of its jets in the column `jet`.
    """
    require_type("limits", limits, PackLimits)
    require_choice("packer", packer, PACKERS)
    source_lengths = np.asarray(source_lengths, np.int64)
    target_lengths = np.asarray(target_lengths, np.int64)
    if source_lengths.ndim != 1 or source_lengths.shape != target_lengths.shape:
        raise JettokError(
            f"source_lengths and target_lengths must both have shape (jets,), not {source_lengths.shape} and "
            f"{target_lengths.shape}"
        )
    if ((source_lengths > limits.source_tokens) | (target_lengths > limits.target_tokens)).any():
        warnings.warn(f"some jets are too long for {limits}; each is packed alone", OversizeWarning, stacklevel=2)
    if not len(source_lengths):
        pack_indices = np.zeros(0, np.int64)
    elif packer == "streaming":
        pack_indices = _assign_streaming(
            source_lengths, target_lengths, limits.source_tokens, limits.target_tokens, limits.jets
        )
    else:
        pack_indices = _assign_by_histogram(source_lengths, target_lengths, limits, packer == "shortest-first")
    return Jagged.from_counts(np.bincount(pack_indices), {"jet": np.argsort(pack_indices, kind="stable")})
