"""The conservation state of each open decay: its remaining quantum numbers, and its mass and token budgets.

One invariant guarantees that generation terminates: every open decay can still be terminated by its completion (see
`completion`) within its mass limit, its product limit, the maximum depth and the remaining tokens. A product is allowed
only if the invariant holds after it. Masses are integers in keV.
"""

import numpy as np
from numba import njit

from jettok.modeling.constraints.completion import (
    Record,
    compute_strong_completion_cost,
    compute_weak_completion,
    unpack_cost,
)
from jettok.physics import pdg
from jettok.physics.resonances import HIGGS, MAX_NESTED_COUNTS, TOP, W_BOSON, Z_BOSON
from jettok.physics.species import MIN_ENERGY_RELEASE

KEV_PER_GEV = 1e6
ENERGY_RELEASE = round(MIN_ENERGY_RELEASE * KEV_PER_GEV)
MAX_DEPTH = 16  # Pythia's deepest decay chains have about 10 levels
MAX_TOP_RESONANCES = MAX_NESTED_COUNTS[TOP]
MAX_HIGGS_RESONANCES = MAX_NESTED_COUNTS[HIGGS]

# What a node conserves: nothing; nothing; charge; also baryon and lepton numbers; also strangeness, charm and beauty.
# A top, W, Z or Higgs need not lie wholly in the jet, so its children are as free as the root's.
FREE_ROOT, RESONANCE, CHARGED_ROOT, WEAK_DECAY, STRONG_DECAY = range(5)
# The verbose scheme announces, before a product's species, whether it is the last of its decay.
UNANNOUNCED, NOT_LAST, LAST = range(3)

ALWAYS_CONSERVED = ("charge", "baryon_number", "electron_number", "muon_number", "tau_number")
FLAVOUR_NUMBERS = ("strangeness", "charm", "beauty")  # net counts of s, c and b quarks

SPECIES = np.dtype(
    [
        *((name, np.int64) for name in ALWAYS_CONSERVED + FLAVOUR_NUMBERS),
        ("pid", np.int64),
        ("abs_pid", np.int64),
        ("conservation", np.int64),  # of its decay
        ("min_mass", np.int64),
        ("max_mass", np.int64),
        ("min_decay_mass", np.int64),  # the minimum mass at which it can decay
        ("completion_tokens", np.int64),
        ("completion_depth", np.int64),  # levels below it
        ("max_product_count", np.int64),
        ("mass", np.float64),  # nominal, in GeV
        ("may_be_leaf", np.bool_),
        ("may_decay", np.bool_),
        ("may_mix", np.bool_),  # into its antiparticle
        ("ignores_k0_sign", np.bool_),  # among its products
        ("is_visible", np.bool_),
    ],
    align=True,
)
# The state of one open node.
NODE_STATE = np.dtype(
    [
        *((f"remaining_{name}", np.int64) for name in ALWAYS_CONSERVED + FLAVOUR_NUMBERS),
        ("neutral_kaon_count", np.int64),  # products whose strangeness is +1 or -1
        ("conservation", np.int64),
        ("species_token", np.int64),
        ("pid", np.int64),
        ("abs_pid", np.int64),
        ("product_count", np.int64),
        ("resonance_count", np.int64),  # among its products
        ("max_product_count", np.int64),
        ("max_mass", np.int64),
        ("product_mass", np.int64),  # a lower bound on the summed masses of its terminated products
        ("reserved_tokens", np.int64),  # needed after its last product, up to the end token
        ("closing_slot", np.int64),
        ("first_leaf", np.int64),
        ("min_mass_squared", np.float64),  # a lower bound on its leaves' squared invariant mass, in GeV^2
        ("is_full", np.bool_),  # accepts no more products
        ("may_mix", np.bool_),
        ("ignores_k0_sign", np.bool_),
    ],
    align=True,
)


@njit(cache=True, inline="always")
def _has_ambiguous_strangeness(node: Record, product: Record) -> bool:
    abs_pid = product["abs_pid"]
    return abs_pid == pdg.K_SHORT or abs_pid == pdg.K_LONG or (abs_pid == pdg.K_ZERO and node["ignores_k0_sign"])


@njit(cache=True, inline="always")
def _accepts_resonance(node: Record, product: Record) -> bool:
    if node["abs_pid"] == TOP:
        return product["pid"] == np.sign(node["pid"]) * W_BOSON and node["resonance_count"] < MAX_TOP_RESONANCES
    if node["abs_pid"] == HIGGS:
        is_vector_boson = product["abs_pid"] == W_BOSON or product["abs_pid"] == Z_BOSON
        return is_vector_boson and node["resonance_count"] < MAX_HIGGS_RESONANCES
    return node["conservation"] == FREE_ROOT


@njit(cache=True, inline="always")
def _terminates_decay(node: Record, product: Record) -> bool:
    """True for the one product of K0 -> K_S or K_L and of meson mixing, and for the second photon of a pi0."""
    if node["abs_pid"] == pdg.PI_ZERO and product["abs_pid"] == pdg.PHOTON:
        return node["product_count"] == 1 and node["product_mass"] == 0  # C parity forbids a third photon
    return node["abs_pid"] == pdg.K_ZERO or node["abs_pid"] == product["abs_pid"]


@njit(cache=True, inline="always")
def _compute_requirements(constants: Record, node: Record, product: Record, position: int) -> tuple[int, int, int]:
    """The product count, token count and mass that `node` still requires after `product`."""
    if _terminates_decay(node, product):
        return 0, 0, 0
    count = token_count = mass = 0
    charge = node["remaining_charge"] - product["charge"]
    min_count = 1 if position == NOT_LAST else 0
    if node["conservation"] == CHARGED_ROOT:
        min_count = max(min_count, abs(charge))
    elif node["conservation"] >= WEAK_DECAY:
        baryon_number = node["remaining_baryon_number"] - product["baryon_number"]
        electron_number = node["remaining_electron_number"] - product["electron_number"]
        muon_number = node["remaining_muon_number"] - product["muon_number"]
        tau_number = node["remaining_tau_number"] - product["tau_number"]
        if node["conservation"] == WEAK_DECAY:
            count, mass = compute_weak_completion(
                constants, charge, baryon_number, electron_number, muon_number, tau_number
            )
            token_count = constants["tokens_per_leaf"] * count
        else:
            is_ambiguous = _has_ambiguous_strangeness(node, product)
            cost = compute_strong_completion_cost(
                constants,
                charge,
                baryon_number,
                electron_number,
                muon_number,
                tau_number,
                node["remaining_strangeness"] - (0 if is_ambiguous else product["strangeness"]),
                node["remaining_charm"] - product["charm"],
                node["remaining_beauty"] - product["beauty"],
                node["neutral_kaon_count"] + is_ambiguous,
            )
            count, token_count, mass = unpack_cost(cost)
        mass += ENERGY_RELEASE
        min_count = max(min_count, 1 - node["product_count"])  # a decay has two products or more
    extra_leaf_count = max(min_count - count, 0)  # photons, or pions for a root's charge
    return count + extra_leaf_count, token_count + constants["tokens_per_leaf"] * extra_leaf_count, mass


@njit(cache=True, inline="always")
def can_add_product(
    constants: Record, node: Record, depth: int, product: Record, decays: bool, position: int, token_budget: int
) -> bool:
    """Whether the invariant holds after `product` is added to `node`.

    Args:
        depth: Of `node`; 0 is the root.
        decays: Whether the product must have products of its own.
        position: `UNANNOUNCED`, `NOT_LAST` or `LAST`.
        token_budget: The tokens that remain after those of the product's form.
    """
    if node["is_full"] or (product["conservation"] == RESONANCE and not _accepts_resonance(node, product)):
        return False
    if decays:
        if not product["may_decay"] or depth + 1 + product["completion_depth"] >= MAX_DEPTH:
            return False
    elif not product["may_be_leaf"]:
        return False
    if node["abs_pid"] == pdg.K_ZERO:
        if product["abs_pid"] != pdg.K_SHORT and product["abs_pid"] != pdg.K_LONG:
            return False
    elif node["abs_pid"] == product["abs_pid"]:
        if not (node["may_mix"] and node["product_count"] == 0 and product["pid"] == -node["pid"]):
            return False
    elif node["conservation"] == STRONG_DECAY and not product["is_visible"]:
        return False

    count, token_count, mass = _compute_requirements(constants, node, product, position)
    if (position == LAST and count > 0) or (position == NOT_LAST and count == 0):
        return False
    if node["product_count"] + count >= node["max_product_count"]:
        return False
    if node["product_mass"] + (product["min_decay_mass"] if decays else product["min_mass"]) + mass > node["max_mass"]:
        return False
    requires_decay = token_count > constants["tokens_per_leaf"] * count
    if requires_decay and depth + 2 >= MAX_DEPTH:
        return False
    return token_count + (product["completion_tokens"] if decays else 0) + node["reserved_tokens"] <= token_budget


@njit(cache=True)
def push_product(
    constants: Record, node: Record, child: Record, product: Record, position: int, closing_token_count: int
) -> None:
    """Add a product that `can_add_product` accepts to `node`, and initialize its state in `child`."""
    _, token_count, mass = _compute_requirements(constants, node, product, position)
    child["remaining_charge"] = product["charge"]
    child["remaining_baryon_number"] = product["baryon_number"]
    child["remaining_electron_number"] = product["electron_number"]
    child["remaining_muon_number"] = product["muon_number"]
    child["remaining_tau_number"] = product["tau_number"]
    child["remaining_strangeness"] = product["strangeness"]
    child["remaining_charm"] = product["charm"]
    child["remaining_beauty"] = product["beauty"]
    child["neutral_kaon_count"] = 0
    child["conservation"] = product["conservation"]
    child["pid"] = product["pid"]
    child["abs_pid"] = product["abs_pid"]
    child["product_count"] = 0
    child["resonance_count"] = 0
    child["max_product_count"] = product["max_product_count"]
    child["max_mass"] = min(product["max_mass"], node["max_mass"] - node["product_mass"] - mass)
    child["product_mass"] = 0
    child["reserved_tokens"] = closing_token_count + token_count + node["reserved_tokens"]
    child["min_mass_squared"] = 0.0
    child["is_full"] = not product["may_decay"]
    child["may_mix"] = product["may_mix"] and product["abs_pid"] != node["abs_pid"]
    child["ignores_k0_sign"] = product["ignores_k0_sign"]

    node["is_full"] = position == LAST or _terminates_decay(node, product)
    node["product_count"] += 1
    node["resonance_count"] += product["conservation"] == RESONANCE
    node["remaining_charge"] -= product["charge"]
    node["remaining_baryon_number"] -= product["baryon_number"]
    node["remaining_electron_number"] -= product["electron_number"]
    node["remaining_muon_number"] -= product["muon_number"]
    node["remaining_tau_number"] -= product["tau_number"]
    node["remaining_charm"] -= product["charm"]
    node["remaining_beauty"] -= product["beauty"]
    if _has_ambiguous_strangeness(node, product):
        node["neutral_kaon_count"] += 1
    else:
        node["remaining_strangeness"] -= product["strangeness"]


@njit(cache=True)
def pop_product(node: Record, child: Record, product: Record) -> None:
    """Account in `node` for the mass of a terminated product, whose state is `child`."""
    node["product_mass"] += min(max(product["min_mass"], child["product_mass"] + ENERGY_RELEASE), product["max_mass"])


@njit(cache=True)
def can_terminate(constants: Record, node: Record, may_be_leaf: bool) -> bool:
    """Whether `node` conserves its quantum numbers without more products."""
    if node["conservation"] == FREE_ROOT:
        return True
    if node["conservation"] == RESONANCE:
        return node["product_count"] > 0
    if node["product_count"] == 0:
        return node["remaining_charge"] == 0 if node["conservation"] == CHARGED_ROOT else may_be_leaf
    if node["is_full"] or constants["announces_last_product"] or node["product_count"] == 1:
        return node["is_full"]
    if (
        node["remaining_charge"]
        or node["remaining_baryon_number"]
        or node["remaining_electron_number"]
        or node["remaining_muon_number"]
        or node["remaining_tau_number"]
    ):
        return False
    if node["conservation"] == WEAK_DECAY:
        return True
    spare_kaon_count = node["neutral_kaon_count"] - abs(node["remaining_strangeness"])  # these must cancel in pairs
    conserves_strangeness = spare_kaon_count >= 0 and spare_kaon_count % 2 == 0
    return conserves_strangeness and node["remaining_charm"] == 0 and node["remaining_beauty"] == 0
