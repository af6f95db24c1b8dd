"""A pushdown automaton over truth sequences, which applies the conservation and invariant-mass constraints.

Both kernels take the arrays of `tables.ConstraintTables`, and then the state of a batch:

    rows       (rows,)                         a `ROW_STATE` each
    stacks     (rows, MAX_DEPTH)               the `conservation.NODE_STATE` of each open node, from the root down
    leaves     (rows, MAX_TRACKED_LEAVES + 1)  the `invariant_mass.LEAF_BOUNDS` under the current primary particle
    links      (rows, constituents)            each track's charge, `ANY_CHARGE` or `UNAVAILABLE_LINK`
"""

import numpy as np
from numba import njit

from jettok.modeling.constraints import conservation, invariant_mass
from jettok.modeling.constraints.completion import Record
from jettok.modeling.constraints.conservation import LAST, NOT_LAST, UNANNOUNCED
from jettok.tokenization.syntax import CHILDREN, EOS, FINISHED, NODE_DONE, Role, find_opening_slot

ANY_CHARGE = 99  # as a link: a neutral constituent, to which any number of visible leaves may link
UNAVAILABLE_LINK = 98  # a track that is already linked, or an index beyond the jet's constituents
MAX_SPECIES_CHARGE = 2

ROW_STATE = np.dtype(
    [
        ("slot", np.int64),
        ("depth", np.int64),
        ("leaf_count", np.int64),
        # What the tokens before the next species require of it.
        ("position", np.int64),
        ("required_charge", np.int64),
        ("is_linked", np.int64),
        ("jet_pt", np.float64),
        ("jet_eta", np.float64),
    ]
)
SLOT_PROPERTIES = np.dtype([("species_slot", np.int64), ("bin_count", np.int64), ("closing_token_count", np.int64)])
TOKEN = np.dtype([("species", np.int64), ("value", np.int64)])


@njit(cache=True)
def _find_allowed_species(
    allowed: np.ndarray,
    update_mask: bool,
    slot: Record,
    constants: Record,
    tokens: np.ndarray,
    species: np.ndarray,
    node: Record,
    depth: int,
    position: int,
    charge: int,
    is_linked: bool,
    token_budget: int,
) -> bool:
    """Whether `node` accepts any species of `slot`. With `update_mask`, also set `allowed` for each of them."""
    any_allowed = False
    mass_budget = node["max_mass"] - node["product_mass"]
    for token in range(slot["start"], slot["stop"]):
        product = species[tokens[token]["species"]]
        if (
            product["min_mass"] > mass_budget
            or (charge != ANY_CHARGE and product["charge"] != charge)
            or (is_linked and not product["is_visible"])
        ):
            continue
        decays = slot["role"] == Role.DECAY or (slot["role"] == Role.SPECIES and not product["may_be_leaf"])
        if conservation.can_add_product(constants, node, depth, product, decays, position, token_budget):
            if not update_mask:
                return True
            allowed[token] = any_allowed = True
    return any_allowed


@njit(cache=True, inline="always")
def _allow_slot_tokens(
    allowed: np.ndarray,
    slot_index: int,
    remaining_tokens: int,
    slots: np.ndarray,
    slot_properties: np.ndarray,
    constants: Record,
    tokens: np.ndarray,
    species: np.ndarray,
    bin_edges: np.ndarray,
    row: Record,
    stack: np.ndarray,
    leaves: np.ndarray,
    links: np.ndarray,
) -> None:
    """Set `allowed`, one row's mask, for the tokens of one slot."""
    slot = slots[slot_index]
    start = slot["start"]
    role = slot["role"]
    bin_count = slot_properties[slot_index]["bin_count"]
    species_slot = slots[slot_properties[slot_index]["species_slot"]]
    depth = row["depth"]
    node = stack[depth]
    token_budget = remaining_tokens - 1 - slot["remaining"]

    def find_species(position: int, charge: int, is_linked: bool = False, update_mask: bool = False) -> bool:
        # The casts keep numba from compiling the callee once for each combination of literal arguments.
        return _find_allowed_species(
            allowed,
            bool(update_mask),
            species_slot,
            constants,
            tokens,
            species,
            node,
            depth,
            int(position),
            int(charge),
            bool(is_linked),
            token_budget,
        )

    if Role.LEAF <= role <= Role.SPECIES:
        find_species(row["position"], row["required_charge"], row["is_linked"] > 0, True)
    elif role == Role.LINK:
        tested_charges = allowed_charges = 0  # bit sets; the bit of charge 0 stands for `ANY_CHARGE`
        for link in range(len(links)):
            if links[link] != UNAVAILABLE_LINK:
                bit = 1 << (MAX_SPECIES_CHARGE + (0 if links[link] == ANY_CHARGE else links[link]))
                if not tested_charges & bit and find_species(UNANNOUNCED, int(links[link]), True):
                    allowed_charges |= bit
                tested_charges |= bit
                allowed[start + link] = allowed_charges & bit
    elif role == Role.CHILD:
        allowed[start] = find_species(LAST, ANY_CHARGE) or find_species(NOT_LAST, ANY_CHARGE)
    elif role == Role.CHILD_NUMBER:
        allowed[start + node["product_count"]] = True
    elif role == Role.LEFTOVER:
        allowed[start : start + bin_count] = find_species(NOT_LAST, ANY_CHARGE)
        allowed[slot["stop"] - 1] = find_species(LAST, ANY_CHARGE)
    elif role == Role.CHARGE:
        for token in range(start, slot["stop"]):
            charge = tokens[token]["value"]
            allowed[token] = abs(charge) <= MAX_SPECIES_CHARGE and find_species(row["position"], charge)
    elif role == Role.ROOT_CHARGE:
        for token in range(start, slot["stop"]):
            pion_count = abs(tokens[token]["value"])
            required_tokens = constants["tokens_per_leaf"] * pion_count + 1
            allowed[token] = pion_count <= constants["max_product_count"] and required_tokens <= token_budget
    elif Role.PT <= role <= Role.PHI and row["leaf_count"] > 0:
        invariant_mass.allow_bins(
            allowed[start : start + bin_count],
            bin_edges[start : start + bin_count + 1],
            role - Role.PT,
            stack,
            depth - 1,
            leaves,
            row["leaf_count"],
            row["jet_pt"],
            row["jet_eta"],
        )
    elif role == Role.FREE:
        allowed[start : slot["stop"]] = True
    else:  # Underflow and overflow follow the bins. They do not bound a leaf's momentum, so only `Role.BIN` has them.
        allowed[start : start + bin_count + (2 if role == Role.BIN else 0)] = True


@njit(cache=True)
def compute_allowed_tokens(
    remaining_tokens: int,
    slots: np.ndarray,
    first_slots: np.ndarray,
    slot_properties: np.ndarray,
    constants: np.ndarray,
    tokens: np.ndarray,
    species: np.ndarray,
    bin_edges: np.ndarray,
    rows: np.ndarray,
    stacks: np.ndarray,
    leaves: np.ndarray,
    links: np.ndarray,
) -> np.ndarray:
    """A mask of shape (rows, vocabulary), if at most `remaining_tokens` may follow. Every row allows some token."""
    allowed = np.zeros((len(rows), len(tokens)), np.bool_)
    for row_index in range(len(rows)):
        row = rows[row_index]
        if row["slot"] == FINISHED:
            allowed[row_index, EOS] = True
            continue
        expects_child = row["slot"] == CHILDREN
        if expects_child:
            node = stacks[row_index, row["depth"]]
            closing_slot = slots[node["closing_slot"]]
            particle = species[tokens[node["species_token"]]["species"]]
            may_be_leaf = particle["may_be_leaf"] and closing_slot["min_children"] == 0
            allowed[row_index, closing_slot["start"]] = conservation.can_terminate(constants[0], node, may_be_leaf)
        for form in range(len(first_slots) if expects_child else 1):
            slot_index = first_slots[form] if expects_child else row["slot"]
            if not expects_child or slots[slot_index]["opens_child"]:
                _allow_slot_tokens(
                    allowed[row_index],
                    slot_index,
                    remaining_tokens,
                    slots,
                    slot_properties,
                    constants[0],
                    tokens,
                    species,
                    bin_edges,
                    row,
                    stacks[row_index],
                    leaves[row_index],
                    links[row_index],
                )
    return allowed


@njit(cache=True)
def advance_rows(
    next_tokens: np.ndarray,
    is_allowed: np.ndarray,
    slots: np.ndarray,
    first_slots: np.ndarray,
    slot_properties: np.ndarray,
    constants: np.ndarray,
    tokens: np.ndarray,
    species: np.ndarray,
    bin_edges: np.ndarray,
    rows: np.ndarray,
    stacks: np.ndarray,
    leaves: np.ndarray,
    links: np.ndarray,
) -> None:
    """Consume one token in each row. A forbidden token finishes its row: beam search keeps such rows as filler."""
    for row_index in range(len(rows)):
        row = rows[row_index]
        if row["slot"] == FINISHED or not is_allowed[row_index]:
            row["slot"] = FINISHED
            continue
        token = next_tokens[row_index]
        node = stacks[row_index, row["depth"]]
        slot_index = row["slot"]
        if slot_index == CHILDREN:
            opening_slot = find_opening_slot(slots, first_slots, CHILDREN, token)
            slot_index = opening_slot if opening_slot >= 0 else node["closing_slot"]
        slot = slots[slot_index]
        role = slot["role"]

        if Role.LEAF <= role <= Role.SPECIES:
            if row["depth"] == 0 or node["conservation"] == conservation.RESONANCE:
                row["leaf_count"] = 0
            row["depth"] += 1
            child = stacks[row_index, row["depth"]]
            product = species[tokens[token]["species"]]
            closing_token_count = slot_properties[slot_index]["closing_token_count"]
            conservation.push_product(constants[0], node, child, product, row["position"], closing_token_count)
            child["species_token"] = token
            child["closing_slot"] = slot["closing"]
            child["first_leaf"] = row["leaf_count"]
            child["is_full"] |= row["depth"] + 1 == conservation.MAX_DEPTH
            leaves[row_index, row["leaf_count"]]["mass"] = product["mass"]
            row["position"] = UNANNOUNCED
            row["required_charge"] = ANY_CHARGE
            row["is_linked"] = 0
        elif role == Role.LINK:
            link = token - slot["start"]
            row["is_linked"] = 1
            row["required_charge"] = links[row_index, link]
            if links[row_index, link] != ANY_CHARGE:
                links[row_index, link] = UNAVAILABLE_LINK
        elif role == Role.LEFTOVER:
            row["position"] = LAST if token == slot["stop"] - 1 else NOT_LAST
        elif role == Role.CHARGE:
            row["required_charge"] = tokens[token]["value"]
        elif role == Role.ROOT_CHARGE:
            node["remaining_charge"] = tokens[token]["value"]
        elif Role.PT <= role <= Role.PHI:
            leaf = leaves[row_index, row["leaf_count"]]
            invariant_mass.set_bounds(
                leaf, role - Role.PT, bin_edges[token], bin_edges[token + 1], row["jet_pt"], row["jet_eta"]
            )
            if role == Role.PHI:
                invariant_mass.compute_mass_ratio(
                    stacks[row_index], row["depth"] - 1, leaves[row_index], row["leaf_count"], True
                )
                row["leaf_count"] = min(row["leaf_count"] + 1, invariant_mass.MAX_TRACKED_LEAVES)

        row["slot"] = slot["next"]
        if row["slot"] == NODE_DONE and row["depth"] == 0:
            row["slot"] = len(slots) - 1
        elif row["slot"] == NODE_DONE:
            child = stacks[row_index, row["depth"]]
            row["depth"] -= 1
            product = species[tokens[child["species_token"]]["species"]]
            conservation.pop_product(stacks[row_index, row["depth"]], child, product)
            row["slot"] = CHILDREN
