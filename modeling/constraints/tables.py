"""The lookup tables of the constraints, derived once from a scheme's syntax and species table."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from jettok.modeling.constraints import automaton, completion, conservation
from jettok.modeling.constraints.conservation import ALWAYS_CONSERVED, FLAVOUR_NUMBERS, KEV_PER_GEV
from jettok.physics import pdg
from jettok.physics.species import SpeciesTable
from jettok.tokenization.fields import BinnedField, CategoricalField
from jettok.tokenization.scheme import Scheme
from jettok.tokenization.species_field import SpeciesField
from jettok.tokenization.syntax import Role

UNLIMITED = 2**60
MIN_WEAK_CTAU = 1e-3  # mm; the pi0 has 3e-5, and the shortest-lived weak decay, the Omega_c's, has 0.02
MIXING_MESONS = (421, 511, 531)  # D0, B0 and B_s0
# Pythia's decay tables give these a K0 in place of an anti-K0, as in a_0(980)+ -> K+ K0, and true trees must pass.
K0_SIGN_EXCEPTIONS = (441, 445, 535, 10441, 20443, 100443, 9000211)
# Photons have no mass, so only a limit on a decay's product count stops a model from adding them indefinitely.
BASE_PRODUCT_COUNT = 4
PRODUCTS_PER_GEV = 3


class ConstraintTables(NamedTuple):
    """The leading arguments of the kernels in `automaton`."""

    slots: np.ndarray  # of the target syntax
    first_slots: np.ndarray  # of its forms
    slot_properties: np.ndarray  # an `automaton.SLOT_PROPERTIES` for each slot
    constants: np.ndarray  # one `completion.CONSTANTS`
    tokens: np.ndarray  # an `automaton.TOKEN` for each token
    species: np.ndarray  # a `conservation.SPECIES` for each species and resonance, then one that is never allowed
    bin_edges: np.ndarray  # for each bin token, its lower edge; the next entry is its upper edge


def _fill_species_properties(species: np.ndarray, table: SpeciesTable, max_product_count: int) -> None:
    for name, column in zip(ALWAYS_CONSERVED, table.quantum_numbers.T, strict=True):
        species[name] = column
    for name, quark in zip(FLAVOUR_NUMBERS, (3, 4, 5), strict=True):
        species[name] = pdg.count_net_quarks(table.pid, quark)
    abs_pid = np.abs(table.pid)
    decays_strongly = table.may_decay & (table.ctau <= MIN_WEAK_CTAU) & (abs_pid != pdg.K_ZERO)
    species["pid"] = table.pid
    species["abs_pid"] = abs_pid
    species["conservation"] = np.where(decays_strongly, conservation.STRONG_DECAY, conservation.WEAK_DECAY)
    species["mass"] = table.mass
    species["min_mass"] = np.rint(table.min_mass * KEV_PER_GEV)
    species["max_mass"] = np.rint(table.max_mass * KEV_PER_GEV)
    species["max_product_count"] = np.minimum(BASE_PRODUCT_COUNT + PRODUCTS_PER_GEV * table.mass, max_product_count)
    species["may_be_leaf"] = table.may_be_leaf
    species["may_decay"] = table.may_decay
    species["may_mix"] = np.isin(abs_pid, MIXING_MESONS)
    species["ignores_k0_sign"] = np.isin(abs_pid, K0_SIGN_EXCEPTIONS)
    species["is_visible"] = ~pdg.is_invisible(table.pid)


def _set_completion(particle: np.void, tokens_per_leaf: int, count: int, token_count: int, mass: int) -> None:
    """Record what the decay of a `conservation.SPECIES` requires, from its completion."""
    min_count = 1 if particle["abs_pid"] == pdg.K_ZERO else 2
    particle["completion_tokens"] = token_count + tokens_per_leaf * max(min_count - count, 0)
    particle["completion_depth"] = 2 if token_count > tokens_per_leaf * count else 1
    particle["min_decay_mass"] = max(particle["min_mass"], mass + conservation.ENERGY_RELEASE)
    particle["may_decay"] &= particle["min_decay_mass"] <= particle["max_mass"]
    particle["may_decay"] &= count <= particle["max_product_count"]


def _fill_product_costs(constants: np.void, species: np.ndarray, form_sizes: np.ndarray) -> None:
    """Fill in the costs of the products that complete strong decays. Weak decays must have their completions."""
    cost_by_pid = {}
    for particle, form_size in zip(species, form_sizes, strict=True):
        pid = int(particle["pid"])
        if particle["may_be_leaf"]:
            cost_by_pid[pid] = completion.pack_cost(particle["min_mass"], constants["tokens_per_leaf"])
        elif particle["may_decay"] and particle["conservation"] == conservation.WEAK_DECAY:
            cost_by_pid[pid] = completion.pack_cost(
                particle["min_decay_mass"], form_size + particle["completion_tokens"]
            )
    constants["electron_cost"] = cost_by_pid[pdg.ELECTRON]
    constants["muon_cost"] = cost_by_pid[pdg.MUON]
    constants["tau_cost"] = cost_by_pid[pdg.TAU]

    # A K_L takes fewer tokens than a K0 or an anti-K0, and stands for either.
    for pid in (pdg.K_ZERO, -pdg.K_ZERO):
        cost_by_pid[pid] = cost_by_pid[pdg.K_LONG]
    hadrons = species[pdg.is_hadron(species["pid"]) & np.isin(species["pid"], list(cost_by_pid))]
    quantum_numbers = np.column_stack([hadrons[name] for name in completion.TABLE_AXES])
    in_table = quantum_numbers.any(axis=1) & (np.abs(quantum_numbers) <= completion.TABLE_LIMITS).all(axis=1)
    constants["hadron_costs"] = completion.tabulate_hadron_costs(
        quantum_numbers[in_table], [cost_by_pid[pid] for pid in hadrons["pid"][in_table].tolist()]
    )


def _fill_completions(constants: np.void, species: np.ndarray, form_sizes: np.ndarray) -> None:
    """The kernels run as Python here, which is faster than compiling or loading them for a few hundred calls."""
    for name, pid in (("electron_mass", pdg.ELECTRON), ("proton_mass", pdg.PROTON), ("neutron_mass", pdg.NEUTRON)):
        constants[name] = species["min_mass"][species["pid"] == pid].item()
    tokens_per_leaf = int(constants["tokens_per_leaf"])
    for index in np.flatnonzero(species["conservation"] == conservation.WEAK_DECAY):
        numbers = {name: species[name][index] for name in ALWAYS_CONSERVED}
        count, mass = completion.compute_weak_completion.py_func(constants, **numbers)
        _set_completion(species[index], tokens_per_leaf, count, tokens_per_leaf * count, mass)
    _fill_product_costs(constants, species, form_sizes)
    for index in np.flatnonzero(species["conservation"] == conservation.STRONG_DECAY):
        numbers = {name: species[name][index] for name in ALWAYS_CONSERVED + FLAVOUR_NUMBERS}
        cost = completion.compute_strong_completion_cost.py_func(constants, **numbers, neutral_kaon_count=0)
        _set_completion(species[index], tokens_per_leaf, *completion.unpack_cost.py_func(cost))


def _fill_resonance_properties(species: np.ndarray, pid: np.ndarray, tokens_per_leaf: int) -> None:
    """A resonance has no quantum numbers and no mass limits, and any one leaf completes it."""
    species["pid"] = pid
    species["abs_pid"] = np.abs(pid)
    species["conservation"] = conservation.RESONANCE
    species["max_mass"] = UNLIMITED
    species["max_product_count"] = UNLIMITED
    species["may_decay"] = True
    species["completion_tokens"] = tokens_per_leaf
    species["completion_depth"] = 1


@lru_cache(maxsize=8)
def build_constraint_tables(scheme: Scheme) -> ConstraintTables:
    syntax = scheme.target
    slots = syntax.slots
    species_count = len(scheme.species)
    tokens = np.zeros(len(scheme.tokens), automaton.TOKEN)
    tokens["species"] = -1  # never allowed; this includes unlisted species, whose masses are unknown
    bin_edges = np.zeros(len(scheme.tokens))
    slot_properties = np.zeros(len(slots), automaton.SLOT_PROPERTIES)
    for field in scheme.fields:
        if isinstance(field, SpeciesField):
            tokens["species"][field.start : field.stop] = field.entry
        elif field is scheme.resonance:
            tokens["species"][field.start : field.stop] = species_count + np.arange(len(field))
        elif isinstance(field, CategoricalField):
            tokens["value"][field.start : field.stop] = field.values
        elif isinstance(field, BinnedField):
            bin_edges[field.start : field.start + len(field.edges)] = field.edges
            slot_properties["bin_count"][slots["start"] == field.start] = field.bin_count
    for index in np.flatnonzero(np.isin(slots["role"], (Role.LEAF, Role.DECAY, Role.SPECIES))):
        slot_properties["species_slot"][slots["form"] == slots["form"][index]] = index
    slot_properties["closing_token_count"] = np.arange(len(slots)) + slots["remaining"] + 1 - slots["closing"]

    constants = np.zeros(1, completion.CONSTANTS)
    leaf_forms = slots["form"][np.isin(slots["role"], (Role.LEAF, Role.SPECIES))]
    number_slots = slots[slots["role"] == Role.CHILD_NUMBER]
    constants["tokens_per_leaf"] = syntax.form_sizes[leaf_forms].min()
    constants["max_product_count"] = (
        (number_slots["stop"] - number_slots["start"]).min() if len(number_slots) else UNLIMITED
    )
    constants["announces_last_product"] = Role.LEFTOVER in slots["role"]

    species = np.zeros(species_count + len(scheme.resonance or ()) + 1, conservation.SPECIES)
    decay_form_sizes = np.zeros(len(species), np.int64)
    for slot in slots[np.isin(slots["role"], (Role.DECAY, Role.SPECIES))]:
        decay_form_sizes[tokens["species"][slot["start"] : slot["stop"]]] = syntax.form_sizes[slot["form"]]
    _fill_species_properties(species[:species_count], scheme.species, constants["max_product_count"].item())
    _fill_completions(constants[0], species[:species_count], decay_form_sizes[:species_count])
    if scheme.resonance:
        _fill_resonance_properties(species[species_count:-1], scheme.resonance.values, constants["tokens_per_leaf"][0])
    return ConstraintTables(slots, syntax.first_slots, slot_properties, constants, tokens, species, bin_edges)
