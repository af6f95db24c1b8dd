"""The grammar of a token sequence, as a table that the writer, the parser and the generation constraints all read.

A sequence is up to two condition tokens, a header, one tree, and the end token. A node is written in one of a few
*forms*: its opening slots, then its children, then its closing slots. Each *slot* takes one token of a field, and a
form's first token identifies it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numba import njit

from jettok.jagged import Columns, Jagged, counts_to_offsets
from jettok.tokenization.fields import Field

BOS, EOS, PAD, UNK, MASK, FILL, GENERATE = range(7)
FIRST_CONDITION = 8  # the id of a scheme's first condition token
MAX_CONDITIONS = 2  # per sequence
IGNORE_INDEX = -100  # pads the labels

# The states that can follow a slot, besides another slot.
TOP = -1  # the root node is expected
CHILDREN = -2  # a child or the first closing slot is expected
NODE_DONE = -3
FINISHED = -4

SLOT = np.dtype(
    [
        ("start", np.int32),  # its token ids are range(start, stop)
        ("stop", np.int32),
        ("column", np.int32),  # in the table of values, or -1 if it has only one token
        ("role", np.int32),
        ("form", np.int32),
        ("next", np.int32),
        ("closing", np.int32),  # the first closing slot of its form
        ("remaining", np.int32),  # the number of later slots in its form
        ("min_children", np.int32),  # of its form
        ("opens_top", np.int32),  # whether it is the first slot of a form that the root may have
        ("opens_child", np.int32),  # whether it is the first slot of a form that a child may have
    ]
)


class Role(IntEnum):
    """What a slot of a truth sequence means to the generation constraints."""

    FREE = 0  # any token of the field
    BIN = 1  # any bin, but not "unknown"
    LEAF = 2  # the species of a leaf
    DECAY = 3  # the species of a decay
    SPECIES = 4  # the species of either
    LINK = 5
    PT = 6
    ETA = 7
    PHI = 8
    CHILD = 9  # announces one more child
    CHILD_NUMBER = 10
    LEFTOVER = 11  # a fraction of the energy that earlier siblings left; its field's last token takes all of it
    CHARGE = 12
    ROOT_CHARGE = 13


Slot = Field | tuple[Field, Role]
FieldValues = dict[str, tuple[np.ndarray, np.ndarray]]  # by field name: node indices, and token indices in the field


@dataclass(frozen=True)
class Form:
    """One way to write a node. It can have children only if it has closing slots."""

    opening: Sequence[Slot]
    closing: Sequence[Field] = ()
    min_children: int = 0
    may_be_root: bool = False
    may_be_child: bool = True


class Syntax:
    """A writer and a parser for the sequences of one side. The fields must already have their ids.

    Args:
        forms: The forms of a node. The `form` column of a tree indexes them.
        header: The fields that precede the tree.
        writes_bos: Whether written sequences begin with the start token.
        condition_count: The number of condition tokens that the parser accepts, from `FIRST_CONDITION` on.
    """

    def __init__(
        self, forms: Sequence[Form], header: Sequence[Field] = (), writes_bos: bool = False, condition_count: int = 0
    ) -> None:
        self.writes_bos = writes_bos
        self.condition_stop = FIRST_CONDITION + condition_count
        self.column_names: list[str] = []
        self.form_sizes = np.array([len(form.opening) + len(form.closing) for form in forms], np.int32)
        self.first_slots = len(header) + counts_to_offsets(self.form_sizes)[:-1]
        self.initial_state = 0 if header else TOP
        self.overhead_token_count = writes_bos + len(header) + 1

        self.slots = np.zeros(len(header) + self.form_sizes.sum() + 1, SLOT)
        self.slots["next"] = np.arange(1, len(self.slots) + 1)
        for index, field in enumerate(header):
            self._fill_slot(index, field)
        if header:
            self.slots["next"][len(header) - 1] = TOP
        for index, form in enumerate(forms):
            self._fill_form(index, form)
        end_slot = self.slots[-1]
        end_slot["start"] = EOS
        end_slot["stop"] = EOS + 1
        end_slot["column"] = -1
        end_slot["next"] = FINISHED

    def _fill_slot(self, index: int, definition: Slot) -> None:
        field, role = definition if isinstance(definition, tuple) else (definition, Role.FREE)
        if len(field) > 1 and field.name not in self.column_names:
            self.column_names.append(field.name)
        slot = self.slots[index]
        slot["start"] = field.start
        slot["stop"] = field.stop
        slot["role"] = role
        slot["column"] = self.column_names.index(field.name) if len(field) > 1 else -1

    def _fill_form(self, index: int, form: Form) -> None:
        first_slot = self.first_slots[index]
        for slot_index, definition in enumerate([*form.opening, *form.closing], first_slot):
            self._fill_slot(slot_index, definition)
        slots = self.slots[first_slot : first_slot + self.form_sizes[index]]
        slots["form"] = index
        slots["closing"] = first_slot + len(form.opening)
        slots["min_children"] = form.min_children
        slots["remaining"] = np.arange(len(slots))[::-1]
        slots["next"][len(form.opening) - 1] = CHILDREN
        slots["next"][-1] = NODE_DONE
        slots["opens_top"][0] = form.may_be_root
        slots["opens_child"][0] = form.may_be_child

    @property
    def opening(self) -> np.ndarray:
        """The slots that every sequence begins with."""
        return self.slots[: np.argmax(self.slots["next"] < 0) + 1]

    def count_conditions(self, sequences: Jagged) -> np.ndarray:
        """The number of condition tokens at the start of each unpadded sequence, up to `MAX_CONDITIONS`."""
        if not sequences.size:
            return np.zeros(len(sequences), np.int64)
        positions = np.arange(MAX_CONDITIONS)
        ids = sequences["id"].take(sequences.starts[:, None] + positions, mode="clip")
        is_condition = (ids >= FIRST_CONDITION) & (ids < self.condition_stop) & (positions < sequences.counts[:, None])
        return np.logical_and.accumulate(is_condition, axis=1).sum(axis=1)

    def has_valid_prefix(self, sequences: Jagged) -> np.ndarray:
        """Whether each sequence matches `opening`, after its conditions and any start or task token.

        This is cheaper than parsing.
        """
        ids = sequences["id"]
        slots = self.opening
        starts = sequences.starts + self.count_conditions(sequences)
        starts += ids.take(starts, mode="clip") <= GENERATE
        prefixes = ids.take(starts[:, None] + np.arange(len(slots)), mode="clip")
        return ((prefixes >= slots["start"]) & (prefixes < slots["stop"])).all(axis=1)

    def get_role_starts(self, *roles: Role) -> list[int]:
        """The first token id of each field that has one of `roles`, in their order."""
        return [
            start for role in roles for start in np.unique(self.slots["start"][self.slots["role"] == role]).tolist()
        ]

    def write(self, trees: Jagged, form: np.ndarray, values: FieldValues) -> Jagged:
        """Convert trees to sequences with an `id` column.

        Args:
            trees: With a `parent` column, in pre-order.
            form: Each node's form, shape (nodes,).
            values: The header's belong to the roots.
        """
        table = np.zeros((len(self.column_names), trees.size), np.int32)
        for name, (nodes, token_indices) in values.items():
            table[self.column_names.index(name)][nodes] = token_indices
        offsets = counts_to_offsets(self.form_sizes[form])[trees.offsets]
        offsets += self.overhead_token_count * np.arange(len(trees) + 1)
        ids = _write_sequences(
            self.slots,
            self.first_slots,
            self.initial_state,
            self.writes_bos,
            trees.offsets,
            trees["parent"].astype(np.int32, copy=False),
            form.astype(np.int64, copy=False),
            table,
            offsets[-1],
        )
        return Jagged(offsets, {"id": ids})

    def parse(self, sequences: Jagged) -> tuple[Jagged, Columns, np.ndarray]:
        """Convert sequences to trees. Padding, leading start and condition tokens, and repeated end tokens are skipped.

        Returns:
            Trees with `parent` and `form`; each node's token index in each field, or 0 where it has none; and for each
            sequence the position of its first syntax error, or -1. A sequence with an error gives no nodes.
        """
        ids = sequences["id"]
        max_node_count = len(ids) // int(self.form_sizes.min()) + 1 + int(sequences.counts.max(initial=0))
        parent, form = np.empty((2, max_node_count), np.int32)
        table = np.zeros((len(self.column_names), max_node_count), np.int32)
        offsets, error_positions = _parse_sequences(
            self.slots,
            self.first_slots,
            self.initial_state,
            self.condition_stop,
            sequences.offsets,
            ids,
            parent,
            form,
            table,
        )
        node_count = offsets[-1]
        trees = Jagged(offsets, {"parent": parent[:node_count], "form": form[:node_count]})
        return trees, dict(zip(self.column_names, table[:, :node_count], strict=True)), error_positions


@njit(cache=True, inline="always")
def _write_slots(
    slots: np.ndarray, state: int, table: np.ndarray, node: int, ids: np.ndarray, position: int
) -> tuple[int, int]:
    """Write slots until the grammar branches. Returns the next position in `ids`, and the state at the branch."""
    while state >= 0:
        column = slots[state]["column"]
        ids[position] = slots[state]["start"] + (table[column, node] if column >= 0 else 0)
        position += 1
        state = slots[state]["next"]
    return position, state


@njit(cache=True)
def _write_sequences(
    slots: np.ndarray,
    first_slots: np.ndarray,
    initial_state: int,
    writes_bos: bool,
    node_offsets: np.ndarray,
    parent: np.ndarray,
    form: np.ndarray,
    table: np.ndarray,
    token_count: int,
) -> np.ndarray:
    ids = np.empty(token_count, np.int64)
    position = 0
    for tree in range(len(node_offsets) - 1):
        root = node_offsets[tree]
        stop = node_offsets[tree + 1]
        if writes_bos:
            ids[position] = BOS
            position += 1
        position, _ = _write_slots(slots, initial_state, table, root, ids, position)
        for node in range(root, stop):
            position, state = _write_slots(slots, first_slots[form[node]], table, node, ids, position)
            # Close every open node up to the parent of the next one.
            open_node = node - root if state == CHILDREN else parent[node]
            while open_node >= 0 and (node + 1 == stop or open_node != parent[node + 1]):
                closing_slot = slots[first_slots[form[root + open_node]]]["closing"]
                position, _ = _write_slots(slots, closing_slot, table, root + open_node, ids, position)
                open_node = parent[root + open_node]
        ids[position] = EOS
        position += 1
    return ids


@njit(cache=True, inline="always")
def find_opening_slot(slots: np.ndarray, first_slots: np.ndarray, state: int, token: int) -> int:
    """The first slot of the form that `token` opens in the state `TOP` or `CHILDREN`, or -1."""
    for index in first_slots:
        slot = slots[index]
        if slot["start"] <= token < slot["stop"] and (slot["opens_top"] if state == TOP else slot["opens_child"]):
            return index
    return -1


@njit(cache=True, inline="always")
def _skip_prefix(ids: np.ndarray, position: int, stop: int, condition_stop: int) -> int:
    """The position after any padding, start tokens and up to `MAX_CONDITIONS` condition tokens."""
    condition_count = 0
    while position < stop:
        token = ids[position]
        if FIRST_CONDITION <= token < condition_stop and condition_count < MAX_CONDITIONS:
            condition_count += 1
        elif token not in (BOS, PAD, IGNORE_INDEX):
            break
        position += 1
    return position


@njit(cache=True)
def _parse_sequences(
    slots: np.ndarray,
    first_slots: np.ndarray,
    initial_state: int,
    condition_stop: int,
    token_offsets: np.ndarray,
    ids: np.ndarray,
    parent: np.ndarray,
    form: np.ndarray,
    table: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    node_offsets = np.zeros(len(token_offsets), np.int64)
    error_positions = np.full(len(token_offsets) - 1, -1)
    child_counts = np.zeros(len(parent), np.int32)
    for tree in range(len(error_positions)):
        root = node = node_count = node_offsets[tree]
        stop = token_offsets[tree + 1]
        position = _skip_prefix(ids, token_offsets[tree], stop, condition_stop)
        state = initial_state
        while position < stop:
            token = ids[position]
            if token in (PAD, IGNORE_INDEX) or (state == FINISHED and token == EOS):
                position += 1
                continue
            if state == FINISHED:  # skipping the rest could drop a second jet
                break
            if state < 0:
                opening_slot = find_opening_slot(slots, first_slots, state, token)
                if opening_slot >= 0:
                    parent[node_count] = -1 if state == TOP else node - root
                    child_counts[node] += 1
                    node = node_count
                    node_count += 1
                    state = opening_slot
                    form[node] = slots[state]["form"]
                    child_counts[node] = 0
                elif state == CHILDREN and child_counts[node] >= slots[first_slots[form[node]]]["min_children"]:
                    state = slots[first_slots[form[node]]]["closing"]
                else:
                    break
            slot = slots[state]
            if not slot["start"] <= token < slot["stop"]:
                break
            if slot["column"] >= 0:
                table[slot["column"], node] = token - slot["start"]
            state = slot["next"]
            if state == NODE_DONE:
                state = len(slots) - 1 if node == root else CHILDREN
                node = root + max(parent[node], 0)
            position += 1
        if state != FINISHED or position < stop:
            error_positions[tree] = position - token_offsets[tree]
            table[:, root : node_count + 1] = 0
            node_count = root
        node_offsets[tree + 1] = node_count
    return node_offsets, error_positions
