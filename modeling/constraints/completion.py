"""The *completion* of a decay: the lightest set of products that carries its remaining quantum numbers.

A weak decay is completed with nucleons, electrons and neutrinos, in closed form. A strong or electromagnetic decay
emits no neutrino and also conserves strangeness, charm and beauty. It is completed with charged leptons and with
hadrons that are stable or decay weakly, from a precomputed table.

Removing one product from a completion leaves the completion of the remaining quantum numbers, so a decay can always
be terminated one product at a time. Masses are integers in keV, so that no sum depends on its order.
"""

from typing import Any

import numpy as np
from numba import njit

Record = Any  # an element of a structured array; numba passes it as a pointer

# The table's axes. Decays of the heaviest listed resonance, 10.4 GeV, cannot hold two b hadrons.
MAX_BEAUTY = 1
MAX_CHARM = 2
MAX_BARYON_NUMBER = 3
MAX_STRANGENESS = 5
MAX_CHARGE = 12
TABLE_LIMITS = np.array([MAX_BEAUTY, MAX_CHARM, MAX_BARYON_NUMBER, MAX_STRANGENESS, MAX_CHARGE])
TABLE_AXES = ("beauty", "charm", "baryon_number", "strangeness", "charge")
TABLE_SHAPE = tuple((2 * TABLE_LIMITS + 1).tolist())

# A *cost* packs a mass, a token count and a product count into one integer, so costs add and compare by mass first.
TOKEN_SHIFT = 12
MASS_SHIFT = 28
INFEASIBLE_COST = 2**60

# What the constraints need to know of a scheme.
CONSTANTS = np.dtype(
    [
        ("tokens_per_leaf", np.int64),
        ("max_product_count", np.int64),
        ("announces_last_product", np.int64),
        ("electron_mass", np.int64),
        ("proton_mass", np.int64),
        ("neutron_mass", np.int64),
        ("electron_cost", np.int64),
        ("muon_cost", np.int64),
        ("tau_cost", np.int64),
        ("hadron_costs", np.int64, TABLE_SHAPE),
    ]
)


def pack_cost(mass: int, token_count: int) -> int:
    """The cost of one product, where `token_count` includes the tokens of its descendants."""
    return int(mass) << MASS_SHIFT | int(token_count) << TOKEN_SHIFT | 1


@njit(cache=True, inline="always")
def unpack_cost(cost: int) -> tuple[int, int, int]:
    """The product count, token count and mass."""
    return cost & (2**TOKEN_SHIFT - 1), (cost & (2**MASS_SHIFT - 1)) >> TOKEN_SHIFT, cost >> MASS_SHIFT


def tabulate_hadron_costs(quantum_numbers: np.ndarray, costs: list[int]) -> np.ndarray:
    """The minimum cost of each combination of quantum numbers, shape `TABLE_SHAPE`, by Bellman-Ford relaxation.

    Args:
        quantum_numbers: Of the hadrons that completions consist of, shape (hadrons, 5), ordered as `TABLE_AXES`.
        costs: Of each hadron.
    """
    table = np.full(TABLE_SHAPE, INFEASIBLE_COST)
    table[tuple(TABLE_LIMITS)] = 0

    def get_shifted_view(shifts: np.ndarray) -> np.ndarray:
        return table[tuple(slice(shift, None) if shift >= 0 else slice(shift) for shift in shifts)]

    relaxations = [
        (get_shifted_view(shifts), get_shifted_view(-shifts), cost)
        for shifts, cost in zip(quantum_numbers, costs, strict=True)
    ]
    while True:
        previous_table = table.copy()
        for with_hadron, without_hadron, cost in relaxations:
            np.minimum(with_hadron, without_hadron + cost, out=with_hadron)
        if np.array_equal(table, previous_table):
            return table


@njit(cache=True, inline="always")
def compute_weak_completion(
    constants: Record, charge: int, baryon_number: int, electron_number: int, muon_number: int, tau_number: int
) -> tuple[int, int]:
    """The count and mass of the nucleons, electrons and neutrinos that carry these quantum numbers."""
    sign = 1 if baryon_number > 0 else -1
    proton_count = min(max(charge * sign, 0), abs(baryon_number))
    neutron_count = abs(baryon_number) - proton_count
    lepton_charge = charge - sign * proton_count
    neutrino_count = abs(electron_number + lepton_charge) + abs(muon_number) + abs(tau_number)
    mass = (
        proton_count * constants["proton_mass"]
        + neutron_count * constants["neutron_mass"]
        + abs(lepton_charge) * constants["electron_mass"]
    )
    return abs(baryon_number) + abs(lepton_charge) + neutrino_count, mass


@njit(cache=True, inline="always")
def compute_strong_completion_cost(
    constants: Record,
    charge: int,
    baryon_number: int,
    electron_number: int,
    muon_number: int,
    tau_number: int,
    strangeness: int,
    charm: int,
    beauty: int,
    neutral_kaon_count: int,
) -> int:
    """The cost of the charged leptons and hadrons that carry these quantum numbers.

    Args:
        neutral_kaon_count: Earlier products whose strangeness is +1 or -1, and is not subtracted from `strangeness`.
    """
    hadron_charge = charge + electron_number + muon_number + tau_number
    hadron_cost = INFEASIBLE_COST
    if (
        abs(hadron_charge) <= MAX_CHARGE
        and abs(baryon_number) <= MAX_BARYON_NUMBER
        and abs(charm) <= MAX_CHARM
        and abs(beauty) <= MAX_BEAUTY
    ):
        for positive_count in range(neutral_kaon_count + 1):
            hadron_strangeness = strangeness + neutral_kaon_count - 2 * positive_count
            if abs(hadron_strangeness) <= MAX_STRANGENESS:
                cost = constants["hadron_costs"][
                    beauty + MAX_BEAUTY,
                    charm + MAX_CHARM,
                    baryon_number + MAX_BARYON_NUMBER,
                    hadron_strangeness + MAX_STRANGENESS,
                    hadron_charge + MAX_CHARGE,
                ]
                hadron_cost = min(hadron_cost, cost)
    return (
        hadron_cost
        + abs(electron_number) * constants["electron_cost"]
        + abs(muon_number) * constants["muon_cost"]
        + abs(tau_number) * constants["tau_cost"]
    )
