"""The constraints on a generated reco tree: two children in every merge, known momenta, and a limited size."""

import numpy as np

from jettok.tokenization.compact import MERGE, CompactScheme
from jettok.tokenization.scheme import MAX_CONSTITUENTS
from jettok.tokenization.syntax import CHILDREN, FINISHED, NODE_DONE

MAX_DISTANCE_IN_RADII = 2.0  # of a constituent from the jet axis
MAX_PT_FRACTION = 2.0
MAX_ETA_MINUS_RAPIDITY = 2.2  # for a proton of 0.1 GeV; jets are clustered in rapidity


class RecoConstraintState:
    """The interface of `ConstraintState`, for the targets of pre-training.

    Args:
        scheme: Its `unlinked` syntax is generated.
        rows: The number of sequences.
        max_constituents: The maximum number of constituents in a jet.
        radius: The jet radius. If given, constituents must lie within `MAX_DISTANCE_IN_RADII` of the axis.
    """

    def __init__(
        self, scheme: CompactScheme, rows: int, max_constituents: int = MAX_CONSTITUENTS, radius: float | None = None
    ) -> None:
        self.slots = scheme.unlinked.slots
        self.first_slots = scheme.unlinked.first_slots
        self.max_constituents = max_constituents
        tokens = np.arange(len(scheme.tokens))
        self.slot_masks = (tokens >= self.slots["start"][:, None]) & (tokens < self.slots["stop"][:, None])
        self.slot_masks[:, [field.start + field.unknown for field in (scheme.z, scheme.eta, scheme.phi)]] = False
        if radius:
            max_distance = MAX_DISTANCE_IN_RADII * radius
            for field, limit in (
                (scheme.z, MAX_PT_FRACTION),
                (scheme.eta, max_distance + MAX_ETA_MINUS_RAPIDITY),
                (scheme.phi, max_distance),
            ):
                self.slot_masks[:, field.start + np.flatnonzero(np.abs(field.values) > limit)] = False
        self.slot = np.full(rows, CHILDREN)  # `CHILDREN` where a node is expected
        self.depth = np.zeros(rows, int)
        self.min_leaf_count = np.ones(rows, int)  # each merge requires one more
        self.has_first_child = np.zeros((rows, max_constituents + 1), bool)  # for each open merge

    @property
    def finished(self) -> np.ndarray:
        return self.slot == FINISHED

    @property
    def expects_quantity(self) -> np.ndarray:
        return (self.slot >= 0) & (self.slots["column"][self.slot] >= 0)

    def get_allowed_tokens(self) -> np.ndarray:
        """A mask of the tokens that may come next, shape (rows, vocabulary). A finished row allows the end token."""
        allowed = self.slot_masks[np.where(self.slot < 0, -1, self.slot)]
        allowed[self.slot == CHILDREN] = self.slot_masks[self.first_slots].any(axis=0)
        allowed[self.min_leaf_count >= self.max_constituents, self.slots["start"][self.first_slots[MERGE]]] = False
        return allowed

    def advance(self, tokens: np.ndarray, parents: np.ndarray | None = None) -> None:
        """Append an allowed token to every row, or to the rows with the indices `parents`."""
        if parents is not None:
            self.select(parents)
        opening_slots = self.first_slots[self.slot_masks[self.first_slots][:, tokens].argmax(axis=0)]
        next_slots = self.slots["next"][np.where(self.slot < 0, opening_slots, self.slot)]
        self.slot = np.where(self.finished, FINISHED, next_slots)

        merge_rows = np.flatnonzero(self.slot == CHILDREN)
        self.depth[merge_rows] += 1
        self.min_leaf_count[merge_rows] += 1
        self.has_first_child[merge_rows, self.depth[merge_rows]] = False

        done_rows = np.flatnonzero(self.slot == NODE_DONE)
        depth = self.depth[done_rows]
        completes_merge = self.has_first_child[done_rows, depth]
        end_slot = len(self.slots) - 1
        closing_slot = self.slots["closing"][self.first_slots[MERGE]]
        self.slot[done_rows] = np.select([depth == 0, completes_merge], [end_slot, closing_slot], CHILDREN)
        self.has_first_child[done_rows, depth] = True
        self.depth[done_rows] = depth - completes_merge

    def select(self, rows: np.ndarray) -> None:
        """Keep the rows with these indices, in this order."""
        self.slot = self.slot[rows]
        self.depth = self.depth[rows]
        self.min_leaf_count = self.min_leaf_count[rows]
        self.has_first_child = self.has_first_child[rows]
