"""`ConstraintState`: the constraints on a batch of truth sequences, without torch."""

import numpy as np

from jettok.errors import JettokError
from jettok.jagged import Jagged
from jettok.modeling.constraints import automaton, conservation, invariant_mass
from jettok.modeling.constraints.tables import UNLIMITED, build_constraint_tables
from jettok.tokenization.compact import MERGE, CompactScheme
from jettok.tokenization.scheme import Scheme
from jettok.tokenization.syntax import FINISHED, Role


def _take_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`array[rows]`, copied as bytes: numpy copies a structured array field by field."""
    row_bytes = array.reshape(len(array), -1).view(np.uint8)[rows]
    return row_bytes.view(array.dtype).reshape(len(rows), *array.shape[1:])


class ConstraintState:
    """Starts with one row for each source sequence, before the first token of its truth sequence.

    Args:
        scheme: The token scheme of both sequences.
        sources: The jets' source sequences, with an `id` column.
        max_tokens: The maximum length of a truth sequence, with its end token and without a start token.
    """

    def __init__(self, scheme: Scheme, sources: Jagged, max_tokens: int) -> None:
        self.tables = build_constraint_tables(scheme)
        self.remaining_tokens = int(max_tokens)
        slots = self.tables.slots
        root_slot = np.flatnonzero(slots["opens_top"])[0]
        min_tokens = slots["remaining"][root_slot] + 2
        if max_tokens < min_tokens:
            raise JettokError(
                f"max_length={max_tokens + 1} is too small: a tree without particles needs {min_tokens + 1} tokens"
            )

        self.rows = np.zeros(len(sources), automaton.ROW_STATE)
        self.rows["slot"] = root_slot
        self.rows["required_charge"] = automaton.ANY_CHARGE
        self.stacks = np.zeros((len(sources), conservation.MAX_DEPTH), conservation.NODE_STATE)
        roots = self.stacks[:, 0]
        has_charge = Role.ROOT_CHARGE in slots["role"]
        roots["conservation"] = conservation.CHARGED_ROOT if has_charge else conservation.FREE_ROOT
        roots["max_product_count"] = self.tables.constants["max_product_count"]
        roots["max_mass"] = UNLIMITED
        roots["closing_slot"] = slots["closing"][root_slot]
        roots["reserved_tokens"] = self.tables.slot_properties["closing_token_count"][root_slot] + 1
        self.leaves = np.zeros((len(sources), invariant_mass.MAX_TRACKED_LEAVES + 1), invariant_mass.LEAF_BOUNDS)
        self.links = np.zeros((len(sources), 0), np.int8)
        if isinstance(scheme, CompactScheme):
            self._read_sources(scheme, sources)
        self._allowed_tokens: np.ndarray | None = None

    def _read_sources(self, scheme: CompactScheme, sources: Jagged) -> None:
        """Set each row's jet axis and the charges of its constituents."""
        trees, values = scheme.parse_sources(sources)
        axis = scheme.decode_axis(trees, values)
        self.rows["jet_pt"] = axis.pt
        self.rows["jet_eta"] = axis.eta
        _, charge = scheme.decode_source_classes(trees, values)
        constituents = trees.replace(charge=np.nan_to_num(charge)).filter(trees["form"] != MERGE)
        self.links = np.full((len(sources), constituents.counts.max(initial=0)), automaton.UNAVAILABLE_LINK, np.int8)
        self.links[constituents.row, constituents.position] = np.where(
            constituents["charge"] == 0, automaton.ANY_CHARGE, constituents["charge"]
        )

    @property
    def finished(self) -> np.ndarray:
        """A mask of the rows that have consumed their end token, or a forbidden token."""
        return self.rows["slot"] == FINISHED

    @property
    def expects_quantity(self) -> np.ndarray:
        """A mask of the rows whose next token is a bin that does not affect the tree's structure."""
        slot = self.rows["slot"]
        is_binned = self.tables.slot_properties["bin_count"][slot] > 0
        return (slot >= 0) & is_binned & (self.tables.slots["role"][slot] != Role.LEFTOVER)

    def get_allowed_tokens(self) -> np.ndarray:
        """A mask of the tokens that may come next, shape (rows, vocabulary). A finished row allows the end token."""
        if self._allowed_tokens is None:
            self._allowed_tokens = automaton.compute_allowed_tokens(
                self.remaining_tokens, *self.tables, self.rows, self.stacks, self.leaves, self.links
            )
        return self._allowed_tokens

    def advance(self, tokens: np.ndarray, parents: np.ndarray | None = None) -> np.ndarray:
        """Append a token to every row, and return a mask of the tokens that were allowed.

        Args:
            tokens: Shape (rows,).
            parents: For each token, the index of the row that it extends. Indices may repeat, as in beam search.
        """
        is_allowed = self.get_allowed_tokens()[np.arange(len(tokens)) if parents is None else parents, tokens]
        if parents is not None:
            self.select(parents)
        is_allowed |= self.finished
        tokens = np.ascontiguousarray(tokens, np.int64)
        automaton.advance_rows(tokens, is_allowed, *self.tables, self.rows, self.stacks, self.leaves, self.links)
        self.remaining_tokens -= 1
        self._allowed_tokens = None
        return is_allowed

    def select(self, rows: np.ndarray) -> None:
        """Keep the rows with these indices, in this order."""
        self.rows = _take_rows(self.rows, rows)
        self.stacks = _take_rows(self.stacks, rows)
        self.leaves = _take_rows(self.leaves, rows)
        self.links = _take_rows(self.links, rows)
        self._allowed_tokens = None
